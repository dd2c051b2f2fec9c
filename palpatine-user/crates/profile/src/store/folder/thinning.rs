//! Thinning: old windows are merged, with longer intervals and without pids. Their totals stay.

use std::path::Path;

use anyhow::Result;

use super::entry::{Entry, is_transient};
use crate::units::SECOND;
use crate::{Merge, Profile};

/// The bytes for the stacks of one output. With more, the rarest are folded into their callers.
const BUDGET: usize = 64 << 20;
const MOST_HALVINGS: u32 = 4;

/// One step of thinning.
#[derive(Clone, Copy)]
struct Tier {
    /// The [`Entry::level`] of its output. Its inputs have the level below.
    level: u64,
    /// How long after the end of a period its files are thinned.
    age: u64,
    /// The time that one output covers. Periods lie on a grid that starts in 1970.
    period: u64,
    /// The length of the output's intervals.
    interval: u64,
}

/// Their times are sixtieths of the age at which thinning starts. If that is an hour, they are
/// minutes.
const TIERS: [Tier; 2] = [
    Tier { level: 1, age: 60, period: 10, interval: 1 },
    Tier { level: 2, age: 24 * 60, period: 60, interval: 10 },
];

impl Tier {
    /// One of [`TIERS`] with its times in seconds.
    fn in_seconds(self, thin_after_s: u64) -> Self {
        let seconds = |sixtieths: u64| (thin_after_s * sixtieths / 60).max(1);
        Self {
            level: self.level,
            age: seconds(self.age),
            period: seconds(self.period),
            interval: seconds(self.interval),
        }
    }

    /// The runs of files that share a period and are all due, the oldest first. The tier's times are
    /// in seconds.
    fn due_files(
        self,
        entries: &[Entry],
        now_s: u64,
        last_thinnable: u64,
    ) -> impl Iterator<Item = &[Entry]> {
        let period_end = move |entry: &Entry| (entry.start_s / self.period + 1) * self.period;
        let is_due = move |entry: &Entry| {
            entry.level + 1 == self.level
                && entry.last_window <= last_thinnable
                && period_end(entry) + self.age <= now_s
        };
        let same_period =
            move |a: &Entry, b: &Entry| a.start_s / self.period == b.start_s / self.period;
        let runs = entries.chunk_by(move |a, b| a.level == b.level && same_period(a, b));
        runs.filter(move |run| run.iter().all(is_due))
    }
}

/// Neighbouring files that are to become one.
pub struct Job {
    /// There is at least one, and they are in the order of their windows.
    pub inputs: Vec<Entry>,
    level: u64,
    interval_s: u64,
}

impl Job {
    /// The jobs that are due. Windows with numbers above `last_thinnable` stay as they are.
    pub fn due(
        entries: &[Entry],
        now_s: u64,
        thin_after_s: u64,
        last_thinnable: u64,
    ) -> impl Iterator<Item = Self> {
        TIERS.into_iter().flat_map(move |tier| {
            let tier = tier.in_seconds(thin_after_s);
            let job = move |inputs: &[Entry]| Self {
                inputs: inputs.to_vec(),
                level: tier.level,
                interval_s: tier.interval,
            };
            tier.due_files(entries, now_s, last_thinnable).map(job)
        })
    }

    /// The new file's entry, without its size, and its contents. `None` if no input can be read.
    /// Each earlier crash, which may have been for want of memory, halves what it takes.
    pub fn run(&self, folder: &Path, crashes: u32) -> Result<Option<(Entry, Profile)>> {
        let budget = BUDGET >> crashes.min(MOST_HALVINGS);
        let mut merge = Merge::with_step(self.interval_s * SECOND).with_budget(budget);
        let mut merged = Vec::new();
        for entry in &self.inputs {
            match entry.load(folder) {
                Ok(mut part) => {
                    forget_pids(&mut part);
                    merge.add(&part);
                    merged.push(*entry);
                }
                Err(error) if is_transient(&error) => return Err(error),
                Err(error) => log::warn!("{} is dropped from the store: {error:#}", entry.name()),
            }
        }
        Ok(self.output(&merged).map(|entry| (entry, merge.finish())))
    }

    /// The output has the window numbers of all inputs, so that it supersedes the damaged ones too,
    /// but only the time of those that were `merged`.
    fn output(&self, merged: &[Entry]) -> Option<Entry> {
        Some(Entry {
            first_window: self.inputs.first()?.first_window,
            last_window: self.inputs.last()?.last_window,
            start_s: merged.iter().map(|entry| entry.start_s).min()?,
            end_s: merged.iter().map(|entry| entry.end_s).max()?,
            level: self.level,
            bytes: 0,
        })
    }
}

/// Without their ids, processes and threads that have the same name and labels merge into one.
fn forget_pids(profile: &mut Profile) {
    for process in &mut profile.processes {
        process.pid = 0;
    }
    for thread in &mut profile.threads {
        thread.tid = 0;
    }
}
