//! Counter readings, and their sums.

use std::collections::BTreeSet;
use std::ops::AddAssign;

/// What one counter advanced by.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Reading {
    /// Scaled up to the enabled time. 0 if the counter never ran.
    pub value: f64,
    /// The nanoseconds in which the counter was wanted, or 0 if it is never multiplexed.
    pub enabled: u64,
    /// The nanoseconds of `enabled` in which it had a place on the PMU and counted.
    pub running: u64,
}

impl Reading {
    /// A reading that was missed.
    pub const UNKNOWN: Self = Self { value: 0.0, enabled: 1, running: 0 };

    /// The reading of a counter that is never multiplexed.
    pub fn exact(value: f64) -> Self {
        Self { value, enabled: 0, running: 0 }
    }

    /// A `share` of the reading, from 0 to 1.
    pub fn part(self, share: f64) -> Self {
        let part =
            |time: u64| if share >= 1.0 { time } else { (time as f64 * share).ceil() as u64 };
        Self { value: self.value * share, enabled: part(self.enabled), running: part(self.running) }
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
    /// Readings without times. Beside [`Reading::UNKNOWN`], each stands for as long as it does.
    exact: u64,
}

impl AddAssign<Reading> for Total {
    #[inline]
    fn add_assign(&mut self, reading: Reading) {
        self.value += reading.value;
        self.exact += u64::from(reading.enabled == 0);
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
        match (self.enabled - self.blind).saturating_add(self.exact) {
            _ if self.blind == 0 => Some(self.value),
            0 => None,
            seen => Some(self.value * (seen as f64 + self.blind as f64) / seen as f64),
        }
    }

    /// The share of the enabled time in which it counted.
    pub fn coverage(self) -> f64 {
        let exact = if self.running == 0 { self.exact as f64 } else { 0.0 };
        if self.enabled == 0 {
            1.0
        } else {
            (self.running as f64 + exact) / (self.enabled as f64 + exact)
        }
    }

    /// Whether nothing was counted or even tried.
    pub fn is_empty(self) -> bool {
        self.value == 0.0 && self.enabled == 0
    }

    /// The sum as one reading.
    pub fn reading(self) -> Reading {
        Reading { value: self.value().unwrap_or(0.0), enabled: self.enabled, running: self.running }
    }
}

/// One counter's readings, by row. Rows past the end of a list hold 0.
#[derive(Clone, Default, Debug, PartialEq)]
pub struct Column {
    /// While all values fit in 32 bits, they are kept in `small`: a trace may have 10^8 of them.
    small: Vec<u32>,
    wide: Vec<f64>,
    /// Enabled and running times.
    times: Vec<[u64; 2]>,
    /// Rows that hold [`Reading::UNKNOWN`], which would otherwise make every row take times.
    unknown: BTreeSet<usize>,
}

impl Column {
    /// A row's reading.
    #[inline]
    pub fn get(&self, row: usize) -> Reading {
        if !self.unknown.is_empty() && self.unknown.contains(&row) {
            return Reading::UNKNOWN;
        }
        let [enabled, running] = self.times.get(row).copied().unwrap_or_default();
        let value = self
            .small
            .get(row)
            .map(|value| f64::from(*value))
            .or_else(|| self.wide.get(row).copied());
        Reading { value: value.unwrap_or(0.0), enabled, running }
    }

    /// The sum of the rows with these indexes.
    pub fn total(&self, rows: impl Iterator<Item = usize>) -> Total {
        let mut total = Total::default();
        for row in rows {
            total += self.get(row);
        }
        total
    }

    /// Replaces a row's reading.
    pub fn set(&mut self, row: usize, reading: Reading) {
        if self.wide.is_empty() && f64::from(reading.value as u32) == reading.value {
            put(&mut self.small, row, reading.value as u32);
        } else {
            self.wide.extend(std::mem::take(&mut self.small).into_iter().map(f64::from));
            put(&mut self.wide, row, reading.value);
        }
        if reading == Reading::UNKNOWN {
            self.unknown.insert(row);
            return;
        }
        self.unknown.remove(&row);
        if reading.enabled != 0 || row < self.times.len() {
            put(&mut self.times, row, [reading.enabled, reading.running]);
        }
    }

    /// Drops all but the first `rows`.
    pub fn truncate(&mut self, rows: usize) {
        self.small.truncate(rows);
        self.wide.truncate(rows);
        self.times.truncate(rows);
        self.unknown.split_off(&rows);
    }
}

fn put<T: Clone + Default>(list: &mut Vec<T>, index: usize, value: T) {
    if index >= list.len() {
        list.resize(index + 1, T::default());
    }
    list[index] = value;
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_multiplexed_counter_is_scaled_over_the_time_it_missed() {
        let mut total = Total::default();
        total += Reading::scaled(0, 10, 0);
        assert_eq!(total.value(), None);
        total += Reading::scaled(50, 10, 5);
        assert_eq!((total.value(), total.coverage()), (Some(200.0), 0.25));
    }
}
