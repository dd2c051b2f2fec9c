//! Chooses the sampling rate as a recording goes: fast while any process does something new, and
//! slow once more samples would only confirm what is known.

use std::mem;

use palpatine_profile::units::SECOND;
use palpatine_profile::{Data, EventId, ProcessId, Sample, ThreadId};
use rustc_hash::FxHashMap;

use super::features::Features;
use super::piece::Piece;
use super::signature::Signature;

/// A run this short keeps the full rate.
const SHORT_RUN: u64 = 15 * SECOND;
/// The first slowdown, for phases whose shares are known well enough.
const STEADY: Tier = Tier { measured: 5 * SECOND, slowdown: 10 };
/// The second slowdown, for phases that have gone on for minutes.
const LONG_STEADY: Tier = Tier { measured: 300 * SECOND, slowdown: 20 };
/// The samples that it takes to recognise a phase.
const SAMPLES_TO_RECOGNISE: f64 = 16.0;
/// The samples that a segment needs for its edges to be placed well.
const SAMPLES_PER_SEGMENT: f64 = 40.0;
/// A process has a say in the rate for this long after its phase was last recognised.
const ACTIVE_TIME: u64 = SECOND;
/// How many phases are remembered for a process.
const MOST_KNOWN: usize = 32;
/// For how long a process is remembered after its last sample.
const REMEMBERED_TIME: u64 = 60 * SECOND;

/// A slowdown, and for how long each active process's phase must have been measured to allow it.
struct Tier {
    measured: u64,
    slowdown: u32,
}

/// Watches each process for code that it hasn't run before.
#[derive(Default)]
pub struct Pacer {
    processes: FxHashMap<Option<ProcessId>, History>,
    /// The length of the recording so far.
    now: u64,
}

/// What one process has done.
#[derive(Default)]
struct History {
    /// Its phases, with the present one first. It is empty until there are enough samples.
    known: Vec<Piece>,
    /// What it has done since its phase was last recognised.
    recent: Piece,
    last_sampled: u64,
    last_recognised: u64,
}

impl Pacer {
    /// Takes the data since the last call. `now` is the length of the recording so far.
    pub fn add(
        &mut self,
        data: &Data,
        now: u64,
        process_of: impl Fn(ThreadId) -> Option<ProcessId>,
        features: &mut Features,
    ) {
        let time = now.saturating_sub(self.now) as f64;
        self.now = now;
        let mut samples: Vec<&Sample> =
            data.samples.iter().filter(|sample| sample.event == EventId::FIRST).collect();
        samples.sort_by_key(|sample| process_of(sample.thread));
        for of_process in samples.chunk_by(|a, b| process_of(a.thread) == process_of(b.thread)) {
            let code = Signature::of_cell(of_process.iter().copied(), features);
            let history = self.processes.entry(process_of(of_process[0].thread)).or_default();
            history.add(&Piece { time, code, ..Piece::default() }, now);
        }
        self.processes
            .retain(|_, history| now.saturating_sub(history.last_sampled) < REMEMBERED_TIME);
    }

    /// The factor by which the sampling may slow down. `period` is that of the full rate, and
    /// `segment` is the length of the short recent segments, if there are any.
    pub fn slowdown(&self, period: u64, segment: Option<u64>) -> u32 {
        if self.now < SHORT_RUN {
            return 1;
        }
        let mut slowdown = self.earned_slowdown();
        if let Some(length) = segment {
            let affordable = length as f64 / SAMPLES_PER_SEGMENT / period as f64;
            slowdown = slowdown.min(affordable as u32);
        }
        slowdown.max(1)
    }

    /// The slowdown that the least measured of the active processes' phases allows.
    fn earned_slowdown(&self) -> u32 {
        let measured = self.processes.values().filter_map(|history| history.measured(self.now));
        match measured.reduce(f64::min) {
            Some(time) if time >= LONG_STEADY.measured as f64 => LONG_STEADY.slowdown,
            Some(time) if time < STEADY.measured as f64 => 1,
            // A target in which nothing is active counts as steady too.
            _ => STEADY.slowdown,
        }
    }
}

impl History {
    fn add(&mut self, piece: &Piece, now: u64) {
        self.last_sampled = now;
        self.recent.add(piece);
        if self.recent.code.samples >= SAMPLES_TO_RECOGNISE {
            self.recognise();
            self.last_recognised = now;
        }
    }

    /// Adds the recent samples to a known phase that they are like, or else makes them a new one.
    fn recognise(&mut self) {
        let recent = mem::take(&mut self.recent);
        let is_alike = |index: &usize| self.known[*index].code_contrast(&recent).is_alike();
        let alike = (0..self.known.len()).filter(is_alike);
        // The best measured of them wins, so that a rare look-alike doesn't bring the rate back up.
        let best = alike.max_by(|a, b| self.known[*a].time.total_cmp(&self.known[*b].time));
        let mut phase = match best {
            Some(index) => self.known.remove(index),
            None => Piece::default(),
        };
        phase.add(&recent);
        self.known.insert(0, phase);
        self.known.truncate(MOST_KNOWN);
    }

    /// For how long its present phase has been measured in all, if the process is active.
    fn measured(&self, now: u64) -> Option<f64> {
        let time = self.known.first()?.time;
        let is_active = now.saturating_sub(self.last_recognised) < ACTIVE_TIME;
        (is_active && time != 0.0).then_some(time)
    }
}
