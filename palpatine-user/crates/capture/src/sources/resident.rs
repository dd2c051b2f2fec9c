//! The resident memory of the target's processes, from `/proc`, and those that were killed for it.
//!
//! With BPF the kernel programs read it at each sample too, and then this needs to look only once a
//! batch: for the kernel's own peak, and for processes that don't run.

use anyhow::Result;
use palpatine_common::maps::Delta;
use palpatine_profile::units::SECOND;
use palpatine_profile::{Kill, dates};
use rustc_hash::FxHashMap;

use super::plan::Plan;
use super::source::Source;
use crate::events::perf;
use crate::events::records::TaskAt;
use crate::events::registry::DeltaValues;
use crate::host::command::LastUsage;
use crate::host::limits::MemoryCgroup;
use crate::host::procfs;
use crate::pipeline::{Collector, Delivery};

/// A look is followed by a pause this many times as long.
const PAUSE_FACTOR: u64 = 300;
/// A process that hasn't been sampled is read only after this long.
const IDLE_PAUSE: u64 = 60 * SECOND;
/// A smaller process isn't what the kernel kills for memory.
const LEAST_VICTIM: u64 = 4 << 20;
/// The most kills that a recording lists.
const MOST_KILLS: usize = 64;

pub fn plan_with_bpf(plan: &mut Plan) -> Result<()> {
    plan.registry.route_deltas(Delta::RESIDENT, DeltaValues::Resident);
    plan.add(|_| Ok(ResidentMemory::default()));
    Ok(())
}

pub fn plan_without_bpf(plan: &mut Plan) -> Result<()> {
    plan.add(|_| Ok(ResidentMemory { looks_at_ticks: true, ..ResidentMemory::default() }));
    Ok(())
}

#[derive(Default)]
struct ResidentMemory {
    looks_at_ticks: bool,
    /// `None` before the recording.
    start: Option<u64>,
    next_look: u64,
    /// By pid.
    processes: FxHashMap<u32, Watched>,
    /// The machine's kills for memory, as of the last batch, which ended at `last_batch`.
    kills: Option<u64>,
    last_batch: u64,
    /// The kills of the last batch that no process of ours has explained. A large one ends slowly.
    unexplained_kills: u64,
}

#[derive(Default)]
struct Watched {
    read_at: u64,
    /// Its size when `cgroup` was looked up. A launcher may move it after its start.
    size_at_lookup: u64,
    cgroup: Option<Confinement>,
}

/// A process's cgroup, as it was when that was looked up.
struct Confinement {
    cgroup: MemoryCgroup,
    limit: Option<u64>,
    kills: Option<u64>,
}

impl Confinement {
    fn of(pid: u32) -> Option<Self> {
        let cgroup = MemoryCgroup::of(pid)?;
        let limit = cgroup.limit().filter(|limit| Some(*limit) < procfs::installed_memory());
        Some(Self { limit, kills: cgroup.kills(), cgroup })
    }

    /// Whether the cgroup is known to have had no kill since.
    fn is_spared(&self) -> bool {
        self.kills.is_some() && self.cgroup.kills() == self.kills
    }
}

impl ResidentMemory {
    fn read_processes(&mut self, collector: &mut Collector) {
        let now = perf::now();
        let Some(start) = self.start.filter(|_| now >= self.next_look) else { return };
        let cpu_time = procfs::own_cpu_time();
        for pid in collector.batch.processes.live_pids().collect::<Vec<_>>() {
            let Some(image) = collector.batch.processes.live(pid) else { continue };
            let is_older = image.start < start;
            let watched = self.processes.entry(pid).or_default();
            let is_idle = collector.batch.has_windows && image.id.is_none();
            if is_idle && watched.read_at != 0 && now < watched.read_at + IDLE_PAUSE {
                continue;
            }
            watched.read_at = now;
            let Some(resident) = procfs::resident(pid) else { continue };
            let at = TaskAt { pid, tid: pid, time: now };
            collector.deliver(Delivery::Resident { at, resident, is_older });
            if resident.bytes >= LEAST_VICTIM.max(4 * watched.size_at_lookup) {
                watched.size_at_lookup = resident.bytes;
                watched.cgroup = Confinement::of(pid);
                let limit = watched.cgroup.as_ref().and_then(|cgroup| cgroup.limit);
                collector.batch.accounts.memory_limit =
                    limit.or_else(procfs::installed_memory).unwrap_or(0);
            }
        }
        let cost = (procfs::own_cpu_time() - cpu_time).min(perf::now() - now);
        self.next_look = now + PAUSE_FACTOR * cost;
    }

    /// Blames the machine's new kills on the largest of our processes that have just ended, unless
    /// their cgroups say otherwise.
    fn find_victims(&mut self, now: u64, collector: &mut Collector) {
        let before = std::mem::replace(&mut self.kills, procfs::memory_kills());
        let new_kills = self.kills.zip(before).map_or(0, |(now, then)| now.saturating_sub(then));
        let mut open_kills = new_kills + self.unexplained_kills;
        let since = std::mem::replace(&mut self.last_batch, now);
        let mut ended = if open_kills == 0 { Vec::new() } else { collector.ended_since(since) };
        ended.sort_by_key(|process| std::cmp::Reverse(process.peak));
        for process in ended.into_iter().filter(|process| process.peak >= LEAST_VICTIM) {
            let cgroup =
                self.processes.get(&process.pid).and_then(|watched| watched.cgroup.as_ref());
            let kills = &mut collector.batch.accounts.kills;
            if open_kills == 0 || cgroup.is_some_and(Confinement::is_spared) {
                continue;
            }
            open_kills -= 1;
            if kills.len() == MOST_KILLS {
                kills.remove(1);
            }
            kills.push(Kill {
                pid: process.pid,
                name: process.name,
                resident_bytes: process.peak,
                limit_bytes: cgroup.and_then(|cgroup| cgroup.limit).unwrap_or(0),
                unix_ns: dates::now() - perf::now().saturating_sub(process.end),
            });
        }
        self.unexplained_kills = open_kills.min(new_kills);
    }
}

impl Source for ResidentMemory {
    fn enable(&mut self, collector: &mut Collector) -> Result<()> {
        self.last_batch = perf::now();
        self.start = Some(self.last_batch);
        self.kills = procfs::memory_kills();
        self.read_processes(collector);
        Ok(())
    }

    fn needs_ticks(&self) -> bool {
        self.looks_at_ticks
    }

    fn tick(&mut self, _: u64, collector: &mut Collector) -> Result<bool> {
        if self.looks_at_ticks {
            self.read_processes(collector);
        }
        Ok(false)
    }

    fn look(&mut self, _: u64, collector: &mut Collector) {
        self.read_processes(collector);
    }

    fn command_ended(&mut self, usage: &LastUsage, collector: &mut Collector) {
        if let Some(bytes) = usage.peak_resident.filter(|_| self.start.is_some()) {
            collector.deliver(Delivery::LastPeak { pid: usage.pid, bytes });
        }
    }

    fn end_batch(&mut self, now: u64, _: bool, collector: &mut Collector) {
        if self.start.is_some() {
            self.find_victims(now, collector);
        }
        self.processes.retain(|pid, _| collector.batch.processes.live(*pid).is_some());
    }
}
