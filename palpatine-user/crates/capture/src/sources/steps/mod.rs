//! Counts a program's time steps without a marker in its code.
//!
//! At each look, `survey` and `finder` tell which loops a busy thread's samples were in. `thread`
//! gives breakpoints to the outer ones, `candidate` keeps their cost within a budget, and `tally`
//! turns their hits into windows of timed iterations. Which loop is the main one is left to the reader.

mod breakpoint;
mod candidate;
mod costs;
mod finder;
mod points;
mod survey;
mod tally;
mod thread;

use anyhow::Result;
use rustc_hash::FxHashMap;

use self::candidate::Look;
use self::finder::Finder;
use self::survey::Survey;
use self::thread::FollowedThread;
use super::looks::{SHORTEST_PAUSE, early_look_after};
use super::plan::Plan;
use super::source::{Source, WindDown};
use crate::events::perf;
use crate::events::records::TaskAt;
use crate::host::target::Target;
use crate::pipeline::{BatchBuilder, Collector, Sightings, ThreadSightings};

/// This many processes are followed from their first [`FEW_SAMPLES`] on. Later ones need
/// [`MANY_SAMPLES`], so that the short processes of a build cost nothing.
const EAGERLY_FOLLOWED: usize = 16;
const FEW_SAMPLES: u64 = 12;
const MANY_SAMPLES: u64 = 300;
/// The most processes that are followed at once. Each may take three descriptors.
const MOST_FOLLOWED: usize = 256;
/// For how long after the start a look may wait for a large file's unwind table, in nanoseconds.
const LONGEST_DEFERRAL: u64 = 500_000_000;

pub fn plan(plan: &mut Plan) -> Result<()> {
    let settings = plan.settings;
    let is_program = matches!(settings.target, Target::Command(_) | Target::Processes(_));
    if settings.counts_steps && is_program {
        plan.add(|_| Ok(Steps::default()));
    }
    Ok(())
}

#[derive(Default)]
struct Steps {
    finder: Finder,
    /// By pid.
    followed: FxHashMap<u32, FollowedThread>,
    ever_followed: usize,
    /// When the recording began.
    start: u64,
    next_look: Option<u64>,
}

/// The samples of one process, by tid.
type ProcessSightings = FxHashMap<u32, ThreadSightings>;

impl Steps {
    /// Starts to follow a process, or turns to another of its threads while no loop has been found.
    fn choose_thread(&mut self, pid: u32, threads: &ProcessSightings, batch: &mut BatchBuilder) {
        let old = self.followed.get(&pid);
        let Some((busiest, most)) = threads
            .iter()
            .map(|(tid, seen)| (*tid, seen.samples()))
            .max_by_key(|(_, samples)| *samples)
        else {
            return;
        };
        let keeps_up = |tid: u32| threads.get(&tid).is_some_and(|seen| 2 * seen.samples() >= most);
        let least = if self.ever_followed < EAGERLY_FOLLOWED { FEW_SAMPLES } else { MANY_SAMPLES };
        if most < least
            || old.is_some_and(|old| old.iterates() || keeps_up(old.at.tid))
            || old.is_none() && self.followed.len() == MOST_FOLLOWED
        {
            return;
        }
        // OpenMP's workers are as busy as the main thread, which has the time steps.
        let tid = if keeps_up(pid) { pid } else { busiest };
        let time = threads[&tid].all.iter().map(|sighting| sighting.time).max().unwrap_or(0);
        if let Some(thread) = FollowedThread::new(TaskAt { pid, tid, time }, batch)
            && self.followed.insert(pid, thread).is_none()
        {
            self.ever_followed += 1;
        }
    }

    /// Acts on the samples since the last call.
    fn update(&mut self, now: u64, batch: &mut BatchBuilder) {
        let Some(mut sightings) = batch.sightings.take() else { return };
        for (pid, threads) in &sightings.processes {
            self.choose_thread(*pid, threads, batch);
        }
        let has_armed = self.follow(now, &mut sightings, batch);
        self.finder.trim();

        // A process that isn't followed yet keeps its samples until it has enough of them.
        let has_room = self.followed.len() < MOST_FOLLOWED;
        sightings.processes.retain(|pid, threads| {
            threads.retain(|tid, _| {
                batch.processes.live(*pid).is_some_and(|live| live.has_live_thread(*tid))
            });
            has_room && !threads.is_empty()
        });
        let settled = self.followed.iter().filter(|(_, thread)| thread.iterates());
        sightings.chosen = settled.map(|(pid, thread)| (*pid, thread.at.tid)).collect();
        batch.sightings = Some(sightings);
        self.next_look =
            if has_armed { Some(now + SHORTEST_PAUSE) } else { early_look_after(now, self.start) };
    }

    /// Updates every followed thread. Returns whether a breakpoint is new.
    fn follow(&mut self, now: u64, sightings: &mut Sightings, batch: &mut BatchBuilder) -> bool {
        let mut has_armed = false;
        let mut ended = Vec::new();
        for (pid, thread) in &mut self.followed {
            let image = batch.processes.image_at(thread.at);
            let (start, end) = (image.start, image.end.unwrap_or(u64::MAX));
            let is_alive = image.end.is_none() && image.has_live_thread(thread.at.tid);
            let threads = sightings.processes.remove(pid);
            let mut seen =
                threads.and_then(|mut all| all.remove(&thread.at.tid)).unwrap_or_default();
            seen.all.retain(|sighting| (start..=end).contains(&sighting.time));
            thread.at.time =
                seen.all.iter().map(|sighting| sighting.time).fold(thread.at.time, u64::max);

            let survey = Survey::new(&seen, thread.at, &mut self.finder, batch);
            let origin = batch.origin;
            let look =
                Look { now: now.saturating_sub(origin), origin, end, positions: &survey.positions };
            thread.update(&survey, &look, batch);
            if is_alive {
                has_armed |= thread.steer(look.now, batch);
            } else {
                ended.push(*pid);
            }
        }
        for thread in ended.iter().filter_map(|pid| self.followed.remove(pid)) {
            thread.finish(batch);
        }
        has_armed
    }
}

impl Source for Steps {
    fn enable(&mut self, collector: &mut Collector) -> Result<()> {
        collector.batch.sightings = Some(Sightings::default());
        self.start = perf::now();
        self.next_look = Some(self.start + SHORTEST_PAUSE);
        Ok(())
    }

    fn next_look(&self) -> Option<u64> {
        self.next_look
    }

    fn look(&mut self, now: u64, collector: &mut Collector) {
        // Searching would delay the table, and the stacks that lack it tell little.
        if collector.is_building_large_table() && now < self.start + LONGEST_DEFERRAL {
            self.next_look = Some(now + SHORTEST_PAUSE);
        } else {
            self.update(now, &mut collector.batch);
        }
    }

    fn wind_down(&mut self, now: u64, collector: &mut Collector) -> Result<WindDown> {
        self.update(now, &mut collector.batch);
        for (_, thread) in self.followed.drain() {
            thread.finish(&mut collector.batch);
        }
        collector.batch.sightings = None;
        self.next_look = None;
        Ok(WindDown::Done)
    }
}
