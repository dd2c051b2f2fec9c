//! Reads pieces from a timeline, and compares them given its noise.

use std::ops::Range;

use palpatine_profile::{EventId, Meta, OFF_CPU, Sample, find_event};

use super::features::Features;
use super::piece::{Cause, EVIDENCE, EXCESS, Level, MOST_SIGNALS, MS, Piece, Signature};
use super::signals::Signal;
use super::timeline::Timeline;

/// The least relative change in a signal: alone, and beside code, where a busy sibling core may
/// be all that changed.
const LEVEL_CHANGE: [f64; 2] = [0.08, 0.35];
/// A gap without samples is idle time if it is this long, and this many sampling periods.
const IDLE: (f64, f64) = (130.0 * MS, 30.0);

/// A signal with the standard deviation of one reading.
#[derive(Clone, Copy)]
struct Channel<'a> {
    signal: &'a Signal,
    noise: f64,
    /// The same as a share of the level: a count's noise grows with it.
    relative_noise: f64,
    /// A change is measured against the level plus this.
    floor: f64,
    /// Its typical size.
    scale: f64,
}

/// Makes and compares the pieces of one timeline.
pub struct Reader<'a> {
    pub timeline: &'a Timeline<'a>,
    features: Option<&'a mut Features>,
    channels: Vec<Channel<'a>>,
    /// For each step, whether it is part of an idle gap. Empty without code.
    idle: Vec<bool>,
    /// For each step, the event that tells what it did: the first, or in a gap that of blocked time.
    events: Vec<EventId>,
    evidence: f64,
}

impl<'a> Reader<'a> {
    /// With `choose`, it leaves out the signals that say least.
    pub fn new(
        timeline: &'a Timeline<'a>,
        meta: &Meta,
        features: Option<&'a mut Features>,
        signals: &'a [Signal],
        choose: bool,
    ) -> Self {
        let mut rated: Vec<_> =
            signals.iter().filter_map(|signal| channel(timeline, signal)).collect();
        if choose && rated.len() > 1 {
            // A column that only ever rises is a row number or a running total.
            rated.retain(|(_, _, rises)| !rises);
        }
        if rated.len() > MOST_SIGNALS {
            rated.sort_by(|a, b| b.1.total_cmp(&a.1));
        }
        let channels = rated.into_iter().take(MOST_SIGNALS).map(|(channel, ..)| channel).collect();
        let mut idle = if features.is_some() { idle_steps(timeline, meta) } else { Vec::new() };
        let events = meta
            .event(OFF_CPU)
            .map(|event| waiting_steps(timeline, event, &mut idle))
            .unwrap_or_default();
        Self {
            timeline,
            features,
            channels,
            idle,
            events,
            evidence: EVIDENCE.max(3.0 * (timeline.len() as f64).ln()),
        }
    }

    pub fn has_code(&self) -> bool {
        self.features.is_some()
    }

    pub fn signal_names(&self) -> Vec<String> {
        self.channels.iter().map(|channel| channel.signal.name.clone()).collect()
    }

    pub fn is_idle(&self, step: usize) -> bool {
        self.idle.get(step) == Some(&true)
    }

    fn event(&self, step: usize) -> EventId {
        self.events.get(step).copied().unwrap_or(EventId::FIRST)
    }

    /// The samples that tell what a step did.
    fn samples(&self, step: usize) -> impl Iterator<Item = &'a Sample> + use<'a> {
        let event = self.event(step);
        self.timeline.samples(step).filter(move |sample| sample.event == event)
    }

    /// Where the cell that starts at `step` ends. A cell is the least that tells anything.
    pub fn cell_end(&self, step: usize, limit: usize) -> usize {
        const SAMPLES: u64 = 4;
        let (mut end, mut samples) = (step, 0u64);
        loop {
            samples =
                self.samples(end).fold(samples, |sum, sample| sum.saturating_add(sample.count));
            end += 1;
            let is_enough = || {
                samples >= SAMPLES
                    && self.timeline.span_of(&(step..end)).length() as f64 >= 10.0 * MS
            };
            if !self.has_code()
                || end == limit
                || (self.is_idle(end), self.event(end)) != (self.is_idle(step), self.event(step))
                || is_enough()
            {
                return end;
            }
        }
    }

