//! The iterations of one loop in one thread, however they were found, and their statistics.

use palpatine_profile::statistics::median;
use palpatine_profile::{Interval, ThreadId};

use crate::place::Place;

/// The typical first and last step are fitted to this part of the loop at each end.
const END_SHARE: f64 = 0.2;
/// The fit uses at most this many steps, and needs at least so many for a slope.
const MOST_FITTED: usize = 64;
const LEAST_FITTED: usize = 4;
/// The fit may move the median of those steps by this factor at most.
const LARGEST_CORRECTION: f64 = 1.4;
/// A step is compared with this many timed steps on either side of it.
const NEIGHBOURS: usize = 10;

/// How a loop's iterations were found.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Method {
    /// A breakpoint counted and timed them.
    Breakpoint,
    /// They are the visits of a region. The count is exact, and the times are good to an interval.
    Region,
    /// A function came and went at a regular pace. All figures are estimates.
    Periodicity,
}

/// An iteration whose length is known.
#[derive(Clone, Copy)]
pub(super) struct Timed {
    /// It counts from 1.
    pub number: u64,
    pub start: u64,
    pub length: f64,
    /// How many iterations it stands for. It is 0 for one that was only kept for being slow.
    pub weight: f64,
}

#[derive(Clone)]
pub(super) struct Series {
    pub method: Method,
    /// What a step is called: the one function that the loop calls, or else the one that holds it.
    pub function: String,
    /// Where the loop is, if that is known.
    pub place: Option<Place>,
    /// The entries of its thread.
    pub threads: Vec<ThreadId>,
    pub span: Interval,
    pub count: u64,
    /// How many of `count` were not counted.
    pub estimated: u64,
    /// The nanoseconds of an iteration.
    pub mean: f64,
    /// In the order of time. At least one has a weight.
    pub steps: Vec<Timed>,
}

impl Series {
    /// The nanoseconds in all its iterations.
    pub fn time(&self) -> f64 {
        (self.count as f64 * self.mean).min(self.span.length() as f64)
    }

    fn weighted(&self) -> impl DoubleEndedIterator<Item = &Timed> {
        self.steps.iter().filter(|step| step.weight != 0.0)
    }

    /// The length that this share of the iterations don't exceed.
    pub fn quantile(&self, share: f64) -> f64 {
        let mut steps: Vec<&Timed> = self.weighted().collect();
        steps.sort_by(|a, b| a.length.total_cmp(&b.length));
        let mut left = share * steps.iter().map(|step| step.weight).sum::<f64>();
        let reached = steps.iter().find(|step| {
            left -= step.weight;
            left <= 0.0
        });
        reached.or(steps.last()).map_or(0.0, |step| step.length)
    }

    /// The typical length of a step at the start, and at the end.
    pub fn ends(&self) -> [f64; 2] {
        let reach = (self.count as f64 * END_SHARE).ceil() as u64;
        let first = self.weighted().next().map_or(0, |step| step.number);
        let last = self.weighted().next_back().map_or(0, |step| step.number);
        let early = self.weighted().filter(|step| step.number < first.saturating_add(reach));
        let late = self.weighted().filter(|step| step.number.saturating_add(reach) > last);
        [fitted(early.collect(), 1), fitted(late.collect(), self.count)]
    }

    /// The median length of the steps around the one with this index.
    pub fn usual_length_at(&self, index: usize) -> f64 {
        let around = &self.steps
            [index.saturating_sub(NEIGHBOURS)..self.steps.len().min(index + NEIGHBOURS + 1)];
        let mut lengths: Vec<f64> =
            around.iter().filter(|step| step.weight != 0.0).map(|step| step.length).collect();
        median(&mut lengths).unwrap_or(self.mean)
    }
}

/// The length at the step `number` on a line through `steps`, which slow steps don't move: its slope is
/// the median of the slopes between all pairs (Theil and Sen).
fn fitted(mut steps: Vec<&Timed>, number: u64) -> f64 {
    // Each group gives its median step. A fixed stride could meet every step that does a periodic chore.
    let group_size = steps.len().div_ceil(MOST_FITTED).max(1);
    let groups = steps.chunks_mut(group_size).map(|group| {
        group.sort_by(|a, b| a.length.total_cmp(&b.length));
        group[(group.len() - 1) / 2]
    });
    let steps: Vec<&Timed> = groups.collect();
    let plain =
        median(&mut steps.iter().map(|step| step.length).collect::<Vec<_>>()).unwrap_or(0.0);
    if steps.len() < LEAST_FITTED {
        return plain;
    }
    let mut slopes = Vec::new();
    for (index, a) in steps.iter().enumerate() {
        let later = steps[index + 1..].iter().filter(|b| b.number > a.number);
        slopes.extend(later.map(|b| (b.length - a.length) / (b.number - a.number) as f64));
    }
    let slope = median(&mut slopes).unwrap_or(0.0);
    let moved = steps.iter().map(|step| step.length + slope * (number as f64 - step.number as f64));
    let fitted = median(&mut moved.collect::<Vec<_>>()).unwrap_or(plain);
    fitted.clamp(plain / LARGEST_CORRECTION, plain * LARGEST_CORRECTION)
}

/// A [`Method::Periodicity`] series, from the start of each iteration and the end of the last.
/// `None` with fewer than two.
pub(super) fn of_starts(
    function: String,
    threads: Vec<ThreadId>,
    starts: &[u64],
    end: u64,
) -> Option<Series> {
    let timed = |(number, pair): (u64, &[u64])| Timed {
        number,
        start: pair[0],
        length: pair[1].saturating_sub(pair[0]) as f64,
        weight: 1.0,
    };
    let steps: Vec<Timed> = (1..).zip(starts.windows(2)).map(timed).collect();
    let span = Interval { start: steps.first()?.start, end: end.max(*starts.last()?) };
    let mean = steps.iter().map(|step| step.length).sum::<f64>() / steps.len() as f64;
    let count = starts.len() as u64;
    Some(Series {
        method: Method::Periodicity,
        function,
        place: None,
        threads,
        span,
        count,
        estimated: count,
        mean,
        steps,
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_drift_is_followed_to_both_ends_past_slow_steps() {
        let length = |step: u64| 1000 + 20 * step + if step % 10 == 3 { 5000 } else { 0 };
        let starts: Vec<u64> = (0..=100).map(|steps| (0..steps).map(length).sum()).collect();
        let series = of_starts(String::new(), Vec::new(), &starts, 0).unwrap();
        assert_eq!(series.ends(), [1000.0, 3000.0]);
        assert!(series.quantile(0.95) > 6000.0 && series.quantile(0.5) < 2200.0);
    }

    #[test]
    fn a_chore_in_every_tenth_step_moves_neither_end() {
        for chore in 0..10 {
            let length = |step: u64| if step % 10 == chore { 5000 } else { 1000 };
            let starts: Vec<u64> = (0..=1500).map(|steps| (0..steps).map(length).sum()).collect();
            let series = of_starts(String::new(), Vec::new(), &starts, 0);
            assert_eq!(series.unwrap().ends(), [1000.0; 2]);
        }
    }
}
