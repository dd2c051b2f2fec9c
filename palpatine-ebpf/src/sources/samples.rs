//! The programs that run at each overflow of an event.

use aya_ebpf::EbpfContext;
use aya_ebpf::bindings::bpf_perf_event_data;
use aya_ebpf::programs::PerfEventContext;
use palpatine_common::config::{HAS_CALL_CHAIN, walking};
use palpatine_common::in_kernel;
use palpatine_common::maps::{Count, Thread};

use super::snapshots;
use crate::buffers::BufferGuard;
use crate::counters::{book_perf_counters, book_usage};
use crate::maps::config;
use crate::task::{CurrentTask, Task};
use crate::threads::{self, Admission, Admitter};
use crate::verifier::slot;
use crate::walk::{User, Walker};
use crate::{arch, helpers, region_stack, resident, successors};

/// The return value that ends the handling of a sample.
const DONE: u32 = 0;
/// The return value that makes the kernel also write its ordinary sample, with a copy of the stack.
const COPY: u32 = 1;

/// Runs at each sample of any task on this CPU. The cookie has the event's index.
///
/// It is declared by hand because aya's `#[perf_event]` would drop the return value.
#[unsafe(no_mangle)]
#[unsafe(link_section = "perf_event")]
extern "C" fn on_sample(data: *mut bpf_perf_event_data) -> u32 {
    successors::hand_over(data.cast(), &successors::LATER_SAMPLERS, walking::SAMPLES);
    let context = PerfEventContext::new(data);
    let address = helpers::current_task();
    let mut thread = threads::get(address);
    if (thread.is_none() && !threads::target_is_cgroup_or_machine())
        || !threads::is_still_target(address)
    {
        return DONE;
    }
    let Some(mut buffers) = BufferGuard::acquire() else { return DONE };
    if !buffers.is_enabled() {
        return DONE;
    }
    // A task may have moved into the target cgroup, which no hook tells.
    if thread.is_none() {
        if threads::admit(Admitter::Sampler, address, buffers.now, 0, false) == Admission::NoRoom {
            buffers.cpu.tallies.reached += 1;
            buffers.cpu.tallies.threads_full += 1;
        }
        thread = threads::get(address);
    }
    let Some(thread) = thread.filter(|thread| thread.before_exec == 0) else { return DONE };
    let now = buffers.now;
    // A region's own probe may be half way through.
    if !buffers.is_nested {
        region_stack::update(thread);
    }
    book_usage(&mut buffers, thread, &CurrentTask::get().usage(), now, true);
    book_perf_counters(&mut buffers, address, Some(thread), address);
    resident::book(&mut buffers, thread);
    record(&context, &mut buffers, thread).unwrap_or(DONE)
}

/// Gives a counter's whole period to the thread that it overflowed in. That is unbiased, and needs
/// no hook on context switches.
#[unsafe(no_mangle)]
#[unsafe(link_section = "perf_event")]
extern "C" fn on_overflow(data: *mut bpf_perf_event_data) -> u32 {
    let context = PerfEventContext::new(data);
    let counter = helpers::attach_cookie(&context);
    let period = sample_period(&context);
    if let Some(thread) = threads::get(helpers::current_task())
        && thread.before_exec == 0
        && let Some(mut buffers) = BufferGuard::acquire()
        && buffers.is_enabled()
    {
        let now = buffers.now;
        if buffers.is_nested || !buffers.add_delta(thread, now, counter as u32, &[period, 0, 0]) {
            buffers.cpu.tallies.readings_lost += 1;
        }
    }
    DONE
}

#[inline(always)]
fn sample_period(context: &PerfEventContext) -> u64 {
    // SAFETY: a perf event program's context is a `bpf_perf_event_data`.
    unsafe { (*context.as_ptr().cast::<bpf_perf_event_data>()).sample_period }
}

/// Whether the sample is in user mode, and in the burst that the collector has asked for.
#[inline(always)]
fn is_snapshot_due(context: &PerfEventContext, buffers: &BufferGuard) -> bool {
    let into_burst = buffers.now.wrapping_sub(buffers.control.burst_start);
    into_burst < buffers.control.burst_length && !in_kernel(arch::sampled_address(context))
}

/// Walks the stack and counts the sample. Returns [`COPY`] if the collector is to get a copy too.
#[inline(always)]
fn record(
    context: &PerfEventContext,
    buffers: &mut BufferGuard,
    thread: &mut Thread,
) -> Option<u32> {
    let event = helpers::attach_cookie(context) & !HAS_CALL_CHAIN;
    let period = sample_period(context);
    let fixed_period = *slot(&mut buffers.control.periods, event);
    let weight = if fixed_period == 0 { period } else { fixed_period };
    if config!(takes_snapshots) != 0 && event == 0 && is_snapshot_due(context, buffers) {
        snapshots::take(thread, buffers.now, weight);
    }
    let walker = Walker::get()?;
    if buffers.is_nested && walker.user() != User::Nobody as u64 {
        // The time in any other hook is palpatine's own, and so is no loss.
        let is_lost = u64::from(walker.user() == User::Switch as u64);
        buffers.cpu.tallies.reached += is_lost;
        buffers.cpu.tallies.walker_busy += is_lost;
        return None;
    }
    buffers.cpu.tallies.reached += 1;
    walker.walk_sample(context, thread, buffers.seed());
    buffers.cpu.tallies.kernel_stacks_cut += walker.is_kernel_cut;

    let chain = walker.frames.hash(buffers.seed());
    if !buffers.add_chain(chain, &mut walker.frames) {
        buffers.cpu.tallies.chains_full += 1;
        return None;
    }
    let wants_copy = walker.worth_a_copy() && buffers.cpu.copies < buffers.cpu.copy_limit;
    let copy = if wants_copy { *slot(&mut buffers.cpu.copy_numbers, event) + 1 } else { 0 };
    let sample = Count {
        time: buffers.now,
        chain,
        leaf: walker.frames.leaf(),
        weight,
        pid: thread.pid,
        tid: thread.tid,
        samples: 1,
        copy,
        event: event as u32,
        ending: walker.ending,
        attributes: thread.attributes,
    };
    if !buffers.add_count(thread, &sample, true) {
        buffers.cpu.tallies.counts_full += 1;
        return None;
    }
    if copy == 0 {
        return None;
    }
    buffers.cpu.copies += 1;
    *slot(&mut buffers.cpu.copy_numbers, event) = copy;
    Some(COPY)
}
