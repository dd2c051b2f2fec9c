//! Sums of samples, with their sampling error.

use std::iter::Sum;
use std::ops::AddAssign;

use palpatine_profile::{Code, EventId, FrameId, IdVec, Profile, Sample, StackId};
use rustc_hash::FxHashMap;

/// The sum of some samples of one event.
#[derive(Clone, Copy, Default, Debug, PartialEq)]
pub struct Cost {
    /// The sum of the samples' periods, in the event's unit.
    pub weight: u64,
    /// How many samples there were.
    pub samples: u64,
    /// The variance of `weight`. Samples are taken to be independent, which makes it the sum of
    /// their squared periods.
    pub variance: f64,
}

/// Which samples a function is charged for.
#[derive(Clone, Copy, PartialEq)]
pub enum CostKind {
    /// Those in which it is the innermost call.
    SelfCost,
    /// Those in which it is anywhere in the stack, which is also called inclusive cost.
    TotalCost,
}

/// A cost for each sampled event.
pub type Costs = IdVec<EventId, Cost>;

impl Cost {
    /// The cost of one entry. Only the sum of its periods is stored, so they are taken as equal.
    #[inline]
    pub fn of(sample: &Sample) -> Self {
        Self {
            weight: sample.weight,
            samples: sample.count,
            variance: (sample.weight as f64).powi(2) / sample.count.max(1) as f64,
        }
    }

    /// A cost of nothing for each of `events` sampled events.
    pub fn zeros(events: usize) -> Costs {
        vec![Self::default(); events].into()
    }

    /// The share of `whole` that this part of it has, from 0 to 1.
    pub fn share_of(self, whole: Self) -> f64 {
        self.weight as f64 / whole.weight.max(1) as f64
    }

    /// The standard error of [`Cost::share_of`].
    ///
    /// The share is `part / (part + rest)`. Part and rest are independent, so to first order its
    /// variance is `((1 - share)² var(part) + share² var(rest)) / whole²`.
    pub fn error_of(self, whole: Self) -> f64 {
        let share = self.share_of(whole);
        let rest_variance = (whole.variance - self.variance).max(0.0);
        let variance = (1.0 - share).powi(2) * self.variance + share * share * rest_variance;
        variance.sqrt() / whole.weight.max(1) as f64
    }
}

/// The sums saturate, since the weights in another tool's file can be anything.
impl AddAssign for Cost {
    #[inline]
    fn add_assign(&mut self, other: Self) {
        self.weight = self.weight.saturating_add(other.weight);
        self.samples = self.samples.saturating_add(other.samples);
        self.variance += other.variance;
    }
}

impl Sum for Cost {
    fn sum<I: Iterator<Item = Self>>(costs: I) -> Self {
        let mut sum = Self::default();
        for cost in costs {
            sum += cost;
        }
        sum
    }
}

/// The samples of the first event, which is the one that rankings and advice go by.
pub fn first_event_samples(profile: &Profile) -> impl Iterator<Item = &Sample> {
    profile.data.samples.iter().filter(|sample| sample.event == EventId::FIRST)
}

/// All samples of one event in one stack.
pub(crate) struct StackCost {
    pub stack: StackId,
    pub event: EventId,
    pub cost: Cost,
}

/// Sums samples over time and threads, so that the caller walks each stack only once an event.
pub(crate) fn by_stack<'a>(
    samples: impl IntoIterator<Item = &'a Sample>,
) -> impl Iterator<Item = StackCost> {
    /// Sums are made whenever the list has grown fourfold, so it stays in proportion to the distinct stacks.
    const FIRST_LIMIT: usize = 1 << 16;
    let mut costs = Vec::new();
    let mut limit = FIRST_LIMIT;
    for sample in samples {
        costs.push(StackCost { stack: sample.stack, event: sample.event, cost: Cost::of(sample) });
        if costs.len() == limit {
            add_up(&mut costs);
            limit = FIRST_LIMIT.max(4 * costs.len());
        }
    }
    add_up(&mut costs);
    costs.into_iter()
}

/// Sorts by stack, and joins equal entries. Stacks with neighbouring ids lie together in memory, so
/// walking them in this order is far quicker too.
fn add_up(costs: &mut Vec<StackCost>) {
    costs.sort_by_key(|costly| (costly.stack, costly.event));
    costs.dedup_by(|next, kept| {
        let is_equal = (next.stack, next.event) == (kept.stack, kept.event);
        if is_equal {
            kept.cost += next.cost;
        }
        is_equal
    });
}

/// Sums samples by their innermost frame and their event. Those without a frame are left out.
pub(crate) fn by_leaf<'a>(
    code: &Code,
    samples: impl IntoIterator<Item = &'a Sample>,
) -> FxHashMap<(FrameId, EventId), Cost> {
    let mut costs: FxHashMap<_, Cost> = FxHashMap::default();
    for sample in samples {
        if let Some(leaf) = code.nodes[sample.stack].frame() {
            *costs.entry((leaf, sample.event)).or_default() += Cost::of(sample);
        }
    }
    costs
}
