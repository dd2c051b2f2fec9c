//! Waits with BPF. Hooks on the scheduler time each wait, and count it when it ends.
//!
//! This source adds the waits that haven't ended, and the stacks of those that began before it did.

use anyhow::Result;
use aya::maps::{HashMap, MapData};
use palpatine_common::maps::{HookStack, Thread};

use super::peek::peek;
use crate::bpf::programs::{Program, SharedPrograms};
use crate::events::perf;
use crate::events::records::TaskAt;
use crate::host::procfs;
use crate::host::sys::Plain;
use crate::pipeline::{Collector, CopyId, Delivery};
use crate::sources::plan::Plan;
use crate::sources::source::{Source, WindDown};

/// The counts a second that a CPU's buffer has room for, before it wakes the collector.
const COUNTS_PER_SECOND: u64 = 16_000;

const HOOKS: [Program; 5] = [
    Program::Hook { name: "after_timer", tracepoint: "hrtimer_expire_exit" },
    Program::Hook { name: "on_timer", tracepoint: "hrtimer_expire_entry" },
    Program::Hook { name: "on_waking", tracepoint: "sched_waking" },
    Program::Hook { name: "on_wakeup", tracepoint: "sched_wakeup" },
    Program::Hook { name: "on_wait", tracepoint: "sched_switch" },
];

pub fn plan(plan: &mut Plan) -> Result<()> {
    if !plan.settings.off_cpu {
        return Ok(());
    }
    let events = plan.registry.add_waits();
    let config = &mut plan.load.config;
    config.records_waits = 1;
    config.reads_paths = 1;
    config.blocked_event = events.blocked.index() as u32;
    config.run_queue_event = events.run_queue.index() as u32;
    plan.counts_per_second += COUNTS_PER_SECOND;
    plan.add_with_bpf(&HOOKS, |kernel, _| {
        let threads = kernel.programs.lock().take_map("THREADS")?.try_into()?;
        Ok(TimedWaits { programs: kernel.programs.clone(), threads })
    });
    Ok(())
}

struct TimedWaits {
    programs: SharedPrograms,
    threads: HashMap<MapData, u64, Plain<Thread>>,
}

impl TimedWaits {
    fn deliver_open_waits(&self, now: u64, shortest: u64, collector: &mut Collector) {
        let threads = self.threads.iter().flatten().map(|(_, Plain(thread))| thread);
        let threads: Vec<Thread> = threads.filter(|thread| thread.wait.since != 0).collect();
        collector.deliver(Delivery::OpenWaits { threads: &threads, now, shortest });
    }
}

impl Source for TimedWaits {
    /// Starts the waits of the threads that are off their CPUs already, and reads their stacks.
    fn enable(&mut self, collector: &mut Collector) -> Result<()> {
        self.programs.lock().sweep()?;
        let pids: Vec<u32> = collector.batch.processes.live_pids().collect();
        for pid in pids {
            for task in procfs::threads(pid) {
                if let Some(stack) = peek(&task.folder) {
                    let id = CopyId::Hook { tid: task.tid, number: HookStack::ADOPTED };
                    let at = TaskAt { pid, tid: task.tid, time: perf::now() };
                    collector.deliver(Delivery::StackCopy { id, at, copy: Some(stack.borrow()) });
                }
            }
        }
        Ok(())
    }

    fn end_batch(&mut self, now: u64, is_last: bool, collector: &mut Collector) {
        if !is_last {
            self.deliver_open_waits(now, collector.batch.interval, collector);
        }
    }

    /// The programs have stopped, so the kernel will count no wait that is still open.
    fn wind_down(&mut self, now: u64, collector: &mut Collector) -> Result<WindDown> {
        self.deliver_open_waits(now, 0, collector);
        Ok(WindDown::Done)
    }
}
