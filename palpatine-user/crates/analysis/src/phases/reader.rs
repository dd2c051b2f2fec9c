//! Reads pieces from a timeline, and compares them given its noise.

use std::ops::Range;

use palpatine_profile::Meta;

use super::activity::{Activity, State};
use super::channel::{self, Channel};
use super::features::{Feature, Features};
use super::piece::{Contrast, LEAST_EVIDENCE, LEAST_EXCESS, MS, Measure, Piece};
use super::signals::Signals;
use super::signature::Signature;
use super::timeline::Timeline;

/// The least relative change in a signal that makes another phase, in a source without stacks.
const LEAST_CHANGE: f64 = 0.08;
/// The least relative change in a signal that makes another phase although the code is the same.
/// It is large because a busy sibling core may be all that changed.
const LEAST_CHANGE_BESIDE_CODE: f64 = 0.35;
/// The fewest samples of a cell.
const CELL_SAMPLES: u64 = 4;
/// The shortest time of a cell.
const CELL_TIME: f64 = 10.0 * MS;
/// What each other signal counts for in a distance, if the first is IPC.
const WEIGHT_BESIDE_IPC: f64 = 0.05;
/// The most that all signals add to a distance, if there is code. A function's share adds up to 1.
const WEIGHT_BESIDE_CODE: f64 = 0.2;

/// Makes and compares the pieces of one timeline.
pub struct Reader<'a> {
    pub timeline: &'a Timeline<'a>,
    /// `None` if the code isn't watched.
    features: Option<&'a mut Features>,
    /// One for each level that the pieces use.
    channels: Vec<Channel<'a>>,
    activity: Activity,
    /// The evidence that a signal's change needs. The longer the timeline, the more chances its
    /// noise has to look like a change.
    least_evidence: f64,
}

/// One step's value in some [`Measure`].
pub struct Observation {
    pub value: f64,
    /// What the value counts for beside those of other steps. It is 0 if the step has none.
    pub weight: f64,
}

impl<'a> Reader<'a> {
    /// Measures the timeline's noise and finds its gaps.
    pub fn new(
        timeline: &'a Timeline<'a>,
        meta: &Meta,
        signals: &'a Signals,
        features: Option<&'a mut Features>,
    ) -> Self {
        let activity =
            if features.is_some() { Activity::new(timeline, meta) } else { Activity::default() };
        Self {
            timeline,
            features,
            channels: channel::calibrate(timeline, signals),
            activity,
            least_evidence: LEAST_EVIDENCE.max(3.0 * (timeline.len() as f64).ln()),
        }
    }

    /// Whether pieces have signatures. If not, only their signals tell them apart.
    pub fn has_code(&self) -> bool {
        self.features.is_some()
    }

    /// What each of the pieces' levels measures.
    pub fn signal_names(&self) -> Vec<String> {
        self.channels.iter().map(|channel| channel.signal.name.clone()).collect()
    }

    /// Whether a step is part of an idle gap.
    pub fn is_idle(&self, step: usize) -> bool {
        self.activity.state(step) == State::Idle
    }

    /// Where the cell that begins at `start` ends, which is at `limit` at the latest.
    ///
    /// A cell is the shortest stretch that tells anything: one step for signals, and a few samples
    /// for code. It never crosses the edge of a gap.
    pub fn cell_end(&self, start: usize, limit: usize) -> usize {
        if !self.has_code() {
            return start + 1;
        }
        let state = self.activity.state(start);
        let mut samples = 0u64;
        for end in start + 1..limit {
            for sample in self.activity.samples(self.timeline, end - 1) {
                samples = samples.saturating_add(sample.count);
            }
            let is_full =
                samples >= CELL_SAMPLES && self.timeline.duration(&(start..end)) >= CELL_TIME;
            if is_full || self.activity.state(end) != state {
                return end;
            }
        }
        limit
    }

    /// Sums `steps` as one cell.
    pub fn cell(&mut self, steps: Range<usize>) -> Piece {
        let timeline = self.timeline;
        let time = timeline.duration(&steps);
        let idle = if self.is_idle(steps.start) { time } else { 0.0 };
        let mut piece = Piece { steps: steps.clone(), time, idle, ..Piece::default() };
        if let Some(features) = &mut self.features {
            let samples = steps.clone().flat_map(|step| self.activity.samples(timeline, step));
            piece.code = Signature::of_cell(samples, features);
        }
        for (level, channel) in piece.levels.iter_mut().zip(&self.channels) {
            for step in steps.clone() {
                if let Some(value) = channel.signal.level(timeline, step) {
                    level.sum += value;
                    level.count += 1.0;
                }
            }
        }
        piece
    }

