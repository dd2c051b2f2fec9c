//! The tests and the linters.

use std::process::{Command, Stdio};

use anyhow::{Result, ensure};

use crate::shell::{Run, cargo, on_path, root, target};
use crate::{debian, vm};

pub const WORKLOADS: &str =
    "g++ make lammps lammps-data lammps-examples gromacs hpcc openmpi-bin python3-numpy";
const TOOLS: &str = "gfortran lld mold golang-1.19-go linux-perf chromium tmux curl man-db python3-venv debuginfod iproute2 libcap2-bin util-linux bsdutils";

/// More failures than this are no accident of a busy machine.
const MOST_RERUNS: usize = 5;

pub fn run(all: bool) -> Result<()> {
    debian::install(&format!("{WORKLOADS} {TOOLS}"));
    web_tools().unwrap_or_else(|error| eprintln!("{error:#}"));
    protobuf_reader().unwrap_or_else(|error| eprintln!("{error:#}"));
    let tests = |arguments: &str| {
        let mut command = cargo(&format!("test --workspace --locked {arguments}"));
        command
            .env("PALPATINE", palpatine_tests::binary())
            .envs(all.then_some(("PALPATINE_SLOW_TESTS", "1")));
        command
    };
    let ran = tests("--no-fail-fast").stderr(Stdio::inherit()).output()?;
    let output = String::from_utf8_lossy(&ran.stdout);
    print!("{output}");
    if !ran.status.success() {
        // Tests that record share the CPUs, and can starve each other's collectors.
        let failed: Vec<&str> = output
            .lines()
            .filter_map(|line| line.strip_prefix("---- ")?.strip_suffix(" stdout ----"))
            .collect();
        let accounted =
            output.matches("\nrunning ").count() == output.matches("\ntest result: ").count();
        ensure!(accounted && (1..=MOST_RERUNS).contains(&failed.len()), "the tests failed");
        eprintln!("RERUN, each with the machine to itself: {}", failed.join(", "));
        tests("-- --exact --test-threads=1").args(failed).run()?;
    }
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

/// OpenTelemetry's own decoder, for the test of that export.
fn protobuf_reader() -> Result<()> {
    let python = target().join("python");
    if !python.join("ready").exists() {
        Command::new("/usr/bin/python3").args(["-m", "venv"]).arg(&python).run()?;
        Command::new(python.join("bin/pip"))
            .args(["install", "-q", "opentelemetry-proto"])
            .run()?;
        std::fs::write(python.join("ready"), "")?;
    }
    Ok(())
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
