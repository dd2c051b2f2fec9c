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
    /// A range that ends before it starts is taken to be empty.
    fn new(time: Range<u64>, indexes: Range<u64>) -> Self {
        let forward = |range: Range<u64>| range.start..range.end.max(range.start);
        Self { time: forward(time), indexes: forward(indexes) }
    }

    pub fn length(&self) -> u64 {
        self.time.end - self.time.start
    }

    /// How many counted steps begin in it.
    pub fn steps(&self) -> u64 {
        self.indexes.end - self.indexes.start
    }
}

/// The steps that a window has kept, and what its sums say of the others.
pub(crate) struct KnownSteps<'a> {
    pub window: &'a StepWindow,
    /// Each of the window's `steps` and `slowest` once, in order.
    pub steps: Vec<Step>,
    /// One before each of those steps, and one after the last.
    pub stretches: Vec<Stretch>,
}

impl<'a> KnownSteps<'a> {
    pub fn of(window: &'a StepWindow) -> Self {
        let mut steps: Vec<Step> = window.steps.iter().chain(&window.slowest).copied().collect();
        steps.sort_by_key(|step| step.after_ns);
        steps.dedup();

        let mut stretches = Vec::new();
        let (mut from, mut next_index) = (0, 0);
        for step in &steps {
            stretches.push(Stretch::new(from..step.after_ns, next_index..step.index.into()));
            from = step.after_ns.max(from).saturating_add(step.length_ns);
            next_index = u64::from(step.index) + 1;
        }
        let end = window.end_ns.saturating_sub(window.start_ns);
        stretches.push(Stretch::new(from..end, next_index..window.count));
        Self { window, steps, stretches }
    }

    /// The mean length of the timed steps that aren't known.
    pub fn pace_of_others(&self) -> f64 {
        let others = self.window.timed.saturating_sub(self.steps.len() as u64).max(1);
        (self.window.timed_ns as f64 - total_ns(&self.steps)).max(0.0) / others as f64
    }

    /// The share of the counted steps that aren't known which were timed.
    pub fn timed_share_of_others(&self) -> f64 {
        let others = |all: u64| all.saturating_sub(self.steps.len() as u64);
        others(self.window.timed) as f64 / others(self.window.count).max(1) as f64
    }

    /// How many known steps begin in the first `after_ns`.
    pub fn known_before(&self, after_ns: u64) -> usize {
        self.steps.partition_point(|step| step.after_ns < after_ns)
    }

    /// How many counted steps begin in the first `after_ns`. Those of a stretch are spread evenly over it.
    pub fn counted_before(&self, after_ns: u64) -> u64 {
        if after_ns >= self.window.end_ns.saturating_sub(self.window.start_ns) {
            return self.window.count;
        }
        let stretch = &self.stretches[self.known_before(after_ns)];
        let passed =
            after_ns.saturating_sub(stretch.time.start) as f64 / stretch.length().max(1) as f64;
        let begun = (stretch.steps() as f64 * passed.min(1.0)).round() as u64;
        stretch.indexes.start.saturating_add(begun)
    }
}

/// The lengths of these steps together.
pub(crate) fn total_ns(steps: &[Step]) -> f64 {
    steps.iter().map(|step| step.length_ns as f64).sum()
}
