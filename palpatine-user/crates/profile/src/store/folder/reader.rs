//! Reading a store while its agent adds, thins and deletes files.

use std::path::Path;

use anyhow::{Result, bail, ensure};

use super::entry::{Entry, Listing};
use crate::merge::READING_BUDGET;
use crate::query::Mismatch;
use crate::{Interval, Merge, Profile, dates};

/// How often a reader starts over because the files have changed under it.
const ATTEMPTS: usize = 20;

/// Merges the files that overlap a chosen time. [`open`](crate::open) also cuts them to that time.
///
/// `choose` gets all of the store's time and returns the wanted part, both in nanoseconds since
/// 1970. It is called again if the files change meanwhile. Damaged files are left out, and
/// [`Profile::warnings`] names them.
pub fn read(folder: &Path, mut choose: impl FnMut(Interval) -> Interval) -> Result<Profile> {
    for _ in 0..ATTEMPTS {
        let mut entries = Listing::of(folder)?.current;
        // A listing can miss both a file that appears during it and those that this file replaces.
        if !Listing::of(folder)?.current.starts_with(&entries) {
            continue;
        }
        let whole = entries.iter().map(Entry::span).reduce(Interval::hull);
        let whole = whole.ok_or(Mismatch::NoDataYet(
            "the store has no window yet; wait until the agent has closed one",
        ))?;
        let wanted = choose(whole);
        ensure!(wanted.start < wanted.end, Mismatch::ReversedTime);
        entries.retain(|entry| entry.span().intersect(wanted).length() != 0);
        ensure!(
            !entries.is_empty(),
            Mismatch::EmptyTime(format!("the store runs {}", dates::range(whole)))
        );
        if let Some(profile) = merge(folder, &entries)? {
            return Ok(profile);
        }
    }
    bail!("its files change faster than they can be read; choose less time with --from")
}

/// `None` if a file has gone since it was listed: its data may be in a thinned file by now.
fn merge(folder: &Path, entries: &[Entry]) -> Result<Option<Profile>> {
    let mut merge = Merge::default().with_budget(READING_BUDGET);
    let mut damaged = Vec::new();
    for entry in entries {
        match entry.load(folder) {
            Ok(part) => merge.add(&part),
            Err(_) if !entry.path(folder).exists() => return Ok(None),
            Err(error) => damaged.push(format!("{} is left out: {error:#}", entry.name())),
        }
    }
    ensure!(damaged.len() < entries.len(), "{}", damaged[0]);
    let mut profile = merge.finish();
    profile.warnings.extend(damaged);
    Ok(Some(profile))
}
