//! Finds segments as a recording goes, in a window of a few seconds, and merges their intervals.
//!
//! Within a segment the intervals are alike, so one long interval says as much in far less room.

use std::collections::VecDeque;
use std::mem;
use std::ops::Range;

use palpatine_profile::units::SECOND;
use palpatine_profile::{Data, Gaps, IdVec, Interval, Meta};

use super::bottom_up;
use super::features::Features;
use super::groups::{Groups, has_services};
use super::ids::GroupId;
use super::piece::Piece;
use super::reader::Reader;
use super::settings::Settings;
use super::signals::Signals;
use super::timeline::Timeline;

/// Data is merged once this much time of it is pending.
const WINDOW: u64 = 8 * SECOND;
/// The window of a steady run grows up to this.
const LONGEST_WINDOW: u64 = 60 * SECOND;
/// A window with this many samples and rows grows no further, which bounds its memory.
const MOST_PENDING: usize = 1 << 15;
/// The end of each window stays pending, since a boundary is judged by what follows it.
const CONTEXT: u64 = 3 * SECOND;
/// A window has too little before a boundary in this much of its start to find it.
const BLIND_START: u64 = SECOND;
/// For how long a boundary counts as recent.
const REMEMBERED_TIME: u64 = 20 * SECOND;
/// The fewest recent segments that say how long the next ones will be.
const FEWEST_SEGMENTS: usize = 4;

/// Holds a session's data back until its segments are known, and hands it on merged.
pub struct Merger {
    meta: Meta,
    signals: Signals,
    /// What isn't merged yet.
    pending: Data,
    /// When the pending data starts.
    pending_start: u64,
    /// The intervals that start before this time stay as they are.
    unmerged_until: u64,
    /// The times of recent boundaries. It stays empty if each service is a group.
    recent_boundaries: VecDeque<u64>,
    /// For each group, the boundaries that the last window found in the [`BLIND_START`] of this one.
    carried_boundaries: IdVec<GroupId, Vec<u64>>,
}

impl Merger {
    /// A merger that segments by the automatic method.
    pub fn new(meta: &Meta) -> Self {
        Self {
            meta: meta.clone(),
            signals: Signals::new(meta, &Settings::default()).unwrap_or_default(),
            pending: Data::new(meta.counters.len()),
            pending_start: 0,
            unmerged_until: 0,
            recent_boundaries: VecDeque::new(),
            carried_boundaries: IdVec::default(),
        }
    }

    /// The data that it has taken and not yet handed on. It may not be normalized.
    pub fn pending(&self) -> &Data {
        &self.pending
    }

    /// Keeps the pending intervals up to `time`, since their functions aren't known, and so neither
    /// are their boundaries.
    pub fn keep_intervals_until(&mut self, time: u64) {
        self.unmerged_until = Interval::around(time, self.meta.interval_ns).end;
    }

    /// The lower quartile of the lengths of the recent segments, if there were several.
    pub fn short_segment(&self) -> Option<u64> {
        let starts = self.recent_boundaries.iter();
        let ends = self.recent_boundaries.iter().skip(1);
        let mut lengths: Vec<u64> = starts.zip(ends).map(|(start, end)| end - start).collect();
        lengths.sort_unstable();
        (lengths.len() >= FEWEST_SEGMENTS).then(|| lengths[lengths.len() / 4])
    }

    /// Takes the next batch's data, and returns a window's merged data if one is complete.
    /// `recorded` is the time of the whole recording so far. The last batch leaves nothing pending.
    pub fn add(
        &mut self,
        data: &Data,
        recorded: Interval,
        is_last: bool,
        groups: &impl Groups,
        features: &mut Features,
    ) -> Option<Data> {
        self.pending.append(data);
        self.pending_start = self.pending_start.max(recorded.start);
        let cutoff = if is_last { u64::MAX } else { self.cutoff(recorded)? };

        self.pending.normalize();
        let window = Interval { start: self.pending_start, end: recorded.end };
        let targets = self.merged_intervals(window, cutoff, groups, features);
        self.recent_boundaries.retain(|boundary| boundary + REMEMBERED_TIME > recorded.end);

        let mut merged = self.take_before(cutoff);
        merged.move_entries(|interval, owner| {
            let targets = &targets[groups.of(owner.thread)];
            match targets.get(targets.partition_point(|target| target.end <= interval.start)) {
                _ if interval.start < self.unmerged_until => interval,
                Some(target) if target.start < interval.end => {
                    Interval { start: target.start.max(self.unmerged_until), ..*target }
                }
                // What lies in an idle gap keeps its interval.
                _ => interval,
            }
        });
        Some(merged)
    }

