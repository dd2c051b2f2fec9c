//! Chooses the sampling rate as a recording goes: fast while any process does something new.

use palpatine_profile::{Data, EventId, ProcessId, Sample};
use rustc_hash::FxHashMap;

use super::features::Features;
use super::piece::{MS, Piece, Signature};

const SECOND: f64 = 1000.0 * MS;
/// A run this short keeps the full rate.
const SHORT_RUN: f64 = 15.0 * SECOND;
/// The time that a phase must have been measured for, and the slowdown that this allows.
const SLOWDOWNS: [(f64, u32); 2] = [(300.0 * SECOND, 20), (5.0 * SECOND, 10)];
/// Samples that it takes to recognise a phase, and to place the edges of a segment.
const TO_RECOGNISE: f64 = 16.0;
const TO_PLACE: f64 = 40.0;
/// Phases remembered for a process, and for how long after its last sample.
const MOST_KNOWN: usize = 32;
const MEMORY: u64 = 60_000_000_000;

#[derive(Default)]
struct Watched {
    known: Vec<Piece>,
    /// What it has done since it was last recognised.
    recent: Piece,
    /// For how long its present phase has been measured; 0 before it was first recognised.
    measured: f64,
    last_seen: u64,
    last_recognised: u64,
}

#[derive(Default)]
pub struct Pacer {
    processes: FxHashMap<ProcessId, Watched>,
    now: u64,
}

impl Pacer {
    /// Takes the data up to `now`. `process_of` is by thread.
    pub fn add(
        &mut self,
        data: &Data,
        now: u64,
        process_of: &[ProcessId],
        features: &mut Features,
    ) {
        let time = now.saturating_sub(std::mem::replace(&mut self.now, now)) as f64;
        let mut samples: Vec<&Sample> =
            data.samples.iter().filter(|sample| sample.event == EventId::FIRST).collect();
        samples.sort_by_key(|sample| process_of[sample.thread.index()]);
        for own in
            samples.chunk_by(|a, b| process_of[a.thread.index()] == process_of[b.thread.index()])
        {
            let watched = self.processes.entry(process_of[own[0].thread.index()]).or_default();
            watched.last_seen = now;
            watched.recent.add(&Piece {
                time,
                code: Signature::of(own.iter().copied(), features),
                ..Piece::default()
            });
            if watched.recent.code.samples >= TO_RECOGNISE {
                watched.recognise();
                watched.last_recognised = now;
            }
        }
        self.processes.retain(|_, watched| now.saturating_sub(watched.last_seen) < MEMORY);
    }

    /// By how many times to slow down, given the full rate's period and the recent segments' length.
    pub fn slowdown(&self, period: u64, segment: Option<u64>) -> u32 {
        if (self.now as f64) < SHORT_RUN {
            return 1;
        }
        let active = self.processes.values().filter(|watched| {
            watched.measured != 0.0
                && (self.now.saturating_sub(watched.last_recognised) as f64) < SECOND
        });
        let measured =
            active.map(|watched| watched.measured).reduce(f64::min).unwrap_or(SLOWDOWNS[1].0);
        let earned =
            SLOWDOWNS.iter().find(|(needed, _)| measured >= *needed).map_or(1, |level| level.1);
        let affordable =
            segment.map_or(u32::MAX, |length| (length as f64 / TO_PLACE / period as f64) as u32);
        earned.min(affordable).max(1)
    }
}

impl Watched {
    fn recognise(&mut self) {
        let recent = std::mem::take(&mut self.recent);
        let alike =
            self.known.iter().enumerate().filter(|(_, phase)| phase.code_contrast(&recent).0 < 1.0);
        // The best measured of them, so that a rare look-alike doesn't bring the rate back up.
        let mut phase = match alike.max_by(|a, b| a.1.time.total_cmp(&b.1.time)) {
            Some((at, _)) => self.known.remove(at),
            None => Piece::default(),
        };
        phase.add(&recent);
        self.measured = phase.time;
        self.known.insert(0, phase);
        self.known.truncate(MOST_KNOWN);
    }
}
