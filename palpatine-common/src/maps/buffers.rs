//! The double buffers in which the kernel programs aggregate.
//!
//! Each CPU writes to its own [`Buffer`]s: slices of three arrays that the collector has mapped
//! into its memory. There are two sides of each. The collector flips [`Control::side`], waits for
//! [`Cpu::busy`] to pass through 0, and then owns the idle side.

use bytemuck::{Pod, Zeroable};

use crate::config::MAX_EVENTS;

/// What the collector can change while the programs run.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Control {
    /// Monotonic time of the recording's time 0. For a command, the `exec` hook sets it.
    pub origin: u64,
    /// While 0, samples are ignored and counters only move their baselines.
    pub enabled: u64,
    /// The side of the buffers that the kernel writes to.
    pub side: u64,
    /// For each side, the seed of chain hashes. A new seed makes the kernel send each chain again,
    /// which lets the collector forget the ones it holds.
    pub seeds: [u64; 2],
    /// Counts that began before this time take no more samples, as their addresses may have
    /// changed meaning.
    pub barrier: u64,
    /// The first event's samples get a snapshot from this time on, for `burst_length` nanoseconds.
    pub burst_start: u64,
    pub burst_length: u64,
    /// Each event's fixed period, or 0 where the kernel adjusts it. The program's context keeps
    /// the old period after `PERF_EVENT_IOC_PERIOD`.
    pub periods: [u64; MAX_EVENTS],
}

/// One CPU's slice of an array, in entries.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Buffer {
    /// The index of its first entry in the array.
    pub start: u32,
    pub capacity: u32,
    /// How many entries were written since the collector last drained it.
    pub used: u32,
}

/// One side of one CPU.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Buffers {
    /// Of [`Count`]s.
    pub counts: Buffer,
    /// Of the words that [`Count::chain`] describes.
    pub chains: Buffer,
    /// Of [`Delta`]s.
    pub deltas: Buffer,
}

/// Running totals that only the kernel writes.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Tallies {
    /// The target's samples that reached the program.
    pub reached: u64,
    /// Samples lost because the count buffer was full.
    pub counts_full: u64,
    /// Samples lost because the chain buffer was full.
    pub chains_full: u64,
    /// Samples lost because their thread had no room in `THREADS`.
    pub threads_full: u64,
    /// Samples lost because they came while the stack of a wait was being walked.
    pub walker_busy: u64,
    /// New threads of the target that had no room in `THREADS`.
    pub threads_missed: u64,
    /// Readings of `task_struct` counters put off until later because the delta buffer was full.
    pub readings_deferred: u64,
    /// Readings lost for good because the delta buffer was full.
    pub readings_lost: u64,
    /// Samples whose stacks had more frames in the kernel than are taken.
    pub kernel_stacks_cut: u64,
    /// Regions that count as part of the one around them, or as none, for want of room.
    pub regions_missed: u64,
    /// Last readings of threads that went to their main thread, because the delta buffer was filling up.
    pub endings_joined: u64,
    /// Changes of resident memory that were lost because the delta buffer was full.
    pub memory_changes_lost: u64,
    /// Calls that submitted transfers in a batch, which aren't recorded.
    pub submissions: u64,
}

/// One CPU's shared state. Its size is a multiple of the cache line.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Cpu {
    /// How many of our programs are running on this CPU: a sample can interrupt a hook.
    pub busy: u64,
    pub sides: [Buffers; 2],
    pub tallies: Tallies,
    /// The stack copies that this CPU has asked for so far.
    pub copies: u64,
    /// How far the collector lets `copies` rise. It keeps the ring of copies from overflowing.
    pub copy_limit: u64,
    /// The last [`Count::copy`] of each event.
    pub copy_numbers: [u32; MAX_EVENTS],
    pub padding: [u64; 7],
}

const _: () = assert!(size_of::<Cpu>().is_multiple_of(64));

/// What a sample or a delta knows of its thread besides the stack, as ids that notes explain.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Pod, Zeroable)]
#[repr(C)]
pub struct Attributes {
    /// The innermost region that the thread is in, or 0.
    pub region: u32,
    /// The file of a transfer or the cause of a wait, or 0.
    pub subject: u32,
}

impl Attributes {
    /// Those of a thread that has none.
    pub const NONE: Self = Self { region: 0, subject: 0 };

    /// All attributes in one number, to hash and to compare without a branch for each.
    #[inline(always)]
    pub const fn bits(self) -> u64 {
        (self.subject as u64) << 32 | self.region as u64
    }
}

/// The samples of one event that share their interval, thread, attributes and stack.
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub struct Count {
    /// Monotonic time of the first sample. It selects the interval and the process's mappings.
    pub time: u64,
    /// Hash of the callers. Their addresses come once, in the chain buffer, as the words
    /// `[hash, length, innermost caller, ..., outermost caller]`.
    pub chain: u64,
    /// The instruction that the event blames.
    pub leaf: u64,
    /// Sum of the samples' periods.
    pub weight: u64,
    pub pid: u32,
    pub tid: u32,
    pub samples: u32,
    /// If not 0, the kernel also wrote a copy of the stack: this event's nth on this CPU, or for
    /// a wait the number in the copy.
    pub copy: u32,
    /// The event's index in the recording.
    pub event: u32,
    /// An [`Ending`](crate::unwind::Ending).
    pub ending: u32,
    pub attributes: Attributes,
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
    /// One of this type's constants, or the index of a perf counter.
    pub source: u32,
    /// The thread's user id. It is known only if `cgroup` is.
    pub user: u32,
    /// The id of the thread's version 2 cgroup, or 0 if it is unknown.
    pub cgroup: u64,
    pub attributes: Attributes,
}

impl Delta {
    /// The source of the counters that the kernel keeps in `task_struct`.
    pub const TASK: u32 = 0xff;
    /// The source whose first value counts how often the thread began its region.
    pub const VISIT: u32 = 0xfe;
    /// The bytes that the thread read, and those that it wrote.
    pub const TRANSFERS: u32 = 0xfd;
    /// How often it synced the file that is its subject.
    pub const SYNCS: u32 = 0xfc;
    /// No gains, but the resident bytes of its process: the last reading, and the highest.
    pub const RESIDENT: u32 = 0xfb;

    // Changes of resident memory. Each has a delta of its own.

    /// At an address, so many bytes became resident, spread over so many. A count with the same
    /// thread and time has the stack. The address is odd unless the memory is anonymous.
    pub const GROWTH: u32 = 0xf0;
    /// From an address on, so many bytes were given back, at that time.
    pub const RELEASE: u32 = 0xf1;
    /// From an address on, so many bytes were moved to that address.
    pub const MOVE: u32 = 0xf2;
    /// The heap now ends at an address.
    pub const BREAK: u32 = 0xf3;
    /// The process's resident bytes have fallen to so many, of which so many are anonymous.
    pub const FALL: u32 = 0xf4;
}
