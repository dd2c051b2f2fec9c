//! Counter readings, and their sums.

use std::ops::AddAssign;

/// Whether a source has no count for some time. A counter that only waited for its turn on the PMU
/// has no gap.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Gap {
    /// There is none.
    #[default]
    None,
    /// Sums estimate it from their other readings.
    Open,
    /// The reading holds an estimate, which isn't made again.
    Estimated,
}

/// What one counter advanced by.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Reading {
    /// Scaled up to the enabled time. 0 if the counter never ran and has no estimate.
    pub value: f64,
    /// The nanoseconds in which the counter was wanted, or 0 if it is never multiplexed.
    pub enabled: u64,
    /// The nanoseconds of `enabled` in which it had a place on the PMU and counted.
    pub running: u64,
    /// Ratios leave out the time of a gap.
    pub gap: Gap,
}

impl Reading {
    /// A reading that was missed. It stands for as long as an [exact](Self::exact) one does.
    pub const UNKNOWN: Self = Self { value: 0.0, enabled: 1, running: 0, gap: Gap::Open };

    /// The reading of a counter that is never multiplexed.
    pub fn exact(value: f64) -> Self {
        Self { value, ..Self::default() }
    }

    /// From a count that is already scaled, and its times. Files keep no more than these.
    pub fn new(value: f64, enabled: u64, running: u64) -> Self {
        let gap = match (enabled, running) {
            (1.., 0) if value != 0.0 => Gap::Estimated,
            (1, 0) => Gap::Open,
            _ => Gap::None,
        };
        Self { value, enabled, running, gap }
    }

    /// Gives a reading without times those of an interval of `length` nanoseconds.
    pub fn timed(self, length: u64) -> Self {
        let length = length.max(1);
        match self.enabled {
            0 => Self { enabled: length, running: length, ..self },
            1 if self.gap != Gap::None => Self { enabled: length, ..self },
            _ => self,
        }
    }

    /// A `share` of the reading, from 0 to 1.
    pub fn part(self, share: f64) -> Self {
        let part =
            |time: u64| if share >= 1.0 { time } else { (time as f64 * share).ceil() as u64 };
        let enabled = part(self.enabled);
        let running = part(self.running);
        Self { value: self.value * share, enabled, running, ..self }
    }

    /// From the kernel's count, which covers only the running time.
    pub fn scaled(count: u64, enabled: u64, running: u64) -> Self {
        let factor = if running == 0 { 1.0 } else { enabled as f64 / running as f64 };
        Self { value: (count as f64 * factor).round(), enabled, running, gap: Gap::None }
    }
}

/// A sum of readings.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Total {
    value: f64,
    enabled: u64,
    running: u64,
    /// Enabled time of the readings in which the counter never ran, and that have no estimate.
    blind: u64,
    /// Readings without times. Beside [`Reading::UNKNOWN`], each stands for as long as it does.
    exact: u64,
    /// The greatest of the readings' gaps.
    gap: Gap,
}

impl AddAssign<Reading> for Total {
    #[inline]
    fn add_assign(&mut self, reading: Reading) {
        self.value += reading.value;
        self.exact += u64::from(reading.enabled == 0);
        self.enabled = self.enabled.saturating_add(reading.enabled);
        self.running = self.running.saturating_add(reading.running);
        if reading.running == 0 && reading.gap != Gap::Estimated {
            self.blind = self.blind.saturating_add(reading.enabled);
        }
        self.gap = self.gap.max(reading.gap);
    }
}

impl AddAssign for Total {
    fn add_assign(&mut self, other: Self) {
        self.value += other.value;
        self.enabled = self.enabled.saturating_add(other.enabled);
        self.running = self.running.saturating_add(other.running);
        self.blind = self.blind.saturating_add(other.blind);
        self.exact += other.exact;
        self.gap = self.gap.max(other.gap);
    }
}

impl Total {
    /// What stands in for a `gap` among the readings of this sum, if any of them counted.
    pub fn estimate(self, gap: Reading) -> Option<Reading> {
        let share = gap.enabled as f64 / (self.enabled as f64 + self.exact as f64);
        Some(Reading { value: self.value()? * share, gap: Gap::Estimated, ..gap })
    }

    /// What the readings without times stand for. Beside a counter that waited for its turn they
    /// stand for nothing: they are the blanks of rows that were made for other counters.
    fn exact_time(self) -> u64 {
        if self.gap == Gap::None { 0 } else { self.exact }
    }

    /// The estimate for all of the enabled time, unless the counter never ran.
    pub fn value(self) -> Option<f64> {
        match (self.enabled - self.blind).saturating_add(self.exact_time()) {
            _ if self.blind == 0 => Some(self.value),
            0 => (self.value != 0.0).then_some(self.value),
            seen => Some(self.value * (seen as f64 + self.blind as f64) / seen as f64),
        }
    }

    /// The share of the enabled time in which it counted.
    pub fn coverage(self) -> f64 {
        let exact = self.exact_time() as f64;
        if self.running == self.enabled {
            1.0
        } else {
            (self.running as f64 + exact) / (self.enabled as f64 + exact)
        }
    }

    /// The nanoseconds that its readings stand for, if they all have times.
    pub fn time(self) -> Option<u64> {
        (self.exact == 0 && self.running != 0).then_some(self.enabled)
    }

    /// Whether nothing was counted or even tried.
    pub fn is_empty(self) -> bool {
        self.value == 0.0 && self.enabled == 0
    }

    /// The sum as one reading, whose gaps no later sum estimates again.
    pub fn reading(self) -> Reading {
        let exact = self.exact_time();
        let running = self.running.saturating_add(exact);
        Reading {
            value: self.value().unwrap_or(0.0),
            enabled: self.enabled.saturating_add(exact),
            running,
            gap: if running == 0 { self.gap } else { Gap::None },
        }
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
    /// It ends at the last gap.
    gaps: Vec<Gap>,
}

impl Column {
    /// A row's reading.
    #[inline]
    pub fn get(&self, row: usize) -> Reading {
        let gap = self.gaps.get(row).copied().unwrap_or_default();
        let [enabled, running] = self.times.get(row).copied().unwrap_or_default();
        let enabled = enabled.max(u64::from(gap != Gap::None));
        let value = self
            .small
            .get(row)
            .map(|value| f64::from(*value))
            .or_else(|| self.wide.get(row).copied());
        Reading { value: value.unwrap_or(0.0), enabled, running, gap }
    }

    /// Whether any of its readings may be a gap.
    #[inline]
    pub fn has_gaps(&self) -> bool {
        !self.gaps.is_empty()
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
        if reading.gap != Gap::None || row < self.gaps.len() {
            put(&mut self.gaps, row, reading.gap);
        }
        // A few unknown readings shouldn't make every row of a long trace take times.
        let has_times = reading.enabled != 0 && reading != Reading::UNKNOWN;
        if has_times || row < self.times.len() {
            put(&mut self.times, row, [reading.enabled, reading.running]);
        }
    }

    /// Drops all but the first `rows`.
    pub fn truncate(&mut self, rows: usize) {
        self.small.truncate(rows);
        self.wide.truncate(rows);
        self.times.truncate(rows);
        self.gaps.truncate(rows);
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

    #[test]
    fn a_blank_does_not_turn_a_missed_turn_into_a_count_of_zero() {
        let mut missed = Total::default();
        missed += Reading::default();
        missed += Reading::scaled(0, 10, 0);
        assert_eq!(missed.value(), None);
        let mut total = Total::default();
        total += missed.reading();
        total += Reading::scaled(50, 10, 10);
        assert_eq!(total.value(), Some(100.0));
    }
}
