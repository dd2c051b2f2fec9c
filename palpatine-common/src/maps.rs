//! Keys and values of the BPF maps.
//!
//! Each CPU writes to its own [`Sheet`]s: slices of three arrays that the collector has mapped
//! into its memory. There are two sides of each. The collector flips [`Control::side`], waits for
//! [`Cpu::busy`] to pass through 0, and then owns the idle side.

use bytemuck::{Pod, Zeroable};

use crate::config::MAX_EVENTS;
use crate::python;
use crate::runtime::Runtime;

/// What the collector can change while the programs run.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Control {
    /// Monotonic time of the recording's time 0. For a command, the `exec` hook sets it.
    pub origin: u64,
    /// While 0, samples are ignored and counters only move their baselines.
    pub enabled: u64,
    /// The side of the sheets that the kernel writes to.
    pub side: u64,
    /// For each side, the seed of chain hashes. A new seed makes the kernel send each chain again,
    /// which lets the collector forget the ones it holds.
    pub seeds: [u64; 2],
    /// Counts that began before this time take no more samples, as their addresses may have
    /// changed meaning.
    pub barrier: u64,
    /// Each event's fixed period, or 0 where the kernel adjusts it. The program's context keeps
    /// the old period after `PERF_EVENT_IOC_PERIOD`.
    pub periods: [u64; MAX_EVENTS],
}

/// One CPU's slice of an array, in entries.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Sheet {
    pub start: u32,
    pub capacity: u32,
    pub used: u32,
}

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Sheets {
    pub counts: Sheet,
    pub chains: Sheet,
    pub deltas: Sheet,
}

/// Running totals that only the kernel writes.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Tallies {
    /// The target's samples that reached the program.
    pub reached: u64,
    /// Samples lost because the count sheet was full.
    pub counts_full: u64,
    /// Samples lost because the chain sheet was full.
    pub chains_full: u64,
    /// Samples lost because their thread had no room in `THREADS`.
    pub threads_full: u64,
    /// Samples lost because they came while the stack of a wait was being walked.
    pub walker_busy: u64,
    /// New threads of the target that had no room in `THREADS`.
    pub threads_missed: u64,
    /// Readings of `task_struct` counters put off until later because the delta sheet was full.
    pub readings_deferred: u64,
    /// Readings lost for good because the delta sheet was full.
    pub readings_lost: u64,
}

/// One CPU's shared state. Its size is a multiple of the cache line.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Cpu {
    /// How many of our programs are running on this CPU: a sample can interrupt a hook.
    pub busy: u64,
    pub sides: [Sheets; 2],
    pub tallies: Tallies,
    /// Stack copies requested so far, and how many the collector allows so far.
    pub copies: u64,
    pub copy_limit: u64,
    /// The last [`Count::copy`] of each event.
    pub copy_numbers: [u32; MAX_EVENTS],
    pub padding: [u64; 4],
}

const _: () = assert!(size_of::<Cpu>().is_multiple_of(64));

/// The samples of one (interval, thread, stack, event).
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub struct Count {
    /// Monotonic time of the first sample. It selects the interval and the process's mappings.
    pub time: u64,
    /// Hash of the callers. Their addresses come once, in the chain sheet, as the words
    /// `[hash, length, innermost caller, ..., outermost caller]`.
    pub chain: u64,
    pub leaf: u64,
    /// Sum of the samples' periods.
    pub weight: u64,
    pub pid: u32,
    pub tid: u32,
    pub samples: u32,
    /// If not 0, the kernel also wrote a copy of the stack: this event's nth on this CPU, or for
    /// a wait the number in the copy.
    pub copy: u32,
    pub event: u32,
    /// An [`Ending`](crate::unwind::Ending).
    pub ending: u32,
    /// The id of the thread's region, or 0.
    pub region: u32,
    pub reserved: u32,
}

