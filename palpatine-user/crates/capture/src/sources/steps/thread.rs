//! Decides which of one thread's loops get its breakpoints.

use std::path::PathBuf;

use palpatine_profile::units::SECOND;
use palpatine_profile::{ProcessId, StepWindow};
use rustc_hash::FxHashMap;

use super::breakpoint::Watch;
use super::candidate::{Candidate, Look, RATION_PAUSE};
use super::costs::COSTS;
use super::points::Points;
use super::survey::Survey;
use crate::events::records::TaskAt;
use crate::host::procfs;
use crate::pipeline::BatchBuilder;

/// The breakpoints that one thread gets. x86 has four, and one is left for others.
const SLOTS: usize = 3;
/// A loop gets a breakpoint once this share of the thread's samples are in it.
const LEAST_SHARE: f64 = 0.2;
/// The share of a thread's time that the hits of all its loops may take.
const BUDGET: f64 = 0.004;
/// The hits that a loop over the budget gets at a time, unless it is the outermost that iterates.
const INNER_RATION: u32 = 16;
/// A loop that gives its breakpoint to another waits this long for it, in nanoseconds.
const EVICTED_REST: u64 = SECOND / 10;
/// A loop that may be none waits this long for its first breakpoint, so that the others are tried before it.
const DOUBTFUL_REST: u64 = SECOND / 2;
/// A silent loop keeps its breakpoint for this long, once the search has tried all loops.
const SHORTEST_TURN: u64 = SECOND / 20;
/// A switch loads the debug registers, which a hypervisor traps. So a thread that has more switches
/// than this in a second gets no breakpoints.
const MOST_SWITCHES: f64 = 3000.0;
/// How often it is checked whether the thread may have breakpoints.
const CHECK_PAUSE: u64 = SECOND / 2;
/// A younger thread is taken to have run for this long, since its start has switches of its own.
const SHORTEST_LIFE: u64 = SECOND / 10;
/// The most loops that are remembered. One without a breakpoint is forgotten after [`MEMORY`].
const MOST_LOOPS: usize = 64;
const MEMORY: u64 = 10 * SECOND;

/// The thread of a process in which its main loop is looked for. Times count from time 0.
pub struct FollowedThread {
    /// The thread, at a time in its process's present program.
    pub at: TaskAt,
    process: ProcessId,
    folder: PathBuf,
    /// Each after those around it.
    loops: Vec<Candidate>,
    /// When it was last checked, and its context switches then.
    checked: Option<(u64, u64)>,
    /// Why it may have no breakpoints, if that is so.
    refusal: Option<&'static str>,
}

impl FollowedThread {
    /// `None` if the thread has ended.
    pub fn new(at: TaskAt, batch: &mut BatchBuilder) -> Option<Self> {
        let folder = procfs::thread_folder(at.pid, at.tid)?;
        let process = batch.process(at);
        Some(Self { at, process, folder, loops: Vec::new(), checked: None, refusal: None })
    }

    /// Whether any of its loops has been seen to come round.
    pub fn iterates(&self) -> bool {
        self.loops.iter().any(|candidate| candidate.iterates)
    }

    /// Takes in its samples and hits since the last look.
    pub fn update(&mut self, survey: &Survey, look: &Look, batch: &mut BatchBuilder) {
        self.add_loops(survey, look, batch);
        let mut hits: FxHashMap<Watch, Vec<u64>> = FxHashMap::default();
        for candidate in &mut self.loops {
            let outer = candidate.outer.iter().filter_map(|(watch, _)| hits.get(watch));
            let mut outer_hits: Vec<u64> = outer.flatten().copied().collect();
            outer_hits.sort_unstable();
            hits.insert(candidate.watch, candidate.update(look, &outer_hits));
        }
        self.deliver(batch);
    }

