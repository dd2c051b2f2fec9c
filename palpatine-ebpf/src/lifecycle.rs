//! The programs that follow threads through their lives.

use aya_ebpf::macros::raw_tracepoint;
use aya_ebpf::programs::RawTracePointContext;
use aya_log_ebpf::{debug, warn};
use palpatine_common::config::target;
use palpatine_common::maps::{Attributes, Thread};

use crate::buffers::BufferGuard;
use crate::counters::{book_in_account, book_perf_counters, book_usage, open_account};
use crate::maps::config;
use crate::sources::{io, waits};
use crate::task::{self, AnyTask, CurrentTask, Task};
use crate::threads::{self, Admission, Admitter};
use crate::verifier::untyped;
use crate::{region_stack, resident};

/// `sched_process_fork`, which new threads pass through too.
#[raw_tracepoint]
fn on_fork(context: RawTracePointContext) -> u32 {
    let parent: u64 = context.arg(0);
    let child: u64 = context.arg(1);
    // In case the last task at this address missed its `sched_process_free`.
    threads::forget(child);
    let followed = threads::get(parent);
    // The command is a child of the collector, which is a root but isn't followed itself.
    let launched = config!(target) == target::COMMAND && followed.is_none();
    let wanted = match config!(target) {
        target::COMMAND if launched => threads::is_root(parent) && !threads::is_root(child),
        target::COMMAND => true,
        target::PROCESSES => followed.is_some() || threads::is_root(parent),
        _ => threads::is_still_target(child),
    };
    if wanted && let Some(buffers) = BufferGuard::acquire() {
        // A new thread shares its process's image, and a new process begins its own.
        let image_time = match followed {
            Some(parent) if parent.pid == task::pid(child) => parent.image_time,
            _ => buffers.now,
        };
        if threads::admit(Admitter::Fork, child, buffers.now, image_time, launched)
            == Admission::NoRoom
        {
            // Before the start, the first sweep is still to count those that it can find.
            let is_ours_to_count = buffers.is_enabled() || config!(target) == target::COMMAND;
            buffers.cpu.tallies.threads_missed += u64::from(is_ours_to_count);
            warn!(&context, "no room to follow thread {}", task::tid(child));
        } else if buffers.is_enabled() {
            waits::start_first_wait(child, buffers.now);
        }
    }
    0
}

/// `sched_process_exec`.
#[raw_tracepoint]
fn on_exec(context: RawTracePointContext) -> u32 {
    let task = CurrentTask::get();
    let address: u64 = context.arg(0);
    if !threads::is_still_target(address) {
        return 0;
    }
    let Some(mut buffers) = BufferGuard::acquire() else { return 0 };
    let now = buffers.now;
    if config!(target) == target::CGROUP && threads::get(address).is_none() {
        threads::admit(Admitter::Exec, address, now, now, false);
    }
    let Some(thread) = threads::get(address) else { return 0 };
    book_usage(&mut buffers, thread, &task.usage(), now, true);
    book_perf_counters(&mut buffers, address, Some(thread), address);
    // The command's `exec` is the recording's time 0.
    if thread.before_exec != 0 && buffers.control.origin == 0 {
        buffers.control.origin = now;
    }
    // A thread that calls `exec` takes over the id of its leader.
    thread.tid = thread.pid;
    thread.before_exec = 0;
    thread.mm = task.mm();
    thread.image_time = now;
    thread.attributes = Attributes::NONE;
    thread.resident = 0;
    thread.paging = resident::paging_from_now(task::field(address, config!(offsets.task_mm)));
    region_stack::forget(address);
    debug!(&context, "process {} starts a new image", thread.pid);
    0
}

/// `sched_process_exit`. The task may go on to tear down its memory, so it stays followed.
#[raw_tracepoint]
fn on_exit(context: RawTracePointContext) -> u32 {
    let address: u64 = context.arg(0);
    if let Some(thread) = threads::get(address)
        && threads::is_still_target(address)
        && let Some(mut buffers) = BufferGuard::acquire()
    {
        let now = buffers.now;
        let own_tid = thread.tid;
        join_leader_if_crowded(&mut buffers, thread);
        book_usage(&mut buffers, thread, &CurrentTask::get().usage(), now, true);
        book_perf_counters(&mut buffers, address, Some(thread), address);
        thread.tid = own_tid;
    }
    0
}

/// When thousands of threads end at once, the collector gets no CPU to drain an entry for each. What
/// they have used since their last samples then goes to their main thread, so that totals stay exact.
#[inline(always)]
fn join_leader_if_crowded(buffers: &mut BufferGuard, thread: &mut Thread) {
    if buffers.is_short_of_deltas() && thread.tid != thread.pid {
        thread.tid = thread.pid;
        buffers.cpu.tallies.endings_joined += 1;
    }
}

/// `sched_process_free`: the task's counters are final.
#[raw_tracepoint]
fn on_free(context: RawTracePointContext) -> u32 {
    let task = AnyTask(context.arg(0));
    let Some(thread) = threads::get(task.0) else { return 0 };
    if let Some(mut buffers) = BufferGuard::acquire() {
        // A zombie can linger for hours, so book the rest at the time of its exit.
        let time = thread.read_time;
        join_leader_if_crowded(&mut buffers, thread);
        if !book_usage(&mut buffers, thread, &task.usage(), time, false) {
            buffers.cpu.tallies.readings_lost += 1;
        }
    }
    threads::forget(task.0);
    0
}

/// `sched_switch`. It is attached only when there are perf counters to split between threads.
#[raw_tracepoint]
fn on_switch(context: RawTracePointContext) -> u32 {
    let previous: u64 = context.arg(1);
    let next: u64 = context.arg(2);
    if book_in_account(previous, next) {
        return 0;
    }
    let thread = threads::get(previous);
    if (thread.is_some() || threads::get(next).is_some())
        && let Some(mut buffers) = BufferGuard::acquire()
    {
        book_perf_counters(&mut buffers, previous, thread.as_deref(), next);
        if let Some(thread) = thread {
            open_account(&buffers, previous, thread);
        }
    }
    0
}

/// `struct bpf_iter__task`.
#[repr(C)]
struct Visit {
    meta: u64,
    task: u64,
}

/// Visits every task of the collector's PID namespace. At the start it finds the target's threads
/// and takes their baselines; at the end it books what they used since their last sample.
#[unsafe(no_mangle)]
#[unsafe(link_section = "iter/task")]
extern "C" fn sweep(visit: &Visit) -> u32 {
    if visit.task == 0 {
        return 0;
    }
    let task = AnyTask(untyped(visit.task));
    if !threads::is_still_target(task.0) {
        return 0;
    }
    let Some(mut buffers) = BufferGuard::acquire() else { return 0 };
    let now = buffers.now;
    if let Some(thread) = threads::get(task.0) {
        book_usage(&mut buffers, thread, &task.usage(), now, false);
        if buffers.is_enabled() {
            waits::adopt(thread, task, now);
        } else {
            thread.paging = resident::paging_from_now(thread.mm);
        }
        return 0;
    }
    let is_wanted = threads::target_is_cgroup_or_machine()
        || config!(target) == target::PROCESSES && threads::is_root(task.0);
    if is_wanted && threads::admit(Admitter::Sweep, task.0, now, 0, false) == Admission::NoRoom {
        // Later sweeps only meet those that the first one or the hook on forks has counted.
        buffers.cpu.tallies.threads_missed += u64::from(!buffers.is_enabled());
    }
    if let Some(thread) = threads::get(task.0) {
        io::adopt(thread, CurrentTask(visit.task as *mut u8));
    }
    0
}
