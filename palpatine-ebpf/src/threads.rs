//! Which threads belong to the target, and what is kept for each.

use aya_ebpf::bindings::BPF_NOEXIST;
use aya_ebpf::macros::map;
use aya_ebpf::maps::PerCpuArray;
use palpatine_common::config::target;
use palpatine_common::cpu_time::CpuTime;
use palpatine_common::maps::Thread;

use crate::maps::{ROOTS, THREADS, config, local};
use crate::task::{self, AnyTask, Task};
use crate::verifier::slot;
use crate::{region_stack, resident};

/// The programs that call [`admit`]. One may interrupt another, but not itself.
pub enum Admitter {
    Sampler,
    Fork,
    Exec,
    Sweep,
}

/// Where each [`Admitter`] makes an entry, for which the BPF stack has no room. The fields that
/// [`admit`] doesn't set stay 0.
#[map]
static DRAFTS: PerCpuArray<[Thread; 4]> = PerCpuArray::with_max_entries(1, 0);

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
pub fn admit(by: Admitter, task: u64, now: u64, image_time: u64, before_exec: bool) -> Admission {
    let tid = task::tid(task);
    let Some(drafts) = local(&DRAFTS).filter(|_| tid != 0) else { return Admission::Outside };
    let may_be_in_call = matches!(by, Admitter::Sweep);
    let thread = slot(drafts, by as u64);
    let usage = AnyTask(task).usage();
    thread.pid = task::pid(task);
    thread.tid = tid;
    thread.before_exec = before_exec.into();
    thread.mm = AnyTask(task).mm();
    thread.image_time = image_time;
    thread.read_time = now;
    thread.cpu_time = CpuTime::new(usage.cpu_time);
    thread.faults = usage.faults;
    thread.switches = usage.switches;
    thread.transferred = usage.transferred;
    thread.time_off_cpu = usage.time_off_cpu;
    thread.call_start = if may_be_in_call { 0 } else { Thread::IN_NO_CALL };
    thread.paging = resident::paging_from_now(thread.mm);
    #[expect(clippy::needless_borrows_for_generic_args, reason = "a copy takes BPF stack")]
    match THREADS.insert(task, &*thread, u64::from(BPF_NOEXIST)) {
        Ok(()) => Admission::Admitted,
        // Another CPU got there first.
        Err(_) if get(task).is_some() => Admission::Admitted,
        Err(_) => Admission::NoRoom,
    }
}
