//! Keeps the rings of a recording without BPF on the CPUs that its target runs on.
//!
//! An inherited event needs a ring for each CPU, and each new thread gets a copy of every such event.
//! A rank that is bound to one core of 256 can afford neither, so it gets rings on that core alone.
//! The kernel says how long the target has run elsewhere, and then the rings move.

use std::time::Duration;

use anyhow::Result;
use palpatine_profile::limits::missed;
use perf_event::{Builder, Counter};

use crate::events::perf;
use crate::events::totals::{RawCount, TIMES};
use crate::events::trees::Trees;
use crate::host::target::Target;
use crate::host::{cpus, procfs};
use crate::pipeline::Delivery;
use crate::settings::Settings;
use crate::sources::Sources;

/// Rings on this many CPUs cost so little that none is saved. It is also how many a target gets
/// that may run on more CPUs than can have rings.
const FEW_CPUS: usize = 8;
/// This much CPU time on other CPUs makes the rings move.
const NOTABLE_TIME: u64 = 1_000_000;
/// A look or a move is followed by a pause this many times as long.
const PAUSE_FACTOR: u64 = 50;
/// How often in a row the events are opened again because threads started meanwhile.
const MOST_REPEATS: u32 = 3;

/// The CPUs to start with, of those that the target's `cpuset` allows. At most `most` can have rings.
pub fn first_cpus(target: &Target, cpuset: &[usize], most: usize) -> Vec<usize> {
    if cpuset.len() <= FEW_CPUS.min(most) {
        return cpuset.to_vec();
    }
    choose(&Threads::at_start(target), cpuset, &[], most)
}

/// Where some threads are, and where they may be.
#[derive(Default)]
struct Threads {
    tids: Vec<u32>,
    /// The CPUs that any of them may run on.
    allowed: Vec<usize>,
    /// The CPUs that they last ran on. Those of threads that want a CPU now come first.
    in_use: Vec<usize>,
}

impl Threads {
    fn at_start(target: &Target) -> Self {
        // A command inherits our affinity, and often starts on our CPU.
        Self::of(&target.roots())
    }

    fn of(pids: &[u32]) -> Self {
        let mut tasks: Vec<_> = pids.iter().flat_map(|pid| procfs::threads(*pid)).collect();
        tasks.retain(|task| task.alive);
        tasks.sort_by_key(|task| task.is_blocked);
        let mut threads = Self::default();
        for task in tasks {
            threads.tids.push(task.tid);
            add_new(&mut threads.allowed, &cpus::affinity(task.tid));
            add_new(&mut threads.in_use, &[task.cpu]);
        }
        threads
    }
}

fn add_new(list: &mut Vec<usize>, cpus: &[usize]) {
    for cpu in cpus {
        if !list.contains(cpu) {
            list.push(*cpu);
        }
    }
}

/// The CPUs that should have rings, the most needed first. `present` are those that have some.
fn choose(threads: &Threads, cpuset: &[usize], present: &[usize], most: usize) -> Vec<usize> {
    let can_cover_all = threads.allowed.len() <= most;
    let needed = if can_cover_all { &threads.allowed } else { &threads.in_use };
    // A thread may well come back, and an unbound one mostly moves to a neighbour.
    let mut spare = present.to_vec();
    if !can_cover_all {
        let mut neighbours = threads.allowed.clone();
        neighbours.sort_by_key(|cpu| needed.iter().map(|used| used.abs_diff(*cpu)).min());
        spare.extend(neighbours);
    }
    let mut chosen = needed.clone();
    add_new(&mut chosen, &spare);
    chosen.retain(|cpu| cpuset.contains(cpu));
    let room = if can_cover_all { needed.len() } else { 2 * needed.len() };
    chosen.truncate(room.max(FEW_CPUS).min(most));
    if chosen.is_empty() { cpuset[..1].to_vec() } else { chosen }
}

/// Inherited events that count nothing. Their running time is how long the target has run where
/// they are open.
#[derive(Default)]
struct Clocks(Vec<Counter>);

