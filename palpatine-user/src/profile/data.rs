//! Samples and counter readings over time.

use std::ops::Range;

use super::{Column, NONE, Total};

/// A span of nanoseconds since time 0.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Interval {
    pub start: u64,
    pub end: u64,
}

impl Interval {
    pub const ALL: Self = Self { start: 0, end: u64::MAX };

    /// The shortest interval that holds both.
    pub fn hull(self, other: Self) -> Self {
        Self { start: self.start.min(other.start), end: self.end.max(other.end) }
    }

    /// The interval of a grid that holds `time`.
    pub fn around(time: u64, length: u64) -> Self {
        let start = time - time % length;
        Self { start, end: start + length }
    }

    pub fn length(self) -> u64 {
        self.end.saturating_sub(self.start)
    }

    pub fn intersect(self, other: Self) -> Self {
        let start = self.start.max(other.start);
        Self { start, end: self.end.min(other.end).max(start) }
    }
}

/// A list of intervals that takes 8 bytes for each while every one starts where the last ended.
#[derive(Clone, Default, Debug, PartialEq)]
pub struct Intervals {
    ends: Vec<u64>,
    /// Only the first, until there is a gap or an overlap.
    starts: Vec<u64>,
}

impl Intervals {
    pub fn len(&self) -> usize {
        self.ends.len()
    }

    pub fn get(&self, index: u32) -> Interval {
        let index = index as usize;
        let start = self.starts.get(index).copied().unwrap_or_else(|| self.ends[index - 1]);
        Interval { start, end: self.ends[index] }
    }

    pub fn iter(&self) -> impl DoubleEndedIterator<Item = Interval> + Clone {
        (0..self.len() as u32).map(|index| self.get(index))
    }

    /// Appends an interval, unless it is the last one already, and returns its index.
    pub fn push(&mut self, interval: Interval) -> u32 {
        let count = self.len();
        if self.iter().next_back() == Some(interval) {
            return count as u32 - 1;
        }
        if self.starts.len() > 1 || self.ends.last() != Some(&interval.start) {
            let implied = self.starts.len().saturating_sub(1)..count.saturating_sub(1);
            self.starts.extend(&self.ends[implied]);
            self.starts.push(interval.start);
        }
        self.ends.push(interval.end);
        count as u32
    }
}

/// The samples of one (interval, thread, stack, event).
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Sample {
    pub interval: u32,
    pub thread: u32,
    pub stack: u32,
    pub event: u32,
    /// How many there were, which gives the sampling error.
    pub count: u64,
    /// The sum of their periods, in the event's unit.
    pub weight: u64,
}

/// Intervals with their samples and counter readings. Intervals may differ in length and overlap.
#[derive(Clone, Default, Debug, PartialEq)]
pub struct Data {
    pub intervals: Intervals,
    pub samples: Vec<Sample>,
    /// One for each counter.
    pub columns: Vec<Column>,
    rows: usize,
    /// Each row's interval and thread. Empty while row `i` is all of interval `i`, as in a trace.
    owners: Vec<(u32, u32)>,
}

impl Data {
    pub fn new(counters: usize) -> Self {
        Self { columns: vec![Column::default(); counters], ..Self::default() }
    }

    /// Whether it has only counters, and row `i` is all of interval `i`.
    pub fn is_trace(&self) -> bool {
        self.samples.is_empty() && self.owners.is_empty() && self.rows == self.intervals.len()
    }

    pub fn append(&mut self, other: &Self) {
        self.append_part(other, 0..usize::MAX);
    }

    /// The samples and the rows with these indexes.
    pub fn slice(&self, entries: Range<usize>) -> Self {
        let mut part = Self::new(self.columns.len());
        part.append_part(self, entries);
        part.normalize();
        part
    }

    fn append_part(&mut self, other: &Self, entries: Range<usize>) {
        for sample in other.samples.iter().take(entries.end).skip(entries.start) {
            self.samples.push(Sample {
                interval: self.intervals.push(other.intervals.get(sample.interval)),
                ..*sample
            });
        }
        for from in entries.start..entries.end.min(other.rows) {
            let (interval, thread) = other.owner(from);
            let interval = self.intervals.push(other.intervals.get(interval));
            let row = self.push_row(interval, thread);
            self.columns
                .iter_mut()
                .zip(&other.columns)
                .for_each(|(own, theirs)| own.set(row, theirs.get(from)));
        }
    }

    /// Its samples and rows together.
    pub fn len(&self) -> usize {
        self.samples.len() + self.rows
    }

    pub fn row_count(&self) -> usize {
        self.rows
    }

    /// A row's interval and thread. The thread is [`NONE`] for readings of the whole target.
    pub fn owner(&self, row: usize) -> (u32, u32) {
        self.owners.get(row).copied().unwrap_or((row as u32, NONE))
    }

    /// Appends a row of zero readings and returns its index.
    pub fn push_row(&mut self, interval: u32, thread: u32) -> usize {
        if !self.owners.is_empty() || (interval, thread) != (self.rows as u32, NONE) {
            self.owners.extend((self.owners.len()..self.rows).map(|row| (row as u32, NONE)));
            self.owners.push((interval, thread));
        }
        self.rows += 1;
        self.rows - 1
    }

