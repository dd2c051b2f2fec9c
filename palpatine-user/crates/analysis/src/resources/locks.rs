//! Who waited for each lock, and who let go of it.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use palpatine_profile::{Line, OFF_CPU, Profile, ThreadId, wait};

use super::{Blame, Weights, samples_of};
use crate::place::Place;

/// The waits for one lock.
pub struct Contention {
    /// Its name, as `--by lock` has it.
    pub lock: String,
    /// The nanoseconds of all waits together.
    pub time: u64,
    /// How many threads waited.
    pub threads: usize,
    /// The line that waited longest.
    pub waiter: Option<Place>,
    /// The function that ended most of that time, by letting go of the lock.
    pub holder: Option<Holder>,
}

/// A function that others waited for.
pub struct Holder {
    /// Its name for people.
    pub function: String,
    /// The nanoseconds of the waits that it ended.
    pub time: u64,
    /// About how many those were.
    pub waits: u64,
}

#[derive(Default)]
struct Tally {
    time: u64,
    threads: BTreeSet<ThreadId>,
    waiters: Weights<Line>,
    holders: Weights<String>,
    samples_by_holder: BTreeMap<String, u64>,
}

/// The locks that were waited for longest come first. The profile's waits must have their
/// [names](super::name_waits).
pub fn contentions(profile: &Profile) -> Vec<Contention> {
    let mut blame = None;
    let mut tallies: BTreeMap<_, Tally> = BTreeMap::new();
    for sample in samples_of(profile, OFF_CPU) {
        let Some(lock) = profile.label(sample.owner(), wait::LOCK) else { continue };
        let tally = tallies.entry(lock).or_default();
        tally.time = tally.time.saturating_add(sample.weight);
        tally.threads.insert(sample.thread);
        let blame = blame.get_or_insert_with(|| Blame::new(&profile.code));
        if let Some(line) = blame.line(sample.stack) {
            tally.waiters.add(line, sample.weight);
        }
        let waker = profile.label(sample.owner(), wait::WAKER);
        if let Some(holder) = waker.filter(|waker| !waker.starts_with('[')) {
            tally.holders.add(holder.to_string(), sample.weight);
            let samples = tally.samples_by_holder.entry(holder.into_owned()).or_default();
            *samples = samples.saturating_add(sample.count);
        }
    }
    let contention = |(lock, tally): (std::borrow::Cow<str>, Tally)| {
        let holder = tally.holders.heaviest().map(|(function, time)| {
            // A wait has one more sample for each edge of an interval that it crosses.
            let crossings = time.checked_div(profile.meta.interval_ns).unwrap_or(0);
            let waits = tally.samples_by_holder[&function].saturating_sub(crossings).max(1);
            Holder { function, time, waits }
        });
        Contention {
            lock: lock.into_owned(),
            time: tally.time,
            threads: tally.threads.len(),
            waiter: tally.waiters.heaviest().map(|(line, _)| Place::at_line(&profile.code, line)),
            holder,
        }
    };
    let mut all: Vec<Contention> = tallies.into_iter().map(contention).collect();
    all.sort_by_key(|contention| Reverse(contention.time));
    all
}

/// The nanoseconds of each kind of wait, the longest first.
pub fn waits_by_kind(profile: &Profile) -> Vec<(String, u64)> {
    let mut kinds = Weights::default();
    for sample in samples_of(profile, OFF_CPU) {
        if let Some(kind) = profile.label(sample.owner(), wait::KIND) {
            kinds.add(kind, sample.weight);
        }
    }
    kinds.ranked().into_iter().map(|(kind, time)| (kind.into_owned(), time)).collect()
}
