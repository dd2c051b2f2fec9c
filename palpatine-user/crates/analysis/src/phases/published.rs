//! The naive, median and adaptive methods of the PALPATINE talk (M. Carrère, 2022), as
//! `docs/phases.md` reads them: a segment starts where a variation rate reaches its limit.

use std::collections::VecDeque;

use palpatine_profile::statistics::median_of_sorted;

use super::settings::{Limits, Rule};
use super::signals::Signal;
use super::timeline::{Stay, Timeline};

/// The size of the talk's buffer of phases. Once it is full, each segment joins the nearest.
const MOST_PHASES: usize = 2048;
/// The median rate at which the adaptive method's limit is the stated one.
const NOMINAL_RATE: f64 = 0.1;
/// The adaptive method's limit stays within this factor of the stated one, either way.
const MOST_ADAPTATION: f64 = 10.0;
/// The adaptive method keeps the stated limit until it has seen this many rates.
const FEWEST_RATES: usize = 8;
/// A rate that is exactly the limit in decimals has to reach it in binary too.
const ROUNDING_MARGIN: f64 = 1e-9;

/// The stays of `timeline`, which must have a step. With several `signals`, all must reach their
/// limits at once, and the first one's level decides the phase. `interval_ns` is the length of an
/// unmerged interval.
pub fn label(
    timeline: &Timeline,
    interval_ns: u64,
    signals: &[Signal],
    rule: Rule,
    limits: Limits,
) -> Vec<Stay> {
    let mut detectors: Vec<Detector> =
        signals.iter().map(|signal| Detector::new(signal, rule, limits)).collect();
    let runs = cut(timeline, interval_ns, &mut detectors);

    let mut phases = PhaseLevels::default();
    let mut stays: Vec<Stay> = Vec::with_capacity(runs.len());
    for (index, run) in runs.iter().enumerate() {
        let end = runs.get(index + 1).map_or(timeline.len(), |next| next.start);
        let previous = stays.last().map(|stay| stay.phase);
        let phase = phases.classify(run.mean(), previous, &detectors[0]);
        stays.push(Stay { steps: run.start..end, phase });
    }
    stays
}

/// A segment that has no phase yet. It lasts until the next one starts.
#[derive(Default)]
struct Run {
    start: usize,
    /// How many of its steps had a value for every signal.
    count: usize,
    /// The sum of the first signal's values in those steps.
    sum: f64,
}

impl Run {
    fn mean(&self) -> f64 {
        self.sum / self.count.max(1) as f64
    }
}

/// Starts a run at each step where all `detectors` trip.
fn cut(timeline: &Timeline, interval_ns: u64, detectors: &mut [Detector]) -> Vec<Run> {
    let mut runs = Vec::new();
    let mut run = Run::default();
    let mut values = Vec::new();
    for step in 0..timeline.len() {
        let value =
            |detector: &Detector| per_interval(detector.signal, timeline, step, interval_ns);
        values.clear();
        values.extend(detectors.iter().map_while(value));
        if values.len() < detectors.len() {
            continue;
        }

        // Every detector has to see the value, since an adaptive one learns from each rate.
        let mut all_trip = true;
        for (detector, value) in detectors.iter_mut().zip(&values) {
            all_trip &= detector.trips(*value);
        }
        for (detector, value) in detectors.iter_mut().zip(&values) {
            if all_trip {
                // From here on, the median runs over the segment that has ended and the new one.
                detector.values.keep_latest(run.count);
            }
            detector.values.push(*value);
        }
        if all_trip {
            runs.push(run);
            run = Run { start: step, ..Run::default() };
        }
        run.count += 1;
        run.sum += values[0];
    }
    runs.push(run);
    runs
}

/// A signal's value in one step. The formulas are about counts in one interval, so a step that
/// stands for several merged ones gives their mean.
fn per_interval(
    signal: &Signal,
    timeline: &Timeline,
    step: usize,
    interval_ns: u64,
) -> Option<f64> {
    let value = signal.value(timeline, step)?;
    if !signal.is_count {
        return Some(value);
    }
    let intervals = timeline.span(step).length() as f64 / interval_ns as f64;
    Some(value / intervals.round().max(1.0))
}