    /// Each counter's sum over some rows.
    pub fn totals(&self, rows: impl Iterator<Item = usize> + Clone) -> Vec<Total> {
        let total = |column: &Column| {
            let mut total = Total::default();
            rows.clone().for_each(|row| total += column.get(row));
            total
        };
        self.columns.iter().map(total).collect()
    }

    /// Sorts intervals, samples and rows by time, and adds up entries with the same key.
    pub fn normalize(&mut self) {
        if !self.intervals.iter().is_sorted_by(|a, b| a < b) {
            return self.move_entries(|interval, _| interval);
        }
        let key = |sample: &Sample| (sample.interval, sample.thread, sample.event, sample.stack);
        self.samples.sort_by_key(key);
        self.samples.dedup_by(|next, kept| {
            let same = key(next) == key(kept);
            if same {
                kept.count = kept.count.saturating_add(next.count);
                kept.weight = kept.weight.saturating_add(next.weight);
            }
            same
        });
        if !self.owners.is_sorted_by(|a, b| a < b) {
            let mut order: Vec<usize> = (0..self.rows).collect();
            order.sort_by_key(|row| self.owners[*row]);
            let mut merged = Self::new(self.columns.len());
            for rows in order.chunk_by(|a, b| self.owners[*a] == self.owners[*b]) {
                let (interval, thread) = self.owners[rows[0]];
                let row = merged.push_row(interval, thread);
                for (from, to) in self.columns.iter().zip(&mut merged.columns) {
                    let mut total = Total::default();
                    rows.iter().for_each(|row| total += from.get(*row));
                    to.set(row, total.reading());
                }
            }
            (self.columns, self.rows, self.owners) = (merged.columns, merged.rows, merged.owners);
        }
    }

    /// Moves each entry to `target(interval, thread)`, drops unused intervals, and normalizes.
    pub fn move_entries(&mut self, mut target: impl FnMut(Interval, u32) -> Interval) {
        let owners = self
            .samples
            .iter()
            .map(|sample| (sample.interval, sample.thread))
            .chain((0..self.rows).map(|row| self.owner(row)));
        let targets: Vec<_> = owners
            .map(|(interval, thread)| (target(self.intervals.get(interval), thread), thread))
            .collect();
        let mut used: Vec<Interval> =
            targets.chunk_by(|a, b| a.0 == b.0).map(|same| same[0].0).collect();
        used.sort();
        used.dedup();
        self.intervals = Intervals::default();
        used.iter().for_each(|interval| _ = self.intervals.push(*interval));
        let mut moved = targets.iter().map(|(interval, thread)| {
            (used.partition_point(|other| other < interval) as u32, *thread)
        });
        self.samples
            .iter_mut()
            .zip(&mut moved)
            .for_each(|(sample, (interval, _))| sample.interval = interval);
        self.owners = moved.collect();
        self.normalize();
    }

    /// Gives each entry to the thread `target(interval, thread)`, and normalizes.
    pub fn move_threads(&mut self, mut target: impl FnMut(Interval, u32) -> u32) {
        for sample in &mut self.samples {
            sample.thread = target(self.intervals.get(sample.interval), sample.thread);
        }
        let owners = (0..self.rows).map(|row| self.owner(row));
        self.owners = owners
            .map(|(interval, thread)| (interval, target(self.intervals.get(interval), thread)))
            .collect();
        self.normalize();
    }

    /// Keeps `share(interval, thread)` of each entry, and drops those where that is 0.
    pub fn keep(&mut self, mut share: impl FnMut(Interval, u32) -> f64) {
        let part = |whole: u64, share: f64| {
            if share >= 1.0 { whole } else { (whole as f64 * share).round() as u64 }
        };
        // Rounding errors are carried on, so that many single samples don't all round one way.
        let mut carry = 0.5;
        self.samples.retain_mut(|sample| {
            let share = share(self.intervals.get(sample.interval), sample.thread);
            if share < 1.0 && sample.count != 0 {
                carry += sample.count as f64 * share;
                let count = carry.floor();
                carry -= count;
                sample.weight = part(sample.weight, count / sample.count as f64);
                sample.count = count as u64;
            }
            sample.count != 0
        });
        let mut owners = Vec::new();
        for row in 0..self.rows {
            let (interval, thread) = self.owner(row);
            let share = share(self.intervals.get(interval), thread);
            if share > 0.0 {
                for column in &mut self.columns {
                    column.set(owners.len(), column.get(row).part(share));
                }
                owners.push((interval, thread));
            }
        }
        for column in &mut self.columns {
            column.truncate(owners.len());
        }
        (self.rows, self.owners) = (owners.len(), owners);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn intervals_come_back_as_pushed() {
        let spans = [(5, 10), (10, 20), (20, 30), (40, 50), (50, 60), (45, 70)];
        let spans = spans.map(|(start, end)| Interval { start, end });
        for count in 0..=spans.len() {
            let mut intervals = Intervals::default();
            for span in &spans[..count] {
                assert_eq!(intervals.push(*span), intervals.push(*span));
            }
            assert_eq!(intervals.iter().collect::<Vec<_>>(), spans[..count]);
        }
    }
}