    /// Adds the loops that are new, and updates the shares and the nesting of all.
    fn add_loops(&mut self, survey: &Survey, look: &Look, batch: &mut BatchBuilder) {
        self.loops.retain(|old| {
            old.iterates
                || old.armed_since().is_some()
                || look.now < old.rests_until.max(old.last_seen + MEMORY)
        });
        let mut nests: FxHashMap<&[Watch], u64> = FxHashMap::default();
        for position in survey.positions.iter().filter(|p| p.is_complete || !p.loops.is_empty()) {
            *nests.entry(&position.loops).or_default() += u64::from(position.samples);
        }
        let whole: u64 = nests.values().sum();
        if whole != 0 {
            self.loops.iter_mut().for_each(|candidate| candidate.share = 0.0);
        }
        for (nest, samples) in nests {
            let mut outer = Vec::new();
            for watch in nest {
                let Some(candidate) = self.candidate(*watch, survey, batch) else { continue };
                candidate.share += samples as f64 / whole as f64;
                candidate.last_seen = look.now;
                for around in &outer {
                    if !candidate.outer.contains(around) {
                        candidate.outer.push(*around);
                    }
                }
                outer.push((*watch, candidate.head()));
            }
        }
        self.loops.sort_by_key(|candidate| candidate.outer.len());
    }

    fn candidate(
        &mut self,
        watch: Watch,
        survey: &Survey,
        batch: &mut BatchBuilder,
    ) -> Option<&mut Candidate> {
        if let Some(known) = self.loops.iter().position(|candidate| candidate.watch == watch) {
            return self.loops.get_mut(known);
        }
        let site = survey.sites.get(&watch).filter(|_| self.loops.len() < MOST_LOOPS)?;
        let at = TaskAt { time: survey.positions.last()?.time, ..self.at };
        let head = batch.frame(at, site.head)?;
        let exits = site.exits.iter().filter_map(|exit| batch.frame(at, *exit)).collect();
        let mut candidate =
            Candidate::new(watch, Points::new(watch, &site.other_points), head, exits);
        if site.is_doubtful {
            candidate.rests_until = at.time.saturating_sub(batch.origin) + DOUBTFUL_REST;
        }
        self.loops.push(candidate);
        self.loops.last_mut()
    }

    /// Moves breakpoints to where they are wanted, and renews their credit. Returns whether it has
    /// set a new one, which should be looked at soon.
    pub fn steer(&mut self, now: u64, batch: &mut BatchBuilder) -> bool {
        let is_wanted = |candidate: &Candidate| {
            candidate.armed_since().is_none()
                && candidate.share >= LEAST_SHARE
                && now >= candidate.rests_until
        };
        let (wanted, crowded): (Vec<usize>, Vec<usize>) = (0..self.loops.len())
            .filter(|at| is_wanted(&self.loops[*at]))
            .partition(|at| self.loops[*at].points.best().is_some());
        if !crowded.is_empty() {
            batch.accounts.uncounted_steps =
                "on this CPU, a breakpoint in the loop would slow down the code beside it".into();
        }
        if wanted.is_empty() && self.armed().next().is_none() {
            return false;
        }
        self.check(now);
        if let Some(refusal) = self.refusal {
            self.loops.iter_mut().for_each(|candidate| candidate.disarm(now));
            batch.accounts.uncounted_steps = refusal.into();
            return false;
        }

        let mut has_armed = false;
        for index in wanted {
            if self.armed().count() == SLOTS && !self.free_slot(index, now) {
                continue;
            }
            match self.loops[index].arm(self.at.tid, now) {
                Ok(()) => has_armed = true,
                Err(error) if error.raw_os_error() == Some(libc::ESRCH) => break,
                Err(error) => {
                    batch.accounts.uncounted_steps = format!("a breakpoint was refused: {error}");
                    self.loops[index].rests_until = now + MEMORY;
                }
            }
        }
        // In hits a second.
        let mut budget = BUDGET * SECOND as f64 / COSTS.hit_ns as f64;
        let mut ration = (budget * RATION_PAUSE as f64 / SECOND as f64) as u32;
        for candidate in &mut self.loops {
            candidate.renew(&mut budget, ration, now);
            if candidate.iterates && candidate.share >= LEAST_SHARE {
                ration = INNER_RATION;
            }
        }
        has_armed
    }

