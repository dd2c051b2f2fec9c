//! Finds the functions that `--calls` and `--region` name.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use palpatine_common::config::MAX_PROBES;
use palpatine_objects::elf::Elf;
use palpatine_objects::symbols;
use palpatine_profile::FunctionExtent;
use wildmatch::WildMatch;

use super::files::{is_shared, open, program_and_libraries};
use crate::host::target::Target;

/// A place for a uprobe, such as a function's entry.
#[derive(Clone)]
pub struct Probe {
    /// What the place is called in messages and counters.
    pub name: String,
    pub file: PathBuf,
    /// What `file` was when it was read. Its owner could since have made it a link to any library.
    pub elf: Arc<Elf>,
    /// The file offset of the instruction.
    pub offset: u64,
    /// The size of the function.
    pub size: u64,
    /// Whether a process outside the target has the file mapped. A probe on the whole file would
    /// slow that process down, so it goes on the target's first processes only.
    pub is_shared: bool,
}

/// The entries of the functions that match. Each pattern is `GLOB` or `GLOB@FILE`, and `flag` is
/// where it came from.
pub fn functions(patterns: &[String], target: &Target, flag: &str) -> Result<Vec<Probe>> {
    let mut probes: Vec<Probe> = Vec::new();
    for pattern in patterns {
        for probe in matches_of(pattern, target, flag)? {
            if !probes.iter().any(|known| known.file == probe.file && known.offset == probe.offset)
            {
                probes.push(probe);
            }
        }
    }
    ensure!(
        probes.len() <= MAX_PROBES,
        "{flag} matches {} functions, and at most {MAX_PROBES} can have a probe; narrow it",
        probes.len()
    );
    Ok(probes)
}

/// Without a file in the pattern, the program's libraries are searched if the program has no match.
fn matches_of(pattern: &str, target: &Target, flag: &str) -> Result<Vec<Probe>> {
    let (glob, files) = match pattern.split_once('@') {
        Some((glob, file)) => (glob, vec![PathBuf::from(file)]),
        None => (pattern, program_and_libraries(target)),
    };
    let (program, libraries) = files.split_first().with_context(|| {
        format!("{flag} needs a file to look in here; write {flag} '{glob}@PATH'")
    })?;
    let matcher = WildMatch::new(glob);
    let mut found = matches_in(program, &matcher, target);
    if found.is_empty() {
        found.extend(libraries.iter().flat_map(|library| matches_in(library, &matcher, target)));
    }
    ensure!(
        !found.is_empty(),
        "no function in {} or its libraries matches `{glob}`; it may be inlined or stripped, or in \
         another file: {flag} '{glob}@PATH'",
        program.display()
    );
    Ok(found)
}

fn matches_in(file: &Path, matcher: &WildMatch, target: &Target) -> Vec<Probe> {
    let Some(elf) = open(file) else { return Vec::new() };
    let mut found = symbols::functions(&elf, file);
    // A cold part is jumped to, not called.
    found.retain(|FunctionExtent { name, .. }| {
        !name.is_empty() && !name.contains(".cold") && matcher.matches(name)
    });
    // One function may have several names.
    found.dedup_by_key(|function| function.offset);
    let is_shared = !found.is_empty() && is_shared(file, target);
    let probe = |FunctionExtent { offset, size, name }| Probe {
        name,
        file: file.into(),
        elf: elf.clone(),
        offset,
        size,
        is_shared,
    };
    found.into_iter().map(probe).collect()
}
