//! The naive, median and adaptive methods of the PALPATINE talk (M. Carrère, 2022), as
//! `docs/phases.md` reads them: a segment starts where a variation rate reaches its limit.

use std::collections::VecDeque;

use super::cluster::Labelled;
use super::signals::Signal;
use super::timeline::Timeline;

const MOST_PHASES: usize = 2048;

#[derive(Clone, Copy, PartialEq)]
pub enum Rule {
    Naive,
    Median,
    Adaptive,
}

#[derive(Clone, Copy)]
pub struct Limits {
    /// For the absolute rate of IPC, and for the relative rate of any other signal.
    pub ipc: f64,
    pub relative: f64,
    /// Intervals that a median runs over.
    pub buffer: usize,
}

impl Default for Limits {
    fn default() -> Self {
        Self { ipc: 0.6, relative: 0.5, buffer: 128 }
    }
}

/// The latest values, with their median.
#[derive(Default)]
struct Window {
    latest: VecDeque<f64>,
    sorted: Vec<f64>,
}

impl Window {
    fn push(&mut self, value: f64, most: usize) {
        self.keep(most - 1);
        self.latest.push_back(value);
        self.sorted.insert(self.sorted.partition_point(|other| *other < value), value);
    }

    fn keep(&mut self, count: usize) {
        for old in self.latest.drain(..self.latest.len().saturating_sub(count)) {
            self.sorted.remove(self.sorted.partition_point(|other| *other < old));
        }
    }

    fn median(&self) -> Option<f64> {
        let count = self.sorted.len();
        Some(self.sorted.get(count / 2)?.midpoint(self.sorted[(count - 1) / 2]))
    }
}

/// One signal's state.
struct Watch<'a> {
    signal: &'a Signal,
    limit: f64,
    values: Window,
    rates: Window,
}

impl Watch<'_> {
    fn rate(&self, value: f64, reference: f64) -> f64 {
        match reference {
            _ if self.signal.is_ipc() => (value - reference).abs(),
            0.0 if value == 0.0 => 0.0,
            0.0 => f64::INFINITY,
            _ => (value / reference - 1.0).abs(),
        }
    }

    /// Takes the next value, and says whether its rate reaches the limit.
    fn trips(&mut self, value: f64, rule: Rule, buffer: usize) -> bool {
        let Some(rate) = self.values.median().map(|reference| self.rate(value, reference)) else {
            return false;
        };
        let mut limit = self.limit;
        if rule == Rule::Adaptive {
            // The stated limit holds for a median rate of 0.1, and until there are enough rates.
            let spread = self.rates.median().filter(|_| self.rates.latest.len() >= buffer.min(8));
            limit *= spread.map_or(1.0, |spread| (spread / 0.1).clamp(0.1, 10.0));
            self.rates.push(rate, buffer);
        }
        // A rate that is the limit in decimals must reach it in binary too.
        rate >= limit * (1.0 - 1e-9)
    }
}

/// With several signals, all must reach their limits. `interval` is an unmerged one's length.
pub fn run(
    timeline: &Timeline,
    interval: u64,
    signals: &[Signal],
    rule: Rule,
    limits: Limits,
) -> Labelled {
    let buffer = if rule == Rule::Naive { 1 } else { limits.buffer };
    let watch = |signal| Watch {
        signal,
        limit: if Signal::is_ipc(signal) { limits.ipc } else { limits.relative },
        values: Window::default(),
        rates: Window::default(),
    };
    let mut watches: Vec<Watch> = signals.iter().map(watch).collect();
    // Each segment's first step, and the count and the sum of its first signal's values.
    let mut segments = vec![(0, 0usize, 0.0)];
    let mut values = Vec::new();
    for step in 0..timeline.len() {
        let merged = (timeline.span(step).length() as f64 / interval as f64).round().max(1.0);
        let value = |signal: &Signal| {
            Some(signal.value(timeline, step)? / if signal.is_count { merged } else { 1.0 })
        };
        values.clear();
        values.extend(signals.iter().map_while(value));
        if values.len() < signals.len() {
            continue;
        }
        let tripped = watches
            .iter_mut()
            .zip(&values)
            .map(|(watch, value)| watch.trips(*value, rule, buffer))
            .filter(|trips| *trips)
            .count();
        let last = segments.len() - 1;
        if tripped == signals.len() {
            // The median now runs over the segment that just ended and the new one.
            watches.iter_mut().for_each(|watch| watch.values.keep(segments[last].1));
            segments.push((step, 1, values[0]));
        } else {
            segments[last] = (segments[last].0, segments[last].1 + 1, segments[last].2 + values[0]);
        }
        watches
            .iter_mut()
            .zip(&values)
            .for_each(|(watch, value)| watch.values.push(*value, buffer));
    }

    // A segment joins the phase of the nearest level within half the limit, except the one that it left.
    let (mut levels, mut labelled, watch) =
        (Vec::<(f64, u32)>::new(), Labelled::new(), &watches[0]);
    for (at, (start, count, sum)) in segments.iter().enumerate() {
        let (mean, left) = (sum / (*count).max(1) as f64, labelled.last().map(|last| last.1));
        let place = levels.partition_point(|level| level.0 < mean);
        let near =
            levels[place.saturating_sub(2)..].iter().take(4).filter(|level| Some(level.1) != left);
        let near = near
            .map(|level| (watch.rate(mean, level.0), level.1))
            .min_by(|a, b| a.0.total_cmp(&b.0));
        let phase = near
            .filter(|near| near.0 < watch.limit / 2.0 || levels.len() >= MOST_PHASES)
            .map_or_else(
                || {
                    levels.insert(place, (mean, levels.len() as u32));
                    levels.len() as u32 - 1
                },
                |near| near.1,
            );
        labelled.push((*start..segments.get(at + 1).map_or(timeline.len(), |next| next.0), phase));
    }
    labelled
}
