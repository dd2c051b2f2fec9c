//! Old windows are put together, with longer intervals and without pids. Their totals stay.

use std::path::Path;

use anyhow::Result;

use super::Entry;
use crate::units::SECOND;
use crate::{Merge, Profile};

/// Each level's age, the time that one of its files covers, and its interval, in sixtieths of the
/// age at which thinning starts. With an hour, these are minutes.
const LEVELS: [(u64, u64, u64); 2] = [(60, 10, 1), (24 * 60, 60, 10)];

/// Neighbouring files that are to become one.
pub struct Job {
    pub inputs: Vec<Entry>,
    level: u64,
    /// In seconds.
    interval: u64,
}

/// The oldest job that is due at `now`. Times are in seconds. Windows after `settled` must stay.
pub fn next(entries: &[Entry], now: u64, thin_after: u64, settled: u64) -> Option<Job> {
    (1..).zip(LEVELS).find_map(|(level, (age, span, interval))| {
        let [age, span, interval] =
            [age, span, interval].map(|parts| (thin_after * parts / 60).max(1));
        let period = |entry: &Entry| (entry.level, entry.start / span);
        let is_due = |entry: &Entry| {
            entry.level + 1 == level
                && entry.last <= settled
                && (entry.start / span + 1) * span + age <= now
        };
        let inputs = entries
            .chunk_by(|a, b| period(a) == period(b))
            .find(|group| group.iter().all(is_due))?;
        Some(Job { inputs: inputs.to_vec(), level, interval })
    })
}

impl Job {
    /// The new file's entry, without its size, and its contents. `None` if no input can be read.
    pub fn run(&self, folder: &Path) -> Result<Option<(Entry, Profile)>> {
        let (mut merge, mut whole) = (Merge::with_step(self.interval * SECOND), None);
        for entry in &self.inputs {
            let mut part = match entry.load(folder) {
                Ok(part) => part,
                Err(error) if super::is_passing(&error) => return Err(error),
                Err(error) => {
                    log::warn!("{} is dropped from the store: {error:#}", entry.name());
                    continue;
                }
            };
            part.processes.iter_mut().for_each(|process| process.pid = 0);
            part.threads.iter_mut().for_each(|thread| thread.tid = 0);
            merge.add(&part);
            let Entry { start, end, .. } = whole.unwrap_or(*entry);
            let (first, last) = (self.inputs[0].first, self.inputs[self.inputs.len() - 1].last);
            whole = Some(Entry {
                first,
                last,
                start: start.min(entry.start),
                end: end.max(entry.end),
                level: self.level,
                bytes: 0,
            });
        }
        Ok(whole.map(|entry| (entry, merge.finish())))
    }
}
