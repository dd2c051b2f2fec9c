//! Whether a group was running, blocked or idle in each step.
//!
//! At a low sampling rate most steps of a busy program have no sample, so only a long gap means
//! that it stopped.

use std::ops::Range;

use palpatine_profile::{EventId, Meta, OFF_CPU, RUN_DELAY, Sample, find_event};

use super::piece::MS;
use super::timeline::Timeline;

/// A gap without samples is idle time if it is this long, and [`SHORTEST_IDLE_PERIODS`] too.
const SHORTEST_IDLE_TIME: f64 = 130.0 * MS;
/// The sampling periods that a gap has to last to be idle time.
const SHORTEST_IDLE_PERIODS: f64 = 30.0;
/// A step is busy, with or without a sample, if threads ran or were ready to for this share of it.
const LEAST_RUNNING_SHARE: f64 = 0.2;

/// What a group did in one step.
#[derive(Clone, Copy, PartialEq)]
pub enum State {
    /// The first event's samples tell what it did.
    Running,
    /// It is in a gap that has `off-cpu` samples, which tell what it waited for.
    Blocked,
    /// It is in a gap of which nothing is known.
    Idle,
}

/// The [`State`] of each step. The default has every step running, as befits a source without stacks.
#[derive(Default)]
pub struct Activity {
    states: Vec<State>,
    off_cpu: Option<EventId>,
}

impl Activity {
    /// Finds the long gaps between the samples of the first event.
    pub fn new(timeline: &Timeline, meta: &Meta) -> Self {
        let states = vec![State::Running; timeline.len()];
        let mut activity = Self { states, off_cpu: meta.event(OFF_CPU) };
        let clocks = ["task-clock", RUN_DELAY].map(|name| find_event(&meta.counters, name));
        let has_run = |step| {
            let wanted: f64 =
                clocks.iter().filter_map(|clock| timeline.count(step, (*clock)?)).sum();
            wanted > LEAST_RUNNING_SHARE * timeline.span(step).length() as f64
        };
        // Only a clock's period is a time. It changes during a run, so each sample updates it.
        let clock = meta.events.first().filter(|event| event.is_time());
        let mut period = clock.map_or(0.0, |clock| clock.period as f64);

        let mut gap_start = 0;
        for step in 0..timeline.len() {
            let sample = timeline.samples(step).find(|sample| sample.event == EventId::FIRST);
            if sample.is_none() && !has_run(step) {
                continue;
            }
            activity.mark_gap(timeline, gap_start..step, period);
            gap_start = step + 1;
            if let Some(sample) = sample
                && clock.is_some()
            {
                period = sample.weight as f64 / sample.count.max(1) as f64;
            }
        }
        activity.mark_gap(timeline, gap_start..timeline.len(), period);
        activity
    }

    /// `period` is the sampling period just before the gap.
    fn mark_gap(&mut self, timeline: &Timeline, gap: Range<usize>, period: f64) {
        let shortest = SHORTEST_IDLE_TIME.max(SHORTEST_IDLE_PERIODS * period);
        if gap.is_empty() || timeline.duration(&gap) < shortest {
            return;
        }
        let mut samples = gap.clone().flat_map(|step| timeline.samples(step));
        let is_blocked = samples.any(|sample| Some(sample.event) == self.off_cpu);
        self.states[gap].fill(if is_blocked { State::Blocked } else { State::Idle });
    }

    /// What the group did in `step`.
    pub fn state(&self, step: usize) -> State {
        self.states.get(step).copied().unwrap_or(State::Running)
    }

    /// The samples that tell what a step did.
    pub fn samples<'a>(
        &self,
        timeline: &'a Timeline<'a>,
        step: usize,
    ) -> impl Iterator<Item = &'a Sample> + use<'a> {
        let event = match self.off_cpu {
            Some(off_cpu) if self.state(step) == State::Blocked => off_cpu,
            _ => EventId::FIRST,
        };
        timeline.samples(step).filter(move |sample| sample.event == event)
    }
}
