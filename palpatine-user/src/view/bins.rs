//! A span of time cut into equal parts, as the columns of a timeline are.

use std::ops::RangeInclusive;

use palpatine_profile::Interval;

/// Equal parts of a span of time. Their edges are rounded down to whole nanoseconds.
#[derive(Clone, Copy)]
pub struct Bins {
    span: Interval,
    count: usize,
}

impl Bins {
    /// `count` must be at least 1.
    pub fn new(span: Interval, count: usize) -> Self {
        Self { span, count }
    }

    /// How many bins there are.
    pub fn count(self) -> usize {
        self.count
    }

    /// The time of each bin, in order.
    pub fn iter(self) -> impl Iterator<Item = Interval> {
        (0..self.count).map(move |bin| self.get(bin))
    }

    /// The bins that `interval` falls in, each with the share of the interval that it holds.
    ///
    /// Only the part of the interval inside `recorded` counts, since the last interval ends after
    /// its recording does. An interval without a length, as in a source that has no times, can't be
    /// placed, so it counts only if the bins cover all of `recorded`.
    pub fn spread(
        self,
        interval: Interval,
        recorded: Interval,
    ) -> impl Iterator<Item = (usize, f64)> {
        let interval = interval.intersect(recorded);
        let share_in = move |bin| match interval.length() {
            0 => f64::from(self.span == recorded),
            length => self.get(bin).intersect(interval).length() as f64 / length as f64,
        };
        self.around(interval).map(move |bin| (bin, share_in(bin))).filter(|(_, share)| *share > 0.0)
    }

    fn get(self, bin: usize) -> Interval {
        // The product can overflow 64 bits for a span of a year.
        let edge = |bin: usize| {
            let offset = u128::from(self.span.length()) * bin as u128 / self.count as u128;
            self.span.start + offset as u64
        };
        Interval { start: edge(bin), end: edge(bin + 1) }
    }

    /// The bins from the one nearest to `interval`'s start to the one nearest to its end.
    fn around(self, interval: Interval) -> RangeInclusive<usize> {
        let nearest = |time: u64| {
            let offset = u128::from(time.saturating_sub(self.span.start));
            let bin = offset * self.count as u128 / u128::from(self.span.length().max(1));
            (bin as usize).min(self.count - 1)
        };
        nearest(interval.start)..=nearest(interval.end)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_interval_is_shared_among_the_bins_that_it_overlaps() {
        let recorded = Interval { start: 0, end: 200 };
        let bins = Bins::new(Interval { start: 100, end: 200 }, 4);
        let spread =
            |start, end| bins.spread(Interval { start, end }, recorded).collect::<Vec<_>>();
        assert_eq!(spread(115, 155), [(0, 0.25), (1, 0.625), (2, 0.125)]);
        assert_eq!(spread(90, 110), [(0, 0.5)]);
        assert_eq!(spread(190, 210), [(3, 1.0)]);
        assert_eq!(spread(10, 20), []);
    }
}