impl Clocks {
    /// Adds a clock for one CPU, or without a `cpu` for all.
    fn add(&mut self, trees: &Trees, cpu: Option<usize>) -> Result<()> {
        trees.for_each(|root| {
            let mut builder = root.follow(Builder::new(perf_event::events::Software::DUMMY));
            if let Some(cpu) = cpu {
                builder.one_cpu(cpu);
            }
            let opened = builder.read_format(TIMES).build();
            self.0.push(opened.map_err(|error| perf::explain(error, "follow the target", None))?);
            Ok(())
        })
    }

    fn on_each(cpus: &[usize], trees: &Trees) -> Result<Self> {
        let mut clocks = Self::default();
        cpus.iter().try_for_each(|cpu| clocks.add(trees, Some(*cpu)))?;
        Ok(clocks)
    }

    fn time(&mut self) -> u64 {
        self.0
            .iter_mut()
            .filter_map(|clock| RawCount::read(clock).ok())
            .map(|read| read.running)
            .sum()
    }
}

/// The CPUs that have rings, when those are fewer than the target's cpuset has.
pub struct Coverage {
    cpuset: Vec<usize>,
    most: usize,
    is_short: bool,
    /// The most recently needed first.
    cpus: Vec<usize>,
    anywhere: Clocks,
    on_rings: Clocks,
    /// The time of the clocks that `on_rings` has replaced.
    on_earlier_rings: u64,
    /// The nanoseconds that the target has run on CPUs without rings, as of the last look.
    escaped: u64,
    /// The part of that which was before the recording, or which the accounts have.
    accounted: u64,
    next_look: u64,
    /// How many moves in a row may have missed a new thread.
    repeats: u32,
    /// Whether the last look found that time had escaped, but no better CPUs.
    is_puzzled: bool,
}

impl Coverage {
    /// For rings that are open on `cpus`, of which there may be `most`.
    pub fn open(
        cpus: Vec<usize>,
        cpuset: Vec<usize>,
        most: usize,
        target: &Target,
    ) -> Result<Self> {
        let trees = &Trees::of(target);
        let mut anywhere = Clocks::default();
        anywhere.add(trees, None)?;
        Ok(Self {
            on_rings: Clocks::on_each(&cpus, trees)?,
            anywhere,
            is_short: Threads::at_start(target).allowed.len() > most,
            cpuset,
            most,
            cpus,
            on_earlier_rings: 0,
            escaped: 0,
            accounted: 0,
            next_look: 0,
            repeats: 0,
            is_puzzled: false,
        })
    }

    /// Whether the target, as it is bound at the start, may run on more CPUs than can have rings.
    pub fn is_short(&self) -> bool {
        self.is_short
    }

    /// Reads the clocks, and returns what the target has run elsewhere since the last time.
    fn newly_escaped(&mut self) -> u64 {
        // In this order, the time between the two readings can't count as escaped.
        let whole = self.anywhere.time();
        let escaped = whole.saturating_sub(self.on_earlier_rings + self.on_rings.time());
        let gain = escaped.saturating_sub(self.escaped);
        self.escaped += gain;
        gain
    }

    /// Moves the rings if the target has left them, and returns whether it has done that.
    pub fn look(&mut self, sources: &mut Sources, settings: &Settings) -> bool {
        let start = perf::now();
        if start < self.next_look {
            return false;
        }
        let cpu_time = procfs::own_cpu_time();
        let is_due = self.newly_escaped() >= NOTABLE_TIME || self.repeats != 0;
        let has_moved = is_due && self.follow(sources, settings);
        self.is_puzzled = is_due && !has_moved;
        // The collector may share its CPU with the target, so the clock would overstate the cost.
        let cost = (procfs::own_cpu_time() - cpu_time).min(perf::now() - start);
        self.next_look = start + PAUSE_FACTOR * cost;
        has_moved
    }

