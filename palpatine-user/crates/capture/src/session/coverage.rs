//! Keeps the rings of a recording without BPF on the CPUs that its target runs on.
//!
//! An inherited event needs a ring for each CPU, and each new thread gets a copy of every such event.
//! A rank that is bound to one core of 256 can afford neither, so it gets rings on that core alone.
//! The kernel says how long the target has run elsewhere, and then the rings move.

use std::time::Duration;

use anyhow::Result;
use nix::sys::resource::{Resource, getrlimit};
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
/// Spare CPUs get rings only up to this many pairs of a thread and a CPU. Each pair takes some
/// descriptors, and about 0.1 ms in which nothing is sampled.
const FEW_PAIRS: usize = 256;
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
    /// Those that want a CPU now come first.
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
    let affordable = (FEW_PAIRS / threads.tids.len().max(1)).max(needed.len());
    chosen.truncate(room.max(FEW_CPUS).min(affordable).min(most));
    if chosen.is_empty() { cpuset[..1].to_vec() } else { chosen }
}

/// How many threads can have events on so many CPUs, with half of the descriptors.
fn most_threads(cpus: usize, settings: &Settings) -> usize {
    let limit = getrlimit(Resource::RLIMIT_NOFILE).map_or(0, |(soft, _)| soft as usize);
    // Each sampler has a twin. The side band and the clock are the other two.
    let per_pair = 2 * settings.events.len() + 2;
    (limit / 2 / per_pair / cpus).max(1)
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

    /// Moves the rings to where the target is, and returns whether it has touched them.
    pub fn follow(&mut self, sources: &mut Sources, settings: &Settings) -> bool {
        let batch = &sources.collector.batch;
        let known: Vec<u32> = batch.processes.live_pids().collect();
        let since_start = Duration::from_nanos(perf::now() - batch.origin);
        let pids = settings.target.family(&known, since_start);
        let threads = Threads::of(&pids);
        let cpus = choose(&threads, &self.cpuset, &self.cpus, self.most);
        let has_new_process = pids.iter().any(|pid| !known.contains(pid));
        let is_worthwhile =
            has_new_process || self.may_lack_a_thread(&threads) || self.gains_by(&cpus, &threads);
        if pids.is_empty() || !is_worthwhile {
            return false;
        }

        log::debug!("the rings move to the CPUs {cpus:?}");
        let attached = threads.tids.iter().take(most_threads(cpus.len(), settings));
        let trees = Trees::Threads(attached.copied().collect());
        self.on_earlier_rings += std::mem::take(&mut self.on_rings).time();
        self.cpus.clear();
        let moved = sources.follow(&cpus, &trees, &pids, settings);
        match moved.and_then(|()| Clocks::on_each(&cpus, &trees)) {
            Ok(clocks) => {
                self.on_rings = clocks;
                self.cpus = cpus;
                self.plan_repeat(&threads, &settings.target.family(&pids, since_start));
            }
            // All time escapes from now on, so there will be another try.
            Err(error) if perf::is_shortage(&error) => self.most = (cpus.len() / 2).max(1),
            Err(error) => log::debug!("the rings couldn't move: {error:#}"),
        }
        true
    }

    /// Whether rings on these `cpus` would miss less than the present ones.
    fn gains_by(&self, cpus: &[usize], threads: &Threads) -> bool {
        // With more busy CPUs than rings, any choice misses some.
        let is_hopeless = threads.in_use.len() > self.most && self.cpus.len() == self.most;
        !is_hopeless && cpus.iter().any(|cpu| !self.cpus.contains(cpu))
    }

    /// Whether some thread seems to lack the events, as when time keeps escaping though all of the
    /// target's CPUs have rings.
    fn may_lack_a_thread(&self, threads: &Threads) -> bool {
        self.repeats != 0 || (self.is_puzzled && threads.allowed.len() <= self.most)
    }

    /// A thread that started after the `listed` ones may have inherited only some of the events, so
    /// the move is then repeated.
    fn plan_repeat(&mut self, listed: &Threads, pids: &[u32]) {
        let is_complete = Threads::of(pids).tids.iter().all(|tid| listed.tids.contains(tid));
        self.repeats = if is_complete { 0 } else { (self.repeats + 1) % (MOST_REPEATS + 1) };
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
