//! Running other programs, and where the tasks keep their files.

use std::env;
use std::path::PathBuf;
use std::process::{Command, Stdio};

use anyhow::{Context, Result, ensure};
pub use palpatine_tests::{cargo, root, target};

/// Where fetched tools and kernels are kept. It is outside `target`, so `cargo clean` spares it.
pub fn cache() -> PathBuf {
    let home = || env::home_dir().unwrap_or_else(env::temp_dir).join(".cache");
    env::var_os("XDG_CACHE_HOME").map_or_else(home, PathBuf::from).join("palpatine-dev")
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
