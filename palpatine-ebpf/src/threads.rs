//! Which threads belong to the target, and what is kept for each.

use aya_ebpf::bindings::BPF_NOEXIST;
use palpatine_common::config::target;
use palpatine_common::maps::{Thread, Wait, WaitStack};
use palpatine_common::runtime::Runtime;

use crate::maps::{ROOTS, THREADS, config};
use crate::task::{self, Other, Task};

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
    crate::regions::forget(task);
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
        switches: usage.switches,
        absence: usage.absence,
        cgroup: 0,
        user: 0,
        region: 0,
        python_state: 0,
        wait: Wait {
            since: 0,
            woken: 0,
            stack: WaitStack { chain: 0, leaf: 0, ending: 0, copy: 0 },
        },
    };
    #[expect(clippy::needless_borrows_for_generic_args, reason = "a copy takes BPF stack")]
    match THREADS.insert(task, &thread, u64::from(BPF_NOEXIST)) {
        Ok(()) => Admission::Admitted,
        // Another CPU got there first.
        Err(_) if get(task).is_some() => Admission::Admitted,
        Err(_) => Admission::NoRoom,
    }
}
