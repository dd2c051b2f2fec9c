//! The programs that follow threads through their lives.

use aya_ebpf::macros::raw_tracepoint;
use aya_ebpf::programs::RawTracePointContext;
use aya_log_ebpf::{debug, warn};
use palpatine_common::config::target;

use crate::counters::{settle_perf, settle_usage};
use crate::maps::config;
use crate::sheets::Pen;
use crate::task::{self, Current, Other, Task};
use crate::threads::{self, Admission};
use crate::verifier::untyped;

/// `sched_process_fork`, which new threads pass through too.
#[raw_tracepoint]
fn on_fork(context: RawTracePointContext) -> u32 {
    let (parent, child): (u64, u64) = (context.arg(0), context.arg(1));
    // In case the last task at this address missed its `sched_process_free`.
    threads::forget(child);
    let followed = threads::get(parent);
    let launched = config!(target) == target::COMMAND && followed.is_none();
    let wanted = match config!(target) {
        target::COMMAND if launched => threads::is_root(parent) && !threads::is_root(child),
        target::COMMAND => true,
        target::PROCESSES => followed.is_some() || threads::is_root(parent),
        _ => threads::stays(child),
    };
    if wanted && let Some(pen) = Pen::take() {
        let image_time = match followed {
            Some(parent) if parent.pid == task::pid(child) => parent.image_time,
            _ => pen.now,
        };
        if threads::admit(child, pen.now, image_time, launched) == Admission::NoRoom {
            pen.cpu.tallies.threads_missed += 1;
            warn!(&context, "no room to follow thread {}", task::tid(child));
        } else if pen.enabled() {
            crate::waits::greet(child, pen.now);
        }
    }
    0
}

/// `sched_process_exec`.
#[raw_tracepoint]
fn on_exec(context: RawTracePointContext) -> u32 {
    let task = Current::get();
    let address: u64 = context.arg(0);
    if !threads::stays(address) {
        return 0;
    }
    let Some(mut pen) = Pen::take() else { return 0 };
    let now = pen.now;
    if config!(target) == target::CGROUP && threads::get(address).is_none() {
        threads::admit(address, now, now, false);
    }
    let Some(thread) = threads::get(address) else { return 0 };
    settle_usage(&mut pen, thread, &task.usage(), now, true);
    settle_perf(&mut pen, address, Some(thread), address);
    if thread.waiting != 0 && pen.control.origin == 0 {
        pen.control.origin = now;
    }
    // A thread that calls `exec` takes over the id of its leader.
    thread.tid = thread.pid;
    thread.waiting = 0;
    thread.mm = task.mm();
    thread.image_time = now;
    thread.region = 0;
    crate::regions::forget(address);
    debug!(&context, "process {} starts a new image", thread.pid);
    0
}

/// `sched_process_exit`. The task may go on to tear down its memory, so it stays followed.
#[raw_tracepoint]
fn on_exit(context: RawTracePointContext) -> u32 {
    let address: u64 = context.arg(0);
    if let Some(thread) = threads::get(address)
        && threads::stays(address)
        && let Some(mut pen) = Pen::take()
    {
        let now = pen.now;
        settle_usage(&mut pen, thread, &Current::get().usage(), now, true);
        settle_perf(&mut pen, address, Some(thread), address);
    }
    0
}

/// `sched_process_free`: the task's counters are final.
#[raw_tracepoint]
fn on_free(context: RawTracePointContext) -> u32 {
    let task = Other(context.arg(0));
    let Some(thread) = threads::get(task.0) else { return 0 };
    if let Some(mut pen) = Pen::take() {
        // A zombie can linger for hours, so book the rest at the time of its exit.
        let time = thread.read_time;
        if !settle_usage(&mut pen, thread, &task.usage(), time, false) {
            pen.cpu.tallies.readings_lost += 1;
        }
    }
    threads::forget(task.0);
    0
}

/// `sched_switch`. It is attached only when there are perf counters to split between threads.
#[raw_tracepoint]
fn on_switch(context: RawTracePointContext) -> u32 {
    let (previous, next): (u64, u64) = (context.arg(1), context.arg(2));
    let thread = threads::get(previous);
    if (thread.is_some() || threads::get(next).is_some())
        && let Some(mut pen) = Pen::take()
    {
        settle_perf(&mut pen, previous, thread.as_deref(), next);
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
    let task = Other(untyped(visit.task));
    if !threads::stays(task.0) {
        return 0;
    }
    let Some(mut pen) = Pen::take() else { return 0 };
    let now = pen.now;
    if let Some(thread) = threads::get(task.0) {
        settle_usage(&mut pen, thread, &task.usage(), now, false);
        if pen.enabled() {
            crate::waits::adopt(thread, task, now);
        }
    } else if (threads::target_is_a_place()
        || config!(target) == target::PROCESSES && threads::is_root(task.0))
        && threads::admit(task.0, now, 0, false) == Admission::NoRoom
    {
        pen.cpu.tallies.threads_missed += 1;
    }
    0
}