    /// The edge of an interval up to which the pending data is to be merged, if the window is full.
    fn cutoff(&self, recorded: Interval) -> Option<u64> {
        // The longer a run has been steady, the longer its intervals get.
        let is_steady = self.recent_boundaries.is_empty() && self.pending.len() < MOST_PENDING;
        let wanted =
            if is_steady { (recorded.length() / 4).clamp(WINDOW, LONGEST_WINDOW) } else { WINDOW };
        let interval_ns = self.meta.interval_ns;
        let is_full = recorded.end >= self.pending_start + wanted.max(CONTEXT + 2 * interval_ns);
        is_full.then(|| Interval::around(recorded.end - CONTEXT, interval_ns).start)
    }

    /// Segments the `window` of pending data, and returns each group's long intervals before `cutoff`.
    fn merged_intervals(
        &mut self,
        window: Interval,
        cutoff: u64,
        groups: &impl Groups,
        features: &mut Features,
    ) -> IdVec<GroupId, Vec<Interval>> {
        let timelines = Timeline::by_group(&self.pending, groups, window, &Gaps::default());
        if self.carried_boundaries.len() < timelines.len() {
            self.carried_boundaries.resize(timelines.len(), Vec::new());
        }
        let next_blind_start = cutoff..cutoff.saturating_add(BLIND_START);
        let mut targets = IdVec::default();
        for (group, timeline) in timelines.enumerate() {
            let mut reader = Reader::new(timeline, &self.meta, &self.signals, Some(features));
            let pieces = bottom_up::segment(&mut reader);
            let boundaries =
                pieces.iter().skip(1).map(|piece| timeline.span(piece.steps.start).start);
            if !has_services(&self.meta.scope) {
                self.recent_boundaries.extend(boundaries.clone().filter(|time| *time < cutoff));
            }
            let to_carry = boundaries.filter(|time| next_blind_start.contains(time)).collect();
            let carried = mem::replace(&mut self.carried_boundaries[group], to_carry);
            targets.push(busy_spans(&reader, &pieces, &carried, cutoff));
        }
        targets
    }

    /// Removes the pending data that starts before `cutoff`, and returns it.
    fn take_before(&mut self, cutoff: u64) -> Data {
        let mut taken = self.pending.clone();
        taken.keep(|interval, _| f64::from(interval.start < cutoff));
        self.pending.keep(|interval, _| f64::from(interval.start >= cutoff));
        // Moving every entry to where it is drops the intervals that nothing uses any more.
        self.pending.move_entries(|interval, _| interval);
        self.pending_start = cutoff;
        taken
    }
}

/// The time of `pieces` before `cutoff`, cut at the `carried` boundaries too. Idle gaps are left
/// out, so that they are still gaps when the merged recording is read.
fn busy_spans(reader: &Reader, pieces: &[Piece], carried: &[u64], cutoff: u64) -> Vec<Interval> {
    let timeline = reader.timeline;
    let start_of = |step: usize| timeline.span(step).start;
    let mut runs: Vec<Range<usize>> = Vec::new();
    for piece in pieces {
        for step in piece.steps.clone() {
            if start_of(step) >= cutoff || reader.is_idle(step) {
                continue;
            }
            let is_boundary = step == piece.steps.start || carried.contains(&start_of(step));
            match runs.last_mut() {
                Some(run) if run.end == step && !is_boundary => run.end += 1,
                _ => runs.push(step..step + 1),
            }
        }
    }
    runs.iter().map(|run| timeline.span_of(run)).collect()
}
