//! Reads several files as one profile, and warns of those that don't fit the others.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use anyhow::Result;

use crate::labels::SOURCE;
use crate::merge::READING_BUDGET;
use crate::{Event, Interval, Merge, Meta, Profile};

/// Merges what `read` gives for each of `paths`, with only one file in memory at a time.
pub fn read_merged(paths: &[PathBuf], read: impl Fn(&Path) -> Result<Profile>) -> Result<Profile> {
    let mut merge = Merge::default().with_budget(READING_BUDGET);
    let mut ranks = Vec::new();
    let mut file_events = Vec::new();
    let mut dates = Dates::default();
    let mut namesakes: BTreeMap<_, usize> = BTreeMap::new();
    for path in paths {
        *namesakes.entry(path.file_name()).or_default() += 1;
    }
    for path in paths {
        let mut part = read(path)?;
        if let Some(rank) = Rank::of(path, &part) {
            ranks.push(rank);
        }
        for warning in &mut part.warnings {
            *warning = format!("{}: {warning}", path.display());
        }
        let is_unique = namesakes[&path.file_name()] == 1;
        let name =
            path.file_name().filter(|_| is_unique).unwrap_or(path.as_os_str()).to_string_lossy();
        part.meta.labels.insert(SOURCE.into(), name.into_owned());
        part.meta.start_unix_ns = dates.start_of(part.meta.start_unix_ns);
        part.give_rows_a_thread();
        merge.add(&part);
        file_events.push(FileEvents {
            path,
            events: part.meta.events,
            counters: part.meta.counters,
        });
    }
    let mut whole = merge.finish();
    if let Some(warning) = mixed_runs_warning(&ranks) {
        whole.warnings.push(warning);
    }
    whole.warnings.extend(lack_warnings(&whole.meta, &file_events));
    Ok(whole)
}

/// Lines up the files that have no date, whose start is 0, with the first that has one.
#[derive(Default)]
struct Dates {
    /// The start of the very first file, and that of the first with a date.
    first: Option<u64>,
    first_dated: Option<u64>,
}

impl Dates {
    /// The start to merge the next file at, given its own.
    fn start_of(&mut self, own: u64) -> u64 {
        let first = *self.first.get_or_insert(own);
        match own {
            0 => first,
            _ if first == 0 => own.saturating_sub(*self.first_dated.get_or_insert(own)),
            _ => own,
        }
    }
}

/// The sampled events and the counters of one file.
struct FileEvents<'a> {
    path: &'a Path,
    events: Vec<Event>,
    counters: Vec<Event>,
}

/// Names the first file that lacks a sampled event of the `whole`, and the first that lacks a counter.
fn lack_warnings(whole: &Meta, files: &[FileEvents]) -> Vec<String> {
    let lacks = |all: &[Event], file: &FileEvents, own: &[Event]| {
        let lacking = all.iter().filter(|event| !own.iter().any(|own| own.is_same(event)));
        let names: Vec<&str> = lacking.map(|event| event.name.as_str()).collect();
        (!names.is_empty()).then(|| format!("{} has no {}", file.path.display(), names.join(", ")))
    };
    let of_events = files.iter().find_map(|file| lacks(&whole.events, file, &file.events));
    let of_counters = files.iter().find_map(|file| lacks(&whole.counters, file, &file.counters));
    let of_events = of_events.map(|lack| format!("{lack}, so its samples are missing there"));
    let of_counters = of_counters
        .map(|lack| format!("{lack}; ratios use only the sources that have all their counters"));
    of_events.into_iter().chain(of_counters).collect()
}

/// The recording of one rank of a parallel job.
struct Rank<'a> {
    path: &'a Path,
    job: Option<String>,
    /// When it ran, in nanoseconds since 1970.
    span: Interval,
}

impl<'a> Rank<'a> {
    /// `None` unless the file is a rank's. The tasks of a job array don't count, since they need
    /// not run at the same time.
    fn of(path: &'a Path, profile: &Profile) -> Option<Self> {
        let label = |name| profile.threads.ids().find_map(|thread| profile.label(thread, name));
        if label("rank").is_none() || label("task").is_some() {
            return None;
        }
        let start = profile.meta.start_unix_ns;
        let span = Interval { start, end: start.saturating_add(profile.span.end) };
        Some(Self { path, job: label("job").map(String::from), span })
    }
}

/// A pattern such as `*.plp` also matches what an earlier run left behind. Such a rank belongs to
/// another job, or had ended before the newest one began.
fn mixed_runs_warning(ranks: &[Rank]) -> Option<String> {
    let newest = ranks.iter().max_by_key(|rank| rank.span.start)?;
    let stale =
        ranks.iter().find(|rank| rank.job != newest.job || rank.span.end < newest.span.start)?;
    Some(format!(
        "{} and {} are ranks of different runs, and are added up; name the files of one run, or delete the others",
        stale.path.display(),
        newest.path.display()
    ))
}
