//! What sources hand to the collector.

use palpatine_common::maps::{Count, Delta, Tallies, Thread};
use palpatine_common::snapshot::Snapshot;
use palpatine_objects::address_space::StackCopy;
use palpatine_profile::limits::missed;
use palpatine_profile::{CounterId, EventId, Reading};

use crate::events::records::{Change, Sample, Switch, TaskAt};
use crate::host::procfs::{Region, Resident};

/// One piece of the kernel's data. Times are nanoseconds of `CLOCK_MONOTONIC`.
pub enum Delivery<'a> {
    /// The recording's time 0.
    Origin(u64),
    /// Changes of processes. They come before the samples of the same round.
    SideBand(SideBand),
    /// A note of the kernel programs, from its header on.
    Note(&'a [u8]),
    /// The buffers of this round hold all that the kernel programs found up to this time.
    Flipped(u64),
    /// What the kernel programs aggregated on one CPU.
    Buffers(Drained<'a>),
    /// The share of the time that a source of deltas has lately had on one CPU's PMU.
    Turn { cpu: usize, source: u32, share: f64 },
    /// The kernel programs' totals since the start, with the stack copies that they asked for.
    Tallies { tallies: Tallies, copies: u64 },
    /// The threads that the kernel programs follow, for those that are in the middle of a wait.
    OpenWaits {
        threads: &'a [Thread],
        now: u64,
        /// Waits up to this long are left for the kernel to report when they end.
        shortest: u64,
    },
    /// The user stack of a count that the kernel programs couldn't finish.
    StackCopy { id: CopyId, at: TaskAt, copy: Option<StackCopy<'a>> },
    /// A whole sample, as perf gives it without BPF.
    Sample(TaskAt, Box<Sample<'a>>),
    /// The registers at a sample, from the kernel programs.
    Snapshot(&'a Snapshot),
    /// New mappings of any kind, in the order of their times.
    DataMappings(&'a [(TaskAt, Region)]),
    /// Context switches without BPF, in the order of their times.
    Switches(&'a [(TaskAt, Switch)]),
    /// The stack of a thread that [`Collector::threads_to_peek`](super::Collector::threads_to_peek) named.
    BlockedStack(TaskAt, StackCopy<'a>),
    /// What counters gained, in one thread or else in the whole target.
    Readings { time: u64, thread: Option<TaskAt>, readings: &'a [(CounterId, Reading)] },
    /// A process's resident memory. If it `is_older` than the recording, its peak may be too.
    Resident { at: TaskAt, resident: Resident, is_older: bool },
    /// The most that any one process had resident, by the end of the command with this pid.
    LastPeak { pid: u32, bytes: u64 },
    /// Samples for which perf's ring had no room.
    LostSamples(u64),
    /// Something other than samples that the recording lacks, in the words that users will read.
    Missed { what: &'static str, count: u64 },
    /// Something that every reader of the recording should be told.
    Warning(String),
}

impl Delivery<'_> {
    /// The kernel paused an event whose interrupts took too much of a CPU.
    pub const THROTTLED: Self = Self::Missed { what: missed::THROTTLED, count: 1 };

    /// This many CPUs' rings may have lost records without saying so.
    pub fn unreported_losses(cpus: u64) -> Self {
        let what = "reports of what a full buffer lost, from CPUs that palpatine may not run on";
        Self::Missed { what, count: cpus }
    }
}

/// The side-band records of all CPUs up to one time.
#[derive(Clone, Debug, Default)]
pub struct SideBand {
    pub until: u64,
    /// In any order.
    pub changes: Vec<(TaskAt, Change)>,
    /// How many records the kernel says it dropped.
    pub lost: u64,
    /// Whether records may be missing that `lost` doesn't count.
    pub has_gap: bool,
}

/// One CPU's entries since the last drain.
#[derive(Clone, Copy)]
pub struct Drained<'a> {
    pub cpu: usize,
    /// When the kernel had stopped writing to them.
    pub time: u64,
    pub counts: &'a [Count],
    /// The words that [`Count::chain`] describes.
    pub chain_words: &'a [u64],
    pub deltas: &'a [Delta],
}

impl<'a> Drained<'a> {
    /// Each new chain's hash and callers.
    pub fn chains(&self) -> impl Iterator<Item = (u64, &'a [u64])> + use<'a> {
        let mut words = self.chain_words;
        std::iter::from_fn(move || {
            let ([hash, length], rest) = words.split_first_chunk()?;
            let (callers, rest) = rest.split_at_checked(*length as usize)?;
            words = rest;
            Some((*hash, callers))
        })
    }
}

/// What a [`Count`] knows its stack copy by.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum CopyId {
    /// The nth copy of this event on this CPU. The record itself can't hold a number.
    Sample { cpu: usize, event: EventId, number: u32 },
    /// A copy that a hook took, for a wait or any other hook's event. The record holds the number,
    /// and many counts of the thread may share it.
    Hook { tid: u32, number: u32 },
}
