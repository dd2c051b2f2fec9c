//! What a source of kernel data does.

use std::os::fd::RawFd;

use anyhow::Result;

use super::plan::Opening;
use crate::host::command::LastUsage;
use crate::pipeline::Collector;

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
