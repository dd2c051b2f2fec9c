//! Who made memory resident, and who held it.

use std::cmp::Reverse;

use palpatine_profile::{Interval, Line, Profile, memory};
use rustc_hash::FxHashMap;

use super::{Blame, samples_of};
use crate::place::Place;

/// The bytes that one line of the user's has made resident.
pub struct Holding {
    /// The line.
    pub place: Place,
    /// All bytes that it made resident.
    pub growth: u64,
    /// The bytes that were resident at the peak.
    pub peak: u64,
    /// The bytes that were still resident at the end.
    pub kept: u64,
}

/// The lines that made memory resident in `span`. Those that held the most at the peak come
/// first. It is empty without `--memory`.
pub fn holdings(profile: &Profile, span: Interval) -> Vec<Holding> {
    if memory::EVENTS.iter().all(|name| profile.meta.event(name).is_none()) {
        return Vec::new();
    }
    let blame = Blame::new(&profile.code);
    let mut by_line: FxHashMap<Line, [u64; 3]> = FxHashMap::default();
    for (index, name) in memory::EVENTS.into_iter().enumerate() {
        for sample in samples_of(profile, name) {
            if profile.data.intervals.get(sample.interval).intersect(span).length() != 0
                && let Some(line) = blame.line(sample.stack)
            {
                let sum = &mut by_line.entry(line).or_default()[index];
                *sum = sum.saturating_add(sample.weight);
            }
        }
    }
    let holding = |(line, [growth, peak, kept]): (Line, [u64; 3])| Holding {
        place: Place::at_line(&profile.code, line),
        growth,
        peak,
        kept,
    };
    let mut all: Vec<Holding> = by_line.into_iter().map(holding).collect();
    all.sort_by_cached_key(|Holding { place, growth, peak, kept }| {
        (Reverse((*peak, *kept, *growth)), place.function.clone(), place.line)
    });
    all
}