    fn armed(&self) -> impl DoubleEndedIterator<Item = (usize, &Candidate)> {
        self.loops.iter().enumerate().filter(|(_, candidate)| candidate.armed_since().is_some())
    }

    /// Takes a breakpoint away for the loop at `wanted`, if another needs it less.
    fn free_slot(&mut self, wanted: usize, now: u64) -> bool {
        let Some(victim) = self.victim(&self.loops[wanted], now) else { return false };
        self.loops[victim].disarm(now);
        self.loops[victim].rests_until = now + EVICTED_REST;
        true
    }

    /// The armed loop that gives way to `wanted`. A program is in many *silent* loops, which come round
    /// seldom or never, such as that over its input's commands. Only time tells them from slow steps.
    fn victim(&self, wanted: &Candidate, now: u64) -> Option<usize> {
        let innermost = |is_fit: &dyn Fn(&Candidate) -> bool| {
            let mut settled = self.armed().rev().filter(|(_, old)| old.armed_since() != Some(now));
            settled.find(|(_, old)| is_fit(old)).map(|(index, _)| index)
        };
        let silent = || self.armed().filter(|(_, old)| !old.iterates);
        let is_untried = !wanted.iterates && wanted.silence(now) == 0;
        let is_nested = self.armed().any(|(_, old)| old.iterates && wanted.is_inside(old));

        let left = || innermost(&|old| old.share == 0.0 && now > old.last_seen + SECOND / 4);
        let inside = || {
            let takes_any = wanted.iterates || silent().next().is_none();
            innermost(&|old| old.is_inside(wanted) && (takes_any || is_untried && !old.iterates))
        };
        let for_search = || innermost(&|_| is_untried && silent().count() == SLOTS);
        // Silent loops take turns that double. One slot is kept from nested loops for them.
        let most_silent = || {
            let (index, old) = silent().max_by_key(|(_, old)| old.silence(now))?;
            let has_had_turn = old.silence(now) > SHORTEST_TURN.max(2 * wanted.silence(now))
                && old.armed_since() != Some(now);
            (has_had_turn && (!is_nested || silent().count() > 1)).then_some(index)
        };
        left().or_else(inside).or_else(for_search).or_else(most_silent)
    }

    /// Finds out, from time to time, whether breakpoints would be in someone's way or cost too much.
    fn check(&mut self, now: u64) {
        let Some(switches) = procfs::context_switches(&self.folder) else { return };
        // The first check goes by the thread's life so far. Without BPF, even a breakpoint that has been
        // removed again keeps the kernel from switching perf's events the quick way.
        let (elapsed, before) = match self.checked {
            Some((time, before)) => ((now - time).max(CHECK_PAUSE), before),
            None => (
                procfs::scheduled(&self.folder).map_or(0, |life| life.running).max(SHORTEST_LIFE),
                0,
            ),
        };
        let switches_often =
            switches.saturating_sub(before) as f64 > MOST_SWITCHES * elapsed as f64 / 1e9;
        if !switches_often && self.checked.is_some_and(|(time, _)| now < time + CHECK_PAUSE) {
            return;
        }
        self.checked = Some((now, switches));
        self.refusal = if procfs::may_use_debug_registers(&self.folder) {
            Some("the program is traced or has perf events, and so may need its debug registers")
        } else if switches_often {
            Some("the thread switches so often that a breakpoint would slow it down")
        } else {
            None
        };
    }

    /// The thread or the recording has ended.
    pub fn finish(mut self, batch: &mut BatchBuilder) {
        self.loops.iter_mut().for_each(Candidate::finish);
        self.deliver(batch);
    }

    fn deliver(&mut self, batch: &mut BatchBuilder) {
        let process = self.process.index() as u32;
        let windows = self.loops.iter_mut().flat_map(Candidate::take_windows);
        batch.steps.extend(windows.map(|window| StepWindow {
            process,
            tid: self.at.tid,
            ..window
        }));
    }
}
