//! Rebuilds the committed BPF objects on stable Rust, fetching the tools for that.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};

use anyhow::{Context, Result, bail};
use object::build::elf::{Builder, SectionData};
use object::elf::SHT_STRTAB;
use sha2::{Digest, Sha256};

use crate::shell::{Run, cache, cargo, conda_install, on_path, root, target};

const LINKER_VERSION: &str = "0.13.0";
const OBJECTS: &str = "palpatine-user/bpf";
/// The files and folders that the objects are built from.
const INPUTS: [&str; 4] = [
    "palpatine-ebpf/src",
    "palpatine-ebpf/Cargo.toml",
    "palpatine-ebpf/Cargo.lock",
    "palpatine-common/src",
];

pub fn rebuild() -> Result<()> {
    fs::create_dir_all(root().join(OBJECTS))?;
    for arch in ["x86_64", "aarch64"] {
        let object = build("palpatine-ebpf", arch)?;
        fs::write(root().join(OBJECTS).join(format!("{arch}.o")), &object)?;
        println!("wrote {OBJECTS}/{arch}.o ({} bytes)", object.len());
    }
    Ok(fs::write(root().join(OBJECTS).join("sources.sha256"), digest()?)?)
}

/// Builds one binary of the kernel crate and returns its object without DWARF.
pub fn build(binary: &str, arch: &str) -> Result<Vec<u8>> {
    let sources = rust_sources()?;
    let linker = linker(&sysroot()?)?;
    let mut flags = vec![
        format!("--cfg=bpf_target_arch=\"{arch}\""),
        // Version 3 has the atomic add that returns its old value.
        "-Ctarget-cpu=v3".to_owned(),
        "-Cdebuginfo=2".to_owned(),
        "-Clink-arg=--btf".to_owned(),
        format!("-Clinker={}", linker.display()),
    ];
    // The object's BTF names source files; keep local paths out of it.
    let remap = |from: &Path, to: &str| format!("--remap-path-prefix={}={to}", from.display());
    flags.push(remap(root(), "palpatine"));
    flags.push(remap(&sources, "rust"));
    for registry in fs::read_dir(cargo_home().join("registry/src"))? {
        flags.push(remap(&registry?.path(), "crates"));
    }

    let out = target().join("ebpf").join(arch);
    cargo("build --release --locked --target bpfel-unknown-none -Zbuild-std=core --bin")
        .arg(binary)
        .current_dir(root().join("palpatine-ebpf"))
        .env("CARGO_TARGET_DIR", &out)
        .env("RUSTC_BOOTSTRAP", "1")
        .env("__CARGO_TESTS_ONLY_SRC_ROOT", &sources)
        .env("CARGO_ENCODED_RUSTFLAGS", flags.join("\x1f"))
        .run()?;
    without_dwarf(&fs::read(out.join("bpfel-unknown-none/release").join(binary))?)
}

fn without_dwarf(object: &[u8]) -> Result<Vec<u8>> {
    let mut builder = Builder::read(object)?;
    for section in &mut builder.sections {
        section.delete =
            section.name.starts_with(b".debug") || section.name.starts_with(b".rel.debug");
    }
    builder.delete_orphans();
    // LLVM keeps section names in the symbols' string table, which the builder can't do.
    let names = builder.sections.add();
    names.name = ".shstrtab".into();
    names.sh_type = SHT_STRTAB;
    names.data = SectionData::SectionString;
    let mut stripped = Vec::new();
    builder.write(&mut stripped)?;
    Ok(stripped)
}

fn cargo_home() -> PathBuf {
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
fn linker(sysroot: &Path) -> Result<PathBuf> {
    let tools = cache().join(format!("bpf-linker-{LINKER_VERSION}-{}", rustc_fact("release")?));
    let linker = tools.join("bin/bpf-linker");
    if linker.exists() {
        return Ok(linker);
    }
    let is_llvm = |path: &PathBuf| path.to_string_lossy().contains("/libLLVM.so.");
    let mut libraries = fs::read_dir(sysroot.join("lib"))?.flatten().map(|entry| entry.path());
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

/// A digest of everything that the committed objects are built from.
fn digest() -> Result<String> {
    let mut files = Vec::new();
    for input in INPUTS {
        list_files(input.as_ref(), &mut files)?;
    }
    // The binaries there serve only the benchmark.
    files.retain(|path| !path.starts_with("palpatine-ebpf/src/bin"));
    files.sort();
    let mut hash = Sha256::new();
    for path in files {
        hash.update(path.as_os_str().as_encoded_bytes());
        hash.update(Sha256::digest(fs::read(root().join(&path))?));
    }
    Ok(format!("{:x}\n", hash.finalize()))
}

/// Adds a file to `files`, or all the files below a folder. Paths are relative to the workspace.
fn list_files(path: &Path, files: &mut Vec<PathBuf>) -> Result<()> {
    if !root().join(path).is_dir() {
        files.push(path.to_owned());
        return Ok(());
    }
    for entry in fs::read_dir(root().join(path))? {
        list_files(&path.join(entry?.file_name()), files)?;
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_committed_objects_are_fresh() {
        let committed = fs::read_to_string(root().join(OBJECTS).join("sources.sha256")).unwrap();
        assert_eq!(
            committed,
            digest().unwrap(),
            "the BPF objects are stale: run `cargo xtask ebpf`"
        );
    }
}