    /// Sums `steps` cell by cell, so that the signature knows how bursty each function is.
    pub fn piece(&mut self, steps: Range<usize>) -> Piece {
        if !self.has_code() {
            return self.cell(steps);
        }
        let first_end = self.cell_end(steps.start, steps.end);
        if first_end == steps.end {
            return self.cell(steps);
        }
        // Halving keeps the lists of functions that are merged short.
        let middle_end = self.cell_end(steps.start + (steps.len() - 1) / 2, steps.end);
        let cut = if middle_end < steps.end { middle_end } else { first_end };
        let mut piece = self.piece(steps.start..cut);
        piece.add(&self.piece(cut..steps.end));
        piece
    }

    /// One step's value in `measure`.
    pub fn observe(&mut self, measure: Measure, step: usize) -> Observation {
        match measure {
            Measure::Function(feature) => self.observe_function(feature, step),
            Measure::Signal(index) => {
                match self.channels[index].signal.level(self.timeline, step) {
                    Some(value) => Observation { value, weight: 1.0 },
                    None => Observation { value: 0.0, weight: 0.0 },
                }
            }
            Measure::Idleness => Observation {
                value: f64::from(self.is_idle(step)),
                weight: self.timeline.span(step).length() as f64,
            },
        }
    }

    fn observe_function(&mut self, feature: Feature, step: usize) -> Observation {
        let mut weight = 0.0;
        let mut inclusive = 0.0;
        if let Some(features) = &mut self.features {
            for sample in self.activity.samples(self.timeline, step) {
                weight += sample.weight as f64;
                if features.of_stack(sample.stack).binary_search(&feature).is_ok() {
                    inclusive += sample.weight as f64;
                }
            }
        }
        Observation { value: inclusive / weight.max(1.0), weight }
    }

    /// How surely two pieces differ, in their code, their idleness or a signal.
    pub fn contrast(&self, a: &Piece, b: &Piece) -> Contrast {
        let mut best = a.code_contrast(b);
        let length = a.time.min(b.time) / LEAST_EXCESS;
        // However long the pieces are, their idle shares have to differ by half.
        let idle_difference = (a.idle_share() - b.idle_share()).abs();
        best.consider(Measure::Idleness, idle_difference * length.min(2.0));

        // Beside code, a signal's change also has to add up to some time: twice a function's.
        let scale = if self.has_code() {
            (1.0 / LEAST_CHANGE_BESIDE_CODE).min(length / 2.0)
        } else {
            1.0 / LEAST_CHANGE
        };
        for (index, channel) in self.channels.iter().enumerate() {
            if let Some(change) = channel.change(a.levels[index], b.levels[index]) {
                let score = (change.relative * scale).min(change.evidence / self.least_evidence);
                best.consider(Measure::Signal(index), score);
            }
        }
        best
    }

    /// How unlike two pieces are, whatever the evidence. A short piece has a low contrast with
    /// everything, but its distance still says what it is nearest to.
    pub fn distance(&self, a: &Piece, b: &Piece) -> f64 {
        let mut of_signals = self.signal_distance(a, b);
        if self.has_code() {
            of_signals = WEIGHT_BESIDE_CODE * of_signals.min(1.0);
        }
        a.code.distance(&b.code) + (a.idle_share() - b.idle_share()).abs() + of_signals
    }

    /// The Euclidean distance over the signals that both pieces have, each in units of its scale.
    fn signal_distance(&self, a: &Piece, b: &Piece) -> f64 {
        let is_led_by_ipc = self.channels.first().is_some_and(|first| first.signal.is_ipc());
        let mut squares = 0.0;
        for (index, channel) in self.channels.iter().enumerate() {
            if let Some(mean_a) = a.levels[index].mean()
                && let Some(mean_b) = b.levels[index].mean()
            {
                let weight = if is_led_by_ipc && index != 0 { WEIGHT_BESIDE_IPC } else { 1.0 };
                squares += weight * ((mean_a - mean_b) / channel.scale).powi(2);
            }
        }
        f64::sqrt(squares)
    }
}
