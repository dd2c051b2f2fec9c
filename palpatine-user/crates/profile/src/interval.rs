//! Spans of time.

use crate::IntervalId;

/// A span of nanoseconds. In a profile, they count from its time 0.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Interval {
    /// The first nanosecond in it.
    pub start: u64,
    /// The first nanosecond after it.
    pub end: u64,
}

impl Interval {
    /// All time.
    pub const ALL: Self = Self { start: 0, end: u64::MAX };

    /// The shortest interval that holds both.
    pub fn hull(self, other: Self) -> Self {
        Self { start: self.start.min(other.start), end: self.end.max(other.end) }
    }

    /// The interval that holds `time`, on a grid of intervals of this `length`.
    pub fn around(time: u64, length: u64) -> Self {
        let start = time - time % length;
        Self { start, end: start + length }
    }

    /// Its nanoseconds.
    pub fn length(self) -> u64 {
        self.end.saturating_sub(self.start)
    }

    /// The time that is in both. Its length is 0 if they don't overlap.
    pub fn intersect(self, other: Self) -> Self {
        let start = self.start.max(other.start);
        Self { start, end: self.end.min(other.end).max(start) }
    }
}

/// A list of intervals. It takes 8 bytes for each while every one starts where the last ended,
/// which matters for a counter trace of 10^8 rows.
#[derive(Clone, Default, Debug, PartialEq)]
pub struct Intervals {
    ends: Vec<u64>,
    /// Holds only the first interval's start, until there is a gap or an overlap.
    starts: Vec<u64>,
}

impl Intervals {
    /// How many there are.
    pub fn len(&self) -> usize {
        self.ends.len()
    }

    /// Whether there are none.
    pub fn is_empty(&self) -> bool {
        self.ends.is_empty()
    }

    /// The interval with this id.
    #[inline]
    pub fn get(&self, id: IntervalId) -> Interval {
        let index = id.index();
        let start = self.starts.get(index).copied().unwrap_or_else(|| self.ends[index - 1]);
        Interval { start, end: self.ends[index] }
    }

    /// The intervals in the order of their ids.
    pub fn iter(&self) -> impl DoubleEndedIterator<Item = Interval> + Clone {
        (0..self.len()).map(|index| self.get(IntervalId::new(index)))
    }

    /// Appends an interval, unless it is the last one already, and returns its id.
    pub fn push(&mut self, interval: Interval) -> IntervalId {
        let count = self.len();
        if self.iter().next_back() == Some(interval) {
            return IntervalId::new(count - 1);
        }
        if self.starts.len() > 1 || self.ends.last() != Some(&interval.start) {
            // From the first gap on, every start is stored, those that were implied too.
            let implied = self.starts.len().saturating_sub(1)..count.saturating_sub(1);
            self.starts.extend(&self.ends[implied]);
            self.starts.push(interval.start);
        }
        self.ends.push(interval.end);
        IntervalId::new(count)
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
