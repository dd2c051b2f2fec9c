//! The last release, as a peer.

use std::fs;
use std::path::PathBuf;
use std::process::Command;

use anyhow::Result;
use palpatine_tests::paths::target;

use crate::shell::{Run, cargo, root};

pub const COMMIT: &str = "3225f27";

/// Where [`build`] puts its binary.
pub fn binary() -> PathBuf {
    target().join(format!("palpatine-{COMMIT}"))
}

/// Builds it from the repository's history, unless that has been done.
pub fn build() -> Result<()> {
    if binary().exists() {
        return Ok(());
    }
    // Inside this workspace's folder, Cargo would take it for a part of this one.
    let sources = palpatine_tests::Workdir::new();
    let archive = sources.path("sources.tar");
    Command::new("git").current_dir(root()).args(["archive", COMMIT, "-o"]).arg(&archive).run()?;
    sources.run("tar -xf sources.tar");
    cargo("build --release --locked --target-dir target").current_dir(sources.path("")).run()?;
    fs::copy(sources.path("target/release/palpatine"), binary())?;
    Ok(())
}
