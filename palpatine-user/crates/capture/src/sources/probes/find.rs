//! Finds the functions that `--calls` and `--region` name.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use palpatine_common::config::MAX_PROBES;
use palpatine_objects::elf::Elf;
use palpatine_objects::paths::open_regular;
use palpatine_objects::privileges::INVOKER;
use palpatine_objects::symbols;
use palpatine_profile::FunctionExtent;
use wildmatch::WildMatch;

use crate::host::target::Target;
use crate::host::{procfs, sys};

/// How many words of a command are looked at for programs.
const MOST_WORDS: usize = 64;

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

pub fn open(file: &Path) -> Option<Arc<Elf>> {
    Elf::parse(open_regular(file).ok()?).map(Arc::new)
}

/// The file that `exec` would run for this word of a command.
fn on_path(program: &Path) -> Option<PathBuf> {
    let is_bare_name = program.components().count() == 1;
    let folders = std::env::var_os("PATH").filter(|_| is_bare_name).unwrap_or(".".into());
    std::env::split_paths(&folders).map(|folder| folder.join(program)).find(|path| path.is_file())
}

/// The command's program and those of its arguments that are programs too, or all that a running
/// target has mapped.
pub fn programs(target: &Target) -> Vec<PathBuf> {
    let Target::Command(words) = target else { return program_and_libraries(target) };
    let is_executable =
        |path: &PathBuf| fs::metadata(path).is_ok_and(|file| file.mode() & 0o111 != 0);
    words
        .iter()
        .take(MOST_WORDS)
        .filter_map(|word| on_path(word.as_ref()))
        .filter(is_executable)
        .collect()
}

/// The target's program, and then its libraries. A cgroup or a machine has no one program.
fn program_and_libraries(target: &Target) -> Vec<PathBuf> {
    match target {
        Target::Command(words) => {
            let Some(word) = words.first() else { return Vec::new() };
            let Some(program) = on_path(word.as_ref()) else { return vec![word.into()] };
            let libraries = linked_libraries(&program);
            // After a launcher such as `mpirun`, an argument is the real program.
            let arguments = programs(target).into_iter().skip(1);
            let files = [program].into_iter().chain(arguments).chain(libraries);
            files.map(|path| path.canonicalize().unwrap_or(path)).collect()
        }
        Target::Processes(pids) => {
            pids.first().and_then(|pid| mapped_files(*pid)).unwrap_or_default()
        }
        Target::Cgroup(_) | Target::All => Vec::new(),
    }
}

/// The files that a process has mapped as code, as paths through its own root folder.
fn mapped_files(pid: u32) -> Option<Vec<PathBuf>> {
    let folder = procfs::live_folder(pid)?;
    let root = folder.join("root");
    let regions = procfs::regions(&folder).ok()?;
    Some(
        regions
            .iter()
            .filter_map(|region| Some(root.join(region.path.strip_prefix("/").ok()?)))
            .collect(),
    )
}

/// The libraries that `ldd` lists.
fn linked_libraries(program: &Path) -> Vec<PathBuf> {
    let mut ldd = Command::new("ldd");
    // It may run the program's own loader, which must not get root's rights.
    if let Some(invoker) = &*INVOKER {
        sys::run_as(&mut ldd, invoker);
    }
    let Ok(output) = ldd.arg(program).output() else { return Vec::new() };
    let path_in = |line: &str| {
        let (_name, rest) = line.split_once(" => ")?;
        let (path, _address) = rest.rsplit_once(" (")?;
        Some(PathBuf::from(path))
    };
    String::from_utf8_lossy(&output.stdout).lines().filter_map(path_in).collect()
}

/// Whether a process outside the target has the file mapped as code.
pub fn is_shared(file: &Path, target: &Target) -> bool {
    let inode = fs::metadata(file).map_or(0, |file| file.ino());
    let maps_it = |pid: u32| {
        let regions = procfs::live_folder(pid).and_then(|folder| procfs::regions(&folder).ok());
        regions.is_some_and(|regions| regions.iter().any(|region| region.inode == inode))
    };
    let in_target = target.running();
    procfs::processes().filter(|pid| !in_target.contains(pid)).any(maps_it)
}
