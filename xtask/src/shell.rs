//! Running other programs, and where the tasks keep their files.

use std::env;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use anyhow::{Context, Result, ensure};

/// The root of the workspace.
pub fn root() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR")).parent().expect("xtask is inside the workspace")
}

/// Where fetched tools and kernels are kept. It is outside `target`, so `cargo clean` spares it.
pub fn cache() -> PathBuf {
    let home = || env::home_dir().unwrap_or_else(env::temp_dir).join(".cache");
    env::var_os("XDG_CACHE_HOME").map_or_else(home, PathBuf::from).join("palpatine-dev")
}

pub fn target() -> PathBuf {
    env::var_os("CARGO_TARGET_DIR").map_or_else(|| root().join("target"), PathBuf::from)
}

pub fn cargo(arguments: &str) -> Command {
    let mut command = Command::new("cargo");
    command.args(arguments.split_whitespace()).current_dir(root());
    // These describe xtask itself. Build scripts that watch them would run again for nothing.
    for (name, _) in env::vars()
        .filter(|(name, _)| name.starts_with("CARGO_PKG_") || name.starts_with("CARGO_MANIFEST_"))
    {
        command.env_remove(name);
    }
    command
}

/// Builds the release binary and returns its path.
pub fn release_binary() -> Result<PathBuf> {
    cargo("build --release --locked --package palpatine").run()?;
    Ok(target().join("release/palpatine"))
}

pub fn on_path(program: &str) -> bool {
    env::var_os("PATH")
        .is_some_and(|path| env::split_paths(&path).any(|p| p.join(program).exists()))
}

pub trait Run {
    /// Runs to the end and fails unless the program succeeds.
    fn run(&mut self) -> Result<()>;
    /// The same, and returns its standard output.
    fn text(&mut self) -> Result<String>;
}

impl Run for Command {
    fn run(&mut self) -> Result<()> {
        let status =
            self.status().with_context(|| format!("can't start {:?}", self.get_program()))?;
        ensure!(status.success(), "{self:?} failed with {status}");
        Ok(())
    }

    fn text(&mut self) -> Result<String> {
        let output = self.stderr(Stdio::inherit()).output();
        let output = output.with_context(|| format!("can't start {:?}", self.get_program()))?;
        ensure!(output.status.success(), "{self:?} failed with {}", output.status);
        Ok(String::from_utf8_lossy(&output.stdout).into_owned())
    }
}
