//! Finds segments as a recording goes, in a window of a few seconds, and merges their intervals.

use std::collections::VecDeque;

use palpatine_profile::units::SECOND;
use palpatine_profile::{Data, Interval, Meta};

use super::features::Features;
use super::reader::Reader;
use super::signals::{self, Signal};
use super::timeline::Timeline;
use super::{GroupId, Settings, segment};
use crate::metrics::Metrics;

/// Data is merged when this much waits, except for the latest, which a boundary is judged by.
const WINDOW: u64 = 8 * SECOND;
const CONTEXT: u64 = 3 * SECOND;
/// A steady run's window grows to this, or to this many entries.
const LONGEST: u64 = 60 * SECOND;
const MOST_WAITING: usize = 1 << 15;
/// Short segments are remembered for this long.
const MEMORY: u64 = 20 * SECOND;

pub struct Merger {
    meta: Meta,
    signals: Vec<Signal>,
    /// What isn't merged yet, from the time `from` on.
    pub waiting: Data,
    from: u64,
    /// The ends of recent segments of a command, which is one group.
    boundaries: VecDeque<u64>,
    /// For each group, the boundaries that the last window saw in this one.
    carried: Vec<Vec<u64>>,
}

impl Merger {
    pub fn new(meta: &Meta) -> Self {
        let signals =
            signals::resolve(meta, &Metrics::new(meta, &meta.counters), &Settings::default());
        let signals = signals.map(|(signals, _)| signals).unwrap_or_default();
        Self {
            meta: meta.clone(),
            signals,
            waiting: Data::new(meta.counters.len()),
            from: 0,
            boundaries: VecDeque::new(),
            carried: Vec::new(),
        }
    }

    /// The typical length of the shorter recent segments, if there were several.
    pub fn short_segment(&self) -> Option<u64> {
        let mut lengths: Vec<u64> = self
            .boundaries
            .iter()
            .zip(self.boundaries.iter().skip(1))
            .map(|(a, b)| b - a)
            .collect();
        lengths.sort_unstable();
        (lengths.len() >= 4).then(|| lengths[lengths.len() / 4])
    }

    /// Takes data that covers `span`, and returns some that is merged, if it is time.
    pub fn add(
        &mut self,
        data: &Data,
        span: Interval,
        is_last: bool,
        group_of: &[GroupId],
        features: &mut Features,
    ) -> Option<Data> {
        self.waiting.append(data);
        self.from = self.from.max(span.start);
        // The longer a run has been steady, the longer its intervals get.
        let is_steady = self.boundaries.is_empty() && self.waiting.len() < MOST_WAITING;
        let window = if is_steady { (span.length() / 4).clamp(WINDOW, LONGEST) } else { WINDOW };
        if !is_last && span.end < self.from + window.max(CONTEXT + 2 * self.meta.interval_ns) {
            return None;
        }
        self.waiting.normalize();
        let length = self.meta.interval_ns;
        let until =
            if is_last { u64::MAX } else { Interval::around(span.end - CONTEXT, length).start };
        let window = Interval { start: self.from, end: span.end };
        let mut targets = Vec::new();
        for timeline in Timeline::split(&self.waiting, group_of, window) {
            let mut reader =
                Reader::new(&timeline, &self.meta, Some(features), &self.signals, true);
            let pieces = segment::run(&mut reader, false);
            let cuts = pieces.iter().skip(1).map(|piece| timeline.span(piece.steps.start).start);
            if !super::has_services(&self.meta.scope) {
                self.boundaries.extend(cuts.clone().filter(|cut| *cut < until));
            }
            // The next window can't see a boundary just after its start, so it is told of those.
            self.carried.resize(self.carried.len().max(targets.len() + 1), Vec::new());
            let next =
                cuts.filter(|cut| (until..until.saturating_add(SECOND)).contains(cut)).collect();
            let carried = std::mem::replace(&mut self.carried[targets.len()], next);
            let mut spans = Vec::new();
            for piece in &pieces {
                let steps: Vec<usize> =
                    piece.steps.clone().filter(|step| timeline.span(*step).start < until).collect();
                let runs = steps.chunk_by(|a, b| {
                    reader.is_idle(*a) == reader.is_idle(*b)
                        && !carried.contains(&timeline.span(*b).start)
                });
                spans.extend(
                    runs.filter(|run| !reader.is_idle(run[0]))
                        .map(|run| timeline.span_of(&(run[0]..run[run.len() - 1] + 1))),
                );
            }
            targets.push(spans);
        }
        self.boundaries.retain(|cut| cut + MEMORY > span.end);
        self.from = until;

        let mut merged = self.waiting.clone();
        merged.keep(|interval, _| f64::from(interval.start < until));
        self.waiting.keep(|interval, _| f64::from(interval.start >= until));
        self.waiting.move_entries(|interval, _| interval);
        merged.move_entries(|interval, owner| {
            let spans: &[Interval] =
                &targets[owner.thread.map_or(0, |thread| group_of[thread.index()].index())];
            let found = spans.get(spans.partition_point(|span| span.end <= interval.start));
            found.copied().filter(|span| span.start < interval.end).unwrap_or(interval)
        });
        Some(merged)
    }
}
