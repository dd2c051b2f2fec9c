//! What a session is to record.

use anyhow::Result;
use palpatine_profile::units::SECOND;

use crate::events::names::EventList;
use crate::events::spec::EventSpec;
use crate::host::target::Target;

/// Where stacks are unwound.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Unwind {
    /// In the kernel if BPF is allowed, and otherwise in the collector.
    Auto,
    /// In the kernel, with unwind tables.
    Kernel,
    /// In the collector, from copies of the stack. It needs no privileges.
    User,
    /// Like [`Self::User`], since too many ranks of a job are on this machine for BPF.
    AmongRanks,
    /// By frame pointers only, in the kernel if BPF is allowed.
    FramePointers,
}

/// All times are in nanoseconds.
pub struct Settings {
    pub target: Target,
    /// The events to sample.
    pub events: Vec<EventSpec>,
    /// The events to count, beyond the default ones.
    pub counters: EventList,
    /// Patterns of functions whose calls are counted.
    pub calls: Vec<String>,
    /// Patterns of functions that are regions, and `@FILE` for files with USDT probes. With `None`,
    /// not even the program's own probes are used.
    pub regions: Option<Vec<String>>,
    /// Whether to record the time in which threads wait.
    pub off_cpu: bool,
    /// Whether to sample the memory that becomes resident.
    pub memory: bool,
    /// Whether to record reads, writes and syncs.
    pub io: bool,
    /// Whether to measure hot loops from the registers at samples.
    pub measures_loops: bool,
    /// Whether to find the main loop of a command or a process, and to count it with a breakpoint.
    pub counts_steps: bool,
    /// Whether to count the time that threads are ready to run but have no CPU.
    pub counts_run_delay: bool,
    /// Whether to count cycles, instructions and branch misses where there is a PMU.
    pub hardware_counters: bool,
    /// Whether counters go to threads by their overflows, which needs no hook on context switches.
    /// It is turned off for events that can't be counted so.
    pub estimates_counters: bool,
    /// Samples a second on a busy CPU, for each event that has no period of its own.
    pub frequency: u64,
    /// Whether the rate may fall below `frequency` in a phase that is well measured.
    pub adaptive: bool,
    /// The length of an interval.
    pub interval: u64,
    /// Intervals between two readings of the counters, without BPF. They share a reading evenly.
    pub intervals_per_reading: u64,
    /// How long after time 0 the recording begins.
    pub delay: u64,
    /// How long it lasts from then on, unless the target ends first.
    pub duration: Option<u64>,
    /// If set, there is one batch in this time, as for an agent.
    pub window: Option<u64>,
    /// Whether each batch numbers its processes and threads from 0, and now and then its code too.
    /// Otherwise ids count on, as a recording needs them to.
    pub separates_batches: bool,
    pub unwind: Unwind,
    /// The most memory for unwind tables, in bytes.
    pub table_memory: u64,
    /// How many of the target's threads the kernel programs can follow at once.
    pub most_threads: u32,
}

impl Settings {
    /// The default of [`Self::most_threads`]. Room for a thread takes 16 bytes until it is used.
    pub const MOST_THREADS: u32 = 1 << 17;

    /// The least that can be recorded, for callers to build on.
    pub fn plain(target: Target) -> Result<Self> {
        Ok(Self {
            target,
            events: vec![EventSpec::parse("cpu-clock")?],
            counters: EventList::default(),
            calls: Vec::new(),
            regions: None,
            off_cpu: false,
            memory: false,
            io: false,
            measures_loops: false,
            counts_steps: false,
            counts_run_delay: false,
            hardware_counters: false,
            estimates_counters: false,
            window: None,
            separates_batches: false,
            frequency: 19,
            adaptive: false,
            interval: SECOND,
            intervals_per_reading: 1,
            delay: 0,
            duration: None,
            unwind: Unwind::Kernel,
            table_memory: 256 << 20,
            most_threads: Self::MOST_THREADS,
        })
    }

    /// Whether hooks take stacks, as well as samples.
    pub(crate) fn has_hook_stacks(&self) -> bool {
        self.off_cpu || self.memory || self.io
    }

    /// Whether stacks are unwound with tables, rather than by frame pointers alone.
    pub(crate) fn uses_tables(&self) -> bool {
        self.unwind != Unwind::FramePointers
    }
}
