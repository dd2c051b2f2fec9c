//! Which threads belong to the target, and what is kept for each.

use aya_ebpf::bindings::BPF_NOEXIST;
use palpatine_common::config::target;
use palpatine_common::cpu_time::CpuTime;
use palpatine_common::maps::{Attributes, Thread, Wait, WaitStack};

use crate::maps::{ROOTS, THREADS, config};
use crate::task::{self, AnyTask, Task};
use crate::{region_stack, resident};

/// What [`admit`] did.
#[derive(PartialEq)]
pub enum Admission {
    Admitted,
    /// The task has no id in the collector's PID namespace.
    Outside,
    /// `THREADS` is full.
    NoRoom,
}

/// The entry of the task at this address, if it is one of the target's.
#[inline(always)]
pub fn get(task: u64) -> Option<&'static mut Thread> {
    // SAFETY: the entry's memory outlasts this program. Only the thread's own CPU writes
    // to an entry, but for the sweeps, which run while the samplers are off.
    THREADS.get_ptr_mut(task).map(|thread| unsafe { &mut *thread })
}

/// False for a task outside the target cgroup, which is then forgotten. No other target can be left.
#[inline(always)]
pub fn is_still_target(task: u64) -> bool {
    if config!(target) == target::CGROUP && !task::in_cgroup(task) {
        forget(task);
        return false;
    }
    true
}

/// Stops following a task.
#[inline(always)]
pub fn forget(task: u64) {
    // It fails for tasks outside the target, which have no entry.
    let _ = THREADS.remove(task);
    region_stack::forget(task);
}

/// Whether the task's process is one that the target grows from.
#[inline(always)]
pub fn is_root(task: u64) -> bool {
    ROOTS.get_ptr(task::pid(task)).is_some()
}

/// Whether the target is defined by where a task is, not by who started it.
#[inline(always)]
pub fn target_is_cgroup_or_machine() -> bool {
    config!(target) >= target::CGROUP
}

/// Starts to follow a task, counting from its present usage.
#[inline(never)]
pub fn admit(task: u64, now: u64, image_time: u64, before_exec: bool) -> Admission {
    let tid = task::tid(task);
    if tid == 0 {
        return Admission::Outside;
    }
    let usage = AnyTask(task).usage();
    let mm = AnyTask(task).mm();
    let thread = Thread {
        pid: task::pid(task),
        tid,
        before_exec: before_exec.into(),
        mm,
        image_time,
        read_time: now,
        cpu_time: CpuTime::new(usage.cpu_time),
        faults: usage.faults,
        switches: usage.switches,
        transferred: usage.transferred,
        time_off_cpu: usage.time_off_cpu,
        cgroup: 0,
        user: 0,
        resident: 0,
        attributes: Attributes::NONE,
        runtime_state: 0,
        call_start: 0,
        wait: Wait {
            since: 0,
            woken: 0,
            place: 0,
            stack: WaitStack { chain: 0, leaf: 0, ending: 0, copy: 0 },
            futex: 0,
            kind: 0,
            subject: 0,
        },
        paging: resident::paging_from_now(mm),
    };
    #[expect(clippy::needless_borrows_for_generic_args, reason = "a copy takes BPF stack")]
    match THREADS.insert(task, &thread, u64::from(BPF_NOEXIST)) {
        Ok(()) => Admission::Admitted,
        // Another CPU got there first.
        Err(_) if get(task).is_some() => Admission::Admitted,
        Err(_) => Admission::NoRoom,
    }
}
