//! Waits without BPF. Their times come from perf's records of context switches, which share the
//! rings of the samples. This source adds their stacks, by catching threads while they are blocked.

use anyhow::Result;

use super::peek::peek;
use crate::events::perf;
use crate::events::records::{Switch, TaskAt};
use crate::host::procfs;
use crate::pipeline::{Collector, Delivery};
use crate::sources::plan::Plan;
use crate::sources::source::Source;

pub fn plan(plan: &mut Plan) -> Result<()> {
    if plan.settings.off_cpu {
        plan.registry.add_waits();
        plan.add(|_| Ok(SwitchedWaits { end: u64::MAX }));
    }
    Ok(())
}

struct SwitchedWaits {
    /// When the recording ended.
    end: u64,
}

impl Source for SwitchedWaits {
    /// Starts the waits of the threads that are blocked already.
    fn enable(&mut self, collector: &mut Collector) -> Result<()> {
        let time = perf::now();
        let mut switches = Vec::new();
        for pid in collector.batch.processes.live_pids() {
            for task in procfs::threads(pid).into_iter().filter(|task| task.is_blocked) {
                switches.push((TaskAt { pid, tid: task.tid, time }, Switch::Blocked));
            }
        }
        collector.deliver(Delivery::Switches(&switches));
        Ok(())
    }

    fn read(&mut self, until: u64, collector: &mut Collector) {
        for at in collector.threads_to_peek(until) {
            if let Some(stack) =
                procfs::thread_folder(at.pid, at.tid).and_then(|folder| peek(&folder))
            {
                collector.deliver(Delivery::BlockedStack(at, stack.borrow()));
            }
        }
    }

    fn needs_ticks(&self) -> bool {
        true
    }

    /// Each round is a chance to catch a thread in its wait.
    fn tick(&mut self, _: u64, _: &mut Collector) -> Result<bool> {
        Ok(true)
    }

    fn end_batch(&mut self, now: u64, _: bool, collector: &mut Collector) {
        collector.book_switches(now.min(self.end));
    }

    fn disable(&mut self) -> Result<()> {
        self.end = perf::now();
        Ok(())
    }
}
