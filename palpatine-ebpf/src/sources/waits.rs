//! The time that threads spend off their CPUs. Every wait is timed, but stack walks are rate-limited.

use aya_ebpf::EbpfContext;
use aya_ebpf::macros::raw_tracepoint;
use aya_ebpf::programs::RawTracePointContext;
use palpatine_common::config::walking;
use palpatine_common::maps::{HookStack, Thread};
use palpatine_common::subjects::wait_kind;
use palpatine_common::unwind::Ending;

use super::wait_causes;
use crate::buffers::BufferGuard;
use crate::hook_stacks::Stacks;
use crate::maps::config;
use crate::task::{AnyTask, CurrentTask};
use crate::verifier::is_either_found;
use crate::walk::{User, Walker};
use crate::{arch, helpers, region_stack, successors, threads};

/// The bit of a task's state for its last switch, after which it never runs again.
const TASK_DEAD: u64 = 0x80;

/// `sched_switch`: ends the next thread's wait, and begins the previous one's. Interrupts are off.
#[raw_tracepoint]
fn on_wait(context: RawTracePointContext) -> u32 {
    successors::hand_over(context.as_ptr(), &successors::LATER_HOOKS, walking::WAITS);
    // The argument is a `bool`, so only its low byte is defined.
    let is_preempted = context.arg::<u64>(0) & 0xff != 0;
    let previous: u64 = context.arg(1);
    let previous_thread = threads::get(previous);
    let next_thread = threads::get(context.arg(2));
    if is_either_found(&previous_thread, &next_thread)
        && let Some(mut buffers) = BufferGuard::acquire()
        && buffers.is_enabled()
        && let Some(walker) = Walker::get()
    {
        // A sample can still come, as an NMI. The previous thread may be in another of our hooks.
        let has_walker = walker.claim(User::Switch);
        if let Some(thread) = next_thread {
            end_wait(&mut buffers, thread);
        }
        let state = AnyTask(previous).state();
        if let Some(thread) = previous_thread.filter(|thread| may_wait(thread, state)) {
            let is_blocked = !is_preempted && state != 0;
            thread.wait.kind = wait_kind::NONE;
            thread.wait.subject = 0;
            if has_walker {
                region_stack::update(thread);
                take_stack(&context, &mut buffers, thread);
                if is_blocked {
                    wait_causes::begin(&mut buffers, thread);
                }
            }
            thread.wait.woken = if is_blocked { 0 } else { buffers.now };
            thread.wait.since = buffers.now;
        }
        if has_walker {
            walker.release();
        }
    }
    0
}

/// `sched_wakeup`: from now on the thread waits for a CPU.
#[raw_tracepoint]
fn on_wakeup(context: RawTracePointContext) -> u32 {
    if let Some(thread) = threads::get(context.arg(0))
        && thread.wait.woken == 0
    {
        thread.wait.woken = helpers::now();
    }
    0
}

/// Whether time off the CPU counts for the thread. It doesn't for kernel threads and dead ones.
#[inline(always)]
fn may_wait(thread: &Thread, state: u64) -> bool {
    thread.before_exec == 0 && thread.mm != 0 && state & TASK_DEAD == 0
}

/// Starts the wait of a thread that is off its CPU when we first look at it.
#[inline(always)]
pub fn adopt(thread: &mut Thread, task: AnyTask, now: u64) {
    let state = task.state();
    if config!(records_waits) != 0
        && thread.wait.since == 0
        && may_wait(thread, state)
        && !task.is_on_cpu()
    {
        thread.wait.stack = HookStack {
            chain: 0,
            leaf: 0,
            ending: Ending::Unwalked as u32,
            copy: HookStack::ADOPTED,
        };
        thread.wait.place = 0;
        thread.wait.kind = wait_kind::OTHER;
        thread.wait.woken = if state == 0 { now } else { 0 };
        thread.wait.since = now;
    }
}

/// Starts a new thread's wait for its first CPU. It will begin where its parent is now.
#[inline(always)]
pub fn start_first_wait(child: u64, now: u64) {
    if config!(records_waits) != 0
        && let Some(thread) = threads::get(child).filter(|thread| may_wait(thread, 0))
    {
        let leaf = arch::user_position(CurrentTask::get()).instruction;
        // A new process has its parent's callers too, and a thread has none.
        let ending = if thread.tid == thread.pid { Ending::Unwalked } else { Ending::Complete };
        thread.wait.stack = HookStack { chain: 0, leaf, ending: ending as u32, copy: 0 };
        thread.wait.woken = now;
        thread.wait.since = now;
    }
}

/// Books the thread's wait, as blocked time followed by time on the run queue.
#[inline(always)]
fn end_wait(buffers: &mut BufferGuard, thread: &mut Thread) {
    let since = core::mem::take(&mut thread.wait.since);
    if since == 0 || since >= buffers.now {
        return;
    }
    // The collector may have booked a part of a long wait, and must find its start.
    let may_merge = buffers.now - since <= config!(interval);
    let woken = thread.wait.blocked_until(since, buffers.now);
    let mut count = thread.wait_count(config!(blocked_event), thread.wait.subject, since, woken);
    if count.weight != 0 {
        buffers.book(thread, &count, may_merge);
    }
    // The count is reused, since a second one would take too much of the BPF stack.
    count.event = config!(run_queue_event);
    count.attributes.subject = 0;
    count.time = woken;
    count.weight = buffers.now - woken;
    if count.weight != 0 {
        buffers.book(thread, &count, may_merge);
    }
}

/// Sets the stack of the wait that the running thread begins.
#[inline(always)]
fn take_stack(context: &RawTracePointContext, buffers: &mut BufferGuard, thread: &mut Thread) {
    let Some(stacks) = Stacks::locate(buffers, thread, 0) else { return };
    // Each thread keeps its last stack, since there may be more threads than a CPU remembers.
    if !stacks.is_over_limit(buffers.now) || thread.wait.place != stacks.place {
        stacks.take(Some(context.as_ptr()), buffers, thread);
        thread.wait.place = stacks.place;
        thread.wait.stack = stacks.stack;
    }
}