/// Applies a rule to one signal.
struct Detector<'a> {
    signal: &'a Signal,
    /// The stated limit of the signal's variation rate.
    limit: f64,
    /// The recent values. The naive rule keeps one, whose median is itself.
    values: RunningMedian,
    /// The recent variation rates, under the adaptive rule.
    rates: Option<RunningMedian>,
}

impl<'a> Detector<'a> {
    fn new(signal: &'a Signal, rule: Rule, limits: Limits) -> Self {
        Self {
            signal,
            limit: if signal.is_ipc() { limits.ipc } else { limits.relative },
            values: RunningMedian::new(if rule == Rule::Naive { 1 } else { limits.buffer }),
            rates: (rule == Rule::Adaptive).then(|| RunningMedian::new(limits.buffer)),
        }
    }

    /// The variation rate, which is absolute for IPC and relative for any other signal. From 0 to 0
    /// is no change, and from 0 to anything else is past every limit.
    fn rate(&self, value: f64, reference: f64) -> f64 {
        if self.signal.is_ipc() {
            (value - reference).abs()
        } else if reference != 0.0 {
            (value / reference - 1.0).abs()
        } else if value == 0.0 {
            0.0
        } else {
            f64::INFINITY
        }
    }

    /// Whether the rate of the next value reaches the limit. The first value of all has no rate.
    fn trips(&mut self, value: f64) -> bool {
        let Some(reference) = self.values.median() else { return false };
        let rate = self.rate(value, reference);
        let mut limit = self.limit;
        if let Some(rates) = &mut self.rates {
            if rates.latest.len() >= FEWEST_RATES.min(rates.capacity)
                && let Some(usual) = rates.median()
            {
                limit *= (usual / NOMINAL_RATE).clamp(1.0 / MOST_ADAPTATION, MOST_ADAPTATION);
            }
            rates.push(rate);
        }
        rate >= limit * (1.0 - ROUNDING_MARGIN)
    }
}

/// The median of the latest values of a series.
struct RunningMedian {
    capacity: usize,
    /// The oldest first.
    latest: VecDeque<f64>,
    /// The values of `latest`, the lowest first.
    sorted: Vec<f64>,
}

impl RunningMedian {
    fn new(capacity: usize) -> Self {
        Self { capacity, latest: VecDeque::new(), sorted: Vec::new() }
    }

    fn push(&mut self, value: f64) {
        self.keep_latest(self.capacity - 1);
        self.latest.push_back(value);
        self.sorted.insert(self.sorted.partition_point(|other| *other < value), value);
    }

    fn keep_latest(&mut self, count: usize) {
        for old in self.latest.drain(..self.latest.len().saturating_sub(count)) {
            self.sorted.remove(self.sorted.partition_point(|other| *other < old));
        }
    }

    fn median(&self) -> Option<f64> {
        median_of_sorted(&self.sorted)
    }
}

/// The phases so far, each known by the mean of the segment that founded it.
#[derive(Default)]
struct PhaseLevels {
    /// Sorted by level.
    entries: Vec<PhaseLevel>,
}

struct PhaseLevel {
    level: f64,
    phase: usize,
}

impl PhaseLevels {
    /// The phase of a segment with this mean: the nearest within half the limit, or else a new one.
    /// It is never the `previous` segment's, since the rule has just said that something changed.
    fn classify(&mut self, mean: f64, previous: Option<usize>, detector: &Detector) -> usize {
        // Two on each side are sure to hold the nearest one that isn't `previous`.
        let position = self.entries.partition_point(|entry| entry.level < mean);
        let around = self.entries[position.saturating_sub(2)..].iter().take(4);
        let nearest = around
            .filter(|entry| Some(entry.phase) != previous)
            .map(|entry| (entry.phase, detector.rate(mean, entry.level)))
            .min_by(|(_, a), (_, b)| a.total_cmp(b));
        if let Some((phase, rate)) = nearest
            && (rate < detector.limit / 2.0 || self.entries.len() >= MOST_PHASES)
        {
            return phase;
        }
        let phase = self.entries.len();
        self.entries.insert(position, PhaseLevel { level: mean, phase });
        phase
    }
}
