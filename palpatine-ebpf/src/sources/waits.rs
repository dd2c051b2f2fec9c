//! The time that threads spend off their CPUs. Every wait is timed, but stack walks are rate-limited.

use aya_ebpf::EbpfContext;
use aya_ebpf::bindings::BPF_F_CURRENT_CPU;
use aya_ebpf::helpers::generated::bpf_perf_event_output;
use aya_ebpf::macros::{map, raw_tracepoint};
use aya_ebpf::maps::{PerCpuArray, PerfEventArray};
use aya_ebpf::programs::RawTracePointContext;
use palpatine_common::maps::{Count, Thread, WaitStack};
use palpatine_common::mix;
use palpatine_common::unwind::Ending;

use crate::buffers::BufferGuard;
use crate::maps::{config, local};
use crate::task::{AnyTask, CurrentTask, UserPosition};
use crate::verifier::{is_either_found, slot};
use crate::walk::Walker;
use crate::{arch, helpers, region_stack, threads};

/// Each walk runs up this many nanoseconds of debt, so a CPU makes 2,000 a second.
const WALK_DEBT: u64 = 500_000;
/// Above this debt, a thread that waits at the same instruction and stack pointer as before is
/// taken to have the same stack. Above twice this, no stack is walked.
const MOST_DEBT: u64 = 100_000_000;
/// The bit of a task's state for its last switch, after which it never runs again.
const TASK_DEAD: u64 = 0x80;

/// The stack of an earlier wait. Each thread keeps its last one, and these serve threads that wait
/// at several places in turn.
#[repr(C)]
struct CachedStack {
    /// A hash of the thread, its instruction and its stack pointer.
    place: u64,
    stack: WaitStack,
}

/// One CPU's limit on stack walks.
#[repr(C)]
struct RateLimit {
    /// The time at which the debt is paid off.
    paid_off: u64,
    cache: [CachedStack; 256],
}

#[map]
static RATE_LIMIT: PerCpuArray<RateLimit> = PerCpuArray::with_max_entries(1, 0);
/// Events whose samples hold a copy of the user stack.
#[map]
static WAIT_COPIES: PerfEventArray<u32> = PerfEventArray::new(0);

/// `sched_switch`: ends the next thread's wait, and begins the previous one's. Interrupts are off.
#[raw_tracepoint]
fn on_wait(context: RawTracePointContext) -> u32 {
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
        // A sample can still come, as an NMI, and must keep away from the walker and the buffers.
        walker.set_taken(true);
        if let Some(thread) = next_thread {
            end_wait(&mut buffers, thread);
        }
        let state = AnyTask(previous).state();
        if let Some(thread) = previous_thread.filter(|thread| may_wait(thread, state)) {
            region_stack::update(thread);
            take_stack(&context, &mut buffers, thread);
            thread.wait.woken = if is_preempted || state == 0 { buffers.now } else { 0 };
            thread.wait.since = buffers.now;
        }
        walker.set_taken(false);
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
        thread.wait.stack = WaitStack {
            chain: 0,
            leaf: 0,
            ending: Ending::Unwalked as u32,
            copy: WaitStack::ADOPTED,
        };
        thread.wait.place = 0;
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
        thread.wait.stack = WaitStack { chain: 0, leaf, ending: ending as u32, copy: 0 };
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
    let mut count = thread.wait_count(config!(blocked_event), since, woken);
    book(buffers, thread, &count, may_merge);
    // The count is reused, since a second one would take too much of the BPF stack.
    count.event = config!(run_queue_event);
    count.time = woken;
    count.weight = buffers.now - woken;
    book(buffers, thread, &count, may_merge);
}

#[inline(never)]
fn book(buffers: &mut BufferGuard, thread: &Thread, count: &Count, may_merge: bool) {
    if count.weight != 0 {
        buffers.cpu.tallies.reached += 1;
        buffers.cpu.tallies.counts_full += u64::from(!buffers.add_count(thread, count, may_merge));
    }
}

/// Sets the stack of the wait that the running thread begins, as well as the rate limit allows.
#[inline(always)]
fn take_stack(
    context: &RawTracePointContext,
    buffers: &mut BufferGuard,
    thread: &mut Thread,
) -> Option<()> {
    let limit = local(&RATE_LIMIT)?;
    let walker = Walker::get()?;
    let UserPosition { instruction: leaf, stack_pointer } = arch::user_position(CurrentTask::get());
    let image = buffers.seed() ^ thread.image_time;
    let place = mix(mix(image, leaf), stack_pointer ^ u64::from(thread.tid) << 40);
    let cached = slot(&mut limit.cache, place);
    let debt = limit.paid_off.saturating_sub(buffers.now);
    if debt > MOST_DEBT && thread.wait.place == place {
        return Some(());
    }
    if debt > MOST_DEBT && cached.place == place {
        thread.wait.place = place;
        thread.wait.stack = cached.stack;
        return Some(());
    }
    thread.wait.place = 0;
    thread.wait.stack = WaitStack { chain: 0, leaf, ending: Ending::Unwalked as u32, copy: 0 };
    if debt > 2 * MOST_DEBT {
        return None;
    }

    limit.paid_off = buffers.now + debt + WALK_DEBT;
    walker.walk_wait(leaf, thread, buffers.seed());
    let chain = walker.frames.hash(buffers.seed());
    if !buffers.add_chain(chain, &mut walker.frames) {
        return None;
    }
    thread.wait.stack = WaitStack { chain, leaf, ending: walker.ending, copy: 0 };
    if walker.worth_a_copy() && buffers.cpu.copies < buffers.cpu.copy_limit {
        // The CPU makes the number unique, and keeps it from being 0, which means no copy.
        let number = (helpers::current_cpu() + 1) << 16 | buffers.cpu.copies as u32 & 0xffff;
        if send_copy(context, number) {
            thread.wait.stack.copy = number;
            buffers.cpu.copies += 1;
        }
    }
    // A stack that only lacked its table will be whole when it is next walked.
    if walker.ending != Ending::Loading as u32 || thread.wait.stack.copy != 0 {
        thread.wait.place = place;
        *cached = CachedStack { place, stack: thread.wait.stack };
    }
    Some(())
}

/// Makes the kernel write a sample with `number` and a copy of the running thread's user stack.
#[inline(always)]
fn send_copy(context: &RawTracePointContext, mut number: u32) -> bool {
    let events = (&raw const WAIT_COPIES).cast_mut().cast();
    let data = (&raw mut number).cast();
    // SAFETY: the helper only reads `number`, which has the size that it is given.
    unsafe { bpf_perf_event_output(context.as_ptr(), events, BPF_F_CURRENT_CPU, data, 4) == 0 }
}
