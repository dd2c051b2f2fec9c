//! What lies between the steps that a window has kept. Of its other steps it has only sums.

use std::ops::Range;

use crate::{Step, StepWindow};

/// The time before, between or after the known steps.
pub(crate) struct Stretch {
    /// In nanoseconds from the window's start.
    pub time: Range<u64>,
    /// The indexes of the counted steps that begin in it.
    indexes: Range<u64>,
}

impl Stretch {
    pub fn length(&self) -> u64 {
        self.time.end - self.time.start
    }

    /// How many counted steps begin in it.
    pub fn steps(&self) -> u64 {
        self.indexes.end - self.indexes.start
    }
}

impl StepWindow {
    /// Each of `steps` and `slowest` once, in order.
    pub(crate) fn known_steps(&self) -> Vec<Step> {
        let mut known: Vec<Step> = self.steps.iter().chain(&self.slowest).copied().collect();
        known.sort_by_key(|step| step.after_ns);
        known.dedup();
        known
    }

    /// The mean length of the timed steps that aren't known.
    pub(crate) fn pace_of_others(&self) -> f64 {
        let known = self.known_steps();
        let known_ns: f64 = known.iter().map(|step| step.length_ns as f64).sum();
        let others = self.timed.saturating_sub(known.len() as u64).max(1);
        (self.timed_ns as f64 - known_ns).max(0.0) / others as f64
    }

    /// The share of the counted steps that aren't known which were timed.
    pub(crate) fn timed_share_of_others(&self) -> f64 {
        let known = self.known_steps().len() as u64;
        self.timed.saturating_sub(known) as f64 / self.count.saturating_sub(known).max(1) as f64
    }

    /// One stretch before each known step, and one after the last.
    pub(crate) fn stretches(&self) -> Vec<Stretch> {
        let stretch = |time: Range<u64>, indexes: Range<u64>| Stretch {
            time: time.start..time.end.max(time.start),
            indexes: indexes.start..indexes.end.max(indexes.start),
        };
        let mut stretches = Vec::new();
        let (mut from, mut next_index) = (0, 0);
        for step in self.known_steps() {
            stretches.push(stretch(from..step.after_ns, next_index..step.index.into()));
            from = step.after_ns.max(from).saturating_add(step.length_ns);
            next_index = u64::from(step.index) + 1;
        }
        stretches
            .push(stretch(from..self.end_ns.saturating_sub(self.start_ns), next_index..self.count));
        stretches
    }

    /// How many counted steps begin in the first `after_ns`. Those of a stretch are spread evenly over it.
    pub(crate) fn begun_before(&self, after_ns: u64) -> u64 {
        if after_ns >= self.end_ns.saturating_sub(self.start_ns) {
            return self.count;
        }
        let known = self.known_steps().partition_point(|step| step.after_ns < after_ns);
        let stretch = &self.stretches()[known];
        let passed =
            after_ns.saturating_sub(stretch.time.start) as f64 / stretch.length().max(1) as f64;
        let begun = (stretch.steps() as f64 * passed.min(1.0)).round() as u64;
        stretch.indexes.start.saturating_add(begun)
    }
}
