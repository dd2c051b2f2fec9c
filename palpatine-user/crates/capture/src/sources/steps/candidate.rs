//! One loop that might be a program's time steps, and its share of the breakpoints' budget.

use std::io;

use palpatine_profile::units::SECOND;
use palpatine_profile::{FrameId, StepWindow};

use super::breakpoint::{Breakpoint, Hit, Watch};
use super::costs::COSTS;
use super::points::Points;
use super::survey::Position;
use super::tally::{Sampled, Tally};

/// The credit of a new breakpoint. A hit costs the program about 5 µs.
const PROBATION: u32 = 128;
/// A loop that comes round more often than this in a second is too hot to be watched.
const HOT_RATE: f64 = 2500.0;
/// The credit lasts for this many seconds at the loop's rate, which is more than two batches.
const CREDIT_SECONDS: f64 = 1.6;
/// A loop that is over the budget but not hot gets a new credit after this many nanoseconds.
pub const RATION_PAUSE: u64 = 550_000_000;
/// Accesses that are closer than this are of one pass: an interpreter may read an instruction twice.
const ONE_PASS: u64 = 30_000;
/// A hot loop is tried again after the recording's age, and no sooner than this.
const SHORTEST_REST: u64 = 4 * SECOND;

/// Times count from the recording's time 0.
pub struct Candidate {
    pub watch: Watch,
    pub points: Points,
    /// The recording's frames for its head and its exits.
    head: FrameId,
    exits: Vec<FrameId>,
    /// The loops that were seen around it.
    pub outer: Vec<(Watch, FrameId)>,
    /// Its share of the samples at the last look that had any.
    pub share: f64,
    pub last_seen: u64,
    /// It gets no breakpoint before this time.
    pub rests_until: u64,
    armed: Option<Armed>,
    /// Its [`Self::silence`] before its present breakpoint.
    earlier_silence: u64,
    tally: Tally,
    /// Whether it has come round without being hot. Only then is it recorded.
    pub iterates: bool,
    /// Whether the recording has a window of it.
    is_recorded: bool,
}

struct Armed {
    breakpoint: Breakpoint,
    since: u64,
    /// When it last got credit.
    renewed: u64,
    /// When the hits were last read, or if it was out of credit then, when it got more.
    watched_from: u64,
    last_hit: u64,
    /// Hits a second.
    rate: f64,
}

impl Candidate {
    pub fn new(watch: Watch, points: Points, head: FrameId, exits: Vec<FrameId>) -> Self {
        Self {
            watch,
            points,
            head,
            exits,
            outer: Vec::new(),
            share: 0.0,
            last_seen: 0,
            rests_until: 0,
            armed: None,
            earlier_silence: 0,
            tally: Tally::default(),
            iterates: false,
            is_recorded: false,
        }
    }

    pub fn head(&self) -> FrameId {
        self.head
    }

    /// Since when it has had a breakpoint, if it has one.
    pub fn armed_since(&self) -> Option<u64> {
        Some(self.armed.as_ref()?.since)
    }

    pub fn arm(&mut self, tid: u32, now: u64) -> io::Result<()> {
        let point = self.points.best().ok_or(io::ErrorKind::ResourceBusy)?;
        let mut breakpoint = Breakpoint::open(tid, point)?;
        breakpoint.top_up(PROBATION)?;
        self.tally.hit_ns = COSTS.hit_ns;
        self.armed = Some(Armed {
            breakpoint,
            since: now,
            renewed: now,
            watched_from: now,
            last_hit: 0,
            rate: 0.0,
        });
        Ok(())
    }

    /// For how long it has had a breakpoint in all without being hit, or 0 if it iterates.
    pub fn silence(&self, now: u64) -> u64 {
        let present = self.armed_since().map_or(0, |since| now.saturating_sub(since));
        if self.iterates { 0 } else { self.earlier_silence + present }
    }

    pub fn is_inside(&self, other: &Self) -> bool {
        self.outer.iter().any(|(outer, _)| *outer == other.watch)
    }

    pub fn disarm(&mut self, now: u64) {
        self.earlier_silence = self.silence(now);
        self.armed = None;
        self.tally.stop_watching();
    }