    /// `steps` as one cell.
    pub fn cell(&mut self, steps: Range<usize>) -> Piece {
        let timeline = self.timeline;
        let time = timeline.span_of(&steps).length() as f64;
        let mut piece = Piece {
            steps: steps.clone(),
            time,
            idle: if self.is_idle(steps.start) { time } else { 0.0 },
            ..Piece::default()
        };
        if let Some(features) = self.features.take() {
            piece.code = Signature::of(steps.clone().flat_map(|step| self.samples(step)), features);
            self.features = Some(features);
        }
        for (level, channel) in piece.levels.iter_mut().zip(&self.channels) {
            for value in steps.clone().filter_map(|step| channel.signal.level(timeline, step)) {
                *level = Level { sum: level.sum + value, count: level.count + 1.0 };
            }
        }
        piece
    }

    pub fn piece(&mut self, steps: Range<usize>) -> Piece {
        if !self.has_code() {
            return self.cell(steps);
        }
        // Halving keeps the lists that are merged short.
        let end = self.cell_end(steps.start + (steps.len() - 1) / 2, steps.end);
        match self.cell_end(steps.start, steps.end) {
            first if first == steps.end => self.cell(steps),
            first => {
                let middle = if end < steps.end { end } else { first };
                let mut piece = self.piece(steps.start..middle);
                piece.add(&self.piece(middle..steps.end));
                piece
            }
        }
    }

    /// One step's reading of what `cause` is about, and the reading's weight.
    pub fn reading(&mut self, cause: Cause, step: usize) -> (f64, f64) {
        let samples = self.samples(step);
        match (cause, &mut self.features) {
            (Cause::Signal(index), _) => self.channels[index]
                .signal
                .level(self.timeline, step)
                .map_or((0.0, 0.0), |value| (value, 1.0)),
            (Cause::Function(feature), Some(features)) => {
                let (mut inside, mut all) = (0.0, 0.0);
                for sample in samples {
                    all += sample.weight as f64;
                    inside += sample.weight as f64
                        * f64::from(
                            features.of_stack(sample.stack).binary_search(&feature).is_ok(),
                        );
                }
                (inside / all.max(1.0), all)
            }
            _ => (f64::from(self.is_idle(step)), self.timeline.span(step).length() as f64),
        }
    }

    /// A signal's change as a share of its level, and as squared standard errors.
    fn change(&self, index: usize, a: &Piece, b: &Piece) -> Option<(f64, f64)> {
        let (Channel { noise, relative_noise, floor, .. }, [a, b]) =
            (self.channels[index], [a.levels[index], b.levels[index]]);
        let (p, q) = (a.mean()?, b.mean()?);
        let noise = noise.max(relative_noise * ((a.sum + b.sum) / (a.count + b.count)).abs());
        let relative = (p - q).abs() / (p.abs().max(q.abs()) + floor).max(f64::MIN_POSITIVE);
        Some((
            relative,
            (p - q).powi(2)
                / (noise * noise * (1.0 / a.count + 1.0 / b.count)).max(f64::MIN_POSITIVE),
        ))
    }

    /// How far two pieces differ: from 1 on, enough to be different phases.
    pub fn contrast(&self, a: &Piece, b: &Piece) -> (f64, Cause) {
        let mut best = a.code_contrast(b);
        let mut consider = |score: f64, cause| {
            if score > best.0 {
                best = (score, cause);
            }
        };
        let shorter = a.time.min(b.time) / EXCESS;
        consider((a.idle_share() - b.idle_share()).abs() * shorter.min(2.0), Cause::Idleness);
        for index in 0..self.channels.len() {
            let Some((relative, errors)) = self.change(index, a, b) else { continue };
            let scale = if self.has_code() {
                (1.0 / LEVEL_CHANGE[1]).min(shorter / 2.0)
            } else {
                1.0 / LEVEL_CHANGE[0]
            };
            consider((relative * scale).min(errors / self.evidence), Cause::Signal(index));
        }
        best
    }

    /// How unlike two pieces are, whatever the evidence. The first signal counts most.
    pub fn distance(&self, a: &Piece, b: &Piece) -> f64 {
        let weight =
            |index: usize| if index == 0 || !self.channels[0].signal.is_ipc() { 1.0 } else { 0.05 };
        let gap = |index: usize| {
            let (p, q) = (a.levels[index].mean()?, b.levels[index].mean()?);
            Some(weight(index) * ((p - q) / self.channels[index].scale).powi(2))
        };
        let signals = (0..self.channels.len()).filter_map(gap).sum::<f64>().sqrt();
        let signals = if self.has_code() { 0.2 * signals.min(1.0) } else { signals };
        a.code.distance(&b.code) + (a.idle_share() - b.idle_share()).abs() + signals
    }
}

