//! Counting without BPF. Inherited counters are read at the end of each interval, for the whole target.

use std::io;
use std::time::Duration;

use anyhow::Result;
use palpatine_profile::{CounterId, Reading};

use super::spreading::{Counts, Spreader};
use crate::events::perf;
use crate::events::registry::TaskCounters;
use crate::events::spec::{self, EventSpec};
use crate::events::totals::{RawCount, Totals};
use crate::events::trees::Trees;
use crate::host::target::Target;
use crate::pipeline::{Collector, Delivery};
use crate::sources::plan::Plan;
use crate::sources::source::{Source, WindDown};

pub fn plan(plan: &mut Plan) -> Result<()> {
    let task = plan.registry.task;
    let task_events = spec::grouped(TaskCounters::events()?);
    let mut counted: Vec<(CounterId, EventSpec)> =
        task.ids().into_iter().zip(task_events).collect();
    if !perf::may_observe_kernel() {
        // It would read 0, so the source of samples counts the switch records instead.
        counted.retain(|(counter, _)| *counter != task.switches);
    }
    for event in plan.perf_counters {
        counted.push((plan.registry.add_counted(event.describe()), event.clone()));
    }
    plan.add(|opening| {
        let (counters, events) = counted.into_iter().unzip();
        let spreader = Spreader::new(Totals::open(events, opening.trees)?, counters);
        Ok(TargetTotals { spreader, target: opening.settings.target.clone() })
    });
    Ok(())
}

impl Counts for Totals {
    fn gains(&mut self) -> io::Result<Vec<RawCount>> {
        self.read_deltas()
    }

    fn reading(&self, counter: usize, gain: RawCount) -> Reading {
        self.scale(counter, gain)
    }
}

struct TargetTotals {
    spreader: Spreader<Totals>,
    target: Target,
}

impl Source for TargetTotals {
    fn enable(&mut self, _: &mut Collector) -> Result<()> {
        Ok(self.spreader.start()?)
    }

    fn needs_ticks(&self) -> bool {
        true
    }

    fn tick(&mut self, now: u64, collector: &mut Collector) -> Result<bool> {
        self.spreader.book_past_intervals(now, collector)?;
        Ok(false)
    }

    fn end_batch(&mut self, now: u64, _: bool, collector: &mut Collector) {
        let batch = &collector.batch;
        let warnings = self.spreader.counts.split_starved(|| {
            let known: Vec<u32> = batch.processes.live_pids().collect();
            Trees::Running(self.target.family(&known, Duration::from_nanos(now - batch.origin)))
        });
        for warning in warnings {
            collector.deliver(Delivery::Warning(warning));
        }
    }

    fn disable(&mut self) -> Result<()> {
        self.spreader.stop();
        Ok(())
    }

    fn wind_down(&mut self, now: u64, collector: &mut Collector) -> Result<WindDown> {
        self.spreader.finish(now, collector)?;
        Ok(WindDown::Done)
    }
}
