//! The linters, and the rules for the crates' dependencies.

use std::fs;
use std::path::Path;
use std::process::Command;

use anyhow::{Result, ensure};

use crate::shell::{Run, cargo, root, target};
use crate::workspace::{self, PUBLIC_LIBRARY};

/// A program that only reads recordings should not have to build these.
const NOT_IN_PUBLIC_LIBRARY: [&str; 6] = ["aya", "blazesym", "tokio", "axum", "ratatui", "clap"];
/// Dependencies that no code names: they only choose the version of an indirect one.
const VERSION_PINS: [&str; 1] = ["idna_adapter"];

pub fn run() -> Result<()> {
    // The checks that take no time come first.
    let kernel_crate = root().join("palpatine-ebpf");
    cargo("fmt --all --check").run()?;
    cargo("fmt --check").current_dir(&kernel_crate).run()?;
    check_public_library_is_light()?;
    check_dependencies_are_used()?;

    crate::tools::web_tools()?;
    Command::new("npm").args(["run", "--silent", "lint"]).current_dir(root()).run()?;
    cargo("clippy --workspace --all-targets --all-features --locked -- -D warnings")
        // Nothing is linked, so libFuzzer needn't be compiled for the fuzz targets.
        .env("CUSTOM_LIBFUZZER_PATH", target().join("libfuzzer.a"))
        .run()?;
    cargo(&format!("doc --package {PUBLIC_LIBRARY} --no-deps --locked"))
        .env("RUSTDOCFLAGS", "-D warnings")
        .run()?;
    // Checking for the host needs neither the BPF linker nor the standard library's sources.
    cargo("clippy --locked -- -D warnings")
        .current_dir(&kernel_crate)
        .env("RUSTC_BOOTSTRAP", "1")
        .env("CARGO_TARGET_DIR", target().join("ebpf"))
        .run()
}

fn check_public_library_is_light() -> Result<()> {
    let options = "--locked --all-features --edges normal,build --prefix none";
    let tree = cargo(&format!("tree --package {PUBLIC_LIBRARY} {options}")).read()?;
    for line in tree.lines() {
        // `aya-obj` and `clap_builder` count as their families.
        let family = line.split([' ', '-', '_']).next().unwrap_or_default();
        ensure!(!NOT_IN_PUBLIC_LIBRARY.contains(&family), "{PUBLIC_LIBRARY} must not link {line}");
    }
    Ok(())
}

/// Looks for each dependency's name in its package's sources. rustc's own lint for this judges each
/// target alone, so it would blame a binary for what only its library uses.
fn check_dependencies_are_used() -> Result<()> {
    let mut unused = Vec::new();
    for package in workspace::packages()? {
        let sources = read_sources(&package.folder)?;
        for dependency in &package.dependencies {
            let is_used = is_crate_named(&sources, &crate_name(dependency));
            if !is_used && !VERSION_PINS.contains(&dependency.as_str()) {
                unused.push(format!("{} doesn't use {dependency}", package.name));
            }
        }
    }
    ensure!(unused.is_empty(), "{}", unused.join("\n"));
    Ok(())
}

/// The name by which code refers to a package's library.
fn crate_name(package: &str) -> String {
    match package {
        "perf-event2" => "perf_event".into(),
        _ => package.replace('-', "_"),
    }
}

/// Whether a path starts with the crate's name, or an import renames the crate.
fn is_crate_named(sources: &str, name: &str) -> bool {
    let is_in_path = |c: char| c.is_alphanumeric() || c == '_' || c == ':';
    let starts_path = |(at, _): (usize, &str)| !sources[..at].ends_with(is_in_path);
    sources.match_indices(&format!("{name}::")).any(starts_path)
        || sources.contains(&format!("use {name} as "))
}

/// The Rust files below a package's folder, as one text, without those of the packages inside it.
fn read_sources(folder: &Path) -> Result<String> {
    let mut sources = String::new();
    for entry in fs::read_dir(folder)? {
        let path = entry?.path();
        if path.is_dir() && !path.join("Cargo.toml").exists() {
            sources += &read_sources(&path)?;
        } else if path.extension().is_some_and(|extension| extension == "rs") {
            sources += &fs::read_to_string(&path)?;
        }
    }
    Ok(sources)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_module_of_the_same_name_is_not_the_crate() {
        assert!(is_crate_named("let reader = csv::Reader::new();", "csv"));
        assert!(is_crate_named("use csv as _;", "csv"));
        assert!(!is_crate_named("crate::csv::write(); write_csv::<T>(); // csv", "csv"));
    }
}
