//! What building for BPF and for arm64 needs besides stable Rust. Each is fetched on first use.

use std::path::PathBuf;
use std::process::Command;
use std::{env, fs};

use anyhow::{Context, Result, bail};

use crate::shell::{Run, cache, cargo, conda_install, on_path};

const LINKER_VERSION: &str = "0.13.0";

pub fn cargo_home() -> PathBuf {
    let default = || env::home_dir().unwrap_or_default().join(".cargo");
    env::var_os("CARGO_HOME").map_or_else(default, PathBuf::from)
}

fn sysroot() -> Result<PathBuf> {
    Ok(Command::new("rustc").args(["--print", "sysroot"]).read()?.trim().into())
}

/// The value on the line of `rustc -vV` that has this name.
fn rustc_fact(name: &str) -> Result<String> {
    let facts = Command::new("rustc").arg("-vV").read()?;
    let value = facts.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix(": "));
    Ok(value.with_context(|| format!("rustc doesn't give its {name}"))?.to_owned())
}

/// The standard library's sources, from rustup or else from conda-forge.
pub fn rust_sources() -> Result<PathBuf> {
    const LIBRARY: &str = "lib/rustlib/src/rust/library";
    let release = rustc_fact("release")?;
    let conda_folder = cache().join(format!("rust-src-{release}"));
    let candidates = [sysroot()?.join(LIBRARY), conda_folder.join(LIBRARY)];
    let find = || candidates.iter().find(|folder| folder.exists()).cloned();
    if find().is_none() {
        let from_rustup = Command::new("rustup").args(["component", "add", "rust-src"]).run();
        if from_rustup.is_err() && on_path("micromamba") {
            conda_install(&conda_folder, &["--no-deps", &format!("rust-src={release}")])?;
        }
    }
    find()
        .context("can't fetch rust-src: run `rustup component add rust-src`, or install micromamba")
}

/// bpf-linker, built against rustc's own LLVM.
pub fn bpf_linker() -> Result<PathBuf> {
    let tools = cache().join(format!("bpf-linker-{LINKER_VERSION}-{}", rustc_fact("release")?));
    let linker = tools.join("bin/bpf-linker");
    if linker.exists() {
        return Ok(linker);
    }
    let is_llvm = |path: &PathBuf| path.to_string_lossy().contains("/libLLVM.so.");
    let mut libraries = fs::read_dir(sysroot()?.join("lib"))?.flatten().map(|entry| entry.path());
    let Some(llvm) = libraries.find(is_llvm) else {
        bail!("this Rust toolchain has no shared LLVM library; use one from rustup");
    };
    // This folder is the linker's RUNPATH, so it stays.
    let lib = tools.join("llvm/lib");
    fs::create_dir_all(&lib)?;
    for name in [llvm.file_name().unwrap_or_default(), "libLLVM.so".as_ref()] {
        Command::new("ln").arg("-sf").arg(&llvm).arg(lib.join(name)).run()?;
    }
    let version = rustc_fact("LLVM version")?;
    let major = version.split('.').next().unwrap_or_default();
    cargo(&format!("install bpf-linker --version {LINKER_VERSION} --locked --debug"))
        .args(["--no-default-features", "--features", &format!("llvm-{major}"), "--root"])
        .arg(&tools)
        .env("LLVM_PREFIX", tools.join("llvm"))
        .run()?;
    Ok(linker)
}
