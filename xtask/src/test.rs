//! The tests and the linters.

use std::process::Command;

use anyhow::Result;

use crate::shell::{Run, cargo, on_path, root, target};
use crate::{debian, vm};

pub const WORKLOADS: &str =
    "g++ make lammps lammps-data lammps-examples gromacs hpcc openmpi-bin python3-numpy";
const TOOLS: &str = "gfortran lld mold golang-1.19-go linux-perf chromium tmux curl openssl man-db python3-venv debuginfod iproute2 libcap2-bin util-linux bsdutils";

pub fn prepare() {
    debian::install(&format!("{WORKLOADS} {TOOLS}"));
    if !on_path("javac") {
        debian::install("default-jdk-headless");
    }
    web_tools().unwrap_or_else(|error| eprintln!("{error:#}"));
    crate::tools::fetch();
}

pub fn run(all: bool) -> Result<()> {
    prepare();
    cargo("test --workspace --locked --no-fail-fast")
        .env("PALPATINE", palpatine_tests::binary())
        .envs(all.then_some(("PALPATINE_SLOW_TESTS", "1")))
        .run()?;
    if all { vm::x86_64::run().and_then(|()| vm::arm64::run()) } else { Ok(()) }
}

/// ESLint, TypeScript and the browser's driver. Palpatine itself needs none of them.
pub fn web_tools() -> Result<()> {
    if !on_path("npm") {
        debian::install("npm");
    }
    if root().join("node_modules").exists() {
        Ok(())
    } else {
        Command::new("npm").args(["ci", "--silent"]).current_dir(root()).run()
    }
}

pub fn lint() -> Result<()> {
    web_tools()?;
    Command::new("npm").args(["run", "--silent", "lint"]).current_dir(root()).run()?;
    cargo("fmt --all --check").run()?;
    cargo("clippy --workspace --all-targets --locked -- -D warnings").run()?;
    let kernel = root().join("palpatine-ebpf");
    cargo("fmt --check").current_dir(&kernel).run()?;
    // Checking for the host needs neither the BPF linker nor the standard library's sources.
    cargo("clippy --locked -- -D warnings")
        .current_dir(&kernel)
        .env("RUSTC_BOOTSTRAP", "1")
        .env("CARGO_TARGET_DIR", target().join("ebpf"))
        .run()
}
