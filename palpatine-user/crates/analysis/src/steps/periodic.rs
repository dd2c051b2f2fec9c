//! Steps from the samples alone, for a loop that no breakpoint could count.
//!
//! A function that runs once a step is present in some intervals and absent from others. This finds
//! only steps that last several intervals, and can't tell a step from something done every few steps.

use std::collections::BTreeMap;

use palpatine_profile::statistics::median;
use palpatine_profile::{Interval, Profile, Sample, ThreadId};
use rustc_hash::{FxHashMap, FxHashSet};

use super::series::{Series, of_starts};
use crate::table::first_event_samples;

/// A function begins a step when it has this share of an interval, after one in which it had none.
const PRESENT_SHARE: f64 = 0.4;
/// It takes this many steps to call them regular.
const LEAST_STEPS: usize = 6;
/// Nine in ten steps must be within this share, plus one interval, of the step before.
const LARGEST_CHANGE: f64 = 0.25;
/// The typical step must last this many intervals.
const LEAST_INTERVALS: f64 = 2.5;

/// When one function came.
#[derive(Default)]
struct Onsets {
    starts: Vec<u64>,
    /// The number of the last interval that had it at all, and its end.
    last_seen: Option<(usize, u64)>,
    is_present: bool,
}

/// The regular rhythm with the most steps in the busiest thread.
pub(super) fn periodic_series(profile: &Profile) -> Option<Series> {
    let Profile { code, data, meta, .. } = profile;
    let mut weights: BTreeMap<ThreadId, f64> = BTreeMap::new();
    for sample in first_event_samples(profile) {
        *weights.entry(sample.thread).or_default() += sample.weight as f64;
    }
    let (thread, _) = weights.into_iter().max_by(|(_, a), (_, b)| a.total_cmp(b))?;
    let samples: Vec<&Sample> =
        first_event_samples(profile).filter(|sample| sample.thread == thread).collect();

    let mut onsets: BTreeMap<&str, Onsets> = BTreeMap::new();
    for (number, of_interval) in samples.chunk_by(|a, b| a.interval == b.interval).enumerate() {
        let time = data.intervals.get(of_interval[0].interval);
        let whole: f64 = of_interval.iter().map(|sample| sample.weight as f64).sum();
        let mut shares: FxHashMap<&str, f64> = FxHashMap::default();
        for sample in of_interval {
            let calls = code.calls(sample.stack).filter(|line| !code.in_kernel(line.function));
            for name in calls.map(|line| &*code.names[line.function]).collect::<FxHashSet<_>>() {
                *shares.entry(name).or_default() += sample.weight as f64 / whole;
            }
        }
        for (name, share) in shares {
            onsets.entry(name).or_default().add(number, time, share);
        }
    }

    let interval = meta.interval_ns as f64;
    let regular = onsets.into_iter().filter(|(_, onsets)| onsets.is_regular(interval));
    let (name, best) = regular.max_by_key(|(_, onsets)| onsets.starts.len())?;
    of_starts(name.into(), vec![thread], &best.starts, best.last_seen?.1)
}

impl Onsets {
    fn add(&mut self, number: usize, time: Interval, share: f64) {
        self.is_present &= self.last_seen.is_some_and(|(last, _)| last + 1 == number);
        if !self.is_present && share >= PRESENT_SHARE {
            // It has run up to the interval's end, and so began this long before that.
            self.starts.push(time.end - (time.length() as f64 * share.min(1.0)) as u64);
            self.is_present = true;
        }
        self.last_seen = Some((number, time.end));
    }

    fn is_regular(&self, interval: f64) -> bool {
        let mut lengths: Vec<f64> =
            self.starts.windows(2).map(|pair| pair[1].saturating_sub(pair[0]) as f64).collect();
        let is_steady =
            |pair: &&[f64]| (pair[1] - pair[0]).abs() <= LARGEST_CHANGE * pair[0] + interval;
        let steady = lengths.windows(2).filter(is_steady).count();
        self.starts.len() >= LEAST_STEPS
            && 10 * steady >= 9 * (lengths.len() - 1)
            && median(&mut lengths).is_some_and(|typical| typical >= LEAST_INTERVALS * interval)
    }
}
