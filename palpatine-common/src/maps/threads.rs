//! What the kernel programs keep for each thread of the target.

use bytemuck::{Pod, Zeroable};

use super::{Attributes, Count};
use crate::cpu_time::CpuTime;

/// An entry of `THREADS`.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Thread {
    /// The process's id in the collector's PID namespace.
    pub pid: u32,
    /// The thread's id in the collector's PID namespace.
    pub tid: u32,
    /// Not 0 in the command until its `exec`. Until then it runs palpatine's code, and isn't recorded.
    pub before_exec: u64,
    /// The address space after the last `exec`. While the task has another, it is in the middle of
    /// `exec` or `exit`, and its saved user registers mean nothing.
    pub mm: u64,
    /// When the process last began a new image, or 0 if that was before the recording.
    pub image_time: u64,
    /// When `cpu_time`, `faults` and `switches` were last read.
    pub read_time: u64,
    pub cpu_time: CpuTime,
    /// Minor and major page faults together.
    pub faults: u64,
    /// Voluntary and involuntary context switches together.
    pub switches: u64,
    /// The bytes that it has read and written, as far as they are booked.
    pub transferred: [u64; 2],
    /// The scheduler's clock at its last update of the thread, less the thread's CPU time. It changes
    /// whenever the thread gets a CPU. `switches` can't tell that: it counts departures.
    pub time_off_cpu: u64,
    /// The id of its version 2 cgroup when it was last seen running, or 0 if that is unknown.
    pub cgroup: u64,
    /// Its user id at that time.
    pub user: u32,
    /// The resident pages of its process, as it last booked them.
    pub resident: u32,
    /// What its samples carry at present.
    pub attributes: Attributes,
    /// Whatever its runtime's walker wants to remember, such as the address of a `PyThreadState`.
    pub runtime_state: u64,
    /// When its present read, write or sync began, 0 if that is unknown, or [`Self::IN_NO_CALL`].
    pub call_start: u64,
    pub wait: Wait,
    pub paging: Paging,
}

/// What sampling resident memory needs to remember. Sizes are in pages.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Paging {
    /// When the thread's present fault or call first changed its resident memory, or 0.
    pub changed: u64,
    /// Its faults since its last sample that made something resident.
    pub pending: u32,
    /// At this many it takes the next sample.
    pub threshold: u32,
    /// In a main thread: how much of the process's resident memory samples have accounted for.
    pub booked: u32,
    /// In a main thread: the kernel's count when `booked` last changed.
    pub counted: u32,
    /// In a main thread: how much of what the process began with it may yet copy by writing to it.
    pub inherited: u32,
    /// Not 0 if the kernel has allocated a page in the thread's present fault.
    pub has_allocated: u16,
    /// Not 0 if the memory that the thread last changed is a file's or shared, and not anonymous.
    pub is_shared: u16,
}

impl Thread {
    /// The `call_start` of a thread that is known to have begun no such call since its last.
    pub const IN_NO_CALL: u64 = u64::MAX;

    /// The part of its present wait from `start` to `end`, as one sample of `event`.
    #[inline(always)]
    pub fn wait_count(&self, event: u32, subject: u32, start: u64, end: u64) -> Count {
        let HookStack { chain, leaf, ending, copy } = self.wait.stack;
        Count {
            time: start,
            chain,
            leaf,
            weight: end - start,
            pid: self.pid,
            tid: self.tid,
            samples: 1,
            copy,
            event,
            ending,
            attributes: Attributes { subject, ..self.attributes },
        }
    }
}

/// A thread's present time off its CPU. It is first blocked, and then on the run queue.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Wait {
    /// When it began, or 0 while the thread runs.
    pub since: u64,
    /// When the thread became ready to run, or 0 while it is blocked.
    pub woken: u64,
    /// A hash of where `stack` was walked, or 0 if it isn't worth using again.
    pub place: u64,
    pub stack: HookStack,
    /// The address of the futex that it waits for, or 0.
    pub futex: u64,
    /// One of [`wait_kind`](crate::subjects::wait_kind).
    pub kind: u32,
    /// The id of the note that explains its blocked part.
    pub subject: u32,
}

impl Wait {
    /// The end of the blocked part of a wait from `since` to `now`. Another CPU sets `woken`, so
    /// that may lie a little outside.
    #[inline(always)]
    pub fn blocked_until(&self, since: u64, now: u64) -> u64 {
        if self.woken == 0 { now } else { self.woken.min(now).max(since) }
    }
}

/// The stack at which a hook found a thread, as when it left its CPU. The fields are those of a [`Count`].
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct HookStack {
    pub chain: u64,
    pub leaf: u64,
    pub ending: u32,
    pub copy: u32,
}

impl HookStack {
    /// The `copy` of a wait that began before the recording. The collector reads that stack itself.
    pub const ADOPTED: u32 = u32::MAX;
}
