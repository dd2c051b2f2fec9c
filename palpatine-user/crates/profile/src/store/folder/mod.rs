//! An agent's store: a folder of recordings, one for each window until they are thinned.

mod keeper;
#[cfg(test)]
mod tests;
mod thinning;

use std::fs::{self, File};
use std::io;
use std::path::Path;

use anyhow::{Context, Result, bail, ensure};

pub use self::keeper::{Keeper, Limits};
use crate::units::SECOND;
use crate::{Interval, Merge, Profile};

/// The file that marks a folder as a store. It holds the store's id, and its agent locks it.
const MARK: &str = "palpatine-store";

/// One file of a store. All but its size is in its name.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Entry {
    /// The numbers of its first and its last window. They rise, whatever the wall clock does.
    pub first: u64,
    pub last: u64,
    /// In seconds since 1970.
    pub start: u64,
    pub end: u64,
    /// How often it has been thinned.
    pub level: u64,
    pub bytes: u64,
}

impl Entry {
    fn name(&self) -> String {
        let Self { first, last, start, end, level, .. } = self;
        format!("{first}-{last}-{start}-{end}-{level}.plp")
    }

    fn parse(name: &str, bytes: u64) -> Option<Self> {
        let numbers: Option<Vec<u64>> =
            name.strip_suffix(".plp")?.split('-').map(|number| number.parse().ok()).collect();
        let [first, last, start, end, level] = numbers?.try_into().ok()?;
        Some(Self { first, last, start, end, level, bytes }).filter(|entry| entry.name() == name)
    }

    /// In nanoseconds since 1970.
    fn span(&self) -> Interval {
        Interval { start: self.start.saturating_mul(SECOND), end: self.end.saturating_mul(SECOND) }
    }

    /// Its functions have no names yet.
    fn load(&self, folder: &Path) -> Result<Profile> {
        super::read::read_unnamed(File::open(folder.join(self.name()))?, Interval::ALL)
    }
}

/// The files in the order of their windows, and apart from them those that a thinned file has
/// replaced. That file appears before they go, so a reader never counts a window twice or not at all.
fn list(folder: &Path) -> io::Result<(Vec<Entry>, Vec<Entry>)> {
    let entry = |file: fs::DirEntry| {
        Entry::parse(file.file_name().to_str()?, file.metadata().map_or(0, |found| found.len()))
    };
    let mut entries: Vec<Entry> = fs::read_dir(folder)?.flatten().filter_map(entry).collect();
    entries.sort_by_key(|entry| (entry.first, std::cmp::Reverse((entry.last, entry.level))));
    let mut reached = None;
    Ok(entries.into_iter().partition(|entry| {
        let is_current = reached < Some(entry.last);
        reached = reached.max(Some(entry.last));
        is_current
    }))
}

pub fn is_store(folder: &Path) -> bool {
    folder.join(MARK).exists()
}

/// Whether loading a file failed for want of descriptors, say, and not because it is damaged.
pub fn is_passing(error: &anyhow::Error) -> bool {
    error
        .downcast_ref::<io::Error>()
        .and_then(io::Error::raw_os_error)
        .is_some_and(|code| code != libc::ENOENT && code != libc::EIO)
}

/// Loads the files that overlap the time that `choose` gives. It gets all of the store's time, in
/// nanoseconds since 1970.
pub fn read(folder: &Path, choose: impl Fn(Interval) -> Interval) -> Result<Profile> {
    const ATTEMPTS: usize = 20;
    let listed = || list(folder).map(|(current, _)| current);
    'attempts: for _ in 0..ATTEMPTS {
        let entries = listed()?;
        // A listing can miss both a file that appears during it and those that this one replaces.
        if !listed()?.starts_with(&entries) {
            continue;
        }
        let whole = entries
            .iter()
            .map(Entry::span)
            .reduce(Interval::hull)
            .context("the store has no window yet; wait until the agent has closed one")?;
        let (wanted, mut merge, mut damaged) = (choose(whole), Merge::default(), Vec::new());
        let chosen: Vec<&Entry> =
            entries.iter().filter(|entry| entry.span().intersect(wanted).length() != 0).collect();
        ensure!(
            !chosen.is_empty(),
            "nothing was recorded in that time: the store runs {}",
            crate::dates::range(whole)
        );
        for entry in &chosen {
            match entry.load(folder) {
                Ok(part) => merge.add(&part),
                Err(_) if !folder.join(entry.name()).exists() => continue 'attempts,
                Err(error) => damaged.push(format!("{} is left out: {error:#}", entry.name())),
            }
        }
        ensure!(damaged.len() < chosen.len(), "{}", damaged[0]);
        let mut profile = merge.finish();
        profile.warnings.extend(damaged);
        return Ok(profile);
    }
    bail!("its files change faster than they can be read; choose less time with --from")
}
