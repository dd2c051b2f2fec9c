//! The tests and the linters.

use anyhow::Result;

use crate::shell::{Run, cargo, root, target};
use crate::{debian, vm};

pub const WORKLOADS: &str =
    "g++ make lammps lammps-data lammps-examples gromacs hpcc openmpi-bin python3-numpy";
const TOOLS: &str = "gfortran lld mold golang-1.19-go linux-perf debuginfod iproute2 libcap2-bin util-linux bsdutils";

pub fn run(all: bool) -> Result<()> {
    debian::install(&format!("{WORKLOADS} {TOOLS}"));
    let mut tests = cargo("test --workspace --locked --no-fail-fast");
    tests
        .env("PALPATINE", palpatine_tests::binary())
        .envs(all.then_some(("PALPATINE_SLOW_TESTS", "1")))
        .run()?;
    if all { vm::x86_64::run().and_then(|()| vm::arm64::run()) } else { Ok(()) }
}

pub fn lint() -> Result<()> {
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
