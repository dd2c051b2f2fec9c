//! The bytes that the target reads and writes, as the kernel counts them for each task.
//!
//! These totals need no flag. `--io`, which splits them by file and by stack, is `sources/io.rs`.

use anyhow::Result;
use palpatine_common::maps::Delta;
use palpatine_profile::{CounterId, Event, Reading, io};
use rustc_hash::FxHashMap;

use crate::events::perf;
use crate::events::registry::DeltaValues;
use crate::host::command::LastUsage;
use crate::host::procfs::{self, TransferFile};
use crate::pipeline::{Collector, Delivery};
use crate::sources::plan::Plan;
use crate::sources::source::Source;

/// The most processes whose files are kept open. The others count once they are waited for.
const MOST_PROCESSES: usize = 32;

/// `None` on a kernel without I/O accounting.
fn register(plan: &mut Plan) -> Option<[CounterId; 2]> {
    TransferFile::open(std::process::id())?;
    Some(io::COUNTERS.map(|name| plan.registry.add_counted(Event::new(name))))
}

/// The kernel programs read them from `task_struct`, with a thread's other counters.
pub fn plan_by_thread(plan: &mut Plan) -> Result<()> {
    if let Some([read, written]) = register(plan) {
        let values = DeltaValues::Exact([Some(read), Some(written), None]);
        plan.registry.route_deltas(Delta::TRANSFERS, values);
    }
    Ok(())
}

pub fn plan_of_target(plan: &mut Plan) -> Result<()> {
    if let Some(counters) = register(plan) {
        let source = Transfers {
            counters,
            sees_target_start: plan.sees_target_start(),
            is_enabled: false,
            processes: FxHashMap::default(),
            departed: [0; 2],
            booked: [0; 2],
        };
        plan.add(|_| Ok(source));
    }
    Ok(())
}

/// Adds up the figures of the live processes. A process's figures go to its parent when that waits
/// for it, so the sum is right but for a moment after each end.
struct Transfers {
    counters: [CounterId; 2],
    /// Whether all that the processes have done belongs to the recording.
    sees_target_start: bool,
    is_enabled: bool,
    processes: FxHashMap<u32, Process>,
    /// The last figures of ended processes whose parents aren't of the target.
    departed: [u64; 2],
    /// The highest sums so far.
    booked: [u64; 2],
}

struct Process {
    file: TransferFile,
    last: [u64; 2],
    /// `None` if its parent isn't one of the target's processes.
    parent: Option<u32>,
}

fn sum(a: [u64; 2], b: [u64; 2]) -> [u64; 2] {
    [a[0] + b[0], a[1] + b[1]]
}

impl Transfers {
    /// All that the target has read and written.
    fn total(&mut self, collector: &Collector) -> [u64; 2] {
        let mut live: Vec<u32> = collector.batch.processes.live_pids().collect();
        live.sort_unstable();
        for (_, ended) in self.processes.extract_if(|pid, _| live.binary_search(pid).is_err()) {
            if ended.parent.is_none() {
                self.departed = sum(self.departed, ended.last);
            }
        }
        // An orphan's figures go to whoever has adopted it, which is seldom one of the target's.
        for (pid, process) in &mut self.processes {
            if process.parent.is_some_and(|parent| live.binary_search(&parent).is_err()) {
                process.parent = procfs::parent_of(*pid, live.iter().copied());
            }
        }
        for pid in &live {
            if self.processes.len() < MOST_PROCESSES
                && !self.processes.contains_key(pid)
                && let Some(file) = TransferFile::open(*pid)
            {
                let parent = procfs::parent_of(*pid, live.iter().copied());
                self.processes.insert(*pid, Process { file, last: [0; 2], parent });
            }
        }
        // A child that is waited for between two of these reads is then missed, not counted twice.
        let mut total = self.departed;
        for pid in &live {
            let Some(process) = self.processes.get_mut(pid) else { continue };
            let present = process.file.read();
            process.last = present.unwrap_or(process.last);
            total = sum(total, present.unwrap_or_default());
        }
        total
    }

    fn book(&mut self, total: [u64; 2], time: u64, collector: &mut Collector) {
        let gains = [0, 1].map(|index| total[index].saturating_sub(self.booked[index]));
        self.booked = sum(self.booked, gains);
        if gains != [0; 2] {
            let readings =
                [0, 1].map(|index| (self.counters[index], Reading::exact(gains[index] as f64)));
            collector.deliver(Delivery::Readings { time, thread: None, readings: &readings });
        }
    }
}

impl Source for Transfers {
    fn enable(&mut self, collector: &mut Collector) -> Result<()> {
        if !self.sees_target_start {
            self.booked = self.total(collector);
        }
        self.is_enabled = true;
        Ok(())
    }

    fn needs_ticks(&self) -> bool {
        true
    }

    fn tick(&mut self, now: u64, collector: &mut Collector) -> Result<bool> {
        if self.is_enabled {
            let total = self.total(collector);
            // The tick ends an interval.
            self.book(total, now - collector.batch.interval / 2, collector);
        }
        Ok(false)
    }

    fn command_ended(&mut self, usage: &LastUsage, collector: &mut Collector) {
        if let Some(total) = usage.transferred.filter(|_| self.is_enabled) {
            self.book(total, perf::now(), collector);
        }
    }
}
