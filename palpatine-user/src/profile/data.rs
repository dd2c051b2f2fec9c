//! Samples and counter readings over time.

use std::ops::AddAssign;

use super::NONE;

/// A span of nanoseconds since time 0.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Interval {
    pub start: u64,
    pub end: u64,
}

impl Interval {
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

/// What one counter advanced by.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Reading {
    /// Scaled up to the enabled time. 0 if the counter never ran.
    pub value: f64,
    /// Nanoseconds that it was wanted and that it counted. Both are 0 if it is never multiplexed.
    pub enabled: u64,
    pub running: u64,
}

impl Reading {
    pub fn exact(value: f64) -> Self {
        Self { value, enabled: 0, running: 0 }
    }

    /// From the kernel's count, which covers only the running time.
    pub fn scaled(count: u64, enabled: u64, running: u64) -> Self {
        let factor = if running == 0 { 1.0 } else { enabled as f64 / running as f64 };
        Self { value: (count as f64 * factor).round(), enabled, running }
    }
}

/// A sum of readings.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Total {
    value: f64,
    enabled: u64,
    running: u64,
    /// Enabled time of the readings in which the counter never ran.
    blind: u64,
}

impl AddAssign<Reading> for Total {
    fn add_assign(&mut self, reading: Reading) {
        self.value += reading.value;
        self.enabled = self.enabled.saturating_add(reading.enabled);
        self.running = self.running.saturating_add(reading.running);
        if reading.running == 0 {
            self.blind = self.blind.saturating_add(reading.enabled);
        }
    }
}

impl Total {
    /// The estimate for all of the enabled time, unless the counter never ran.
    pub fn value(self) -> Option<f64> {
        match self.enabled - self.blind {
            _ if self.blind == 0 => Some(self.value),
            0 => None,
            seen => Some(self.value * self.enabled as f64 / seen as f64),
        }
    }

    /// The share of the enabled time in which it counted.
    pub fn coverage(self) -> f64 {
        if self.enabled == 0 { 1.0 } else { self.running as f64 / self.enabled as f64 }
    }

    pub fn reading(self) -> Reading {
        Reading { value: self.value().unwrap_or(0.0), enabled: self.enabled, running: self.running }
    }
}

/// One counter's readings, by row. Rows past the end of a list hold 0.
#[derive(Clone, Default, Debug, PartialEq)]
pub struct Column {
    pub values: Vec<f64>,
    /// Enabled and running times.
    pub times: Vec<[u64; 2]>,
}

impl Column {
    pub fn get(&self, row: usize) -> Reading {
        let [enabled, running] = self.times.get(row).copied().unwrap_or_default();
        Reading { value: self.values.get(row).copied().unwrap_or(0.0), enabled, running }
    }

    pub fn set(&mut self, row: usize, reading: Reading) {
        put(&mut self.values, row, reading.value);
        if reading.enabled != 0 || row < self.times.len() {
            put(&mut self.times, row, [reading.enabled, reading.running]);
        }
    }
}

fn put<T: Clone + Default>(list: &mut Vec<T>, index: usize, value: T) {
    if index >= list.len() {
        list.resize(index + 1, T::default());
    }
    list[index] = value;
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
            let intervals: Vec<Interval> = self.intervals.iter().collect();
            self.move_intervals(&intervals);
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

    /// Puts what was in interval `i` into `targets[i]`. [`Data::normalize`] then adds it up.
    pub fn move_intervals(&mut self, targets: &[Interval]) {
        let mut order: Vec<usize> = (0..targets.len()).collect();
        order.sort_by_key(|index| targets[*index]);
        self.intervals = Intervals::default();
        let mut moved = vec![0; targets.len()];
        for index in order {
            moved[index] = self.intervals.push(targets[index]);
        }
        for sample in &mut self.samples {
            sample.interval = moved[sample.interval as usize];
        }
        let owners = (0..self.rows).map(|row| self.owner(row));
        self.owners = owners.map(|(interval, thread)| (moved[interval as usize], thread)).collect();
    }

    /// Keeps `share(interval, thread)` of each entry, and drops those where that is 0.
    pub fn keep(&mut self, share: impl Fn(u32, u32) -> f64) {
        let part = |whole: u64, share: f64| {
            if share >= 1.0 { whole } else { (whole as f64 * share).round() as u64 }
        };
        // Rounding errors are carried on, so that many single samples don't all round one way.
        let mut carry = 0.5;
        self.samples.retain_mut(|sample| {
            let share = share(sample.interval, sample.thread);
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
            let share = share(interval, thread);
            if share > 0.0 {
                for column in &mut self.columns {
                    let Reading { value, enabled, running } = column.get(row);
                    let (enabled, running) = (part(enabled, share), part(running, share));
                    column.set(owners.len(), Reading { value: value * share, enabled, running });
                }
                owners.push((interval, thread));
            }
        }
        for column in &mut self.columns {
            column.values.truncate(owners.len());
            column.times.truncate(owners.len());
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

    #[test]
    fn a_multiplexed_counter_is_scaled_over_the_time_it_missed() {
        let mut total = Total::default();
        total += Reading::scaled(0, 10, 0);
        assert_eq!(total.value(), None);
        total += Reading::scaled(50, 10, 5);
        assert_eq!((total.value(), total.coverage()), (Some(200.0), 0.25));
    }
}
