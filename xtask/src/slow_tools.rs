//! Fetches what only the slow tests need: a Debian system to boot, ZooKeeper, Kubernetes, the programs
//! that read the exports, BOLT and Julia.

use std::fs;
use std::os::unix::fs::symlink;
use std::path::Path;
use std::process::Command;

use anyhow::Result;
use palpatine_tests::paths::{MACHINE_IMAGE, tools};

use crate::debian::{self, Archive};
use crate::shell::{Run, cache, conda_install};

/// What the system that the tests boot has besides Debian's base.
const MACHINE_PACKAGES: &str = "systemd dbus iproute2 procps curl libcap2-bin binutils perl \
    podman runc containerd containernetworking-plugins iptables slurmctld slurmd slurm-client munge python3-yaml";
const KUBERNETES_PACKAGES: [&str; 4] =
    ["kubernetes-server=1.34", "kubernetes-node=1.34", "kubernetes-client=1.34", "etcd"];
const READER_PACKAGES: [&str; 2] = ["@firefox-devtools/profiler-cli@0.10", "speedscope@1.25"];

/// One that fails doesn't keep the others from being fetched.
pub const ALL: [fn() -> Result<()>; 8] =
    [base_image, compiler_image, machine, zookeeper, kubernetes, readers, bolt, julia];

fn base_image() -> Result<()> {
    provide("debian-base", |folder| debian::bootstrap(folder, "apt"))
}

/// The packages that Rust's official slim image has besides the toolchain.
fn compiler_image() -> Result<()> {
    provide("debian-compiler", |folder| debian::bootstrap(folder, "ca-certificates gcc libc6-dev"))
}

fn machine() -> Result<()> {
    provide(MACHINE_IMAGE, |folder| debian::bootstrap(folder, MACHINE_PACKAGES))
}

fn zookeeper() -> Result<()> {
    debian::unpack("zookeeper", Archive::Own, |apt| apt.with_dependencies("libzookeeper-java"))?;
    provide("zookeeper", |_| Ok(()))
}

fn kubernetes() -> Result<()> {
    provide("kubernetes", |folder| conda_install(folder, &KUBERNETES_PACKAGES))
}

fn readers() -> Result<()> {
    provide("readers", |folder| {
        let mut npm = Command::new("npm");
        npm.args(["install", "--silent", "--ignore-scripts", "--prefix"]).arg(folder);
        npm.args(READER_PACKAGES).run()
    })
}

fn bolt() -> Result<()> {
    debian::install("bolt-19");
    Ok(())
}

fn julia() -> Result<()> {
    provide("julia-1.12", |folder| conda_install(folder, &["julia=1.12"]))?;
    let link = tools().join("julia");
    if !link.exists() {
        symlink("julia-1.12/bin/julia", link)?;
    }
    Ok(())
}

/// Has `make` fill the cache's folder `name` unless it exists, and links it among the tools.
fn provide(name: &str, make: impl FnOnce(&Path) -> Result<()>) -> Result<()> {
    let folder = cache().join(name);
    if !folder.exists() {
        make(&folder).inspect_err(|_| _ = fs::remove_dir_all(&folder))?;
    }
    let link = tools().join(name);
    if !link.exists() {
        fs::create_dir_all(tools())?;
        symlink(folder, link)?;
    }
    Ok(())
}
