//! Samples and counter readings over time.

use std::cmp::Ordering;
use std::ops::Range;

use crate::{
    AttributesId, Column, EventId, Interval, IntervalId, Intervals, StackId, ThreadId, Total,
};

/// The samples of one event that share their interval, thread, attributes and stack.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Sample {
    /// When they were taken.
    pub interval: IntervalId,
    /// The thread that was interrupted.
    pub thread: ThreadId,
    /// What else was known of the thread at that moment, such as its region.
    pub attributes: Option<AttributesId>,
    /// Where the thread was.
    pub stack: StackId,
    /// The event that overflowed.
    pub event: EventId,
    /// How many there were, which gives the sampling error.
    pub count: u64,
    /// The sum of their periods, in the event's unit.
    pub weight: u64,
}

impl Sample {
    /// What gives the sample its labels.
    #[inline]
    pub fn owner(&self) -> Owner {
        Owner { thread: Some(self.thread), attributes: self.attributes }
    }
}

/// What a sample or a row belongs to. [`Profile::label`](crate::Profile::label) gives its labels.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Owner {
    /// `None` for counter readings of the whole target.
    pub thread: Option<ThreadId>,
    /// `None` if there are no attributes.
    pub attributes: Option<AttributesId>,
}

impl Owner {
    /// The owner of counter readings that were not taken thread by thread.
    pub const WHOLE_TARGET: Self = Self { thread: None, attributes: None };
}

impl From<ThreadId> for Owner {
    fn from(thread: ThreadId) -> Self {
        Self { thread: Some(thread), attributes: None }
    }
}

/// By thread, with the whole target last.
impl Ord for Owner {
    fn cmp(&self, other: &Self) -> Ordering {
        let key = |owner: &Self| (owner.thread.is_none(), owner.thread, owner.attributes);
        key(self).cmp(&key(other))
    }
}

impl PartialOrd for Owner {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

/// What one row of counter readings covers. The readings are in [`Data::columns`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Row {
    /// The time in which the counters advanced.
    pub interval: IntervalId,
    /// What they counted for.
    pub owner: Owner,
}

impl Row {
    /// Row `index` of a trace, in which each interval has one row for the whole target.
    fn of_trace(index: usize) -> Self {
        Self { interval: IntervalId::new(index), owner: Owner::WHOLE_TARGET }
    }
}

/// Intervals with their samples and counter readings. Intervals may differ in length and overlap.
#[derive(Clone, Default, Debug, PartialEq)]
pub struct Data {
    /// The intervals that samples and rows refer to.
    pub intervals: Intervals,
    /// The samples of all events.
    pub samples: Vec<Sample>,
    /// The readings of each of [`Meta::counters`](crate::Meta::counters), by row.
    pub columns: Vec<Column>,
    row_count: usize,
    /// Stays empty while every row is a [`Row::of_trace`], since a trace may have 10^8 of them.
    rows: Vec<Row>,
}

impl Data {
    /// Empty data with a column for each counter.
    pub fn new(counters: usize) -> Self {
        Self { columns: vec![Column::default(); counters], ..Self::default() }
    }

    /// Whether it has only counters, and row `i` is the whole target in interval `i`.
    pub fn is_trace(&self) -> bool {
        self.samples.is_empty() && self.rows.is_empty() && self.row_count == self.intervals.len()
    }

