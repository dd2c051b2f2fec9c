//! The jobs of thinning that were begun and didn't end well.
//!
//! A job is noted in the store before it begins. So one that takes its agent down, as for want of
//! memory, isn't the first thing that the next agent does.

use std::collections::BTreeMap;

use super::entry::Entry;

/// The name of their file, which has a line `WINDOW FAILURES CRASHES NEXT_TRY` for each.
pub const FILE: &str = ".thinning";
/// The pause after a job's first failure is this many times shorter than the age at which thinning
/// starts. It doubles with each further one.
const PAUSES_IN_AGE: u64 = 6;
const MOST_DOUBLINGS: u32 = 8;

#[derive(Clone, Copy, Default)]
struct Attempt {
    failures: u32,
    /// Those of the failures in which the job never returned.
    crashes: u32,
    /// In seconds since 1970.
    next_try_s: u64,
}

/// By the first window of each job.
#[derive(Default)]
pub struct Attempts(BTreeMap<u64, Attempt>);

impl Attempts {
    pub fn parse(text: &str) -> Self {
        let parse_line = |line: &str| {
            let mut words = line.split(' ');
            let window = words.next()?.parse().ok()?;
            let failures = words.next()?.parse().ok()?;
            let crashes = words.next()?.parse().ok()?;
            Some((window, Attempt { failures, crashes, next_try_s: words.next()?.parse().ok()? }))
        };
        Self(text.lines().filter_map(parse_line).collect())
    }

    pub fn text(&self) -> String {
        let line = |(window, attempt): (&u64, &Attempt)| {
            format!("{window} {} {} {}\n", attempt.failures, attempt.crashes, attempt.next_try_s)
        };
        self.0.iter().map(line).collect()
    }

    /// Whether the job that starts with this file may be tried at `now_s`.
    pub fn may_try(&self, first: &Entry, now_s: u64) -> bool {
        self.0.get(&first.first_window).is_none_or(|attempt| attempt.next_try_s <= now_s)
    }

    /// Counts a job as crashed, until [`Self::fail`] or [`Self::succeed`] says otherwise. Returns how
    /// often it has crashed before.
    pub fn begin(&mut self, first: &Entry, now_s: u64, thin_after_s: u64) -> u32 {
        let attempt = self.0.entry(first.first_window).or_default();
        let Attempt { failures, crashes, .. } = *attempt;
        let pause = (thin_after_s / PAUSES_IN_AGE).max(1) << failures.min(MOST_DOUBLINGS);
        *attempt = Attempt {
            failures: failures.saturating_add(1),
            crashes: crashes.saturating_add(1),
            next_try_s: now_s.saturating_add(pause),
        };
        crashes
    }

    /// Notes that the job has ended with an error, such as a full disk's.
    pub fn fail(&mut self, first: &Entry) {
        if let Some(attempt) = self.0.get_mut(&first.first_window) {
            attempt.crashes = attempt.crashes.saturating_sub(1);
        }
    }

    /// Forgets a job's failures, and those of jobs whose files have left the store.
    pub fn succeed(&mut self, first: &Entry, entries: &[Entry]) {
        self.0.remove(&first.first_window);
        self.0.retain(|window, _| entries.iter().any(|entry| entry.first_window == *window));
    }
}