/// The standard deviation of noise, from the jumps between neighbouring readings.
fn deviation(jumps: impl Iterator<Item = f64>) -> f64 {
    let mut jumps: Vec<f64> = jumps.collect();
    jumps.sort_by(f64::total_cmp);
    let percentile = |rank: usize| jumps[(jumps.len() - 1) * rank / 100];
    // For normal noise, the median jump is 0.954 deviations and the 90th percentile 2.33. The
    // second sees the long tails of multiplexed counts, and neither sees a few changes of phase.
    (percentile(50) / 0.954).max(percentile(90).min(6.0 * percentile(75)) / 2.33)
}

/// Also gives how much of the signal's spread isn't noise, and whether it only rises.
fn channel<'a>(timeline: &Timeline, signal: &'a Signal) -> Option<(Channel<'a>, f64, bool)> {
    const PAIRS: usize = 20_000;
    let pair = |step| Some([signal.level(timeline, step - 1)?, signal.level(timeline, step)?]);
    let pairs: Vec<[f64; 2]> =
        (1..timeline.len()).step_by(timeline.len() / PAIRS + 1).filter_map(pair).collect();
    let count = Some(pairs.len() as f64).filter(|count| *count != 0.0)?;
    let noise = deviation(pairs.iter().map(|[a, b]| (b - a).abs()));
    let relative_noise = deviation(
        pairs.iter().map(|[a, b]| (b - a).abs() / a.abs().midpoint(b.abs()).max(f64::MIN_POSITIVE)),
    )
    .min(0.5);
    let mean = pairs.iter().map(|pair| pair[0]).sum::<f64>() / count;
    let spread = (pairs.iter().map(|pair| (pair[0] - mean).powi(2)).sum::<f64>() / count).sqrt();
    let scale = (mean.abs() + signal.floor).max(spread).max(f64::MIN_POSITIVE);
    let rises = pairs.len() >= 10 && pairs.iter().all(|[a, b]| b > a);
    Some((
        Channel {
            signal,
            noise,
            relative_noise,
            floor: signal.floor.max(0.05 * mean.abs()),
            scale,
        },
        spread / (noise + 0.01 * scale),
        rises,
    ))
}

fn idle_steps(timeline: &Timeline, meta: &Meta) -> Vec<bool> {
    let clock = find_event(&meta.counters, "task-clock");
    let is_timer = meta.events.first().is_some_and(|event| event.is_time());
    let mut idle = vec![false; timeline.len()];
    // Where the present gap began, and the sampling period before it.
    let (mut from, mut period) =
        (0, meta.events.first().filter(|_| is_timer).map_or(0.0, |event| event.period as f64));
    for step in 0..=timeline.len() {
        let sample = (step < timeline.len())
            .then(|| timeline.samples(step).find(|sample| sample.event == EventId::FIRST));
        let has_run = || {
            clock.and_then(|clock| timeline.count(step, clock)).unwrap_or(0.0)
                > 0.2 * timeline.span(step).length() as f64
        };
        if sample.is_none_or(|sample| sample.is_some() || has_run()) {
            let gap =
                if from < step { timeline.span_of(&(from..step)).length() as f64 } else { 0.0 };
            idle[from..step].fill(gap >= IDLE.0.max(IDLE.1 * period));
            from = step + 1;
            period = sample
                .flatten()
                .filter(|_| is_timer)
                .map_or(period, |sample| sample.weight as f64 / sample.count.max(1) as f64);
        }
    }
    idle
}

/// For each step, the event that tells what it did. A gap that has blocked time is no longer idle.
fn waiting_steps(timeline: &Timeline, blocked: EventId, idle: &mut [bool]) -> Vec<EventId> {
    let mut events = Vec::with_capacity(idle.len());
    for run in idle.chunk_by_mut(|a, b| a == b) {
        let steps = events.len()..events.len() + run.len();
        let waits = run[0]
            && steps
                .clone()
                .flat_map(|step| timeline.samples(step))
                .any(|sample| sample.event == blocked);
        run.iter_mut().for_each(|is_idle| *is_idle &= !waits);
        events.resize(steps.end, if waits { blocked } else { EventId::FIRST });
    }
    events
}
