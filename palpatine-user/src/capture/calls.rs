//! Finds the functions that `--calls` names.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};
use palpatine_common::config::MAX_PROBES;

use super::{Target, procfs};
use crate::analysis::names::matches_glob;
use crate::elf::{Elf, open_regular};
use crate::symbols;

/// A function's entry.
pub struct Probe {
    pub name: String,
    pub file: PathBuf,
    pub offset: u64,
    /// Whether a process outside the target has the file mapped. A probe on the whole file would
    /// slow that process down, so it goes on the target's first processes only.
    pub is_shared: bool,
}

/// Each pattern is `GLOB` or `GLOB@FILE`. Without a file, the program's libraries are searched if
/// the program itself has no match.
pub fn find(patterns: &[String], target: &Target) -> Result<Vec<Probe>> {
    let mut probes: Vec<Probe> = Vec::new();
    for pattern in patterns {
        let (glob, file) = pattern
            .split_once('@')
            .map_or((&**pattern, None), |(glob, file)| (glob, Some(PathBuf::from(file))));

        let matches = |file: &PathBuf| {
            let functions = open_regular(file)
                .ok()
                .and_then(Elf::parse)
                .map(|elf| symbols::functions(elf, file))
                .unwrap_or_default();
            // A cold part is jumped to, not called.
            let mut found: Vec<_> = functions
                .into_iter()
                .filter(|(_, _, name)| {
                    matches_glob(glob, name) && !name.contains(".cold") && !name.is_empty()
                })
                .collect();
            found.dedup_by_key(|function| function.0);
            let is_shared = !found.is_empty() && is_shared(file, target);
            found
                .into_iter()
                .map(|(offset, _, name)| Probe { name, file: file.clone(), offset, is_shared })
                .collect::<Vec<_>>()
        };
        let files = file.map_or_else(|| files(target), |file| vec![file]);
        let first = files.first().with_context(|| {
            format!("--calls needs a file to look in here; write --calls '{glob}@PATH'")
        })?;
        let found = Some(matches(first))
            .filter(|found| !found.is_empty())
            .unwrap_or_else(|| files[1..].iter().flat_map(matches).collect());
        ensure!(
            !found.is_empty(),
            "no function in {} or its libraries matches `{glob}`; it may be inlined or stripped, or in another file: --calls '{glob}@PATH'",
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
        "--calls matches {} functions, and at most {MAX_PROBES} can be counted; narrow it",
        probes.len()
    );
    Ok(probes)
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
    let Some(program) = words.first().map(Path::new) else { return Vec::new() };
    let folders = std::env::var_os("PATH")
        .filter(|_| program.components().count() == 1)
        .unwrap_or(".".into());
    let Some(program) = std::env::split_paths(&folders)
        .map(|folder| folder.join(program))
        .find(|path| path.is_file())
    else {
        return vec![program.into()];
    };
    let listed = Command::new("ldd")
        .arg(&program)
        .output()
        .map(|output| String::from_utf8_lossy(&output.stdout).into_owned())
        .unwrap_or_default();
    let libraries = listed
        .lines()
        .filter_map(|line| Some(PathBuf::from(line.split_once(" => ")?.1.rsplit_once(" (")?.0)));
    [program].into_iter().chain(libraries).map(|path| path.canonicalize().unwrap_or(path)).collect()
}

fn is_shared(file: &Path, target: &Target) -> bool {
    let (inode, own) = (fs::metadata(file).map_or(0, |file| file.ino()), target.running());
    let has_it = |pid: u32| {
        procfs::live_folder(pid)
            .and_then(|folder| procfs::regions(&folder).ok())
            .is_some_and(|regions| regions.iter().any(|region| region.inode == inode))
    };
    procfs::processes().filter(|pid| !own.contains(pid)).any(has_it)
}
