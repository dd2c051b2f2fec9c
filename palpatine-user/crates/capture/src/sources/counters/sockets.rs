//! The counters of whole sockets, which the collector reads by the clock.

use std::io;

use anyhow::Result;
use palpatine_profile::Reading;

use super::spreading::{Counts, Spreader};
use crate::events::sockets::{self, SocketCounters};
use crate::events::totals::RawCount;
use crate::pipeline::Collector;
use crate::sources::plan::Plan;
use crate::sources::source::{Source, WindDown};

pub fn plan(plan: &mut Plan) -> Result<()> {
    let counts = match SocketCounters::open(&plan.settings.counters.sockets) {
        Ok(counts) if counts.counters.is_empty() => return Ok(()),
        Ok(counts) => counts,
        Err(error) => {
            plan.notes.push(format!("DRAM traffic and energy are not counted: {error:#}"));
            return Ok(());
        }
    };
    plan.notes.push(sockets::NOTE.into());
    let counters = counts.counters.iter().map(|event| plan.registry.add_counted(event.clone()));
    let counters = counters.collect();
    // There are dozens, and each read interrupts a CPU. Where the user hasn't asked for every
    // interval, they are read as much less often than the ticks as those are than the intervals.
    let ticks_per_reading = plan.settings.intervals_per_reading;
    plan.add(move |_| {
        Ok(Sockets { spreader: Spreader::new(counts, counters), ticks_per_reading, ticks: 0 })
    });
    Ok(())
}

impl Counts for SocketCounters {
    fn gains(&mut self) -> io::Result<Vec<RawCount>> {
        Ok(self.read_deltas())
    }

    fn reading(&self, counter: usize, gain: RawCount) -> Reading {
        self.scale(counter, gain)
    }
}

struct Sockets {
    spreader: Spreader<SocketCounters>,
    ticks_per_reading: u64,
    ticks: u64,
}

impl Source for Sockets {
    fn enable(&mut self, _: &mut Collector) -> Result<()> {
        Ok(self.spreader.start()?)
    }

    fn needs_ticks(&self) -> bool {
        true
    }

    fn tick(&mut self, now: u64, collector: &mut Collector) -> Result<bool> {
        self.ticks += 1;
        if self.ticks.is_multiple_of(self.ticks_per_reading) {
            self.spreader.book_past_intervals(now, collector)?;
        }
        Ok(false)
    }

    /// An agent's window is stored at once, so it has to be complete.
    fn end_batch(&mut self, now: u64, is_last: bool, collector: &mut Collector) {
        if !is_last && self.ticks_per_reading == 1 {
            self.spreader.book_past_intervals(now, collector).ok();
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
