//! The programs that run at each overflow of an event.

use aya_ebpf::EbpfContext;
use aya_ebpf::bindings::bpf_perf_event_data;
use aya_ebpf::helpers::generated::{bpf_get_attach_cookie, bpf_get_current_task};
use aya_ebpf::programs::PerfEventContext;
use palpatine_common::maps::{Count, Thread};

use crate::counters::{settle_perf, settle_usage};
use crate::maps::config;
use crate::sheets::Pen;
use crate::task::{Current, Task};
use crate::threads::{self, Admission};
use crate::verifier::slot;
use crate::walk::Walker;

/// Return values: the kernel writes its ordinary sample, with a copy of the stack, for `COPY`.
const DONE: u32 = 0;
const COPY: u32 = 1;

/// aya's `#[perf_event]` would drop the return value.
#[unsafe(no_mangle)]
#[unsafe(link_section = "perf_event")]
extern "C" fn on_sample(data: *mut bpf_perf_event_data) -> u32 {
    let context = PerfEventContext::new(data);
    // SAFETY: the helper has no preconditions.
    let address = unsafe { bpf_get_current_task() };
    let mut thread = threads::get(address);
    if (thread.is_none() && !threads::target_is_a_place()) || !threads::stays(address) {
        return DONE;
    }
    let Some(mut pen) = Pen::take() else { return DONE };
    if !pen.enabled() {
        return DONE;
    }
    if thread.is_none() {
        if threads::admit(address, pen.now, 0, false) == Admission::NoRoom {
            pen.cpu.tallies.reached += 1;
            pen.cpu.tallies.threads_full += 1;
        }
        thread = threads::get(address);
    }
    let Some(thread) = thread.filter(|thread| thread.waiting == 0) else { return DONE };
    let now = pen.now;
    // A region's own probe may be half way through.
    if !pen.nested {
        crate::regions::follow(thread);
    }
    settle_usage(&mut pen, thread, &Current::get().usage(), now, true);
    settle_perf(&mut pen, address, Some(thread), address);
    record(&context, &mut pen, thread).unwrap_or(DONE)
}

/// Gives a counter's whole period to the thread that it overflowed in. That is unbiased, and needs
/// no hook on context switches.
#[unsafe(no_mangle)]
#[unsafe(link_section = "perf_event")]
extern "C" fn on_overflow(data: *mut bpf_perf_event_data) -> u32 {
    // SAFETY: `data` is the program's context.
    let (task, counter, period) = unsafe {
        (bpf_get_current_task(), bpf_get_attach_cookie(data.cast()), (*data).sample_period)
    };
    if let Some(thread) = threads::get(task)
        && thread.waiting == 0
        && let Some(mut pen) = Pen::take()
        && pen.enabled()
    {
        let now = pen.now;
        if pen.nested || !pen.delta(thread, now, counter as u32, &[period, 0, 0]) {
            pen.cpu.tallies.readings_lost += 1;
        }
    }
    DONE
}

#[inline(always)]
fn record(context: &PerfEventContext, pen: &mut Pen, thread: &mut Thread) -> Option<u32> {
    let data = context.as_ptr().cast::<bpf_perf_event_data>();
    // SAFETY: `data` is the program's context.
    let (event, period) = unsafe { (bpf_get_attach_cookie(data.cast()), (*data).sample_period) };
    let walker = Walker::get()?;
    pen.cpu.tallies.reached += 1;
    if config!(wait_event) != 0 && pen.nested && walker.is_taken() {
        pen.cpu.tallies.walker_busy += 1;
        return None;
    }
    walker.walk(context, thread, pen.seed());

    let chain = walker.frames.hash(pen.seed());
    if !pen.chain(chain, &mut walker.frames) {
        pen.cpu.tallies.chains_full += 1;
        return None;
    }
    let wants_copy = walker.worth_a_copy() && pen.cpu.copies < pen.cpu.copy_limit;
    let copy = if wants_copy { *slot(&mut pen.cpu.copy_numbers, event) + 1 } else { 0 };
    let fixed_period = *slot(&mut pen.control.periods, event);
    let sample = Count {
        time: pen.now,
        chain,
        leaf: walker.frames.leaf(),
        weight: if fixed_period == 0 { period } else { fixed_period },
        pid: thread.pid,
        tid: thread.tid,
        samples: 1,
        copy,
        event: event as u32,
        ending: walker.ending,
        region: thread.region,
        reserved: 0,
    };
    if !pen.count(thread, &sample, true) {
        pen.cpu.tallies.counts_full += 1;
        return None;
    }
    if copy == 0 {
        return None;
    }
    pen.cpu.copies += 1;
    *slot(&mut pen.cpu.copy_numbers, event) = copy;
    Some(COPY)
}