    /// Moves the rings to where the target is, and returns whether it has done that.
    pub fn follow(&mut self, sources: &mut Sources, settings: &Settings) -> bool {
        let batch = &sources.collector.batch;
        let known: Vec<u32> = batch.processes.live_pids().collect();
        let since_start = Duration::from_nanos(perf::now() - batch.origin);
        let pids = settings.target.family(&known, since_start);
        let threads = Threads::of(&pids);
        let cpus = choose(&threads, &self.cpuset, &self.cpus, self.most);
        let is_no_better = cpus.iter().all(|cpu| self.cpus.contains(cpu))
            // With more busy CPUs than rings, any choice misses some.
            || (threads.in_use.len() > self.most && self.cpus.len() == self.most);
        let has_new_process = pids.iter().any(|pid| !known.contains(pid));
        // If time keeps escaping though all CPUs have rings, some thread lacks the events.
        let has_lost_thread = self.is_puzzled && threads.allowed.len() <= self.most;
        let needs_attaching = has_new_process || has_lost_thread || self.repeats != 0;
        if pids.is_empty() || (is_no_better && !needs_attaching) {
            return false;
        }

        log::debug!("the rings move to the CPUs {cpus:?}");
        self.on_earlier_rings += std::mem::take(&mut self.on_rings).time();
        let clocks = (sources.follow(&cpus, &pids, settings))
            .then(|| Clocks::on_each(&cpus, &Trees::Running(pids.clone())).ok())
            .flatten();
        let Some(clocks) = clocks else {
            // Descriptors or memory ran out, so the next try is with fewer.
            self.most = (cpus.len() / 2).max(1);
            self.cpus.clear();
            return true;
        };
        self.on_rings = clocks;
        self.cpus = cpus;
        // A thread that started after the others were listed may have inherited only some events.
        let now_running = Threads::of(&settings.target.family(&pids, since_start));
        let is_complete = now_running.tids.iter().all(|tid| threads.tids.contains(tid));
        self.repeats = if is_complete { 0 } else { (self.repeats + 1) % (MOST_REPEATS + 1) };
        true
    }

    /// Forgets the time that has escaped so far, since the recording begins only now.
    pub fn begin(&mut self) {
        self.newly_escaped();
        self.accounted = self.escaped;
    }

    /// Adds the whole milliseconds that have escaped to the recording's accounts.
    pub fn account(&mut self, sources: &mut Sources) {
        const MILLISECOND: u64 = 1_000_000;
        let count = (self.escaped - self.accounted) / MILLISECOND;
        self.accounted += count * MILLISECOND;
        sources.collector.deliver(Delivery::Missed { what: missed::UNCOVERED, count });
    }

    /// Like [`Self::account`], up to this moment.
    pub fn finish(&mut self, sources: &mut Sources) {
        self.newly_escaped();
        self.account(sources);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn chosen(allowed: &[usize], in_use: &[usize], present: &[usize], most: usize) -> Vec<usize> {
        let threads =
            Threads { tids: Vec::new(), allowed: allowed.to_vec(), in_use: in_use.to_vec() };
        choose(&threads, &Vec::from_iter(0..256), present, most)
    }

    #[test]
    fn a_bound_target_gets_its_cpus_and_keeps_a_few_old_ones() {
        assert_eq!(chosen(&[7, 135], &[7], &[], 28), [7, 135]);
        assert_eq!(chosen(&[9], &[9], &[7, 135], 28), [9, 7, 135]);
        assert_eq!(chosen(&[9], &[9], &[7, 135], 1), [9]);
    }

    #[test]
    fn an_unbound_target_gets_the_cpus_around_it() {
        let all = Vec::from_iter(0..256);
        assert_eq!(chosen(&all, &[100], &[], 3), [100, 99, 101]);
        assert_eq!(chosen(&all, &[200], &[100, 99], 28).len(), FEW_CPUS);
        assert_eq!(chosen(&all, &[200], &[], 256), all);
    }
}
