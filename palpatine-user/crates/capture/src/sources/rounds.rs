//! Reads a session's sources together, in rounds, and takes them through its life.

use std::os::fd::RawFd;

use anyhow::Result;

use super::plan::Opening;
use super::source::{Round, Source, WindDown};
use crate::events::trees::Trees;
use crate::host::command::LastUsage;
use crate::pipeline::{Collector, Delivery, Unnamed};
use crate::settings::Settings;

/// The sources of a session, with the collector that they deliver to.
pub struct Sources {
    /// The side band is first, since samples need its mappings.
    pub all: Vec<Box<dyn Source>>,
    pub collector: Collector,
    /// Gives the time of a round.
    pub clock: Box<dyn FnMut() -> u64>,
}

impl Sources {
    pub fn descriptors(&self) -> Vec<RawFd> {
        self.all.iter().flat_map(|source| source.descriptors()).collect()
    }

    pub fn set_origin(&mut self, time: u64) {
        for source in &mut self.all {
            source.set_origin(time);
        }
        self.collector.deliver(Delivery::Origin(time));
    }

    pub fn enable(&mut self) -> Result<()> {
        self.all.iter_mut().try_for_each(|source| source.enable(&mut self.collector))
    }

    /// Reads every source up to one time, and returns that time.
    pub fn round(&mut self, round: Round) -> u64 {
        for source in &mut self.all {
            source.freeze(round, &mut self.collector);
        }
        let now = (self.clock)();
        for source in &mut self.all {
            source.read(now, &mut self.collector);
        }
        self.collector.end_round(now);
        now
    }

    pub fn needs_ticks(&self) -> bool {
        self.all.iter().any(|source| source.needs_ticks())
    }

    /// Ends an interval.
    pub fn tick(&mut self) -> Result<()> {
        let now = (self.clock)();
        let mut wants_round = false;
        for source in &mut self.all {
            wants_round |= source.tick(now, &mut self.collector)?;
        }
        if wants_round {
            self.round(Round::Urgent);
        }
        Ok(())
    }

    /// When [`Self::look`] is due, unless a batch comes first.
    pub fn next_look(&self) -> Option<u64> {
        self.all.iter().filter_map(|source| source.next_look()).min()
    }

    /// Reads everything, and lets the sources act on it. Returns the time of that round.
    pub fn look(&mut self) -> u64 {
        let now = self.round(Round::Full);
        for source in &mut self.all {
            source.look(now, &mut self.collector);
        }
        now
    }

    /// Reads everything, and closes a batch.
    pub fn batch(&mut self, is_last: bool) -> Unnamed {
        let now = self.look();
        if let Some(observations) = &mut self.collector.observations {
            observations.plan(now, self.collector.batch.origin);
        }
        for source in &mut self.all {
            source.end_batch(now, is_last, &mut self.collector);
        }
        self.collector.end_batch(now, is_last)
    }

    pub fn slow_down(&mut self, times: u32) -> Result<()> {
        // What was sampled at the old rate is read under the old rules.
        self.round(Round::Urgent);
        if let Some(observations) = &mut self.collector.observations {
            observations.slowdown = times;
            observations.note_gap();
        }
        self.all.iter_mut().try_for_each(|source| source.slow_down(times))
    }

    /// Stops the sampling, and reads all that it has left. Returns the time of that round.
    fn disable(&mut self) -> Result<u64> {
        self.all.iter_mut().try_for_each(|source| source.disable())?;
        Ok(self.round(Round::Full))
    }

    /// Moves all per-CPU events to these CPUs. Returns false if that failed, which leaves none open.
    pub fn move_to_cpus(&mut self, cpus: &[usize], settings: &Settings) -> Result<bool> {
        self.disable()?;
        // The old rings have to go first, or the new ones may not fit in the locked memory.
        self.close_cpus();
        let what = "spells in which a CPU had come or gone, and may not have been sampled";
        self.collector.deliver(Delivery::Missed { what, count: 1 });
        let reopened = self.reopen_cpus(cpus, &Trees::Running(Vec::new()), settings);
        self.collector.batch.processes.rescan((self.clock)());
        Ok(reopened.is_ok())
    }

    /// Moves the inherited events to these CPUs and `trees` of the target's present `processes`,
    /// which may have done anything while they ran elsewhere. A failure leaves none open.
    pub fn follow(
        &mut self,
        cpus: &[usize],
        trees: &Trees,
        processes: &[u32],
        settings: &Settings,
    ) -> Result<()> {
        let closed = self.round(Round::Full);
        self.close_cpus();
        let reopened = self.reopen_cpus(cpus, trees, settings);
        self.collector.batch.processes.catch_up(processes, closed);
        reopened
    }

    /// A failure leaves none open, and is logged.
    fn reopen_cpus(&mut self, cpus: &[usize], trees: &Trees, settings: &Settings) -> Result<()> {
        let opening = Opening { settings, cpus, trees, collector: &mut self.collector };
        // The side band is opened last, so that the samples get the locked memory first.
        let reopened =
            self.all.iter_mut().rev().try_for_each(|source| source.reopen_cpus(&opening));
        if let Err(error) = &reopened {
            // The CPUs may still be changing.
            log::warn!("nothing is sampled until the next try: {error:#}");
            self.close_cpus();
        }
        reopened
    }

    fn close_cpus(&mut self) {
        for source in &mut self.all {
            source.close_cpus();
        }
    }

    pub fn command_ended(&mut self, usage: &LastUsage) {
        for source in &mut self.all {
            source.command_ended(usage, &mut self.collector);
        }
    }

    /// Ends the recording. Only the last batch is still to be taken.
    pub fn stop(&mut self) -> Result<()> {
        let mut now = self.disable()?;
        for index in 0..self.all.len() {
            while self.all[index].wind_down(now, &mut self.collector)? == WindDown::NeedsRound {
                now = self.round(Round::Full);
            }
        }
        Ok(())
    }
}
