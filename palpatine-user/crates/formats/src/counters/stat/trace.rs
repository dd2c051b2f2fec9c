//! Collects `perf stat`'s counts, interval by interval, into rows and columns.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Result, ensure};
use palpatine_profile::{
    Column, CounterId, Data, Event, IdVec, Interner, Interval, Owner, Profile, Thread, ThreadId,
};

use super::line::{Count, Line};
use super::readings::{self, across_cores};
use crate::counters::profile::{counters_only, thread_for};

/// perf's pseudo-event for the nanoseconds that passed. It is no counter.
pub const DURATION_EVENT: &str = "duration_time";
const MOST_EVENTS: usize = 4096;

/// The counts of the intervals that have ended.
#[derive(Default)]
pub struct Trace {
    /// Whether perf counted on whole CPUs, and not for a program.
    pub is_system_wide: bool,
    counter_ids: Interner<String, CounterId>,
    counters: Vec<Event>,
    /// Each [`Line::owner`] is a thread, whether it is a thread, a CPU or a cgroup.
    thread_ids: Interner<String, ThreadId>,
    threads: IdVec<ThreadId, Thread>,
    /// The events that the machine didn't have.
    unsupported: BTreeSet<String>,
    /// The counters that each owner has had a line for.
    expected: BTreeMap<Owner, BTreeSet<CounterId>>,
    data: Data,
    /// The end of the last interval.
    end_ns: u64,
}

impl Trace {
    /// Adds the interval from the last one's end to `end_ns`, with a row for each owner in `lines`.
    pub fn add_interval(&mut self, end_ns: u64, lines: &[Line]) -> Result<()> {
        let span = Interval { start: self.end_ns, end: end_ns };
        let interval = self.data.intervals.push(span);
        self.end_ns = end_ns;
        // By default perf counts `cpu-clock` on CPUs, and `task-clock` for a program.
        self.is_system_wide |=
            lines.iter().any(|line| line.event == "cpu-clock" || !line.owner.is_empty());

        let mut rows: BTreeMap<Owner, BTreeMap<CounterId, Vec<&Line>>> = BTreeMap::new();
        let mut sums_of_cores = BTreeSet::new();
        for line in lines.iter().filter(|line| line.event != DURATION_EVENT) {
            if line.count == Count::NotSupported {
                self.unsupported.insert(line.event.clone());
                continue;
            }
            let row = rows.entry(self.owner(&line.owner)).or_default();
            if let Some(sum) = missing_sum(line, lines) {
                let counter = self.counter(&sum)?;
                sums_of_cores.insert(counter);
                row.entry(counter).or_default().push(line);
            }
            row.entry(self.counter(&line.event)?).or_default().push(line);
        }

        for (owner, lines_by_counter) in rows {
            let row = self.data.push_row(interval, owner);
            self.mark_gaps(row, lines_by_counter.keys().copied());
            for (counter, lines) in lines_by_counter {
                let reading = if sums_of_cores.contains(&counter) {
                    readings::of_all_cores(&lines, span.length(), self.is_system_wide)
                } else {
                    readings::of_event(&lines, span.length())
                };
                self.data.columns[counter.index()].set(row, reading);
            }
        }
        Ok(())
    }

    /// Marks the readings that an owner has no line for in some intervals, though it has in others,
    /// so that a damaged line isn't taken for 0. `present` are the counters with a line in `row`,
    /// whose readings are set afterwards.
    fn mark_gaps(&mut self, row: usize, present: impl Iterator<Item = CounterId>) {
        let owner = self.data.row(row).owner;
        // `--per-thread` leaves out the lines that would be 0.
        if owner.thread.is_some_and(|thread| self.threads[thread].tid != 0) {
            return;
        }
        let has_earlier_rows = self.expected.contains_key(&owner);
        let expected = self.expected.entry(owner).or_default();
        let mut rows_to_mark: Vec<(usize, CounterId)> =
            expected.iter().map(|counter| (row, *counter)).collect();
        for counter in present {
            if expected.insert(counter) && has_earlier_rows {
                let earlier = (0..row).filter(|index| self.data.row(*index).owner == owner);
                rows_to_mark.extend(earlier.map(|index| (index, counter)));
            }
        }
        for (row, counter) in rows_to_mark {
            let gap = readings::missed(self.data.row_interval(row).length());
            self.data.columns[counter.index()].set(row, gap);
        }
    }

    /// The counter for an event, which gets a column if it is new.
    fn counter(&mut self, event: &str) -> Result<CounterId> {
        if let Some(counter) = self.counter_ids.get(event) {
            return Ok(counter);
        }
        ensure!(self.counters.len() < MOST_EVENTS, "there are more than {MOST_EVENTS} events");
        Ok(self.counter_ids.intern(event.to_owned(), |event| {
            self.counters.push(Event::new(event));
            self.data.columns.push(Column::default());
        }))
    }

    /// The owner of the rows for a [`Line::owner`], which gets a thread if it is new.
    fn owner(&mut self, name: &str) -> Owner {
        if name.is_empty() {
            return Owner::WHOLE_TARGET;
        }
        let thread = self.thread_ids.intern(name.to_owned(), |name| {
            self.threads.push(thread_for(name));
        });
        thread.into()
    }

    /// Fails if no line had a count.
    pub fn into_profile(mut self, target: String) -> Result<Profile> {
        ensure!(!self.counters.is_empty(), "it is `perf stat` output, but no event was counted");
        self.data.normalize();
        let mut profile = counters_only(target, self.counters, self.data, self.end_ns);
        profile.threads = self.threads;
        if !self.unsupported.is_empty() {
            let events = Vec::from_iter(self.unsupported).join(", ");
            profile.meta.notes.push(format!("that machine didn't support {events}"));
        }
        Ok(profile)
    }
}

/// The event for the whole of a hybrid CPU that `line` is a part of, if another part is among the
/// interval's `lines` and perf hasn't printed the sum itself.
fn missing_sum(line: &Line, lines: &[Line]) -> Option<String> {
    let sum = across_cores(&line.event)?;
    let is_other_part = |other: &Line| {
        other.event != line.event && across_cores(&other.event).as_ref() == Some(&sum)
    };
    let is_missing =
        lines.iter().any(is_other_part) && lines.iter().all(|other| other.event != sum);
    is_missing.then_some(sum)
}
