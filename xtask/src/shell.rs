//! Running other programs, and where the tasks keep their files.

use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::{env, fs};

use anyhow::{Context, Result, ensure};
pub use palpatine_tests::paths::{cargo, root, target};

/// Where fetched tools and kernels are kept. It is outside `target`, so `cargo clean` spares it.
pub fn cache() -> PathBuf {
    let default = || env::home_dir().unwrap_or_else(env::temp_dir).join(".cache");
    env::var_os("XDG_CACHE_HOME").map_or_else(default, PathBuf::from).join("palpatine-dev")
}

pub fn on_path(program: &str) -> bool {
    let path = env::var_os("PATH").unwrap_or_default();
    env::split_paths(&path).any(|folder| folder.join(program).exists())
}

/// Installs packages from conda-forge into a folder of their own. `arguments` may have flags too.
pub fn conda_install(folder: &Path, arguments: &[&str]) -> Result<()> {
    ensure!(
        on_path("micromamba"),
        "can't install {} from conda-forge; put micromamba on the path",
        arguments.join(" ")
    );
    Command::new("micromamba")
        .args(["create", "-q", "-y", "-c", "conda-forge", "-p"])
        .arg(folder)
        .args(arguments)
        .run()
}

pub fn write_executable(path: &Path, script: &str) -> Result<()> {
    fs::write(path, script)?;
    Ok(fs::set_permissions(path, fs::Permissions::from_mode(0o755))?)
}

pub trait Run {
    /// Runs the program to its end, and fails unless it succeeds.
    fn run(&mut self) -> Result<()>;
    /// Runs the program to its end and returns its standard output, or fails unless it succeeds.
    fn read(&mut self) -> Result<String>;
}

impl Run for Command {
    fn run(&mut self) -> Result<()> {
        let status =
            self.status().with_context(|| format!("can't start {:?}", self.get_program()))?;
        ensure!(status.success(), "{self:?} failed with {status}");
        Ok(())
    }

    fn read(&mut self) -> Result<String> {
        let output = self.stderr(Stdio::inherit()).output();
        let output = output.with_context(|| format!("can't start {:?}", self.get_program()))?;
        ensure!(output.status.success(), "{self:?} failed with {}", output.status);
        Ok(String::from_utf8_lossy(&output.stdout).into_owned())
    }
}
