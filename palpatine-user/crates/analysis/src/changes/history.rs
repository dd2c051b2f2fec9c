//! A service's cost over time: as a whole, and each notable function's share of it.

use std::collections::BTreeMap;
use std::ops::Range;

use palpatine_profile::units::SECOND;
use palpatine_profile::{FunctionId, Gaps, IdVec, Interner, Interval, Profile, Sample, StackId};
use rustc_hash::FxHashMap;

use super::spikes;
use crate::phases::service_of_threads;
use crate::table::first_event_samples;

/// A day gets a bin for each minute.
const MOST_BINS: u64 = 1440;
/// The lengths of bins from a second up, in seconds. They divide those of a store's intervals.
const ROUND_LENGTHS: [u64; 13] = [1, 2, 5, 10, 20, 30, 60, 120, 300, 600, 1200, 1800, 3600];
/// A service with fewer samples can show no change.
const FEWEST_SAMPLES: f64 = 100.0;
/// A function gets a series if it has this share of the service in one of so many parts of the time.
const NOTABLE_SHARE: f64 = 0.01;
const PARTS: usize = 48;
const MOST_SERIES: usize = 500;

/// Equal parts of a profile's time, whose edges are among those of its intervals.
pub struct Bins {
    span: Interval,
    pub length: u64,
    /// By how much the first bin starts before the span.
    lead: u64,
    pub gaps: Gaps,
    /// The nanoseconds of each that are in no gap.
    pub recorded: Vec<u64>,
}

impl Bins {
    pub fn new(profile: &Profile) -> Self {
        let span = profile.span;
        let interval = profile.meta.interval_ns.max(1);
        let shortest = span.length().div_ceil(MOST_BINS).max(1).next_multiple_of(interval);
        let mut round = ROUND_LENGTHS.into_iter().map(|seconds| seconds * SECOND);
        let fits = |length: &u64| {
            (shortest..4 * shortest).contains(length) && length.is_multiple_of(interval)
        };
        let length = round.find(fits).unwrap_or(shortest);
        let edge = profile
            .data
            .intervals
            .iter()
            .next()
            .map_or(0, |first| first.end.saturating_sub(span.start));
        let lead = (length - edge % length) % length;
        let mut bins = Self { span, length, lead, gaps: profile.gaps(), recorded: Vec::new() };
        let count = (span.length() + lead).div_ceil(length) as usize;
        bins.recorded =
            (0..count).map(|bin| bins.gaps.recorded_time(bins.time(bin..bin + 1))).collect();
        bins
    }

    pub fn count(&self) -> usize {
        self.recorded.len()
    }

    /// The time of some bins.
    pub fn time(&self, bins: Range<usize>) -> Interval {
        let edge = |bin: usize| {
            (self.span.start + (bin as u64 * self.length).saturating_sub(self.lead))
                .min(self.span.end)
        };
        Interval { start: edge(bins.start), end: edge(bins.end) }
    }

    fn bin_at(&self, time: u64) -> usize {
        let bin = (time.saturating_sub(self.span.start) + self.lead) / self.length;
        (bin as usize).min(self.count().saturating_sub(1))
    }

    /// The share of an interval's recorded time that is in `span`.
    fn share_in(&self, interval: Interval, span: Interval) -> f64 {
        let whole = self.gaps.recorded_time(interval.intersect(self.span));
        self.gaps.recorded_time(interval.intersect(span)) as f64 / whole.max(1) as f64
    }

    /// The bins that an interval falls in, each with its share of the interval.
    fn spread(&self, interval: Interval) -> impl Iterator<Item = (usize, f64)> {
        let bins = self.bin_at(interval.start)..=self.bin_at(interval.end.saturating_sub(1));
        bins.map(move |bin| (bin, self.share_in(interval, self.time(bin..bin + 1))))
    }
}

/// The index of a function's name. Two builds of a program have the same ones.
pub type Name = usize;

/// The distinct names of a profile's functions.
pub struct Functions {
    name_of: IdVec<FunctionId, Name>,
    /// One function of each name.
    pub by_name: Vec<FunctionId>,
}

impl Functions {
    pub fn new(profile: &Profile) -> Self {
        let mut names: Interner<&str, Name> = Interner::default();
        let mut by_name = Vec::new();
        let mut name_of = IdVec::default();
        for (function, name) in profile.code.names.enumerate() {
            name_of.push(names.intern(crate::names::stable(name), |_| by_name.push(function)));
        }
        Self { name_of, by_name }
    }

    /// The names in a stack from the innermost out, each at its outermost call only.
    fn in_stack(&self, profile: &Profile, stack: StackId) -> Vec<Name> {
        let calls: Vec<Name> =
            profile.code.calls(stack).map(|line| self.name_of[line.function]).collect();
        let mut names = Vec::new();
        for name in calls.into_iter().rev() {
            if !names.contains(&name) {
                names.push(name);
            }
        }
        names.reverse();
        names
    }
}

/// The samples of the first event, by the name of their service.
pub fn samples_by_service(profile: &Profile) -> BTreeMap<String, Vec<&Sample>> {
    let services = service_of_threads(profile);
    let mut by_service: BTreeMap<&str, Vec<&Sample>> = BTreeMap::new();
    for sample in first_event_samples(profile) {
        by_service.entry(&services[sample.thread]).or_default().push(sample);
    }
    by_service.into_iter().map(|(service, samples)| (service.to_owned(), samples)).collect()
}

