//! The kernel's helper functions that can't be misused, as safe functions.

use aya_ebpf::EbpfContext;
use aya_ebpf::helpers::generated::{
    bpf_get_attach_cookie, bpf_get_current_cgroup_id, bpf_get_current_task,
    bpf_get_current_uid_gid, bpf_get_prandom_u32, bpf_get_smp_processor_id, bpf_jiffies64,
    bpf_ktime_get_ns,
};

/// The address of the running task's `task_struct`, as a plain number.
#[inline(always)]
pub fn current_task() -> u64 {
    // SAFETY: the helper has no preconditions.
    unsafe { bpf_get_current_task() }
}

#[inline(always)]
pub fn current_cpu() -> u32 {
    // SAFETY: the helper has no preconditions.
    unsafe { bpf_get_smp_processor_id() }
}

/// The id of the running task's version 2 cgroup.
#[inline(always)]
pub fn current_cgroup() -> u64 {
    // SAFETY: the helper has no preconditions.
    unsafe { bpf_get_current_cgroup_id() }
}

/// The running task's real user id.
#[inline(always)]
pub fn current_user() -> u32 {
    // SAFETY: the helper has no preconditions. The group is in the upper half.
    unsafe { bpf_get_current_uid_gid() as u32 }
}

/// `CLOCK_MONOTONIC` in nanoseconds, which is also the clock of the collector's perf records.
#[inline(always)]
pub fn now() -> u64 {
    // SAFETY: the helper has no preconditions.
    unsafe { bpf_ktime_get_ns() }
}

/// The number that the collector gave when it attached the running program.
#[inline(always)]
pub fn attach_cookie(context: &impl EbpfContext) -> u64 {
    // SAFETY: the pointer is the program's own context.
    unsafe { bpf_get_attach_cookie(context.as_ptr()) }
}

/// The number of the scheduler's present tick. It is far cheaper to read than the time.
#[inline(always)]
pub fn tick() -> u64 {
    // SAFETY: the helper has no preconditions.
    unsafe { bpf_jiffies64() }
}

#[inline(always)]
pub fn random() -> u32 {
    // SAFETY: the helper has no preconditions.
    unsafe { bpf_get_prandom_u32() }
}
