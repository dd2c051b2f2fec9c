//! Rebuilds the committed BPF objects on stable Rust.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::Result;
use object::build::elf::{Builder, SectionData};
use object::elf::SHT_STRTAB;
use sha2::{Digest, Sha256};

use crate::shell::{Run, cargo, root, target};
use crate::toolchain::{bpf_linker, cargo_home, rust_sources};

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
    let linker = bpf_linker()?;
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
