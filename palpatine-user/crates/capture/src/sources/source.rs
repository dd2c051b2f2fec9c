//! What a source of kernel data does, and how several are read together.

use std::os::fd::RawFd;

use anyhow::Result;

use super::plan::Opening;
use crate::events::trees::Trees;
use crate::host::command::LastUsage;
use crate::pipeline::{Collector, Delivery, Unnamed};
use crate::settings::Settings;

/// Work to do on the command's process, given its pid, before that calls `exec`.
pub type CommandHook = Box<dyn FnMut(u32) -> Result<()> + Send>;

/// How much a round reads.
#[derive(Clone, Copy, PartialEq)]
pub enum Round {
    /// Only what can't wait, after a descriptor has woken the collector.
    Urgent,
    /// All that the kernel has.
    Full,
}

/// Whether a source that is stopping has more to deliver.
#[derive(PartialEq)]
pub enum WindDown {
    Done,
    /// It has to be called again after another full round.
    NeedsRound,
}

/// One kind of kernel data. Times are nanoseconds of `CLOCK_MONOTONIC`.
///
/// The methods are in the order of a session's life. Most sources need only a few of them.
pub trait Source {
    /// When one of these becomes readable, a round is due.
    fn descriptors(&self) -> Vec<RawFd> {
        Vec::new()
    }

    /// Sets time 0, for a target that isn't a command.
    fn set_origin(&mut self, _time: u64) {}

    /// What it has to do once the command's pid is known. The command waits for that.
    fn command_hook(&mut self) -> Option<CommandHook> {
        None
    }

    /// Begins to record.
    fn enable(&mut self, _collector: &mut Collector) -> Result<()> {
        Ok(())
    }

    /// Makes the kernel stop writing to what this round is to read. It comes before the round's
    /// time is taken, so that all side-band records which that data needs are in the round too.
    fn freeze(&mut self, _round: Round, _collector: &mut Collector) {}

    /// Delivers what has happened up to `until`.
    fn read(&mut self, _until: u64, _collector: &mut Collector) {}

    /// Whether [`Source::tick`] is to be called.
    fn needs_ticks(&self) -> bool {
        false
    }

    /// Called at the end of an interval. Returns whether a round should follow.
    fn tick(&mut self, _now: u64, _collector: &mut Collector) -> Result<bool> {
        Ok(false)
    }

    /// When it wants its next [`Source::look`], if that can't wait for the end of the batch.
    fn next_look(&self) -> Option<u64> {
        None
    }

    /// Acts on what the samples have shown, after a full round at `now`. Every batch ends with one.
    fn look(&mut self, _now: u64, _collector: &mut Collector) {}

    /// Delivers what is only wanted once a batch, after that batch's last round.
    fn end_batch(&mut self, _now: u64, _is_last: bool, _collector: &mut Collector) {}

    /// Samples up to `times` slower than at the start.
    fn slow_down(&mut self, _times: u32) -> Result<()> {
        Ok(())
    }

    /// Takes in what the command has used, once that has ended.
    fn command_ended(&mut self, _usage: &LastUsage, _collector: &mut Collector) {}

    /// Stops its perf events from sampling, before the end or before the CPUs change.
    fn disable(&mut self) -> Result<()> {
        Ok(())
    }

    /// Closes its per-CPU events, after CPUs have come or gone, or the target has moved.
    fn close_cpus(&mut self) {}

    /// Opens its events again, on other CPUs, and lets them run.
    fn reopen_cpus(&mut self, _opening: &Opening) -> Result<()> {
        Ok(())
    }

    /// Delivers what is left at the end of the recording, after a full round at `now`.
    fn wind_down(&mut self, _now: u64, _collector: &mut Collector) -> Result<WindDown> {
        Ok(WindDown::Done)
    }
}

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
