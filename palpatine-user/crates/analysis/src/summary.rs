//! The totals of a profile.

use std::cmp::Reverse;

use palpatine_profile::{EndingId, IdVec, Overlaps, Profile, Reading, Total};

use crate::limits::{self, Reached};
use crate::metrics::{Metrics, Values};
use crate::table::{Cost, Costs};

/// What all samples and all counter readings of a profile add up to.
pub struct Summary {
    /// The whole cost of each sampled event.
    pub events: Costs,
    /// The samples of all events together.
    pub samples: u64,
    /// The share of samples whose stack reaches its root. `None` if there are no samples, or if the
    /// source doesn't tell.
    pub complete_stacks: Option<f64>,
    /// Why the other stacks ended early, the most frequent cause first.
    pub truncated: Vec<Truncation>,
    /// The collector's limits that were reached.
    pub limits: Vec<Reached>,
    /// The most bytes that the processes had resident at once, if the source knows that.
    pub peak_resident: Option<u64>,
    /// The total of each counter.
    pub counters: Vec<Total>,
    /// The metrics that the counters allow.
    pub metrics: Metrics,
    overlaps: Overlaps,
}

/// The samples whose stacks ended early for one reason.
pub struct Truncation {
    /// One of the profile's `meta.endings`.
    pub cause: String,
    /// Never 0.
    pub samples: u64,
}

impl Summary {
    /// Adds up the profile in one pass over its samples and one over each counter.
    pub fn new(profile: &Profile) -> Self {
        let Profile { meta, data, code, .. } = profile;
        let ending_of = code.endings();
        let mut events = Cost::zeros(meta.events.len());
        // A source without stacks lists no endings, not even the complete one.
        let mut by_ending: IdVec<EndingId, u64> = vec![0; meta.endings.len().max(1)].into();
        for sample in &data.samples {
            events[sample.event] += Cost::of(sample);
            let count = &mut by_ending[ending_of[sample.stack]];
            *count = count.saturating_add(sample.count);
        }

        let mut truncated = Vec::new();
        for ((ending, &samples), cause) in by_ending.enumerate().zip(&meta.endings) {
            if ending != EndingId::COMPLETE && samples != 0 {
                truncated.push(Truncation { cause: cause.clone(), samples });
            }
        }
        truncated.sort_by_key(|truncation| Reverse(truncation.samples));

        let samples = by_ending.iter().copied().fold(0, u64::saturating_add);
        let knows_completeness = samples != 0 && !meta.unwind.is_empty();
        let complete = by_ending[EndingId::COMPLETE];
        let mut counters = data.totals(0..data.row_count());
        for (total, counter) in counters.iter_mut().zip(&meta.counters) {
            // A selection of threads has none of the sockets' readings, which is not a count of 0.
            if counter.is_for_sockets() && total.is_empty() {
                *total = Total::default();
                *total += Reading::UNKNOWN;
            }
        }
        Self {
            events,
            samples,
            complete_stacks: knows_completeness.then(|| complete as f64 / samples as f64),
            limits: limits::reached(profile, samples, &truncated),
            truncated,
            peak_resident: profile.peak_resident(),
            counters,
            metrics: Metrics::new(meta, &meta.counters),
            overlaps: Overlaps::of_rows(data, 0..data.row_count()),
        }
    }

    /// The metrics' values for the whole profile, which lasts `duration` nanoseconds.
    pub fn values(&self, duration: u64) -> Values<'_> {
        self.metrics.of_totals(&self.counters, &self.overlaps, duration)
    }
}