    /// Adds the samples and rows of data that has the same tables and counters.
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
            let interval = self.intervals.push(other.intervals.get(sample.interval));
            self.samples.push(Sample { interval, ..*sample });
        }
        for from in entries.start..entries.end.min(other.row_count) {
            let row = other.row(from);
            let interval = self.intervals.push(other.intervals.get(row.interval));
            let to = self.push_row(interval, row.owner);
            for (own, theirs) in self.columns.iter_mut().zip(&other.columns) {
                own.set(to, theirs.get(from));
            }
        }
    }

    /// How many samples and rows it has together.
    pub fn len(&self) -> usize {
        self.samples.len() + self.row_count
    }

    /// Whether it has neither samples nor rows.
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// How many rows of counter readings it has.
    pub fn row_count(&self) -> usize {
        self.row_count
    }

    /// What the row at `index` covers.
    #[inline]
    pub fn row(&self, index: usize) -> Row {
        self.rows.get(index).copied().unwrap_or_else(|| Row::of_trace(index))
    }

    /// What each row covers, in order.
    pub fn rows(&self) -> impl DoubleEndedIterator<Item = Row> + ExactSizeIterator + Clone {
        (0..self.row_count).map(|index| self.row(index))
    }

    /// The time that the row at `index` covers.
    pub fn row_interval(&self, index: usize) -> Interval {
        self.intervals.get(self.row(index).interval)
    }

    /// Appends a row of zero readings and returns its index.
    pub fn push_row(&mut self, interval: IntervalId, owner: impl Into<Owner>) -> usize {
        let row = Row { interval, owner: owner.into() };
        if !self.rows.is_empty() || row != Row::of_trace(self.row_count) {
            self.rows.extend((self.rows.len()..self.row_count).map(Row::of_trace));
            self.rows.push(row);
        }
        self.row_count += 1;
        self.row_count - 1
    }

    /// Whether any reading may be a [`Gap`](crate::Gap).
    #[inline]
    pub fn has_gaps(&self) -> bool {
        self.columns.iter().any(Column::has_gaps)
    }

    /// Each counter's sum over the rows with these indexes.
    pub fn totals(&self, rows: impl Iterator<Item = usize> + Clone) -> Vec<Total> {
        self.columns.iter().map(|column| column.total(rows.clone())).collect()
    }

    /// Sorts intervals, samples and rows by time, and adds up entries with the same key.
    pub fn normalize(&mut self) {
        if !self.intervals.iter().is_sorted_by(|a, b| a < b) {
            return self.move_entries(|interval, _| interval);
        }
        self.merge_equal_samples();
        if !self.rows.is_sorted_by(|a, b| a < b) {
            self.merge_equal_rows();
        }
    }

    fn merge_equal_samples(&mut self) {
        let key = |s: &Sample| (s.interval, s.thread, s.attributes, s.event, s.stack);
        self.samples.sort_by_key(key);
        self.samples.dedup_by(|next, kept| {
            let is_equal = key(next) == key(kept);
            if is_equal {
                kept.count = kept.count.saturating_add(next.count);
                kept.weight = kept.weight.saturating_add(next.weight);
            }
            is_equal
        });
    }

    fn merge_equal_rows(&mut self) {
        let mut order: Vec<usize> = (0..self.row_count).collect();
        order.sort_by_key(|index| self.rows[*index]);
        let mut merged = Self::new(self.columns.len());
        for equal in order.chunk_by(|a, b| self.rows[*a] == self.rows[*b]) {
            let Row { interval, owner } = self.rows[equal[0]];
            let row = merged.push_row(interval, owner);
            for (from, to) in self.columns.iter().zip(&mut merged.columns) {
                to.set(row, from.total(equal.iter().copied()).reading());
            }
        }
        self.columns = merged.columns;
        self.row_count = merged.row_count;
        self.rows = merged.rows;
    }

    /// Moves each sample and row to the interval that `target` gives for it, drops the intervals
    /// that are left unused, and normalizes.
    pub fn move_entries(&mut self, mut target: impl FnMut(Interval, Owner) -> Interval) {
        let of_samples =
            self.samples.iter().map(|s| Row { interval: s.interval, owner: s.owner() });
        let targets: Vec<Interval> = of_samples
            .chain(self.rows())
            .map(|entry| target(self.intervals.get(entry.interval), entry.owner))
            .collect();

        // Neighbours mostly share their target, and dropping those first leaves little to sort.
        let mut used: Vec<Interval> = targets.chunk_by(|a, b| a == b).map(|run| run[0]).collect();
        used.sort();
        used.dedup();
        self.intervals = Intervals::default();
        for interval in &used {
            self.intervals.push(*interval);
        }

        let id = |target: &Interval| IntervalId::new(used.partition_point(|other| other < target));
        let (of_samples, of_rows) = targets.split_at(self.samples.len());
        for (sample, target) in self.samples.iter_mut().zip(of_samples) {
            sample.interval = id(target);
        }
        let moved = |(row, target)| Row { interval: id(target), ..row };
        self.rows = self.rows().zip(of_rows).map(moved).collect();
        self.normalize();
    }

    /// Gives each sample and row to the owner that `target` gives for it, and normalizes. A sample
    /// needs a thread, so it keeps its own if the new owner has none.
    pub fn move_owners(&mut self, target: impl FnMut(Interval, Owner) -> Owner) {
        self.replace_owners(target);
        self.normalize();
    }

    /// Like [`Self::move_owners`], but every entry keeps its place.
    pub(crate) fn replace_owners(&mut self, mut target: impl FnMut(Interval, Owner) -> Owner) {
        for sample in &mut self.samples {
            let owner = target(self.intervals.get(sample.interval), sample.owner());
            sample.thread = owner.thread.unwrap_or(sample.thread);
            sample.attributes = owner.attributes;
        }
        let moved =
            |row: Row| Row { owner: target(self.intervals.get(row.interval), row.owner), ..row };
        self.rows = self.rows().map(moved).collect();
    }

    /// Keeps the `share` of each sample and row, from 0 to 1, and drops those where that is 0.
    pub fn keep(&mut self, mut share: impl FnMut(Interval, Owner) -> f64) {
        self.keep_samples(&mut share);
        let mut kept = Vec::new();
        for index in 0..self.row_count {
            let row = self.row(index);
            let share = share(self.intervals.get(row.interval), row.owner);
            if share > 0.0 {
                for column in &mut self.columns {
                    column.set(kept.len(), column.get(index).part(share));
                }
                kept.push(row);
            }
        }
        for column in &mut self.columns {
            column.truncate(kept.len());
        }
        self.row_count = kept.len();
        self.rows = kept;
    }

    fn keep_samples(&mut self, mut share: impl FnMut(Interval, Owner) -> f64) {
        // Rounding errors are carried on, so that many single samples don't all round one way.
        let mut carry = 0.5;
        self.samples.retain_mut(|sample| {
            let share = share(self.intervals.get(sample.interval), sample.owner());
            if share < 1.0 && sample.count != 0 {
                carry += sample.count as f64 * share;
                let count = carry.floor();
                carry -= count;
                let kept = count / sample.count as f64;
                if kept < 1.0 {
                    sample.weight = (sample.weight as f64 * kept).round() as u64;
                }
                sample.count = count as u64;
            }
            sample.count != 0
        });
    }
}
