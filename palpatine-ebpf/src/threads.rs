//! Which threads belong to the target, and what is kept for each.

use aya_ebpf::bindings::BPF_NOEXIST;
use palpatine_common::config::target;
use palpatine_common::runtime::Runtime;

use crate::maps::{ROOTS, THREADS, config};
use crate::task::{self, Other, Task};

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
    /// As in a [`Delta`](palpatine_common::maps::Delta), from when it was last seen running.
    pub cgroup: u64,
    pub user: u64,
}

/// What [`admit`] did.
#[derive(PartialEq)]
pub enum Admission {
    Admitted,
    Outside,
    NoRoom,
}

#[inline(always)]
pub fn get(task: u64) -> Option<&'static mut Thread> {
    // SAFETY: entries are preallocated, so the memory stays valid. Only the thread's own CPU writes
    // to an entry, but for the sweeps, which run while the samplers are off.
    THREADS.get_ptr_mut(task).map(|thread| unsafe { &mut *thread })
}

/// Whether the task is still in the target. Only a cgroup can be left.
#[inline(always)]
pub fn stays(task: u64) -> bool {
    if config!(target) == target::CGROUP && !task::in_cgroup(task) {
        forget(task);
        return false;
    }
    true
}

#[inline(always)]
pub fn forget(task: u64) {
    // It fails for tasks outside the target, which have no entry.
    let _ = THREADS.remove(task);
}

#[inline(always)]
pub fn is_root(task: u64) -> bool {
    ROOTS.get_ptr(task::pid(task)).is_some()
}

/// Whether the target is defined by where a task is, not by who started it.
#[inline(always)]
pub fn target_is_a_place() -> bool {
    config!(target) >= target::CGROUP
}

/// Starts to follow a task, counting from its present usage.
#[inline(never)]
pub fn admit(task: u64, now: u64, image_time: u64, waiting: bool) -> Admission {
    let tid = task::tid(task);
    if tid == 0 {
        return Admission::Outside;
    }
    let usage = Other(task).usage();
    let thread = Thread {
        pid: task::pid(task),
        tid,
        waiting: u64::from(waiting),
        mm: Other(task).mm(),
        image_time,
        read_time: now,
        runtime: Runtime::new(usage.runtime),
        faults: usage.faults,
        switches: usage.switches, cgroup: 0, user: 0,
    };
    match THREADS.insert(task, &thread, u64::from(BPF_NOEXIST)) {
        Ok(()) => Admission::Admitted,
        // Another CPU got there first.
        Err(_) if get(task).is_some() => Admission::Admitted,
        Err(_) => Admission::NoRoom,
    }
}
