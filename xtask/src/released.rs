//! The last release, as a peer and as what users upgrade from.

use std::fs;
use std::process::Command;

use anyhow::Result;
use palpatine_tests::paths::{RELEASED_COMMIT, released_binary};

use crate::shell::{Run, cargo, root};

/// Builds it from the repository's history, unless that has been done.
pub fn build() -> Result<()> {
    let binary = released_binary();
    if binary.exists() {
        return Ok(());
    }
    // Inside this workspace's folder, Cargo would take it for a part of this one.
    let sources = tempfile::tempdir()?;
    let archive = sources.path().join("sources.tar");
    Command::new("git")
        .current_dir(root())
        .args(["archive", RELEASED_COMMIT, "-o"])
        .arg(&archive)
        .run()?;
    let kept = binary.with_file_name("");
    fs::create_dir_all(&kept)?;
    for folder in [sources.path(), &kept] {
        Command::new("tar").arg("-xf").arg(&archive).current_dir(folder).run()?;
    }
    cargo("build --release --locked --target-dir target").current_dir(&sources).run()?;
    fs::copy(sources.path().join("target/release/palpatine"), binary)?;
    Ok(())
}
