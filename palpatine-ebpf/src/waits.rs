//! The time that threads spend off their CPUs. Every wait is timed, but stacks are rationed.

use aya_ebpf::EbpfContext;
use aya_ebpf::bindings::BPF_F_CURRENT_CPU;
use aya_ebpf::helpers::generated::{
    bpf_get_smp_processor_id, bpf_ktime_get_ns, bpf_perf_event_output,
};
use aya_ebpf::macros::{map, raw_tracepoint};
use aya_ebpf::maps::{PerCpuArray, PerfEventArray};
use aya_ebpf::programs::RawTracePointContext;
use palpatine_common::maps::{Count, Thread, WaitStack};
use palpatine_common::mix;
use palpatine_common::unwind::Ending;

use crate::maps::{config, local};
use crate::sheets::Pen;
use crate::task::{Current, Other};
use crate::verifier::slot;
use crate::walk::Walker;
use crate::{regions, threads};

/// Each walk runs up this many nanoseconds of debt, so a CPU makes 2,000 a second.
const WALK_DEBT: u64 = 500_000;
/// Above this debt, a thread that waits at the same instruction and stack pointer as before is
/// taken to have the same stack. Above twice this, no stack is walked.
const MOST_DEBT: u64 = 100_000_000;
const TASK_DEAD: u64 = 0x80;

#[repr(C)]
struct Known {
    place: u64,
    stack: WaitStack,
}

#[repr(C)]
struct Ration {
    /// The time at which the debt is paid off.
    paid: u64,
    known: [Known; 256],
}

#[map]
static RATION: PerCpuArray<Ration> = PerCpuArray::with_max_entries(1, 0);
/// Events whose samples hold a copy of the user stack.
#[map]
static WAIT_COPIES: PerfEventArray<u32> = PerfEventArray::new(0);

/// `sched_switch`. Interrupts are off.
#[raw_tracepoint]
fn on_wait(context: RawTracePointContext) -> u32 {
    let (is_preempted, previous, next): (u64, u64, u64) =
        (context.arg(0), context.arg(1), context.arg(2));
    let (previous_thread, next_thread) = (threads::get(previous), threads::get(next));
    if (previous_thread.is_some() || next_thread.is_some())
        && let Some(mut pen) = Pen::take()
        && pen.enabled()
        && let Some(walker) = Walker::get()
    {
        // A sample can still come, as an NMI, and must keep away from the walker and the sheets.
        walker.set_taken(true);
        if let Some(thread) = next_thread {
            end(&mut pen, thread);
        }
        let state = Other(previous).state();
        if let Some(thread) = previous_thread.filter(|thread| may_wait(thread, state)) {
            regions::follow(thread);
            take_stack(&context, &mut pen, thread);
            thread.wait.woken = if is_preempted & 0xff != 0 || state == 0 { pen.now } else { 0 };
            thread.wait.since = pen.now;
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
        // SAFETY: the helper has no preconditions.
        thread.wait.woken = unsafe { bpf_ktime_get_ns() };
    }
    0
}

#[inline(always)]
fn may_wait(thread: &Thread, state: u64) -> bool {
    thread.waiting == 0 && thread.mm != 0 && state & TASK_DEAD == 0
}

/// Starts the wait of a thread that is off its CPU when we first look at it.
#[inline(always)]
pub fn adopt(thread: &mut Thread, task: Other, now: u64) {
    let state = task.state();
    if config!(wait_event) != 0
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
        thread.wait.woken = if state == 0 { now } else { 0 };
        thread.wait.since = now;
    }
}

/// Starts a new thread's wait for its first CPU. It will begin where its parent is now.
#[inline(always)]
pub fn greet(child: u64, now: u64) {
    if config!(wait_event) != 0
        && let Some(thread) = threads::get(child).filter(|thread| may_wait(thread, 0))
    {
        let (leaf, _) = crate::arch::user_place(Current::get());
        // A new process has its parent's callers too, and a thread has none.
        let ending = if thread.tid == thread.pid { Ending::Unwalked } else { Ending::Complete };
        thread.wait.stack = WaitStack { chain: 0, leaf, ending: ending as u32, copy: 0 };
        (thread.wait.woken, thread.wait.since) = (now, now);
    }
}

#[inline(always)]
fn end(pen: &mut Pen, thread: &mut Thread) {
    let since = core::mem::take(&mut thread.wait.since);
    if since == 0 || since >= pen.now {
        return;
    }
    // The collector may have booked a part of a long wait, and must find its start.
    let may_merge = pen.now - since <= config!(interval);
    let woken = thread.wait.blocked_until(since, pen.now);
    let mut count = thread.wait_count(config!(wait_event), since, woken);
    book(pen, thread, &count, may_merge);
    (count.event, count.time, count.weight) = (count.event + 1, woken, pen.now - woken);
    book(pen, thread, &count, may_merge);
}

#[inline(never)]
fn book(pen: &mut Pen, thread: &Thread, count: &Count, may_merge: bool) {
    if count.weight != 0 {
        pen.cpu.tallies.reached += 1;
        pen.cpu.tallies.counts_full += u64::from(!pen.count(thread, count, may_merge));
    }
}

#[inline(always)]
fn take_stack(context: &RawTracePointContext, pen: &mut Pen, thread: &mut Thread) -> Option<()> {
    let (ration, walker) = (local(&RATION)?, Walker::get()?);
    let (leaf, stack_pointer) = crate::arch::user_place(Current::get());
    let place =
        mix(mix(pen.seed() ^ thread.image_time, leaf), stack_pointer ^ u64::from(thread.tid) << 40);
    let (known, debt) = (slot(&mut ration.known, place), ration.paid.saturating_sub(pen.now));
    if known.place == place && debt > MOST_DEBT {
        thread.wait.stack = known.stack;
        return Some(());
    }
    thread.wait.stack = WaitStack { chain: 0, leaf, ending: Ending::Unwalked as u32, copy: 0 };
    if debt > 2 * MOST_DEBT {
        return None;
    }
    ration.paid = pen.now + debt + WALK_DEBT;
    walker.walk_waiting(leaf, thread, pen.seed());
    let chain = walker.frames.hash(pen.seed());
    pen.chain(chain, &mut walker.frames).then_some(())?;
    thread.wait.stack = WaitStack { chain, leaf, ending: walker.ending, copy: 0 };
    if walker.worth_a_copy() && pen.cpu.copies < pen.cpu.copy_limit {
        // SAFETY: the helpers only read `copy`, which has the size that they are given.
        unsafe {
            let mut copy = (bpf_get_smp_processor_id() + 1) << 16 | pen.cpu.copies as u32 & 0xffff;
            let events = (&raw const WAIT_COPIES).cast_mut().cast();
            if bpf_perf_event_output(
                context.as_ptr(),
                events,
                BPF_F_CURRENT_CPU,
                (&raw mut copy).cast(),
                4,
            ) == 0
            {
                thread.wait.stack.copy = copy;
                pen.cpu.copies += 1;
            }
        }
    }
    *known = Known { place, stack: thread.wait.stack };
    Some(())
}