    /// Takes in what has happened since the last look, and returns the times of its hits.
    pub fn update(&mut self, look: &Look, outer_hits: &[u64]) -> Vec<u64> {
        let Look { now, origin, end, positions } = *look;
        let hits = self.armed.as_mut().map(|armed| armed.read(self.watch, origin, end, now));
        let hits = hits.unwrap_or_default();
        let sampled = positions.iter().filter_map(|position| {
            let is_inside = position.loops.contains(&self.watch);
            let time = position.time.saturating_sub(origin);
            (is_inside || position.is_complete).then_some(Sampled {
                time,
                samples: position.samples,
                is_inside,
            })
        });
        self.tally.add(&sampled.collect::<Vec<_>>(), &hits, outer_hits);

        let point = self.points.best();
        self.points.update(positions, hits.len());
        if self.points.best() != point {
            self.disarm(now);
        }
        if self.armed.as_ref().is_some_and(|armed| armed.rate > HOT_RATE) {
            self.disarm(now);
            self.rests_until = now + SHORTEST_REST.max(now);
            // An earlier look may only have seen the start of a burst.
            self.iterates &= self.is_recorded;
        } else if !hits.is_empty() {
            self.iterates = true;
        }
        // What a hot loop did can't be told from the pace that it has later.
        if !self.iterates && self.rests_until > now + SECOND {
            self.tally = Tally::default();
        }
        hits.iter().map(|hit| hit.time).collect()
    }

    /// Renews its credit. It is watched throughout if its rate fits the `budget` of hits a second,
    /// which is then reduced by that. Otherwise it gets a `ration` from time to time.
    pub fn renew(&mut self, budget: &mut f64, ration: u32, now: u64) {
        let Some(armed) = &mut self.armed else { return };
        let is_out = armed.breakpoint.credit() == 0;
        let credit = if armed.rate <= *budget {
            *budget -= armed.rate;
            PROBATION.max((armed.rate * CREDIT_SECONDS) as u32)
        } else if is_out && now >= armed.renewed + RATION_PAUSE {
            *budget = 0.0;
            ration
        } else {
            *budget = 0.0;
            return;
        };
        armed.renewed = now;
        if is_out {
            armed.watched_from = now;
        }
        // It only fails once the thread has ended.
        armed.breakpoint.top_up(credit).ok();
    }

    /// The thread or the recording has ended.
    pub fn finish(&mut self) {
        self.armed = None;
        self.tally.finish();
    }

    /// The windows that have closed, without their process and thread.
    pub fn take_windows(&mut self) -> impl Iterator<Item = StepWindow> {
        let index = |frame: &FrameId| frame.index() as u32;
        let windows =
            if self.iterates { std::mem::take(&mut self.tally.closed) } else { Vec::new() };
        self.is_recorded |= !windows.is_empty();
        windows.into_iter().map(move |window| StepWindow {
            head: index(&self.head),
            exits: self.exits.iter().map(index).collect(),
            outer_heads: self.outer.iter().map(|(_, head)| index(head)).collect(),
            ..window
        })
    }
}

/// One look at a thread.
pub struct Look<'a> {
    /// Since time 0.
    pub now: u64,
    /// The monotonic time of time 0.
    pub origin: u64,
    /// The monotonic time at which the program ended or gave way to another, or else a later one.
    pub end: u64,
    /// Its samples since the last look.
    pub positions: &'a [Position],
}

impl Armed {
    /// The new hits, with times since `origin`. It updates the rate.
    fn read(&mut self, watch: Watch, origin: u64, end: u64, now: u64) -> Vec<Hit> {
        let all = self.breakpoint.hits();
        let mut hits: Vec<Hit> = Vec::with_capacity(all.len());
        for hit in all.iter().filter(|hit| hit.time <= end) {
            let time = hit.time.saturating_sub(origin);
            let is_repeat = matches!(watch, Watch::Access(_)) && time < self.last_hit + ONE_PASS;
            self.last_hit = time;
            if !is_repeat || hit.is_last {
                hits.push(Hit { time, ..*hit });
            }
        }
        let is_out = self.breakpoint.credit() == 0;
        if !is_out || !all.is_empty() {
            // A loop that had all its hits in one burst is as hot as it was then.
            let from =
                if is_out { hits.first().map_or(now, |hit| hit.time) } else { self.watched_from };
            let until = if is_out { self.last_hit } else { now };
            let is_telling = all.len() >= PROBATION as usize / 2 || until >= from + SECOND / 100;
            if is_telling {
                self.rate = all.len() as f64 * 1e9 / until.saturating_sub(from).max(1) as f64;
            }
        }
        self.watched_from = now;
        hits
    }
}
