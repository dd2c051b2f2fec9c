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

use crate::Target;
use crate::host::procfs;
use crate::host::sys;

/// A place for a uprobe, such as a function's entry.
#[derive(Clone)]
pub struct Probe {
    pub name: String,
    pub file: PathBuf,
    /// What `file` was when it was read. Its owner could since have made it a link to any library.
    pub elf: Arc<Elf>,
    pub offset: u64,
    /// The size of the function.
    pub size: u64,
    /// Whether a process outside the target has the file mapped. A probe on the whole file would
    /// slow that process down, so it goes on the target's first processes only.
    pub is_shared: bool,
}

/// Each pattern is `GLOB` or `GLOB@FILE`. Without a file, the program's libraries are searched if
/// the program itself has no match.
pub fn find(patterns: &[String], target: &Target, flag: &str) -> Result<Vec<Probe>> {
    let mut probes: Vec<Probe> = Vec::new();
    for pattern in patterns {
        let (glob, file) = pattern
            .split_once('@')
            .map_or((&**pattern, None), |(glob, file)| (glob, Some(PathBuf::from(file))));

        let matches = |file: &PathBuf| {
            let Some(elf) = open(file) else { return Vec::new() };
            // A cold part is jumped to, not called.
            let mut found: Vec<_> = symbols::functions(&elf, file)
                .into_iter()
                .filter(|FunctionExtent { name, .. }| {
                    WildMatch::new(glob).matches(name)
                        && !name.contains(".cold")
                        && !name.is_empty()
                })
                .collect();
            found.dedup_by_key(|function| function.offset);
            let is_shared = !found.is_empty() && is_shared(file, target);
            found
                .into_iter()
                .map(|FunctionExtent { offset, size, name }| Probe {
                    name,
                    size,
                    file: file.clone(),
                    elf: elf.clone(),
                    offset,
                    is_shared,
                })
                .collect::<Vec<_>>()
        };
        let files = file.map_or_else(|| files(target), |file| vec![file]);
        let first = files.first().with_context(|| {
            format!("{flag} needs a file to look in here; write {flag} '{glob}@PATH'")
        })?;
        let found = Some(matches(first))
            .filter(|found| !found.is_empty())
            .unwrap_or_else(|| files[1..].iter().flat_map(matches).collect());
        ensure!(
            !found.is_empty(),
            "no function in {} or its libraries matches `{glob}`; it may be inlined or stripped, or in another file: {flag} '{glob}@PATH'",
            first.display()
        );
        for probe in found {
            probes.extend(
                probes
                    .iter()
                    .all(|known| (&known.file, known.offset) != (&probe.file, probe.offset))
                    .then_some(probe),
            );
        }
    }
    ensure!(
        probes.len() <= MAX_PROBES,
        "{flag} matches {} functions, and at most {MAX_PROBES} can have a probe; narrow it",
        probes.len()
    );
    Ok(probes)
}

pub fn open(file: &Path) -> Option<Arc<Elf>> {
    Elf::parse(open_regular(file).ok()?).map(Arc::new)
}

fn on_path(program: &Path) -> Option<PathBuf> {
    let folders = std::env::var_os("PATH")
        .filter(|_| program.components().count() == 1)
        .unwrap_or(".".into());
    std::env::split_paths(&folders).map(|folder| folder.join(program)).find(|path| path.is_file())
}

/// The command's program and those of its arguments that are programs too, or all that a running
/// target has mapped.
pub fn programs(target: &Target) -> Vec<PathBuf> {
    let Target::Command(words) = target else { return files(target) };
    let is_executable =
        |path: &PathBuf| fs::metadata(path).is_ok_and(|file| file.mode() & 0o111 != 0);
    words.iter().take(64).filter_map(|word| on_path(word.as_ref())).filter(is_executable).collect()
}

/// The target's program, and then its libraries.
fn files(target: &Target) -> Vec<PathBuf> {
    let Target::Command(words) = target else {
        let mapped = |pid: &u32| {
            Some((
                procfs::live_folder(*pid)?.join("root"),
                procfs::regions(&procfs::live_folder(*pid)?).ok()?,
            ))
        };
        let pids =
            if matches!(target, Target::Processes(_)) { target.running() } else { Vec::new() };
        let inside = |(root, regions): (PathBuf, Vec<procfs::Region>)| {
            regions
                .into_iter()
                .filter_map(move |region| Some(root.join(region.path.strip_prefix("/").ok()?)))
        };
        return pids.first().and_then(mapped).into_iter().flat_map(inside).collect();
    };
    let Some(word) = words.first() else { return Vec::new() };
    let Some(program) = on_path(word.as_ref()) else { return vec![word.into()] };
    // It may run the program's own loader.
    let mut ldd = Command::new("ldd");
    INVOKER.iter().for_each(|invoker| sys::run_as(&mut ldd, invoker));
    let listed = ldd
        .arg(&program)
        .output()
        .map(|output| String::from_utf8_lossy(&output.stdout).into_owned())
        .unwrap_or_default();
    let libraries = listed
        .lines()
        .filter_map(|line| Some(PathBuf::from(line.split_once(" => ")?.1.rsplit_once(" (")?.0)));
    // After a launcher such as `mpirun`, an argument is the real program.
    [program]
        .into_iter()
        .chain(programs(target).into_iter().skip(1))
        .chain(libraries)
        .map(|path| path.canonicalize().unwrap_or(path))
        .collect()
}

pub fn is_shared(file: &Path, target: &Target) -> bool {
    let (inode, own) = (fs::metadata(file).map_or(0, |file| file.ino()), target.running());
    let has_it = |pid: u32| {
        procfs::live_folder(pid)
            .and_then(|folder| procfs::regions(&folder).ok())
            .is_some_and(|regions| regions.iter().any(|region| region.inode == inode))
    };
    procfs::processes().filter(|pid| !own.contains(pid)).any(has_it)
}