/// What a series is of.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Subject {
    /// The service's whole cost in a nanosecond.
    Whole,
    /// A function's share of that.
    Share(Name),
}

/// One service's samples by bin.
pub struct History<'a> {
    pub profile: &'a Profile,
    pub bins: &'a Bins,
    pub functions: &'a Functions,
    /// In the order of time.
    pub samples: Vec<&'a Sample>,
    /// The mean weight of one sample.
    pub period: f64,
    /// The names in each stack of `samples`, as [`Functions::in_stack`] gives them.
    pub stacks: FxHashMap<StackId, Vec<Name>>,
    /// The nanoseconds of each bin that count. In a spike, this and the other lists have 0.
    pub recorded: Vec<u64>,
    pub weights: Vec<f64>,
    pub counts: Vec<f64>,
    /// The longest interval that each bin has a part of.
    pub resolutions: Vec<u64>,
    /// The weights of each series. The first is [`Subject::Whole`].
    pub series: Vec<(Subject, Vec<f64>)>,
}

impl<'a> History<'a> {
    /// `None` if the service has too few samples.
    pub fn new(
        profile: &'a Profile,
        bins: &'a Bins,
        functions: &'a Functions,
        samples: Vec<&'a Sample>,
    ) -> Option<Self> {
        let count: f64 = samples.iter().map(|sample| sample.count as f64).sum();
        if bins.count() == 0 || count < FEWEST_SAMPLES {
            return None;
        }
        let mut stacks = FxHashMap::default();
        for sample in &samples {
            stacks.entry(sample.stack).or_insert_with(|| functions.in_stack(profile, sample.stack));
        }
        let zeros = vec![0.0; bins.count()];
        let mut history = Self {
            profile,
            bins,
            functions,
            period: samples.iter().map(|sample| sample.weight as f64).sum::<f64>() / count,
            samples,
            stacks,
            recorded: bins.recorded.clone(),
            weights: zeros.clone(),
            counts: zeros,
            resolutions: vec![0; bins.count()],
            series: Vec::new(),
        };
        history.fill();
        history.leave_out(&spikes::find(&history));
        Some(history)
    }

    fn leave_out(&mut self, is_spike: &[bool]) {
        for bin in (0..is_spike.len()).filter(|bin| is_spike[*bin]) {
            self.recorded[bin] = 0;
            self.weights[bin] = 0.0;
            self.counts[bin] = 0.0;
            for (_, weights) in &mut self.series {
                weights[bin] = 0.0;
            }
        }
    }

    /// The share of an interval that is in those of `bins` that count.
    pub fn share_in(&self, interval: Interval, bins: &Range<usize>) -> f64 {
        let parts = self
            .bins
            .spread(interval)
            .filter(|(bin, _)| bins.contains(bin) && self.recorded[*bin] != 0);
        parts.map(|(_, share)| share).sum()
    }

    fn fill(&mut self) {
        let notable = self.notable_names();
        let row_of: FxHashMap<Name, usize> = notable.iter().copied().zip(0..).collect();
        let mut rows = vec![vec![0.0; self.bins.count()]; notable.len()];
        for same_time in self.samples.chunk_by(|a, b| a.interval == b.interval) {
            let interval = self.profile.data.intervals.get(same_time[0].interval);
            let parts: Vec<(usize, f64)> = self.bins.spread(interval).collect();
            for &(bin, _) in &parts {
                self.resolutions[bin] =
                    self.resolutions[bin].max(self.bins.gaps.recorded_time(interval));
            }
            for sample in same_time {
                for &(bin, share) in &parts {
                    let weight = share * sample.weight as f64;
                    self.weights[bin] += weight;
                    self.counts[bin] += share * sample.count as f64;
                    for row in self.stacks[&sample.stack].iter().filter_map(|name| row_of.get(name))
                    {
                        rows[*row][bin] += weight;
                    }
                }
            }
        }
        self.series.push((Subject::Whole, self.weights.clone()));
        self.series.extend(notable.into_iter().map(Subject::Share).zip(rows));
    }

    /// The functions with the highest share of some part of the time. A new one may have little of the whole.
    fn notable_names(&self) -> Vec<Name> {
        let part_of = |sample: &Sample| {
            self.bins.bin_at(self.profile.data.intervals.get(sample.interval).start) * PARTS
                / self.bins.count()
        };
        let mut peaks: BTreeMap<Name, f64> = BTreeMap::new();
        for part in self.samples.chunk_by(|a, b| part_of(a) == part_of(b)) {
            let whole: f64 = part.iter().map(|sample| sample.weight as f64).sum();
            let mut shares: FxHashMap<Name, f64> = FxHashMap::default();
            for sample in part {
                for name in &self.stacks[&sample.stack] {
                    *shares.entry(*name).or_default() += sample.weight as f64 / whole;
                }
            }
            for (name, share) in shares.into_iter().filter(|(_, share)| *share >= NOTABLE_SHARE) {
                let peak = peaks.entry(name).or_default();
                *peak = peak.max(share);
            }
        }
        let mut names: Vec<Name> = peaks.keys().copied().collect();
        names.sort_by(|a, b| peaks[b].total_cmp(&peaks[a]));
        names.truncate(MOST_SERIES);
        names
    }

    /// What a series's weight in a bin is divided by.
    pub fn base(&self, subject: Subject, bin: usize) -> f64 {
        match subject {
            Subject::Whole => self.recorded[bin] as f64,
            Subject::Share(_) => self.weights[bin],
        }
    }
}
