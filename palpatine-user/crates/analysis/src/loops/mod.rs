//! The hot loops of a profile, and what limits each.
//!
//! A [`Study`] gathers what the code, the samples and the measurements say of one loop, beside
//! what the core could do. `diagnosis` names the limit from that, and `gain` works out what the
//! remedy would bring. The words for both are in [`advice`](crate::advice).

mod copies;
mod diagnosis;
pub(crate) mod gain;
mod memory;
mod place;
mod study;

use palpatine_profile::{EventId, Profile};

use self::copies::Copies;
pub(crate) use self::diagnosis::{Diagnosis, Obstacle, Reordering};
pub(crate) use self::memory::Caches;
pub(crate) use self::study::{Access, Study};
use crate::instructions::{Annotated, Loop};
use crate::summary::Summary;

/// A loop is hot with this share of all samples, and this many.
const MIN_SHARE: f64 = 0.02;
const MIN_SAMPLES: f64 = 20.0;

/// What was measured of a hot loop. Iterations are the source's.
#[derive(Clone, Copy, Default)]
pub struct Figures {
    /// The iterations of the pass that a typical sample is in.
    pub trip_count: Option<f64>,
    /// The bytes that the access most waited for moves by in an iteration.
    pub stride: Option<i64>,
    /// The bytes of all cache lines that its nest touches.
    pub footprint: Option<f64>,
    /// Of one thread, while it is in the loop.
    pub iterations_per_second: Option<f64>,
    /// The floating-point operations of an iteration, unless branches make them vary.
    pub flops: Option<f64>,
    /// The bytes that an iteration loads and stores, without local variables.
    pub bytes: Option<f64>,
}

impl Figures {
    /// Of one thread, in 10^9 a second. `None` for a loop without floating point.
    pub fn gflops(&self) -> Option<f64> {
        Some(self.flops.filter(|flops| *flops != 0.0)? * self.iterations_per_second? / 1e9)
    }

    /// Of one thread, as the core sees them, and so from any cache.
    pub fn gb_per_s(&self) -> Option<f64> {
        Some(self.bytes.filter(|bytes| *bytes != 0.0)? * self.iterations_per_second? / 1e9)
    }
}

/// The hot loops of a function. An outer loop counts only if most of its time is its own.
pub(crate) fn studies<'a>(
    profile: &'a Profile,
    summary: &Summary,
    function: &'a Annotated,
) -> Vec<Study<'a>> {
    let whole = summary.events[EventId::FIRST];
    let graph = &function.routine.graph;
    let is_mostly_own = |outer: &Loop| {
        let inside = function
            .loops
            .iter()
            .filter(|other| graph.nest(Some(other.id)).skip(1).any(|id| id == outer.id));
        inside.map(|other| other.weight).sum::<f64>() < outer.weight
    };
    let is_hot = |copies: &&Copies| {
        let share = copies.weight() / whole.weight as f64;
        share >= MIN_SHARE
            && share * whole.samples as f64 >= MIN_SAMPLES
            && is_mostly_own(copies.hottest())
    };
    let mut studies: Vec<Study> = Copies::of(function)
        .iter()
        .filter(is_hot)
        .map(|copies| Study::new(profile, function, copies))
        .collect();
    // What starts and ends a loop's passes is part of its cost, and no loop of its own.
    let absorbed: Vec<_> = studies.iter().filter_map(|study| Some(study.overhead()?.id)).collect();
    studies.retain(|study| !absorbed.contains(&study.sampled.id));
    studies
}