/// What some counters advanced by in one (interval, thread).
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub struct Delta {
    /// Monotonic time of the first reading.
    pub time: u64,
    /// For [`Delta::TASK`]: run time, page faults and context switches. For a perf counter: its
    /// value, enabled time and running time.
    pub values: [u64; 3],
    pub pid: u32,
    pub tid: u32,
    /// [`Delta::TASK`], [`Delta::VISIT`] or the index of a perf counter.
    pub source: u32,
    /// The ids of the thread's user and its version 2 cgroup. The cgroup is 0 if they are unknown.
    pub user: u32,
    pub cgroup: u64,
    pub region: u32,
    pub reserved: u32,
}

impl Delta {
    pub const TASK: u32 = 0xff;
    /// Its first value counts how often the thread began its region.
    pub const VISIT: u32 = 0xfe;
}

/// A process's executable mappings, as the collector last published them. The key is its pid.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Space {
    /// The collector had seen every `exec` before this time, so a later image must not use this.
    pub as_of: u64,
    /// Unique among all spaces ever published; it keys the rule cache.
    pub generation: u32,
    /// The slice of `MAPPINGS`, sorted by address.
    pub first: u32,
    pub count: u32,
    /// Whether a failed walk is worth a stack copy. 0 once copies have stopped helping.
    pub retry: u32,
    pub python: python::Layout,
}

/// An executable mapping.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Mapping {
    pub start: u64,
    pub end: u64,
    /// File offset of `start`.
    pub offset: u64,
    /// Index of the file's table in `TABLES`, in 32-bit words, or one of the constants below.
    pub table: u32,
    pub reserved: u32,
}

impl Mapping {
    /// The table isn't loaded yet.
    pub const LOADING: u32 = u32::MAX;
    /// The code has no table: follow frame pointers.
    pub const NO_TABLE: u32 = u32::MAX - 1;
    /// The table didn't fit under the memory cap.
    pub const NO_ROOM: u32 = u32::MAX - 2;
}

/// Words in an entry of `TABLES`. Entries of one word would each be padded to 8 bytes.
pub const TABLE_BLOCK: usize = 1024;

/// What is kept for each thread of the target.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Thread {
    /// Ids in the collector's PID namespace.
    pub pid: u32,
    pub tid: u32,
    /// Not 0 in the command until its `exec`.
    pub waiting: u64,
    /// The address space after the last `exec`. While the task has another, it is in the middle of
    /// `exec` or `exit`, and its saved user registers mean nothing.
    pub mm: u64,
    /// When the process last began a new image, or 0 if that was before the recording.
    pub image_time: u64,
    /// The time and the counters of the last reading.
    pub read_time: u64,
    pub runtime: Runtime,
    pub faults: u64,
    pub switches: u64,
    /// The scheduler's clock at its last update of the thread, less the thread's CPU time. It changes
    /// whenever the thread gets a CPU. `switches` can't tell that: it counts departures.
    pub absence: u64,
    /// As in a [`Delta`], from when it was last seen running.
    pub cgroup: u64,
    pub user: u32,
    pub region: u32,
    /// The address of its `PyThreadState`, when it was last found.
    pub python_state: u64,
    pub wait: Wait,
}

impl Thread {
    /// The part of its wait from `start` to `end`.
    #[inline(always)]
    pub fn wait_count(&self, event: u32, start: u64, end: u64) -> Count {
        let (Self { pid, tid, region, .. }, WaitStack { chain, leaf, ending, copy }) =
            (*self, self.wait.stack);
        Count {
            time: start,
            chain,
            leaf,
            weight: end - start,
            pid,
            tid,
            samples: 1,
            copy,
            event,
            ending,
            region,
            reserved: 0,
        }
    }
}

/// A thread's present time off its CPU.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Wait {
    /// When it began, or 0 while the thread runs.
    pub since: u64,
    /// When the thread became ready to run, or 0 while it is blocked.
    pub woken: u64,
    pub stack: WaitStack,
}

impl Wait {
    #[inline(always)]
    pub fn blocked_until(&self, since: u64, now: u64) -> u64 {
        if self.woken == 0 { now } else { self.woken.min(now).max(since) }
    }
}

/// As in a [`Count`].
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct WaitStack {
    pub chain: u64,
    pub leaf: u64,
    pub ending: u32,
    pub copy: u32,
}

impl WaitStack {
    /// The `copy` of a wait that began before the recording. The collector takes that one itself.
    pub const ADOPTED: u32 = u32::MAX;
}
