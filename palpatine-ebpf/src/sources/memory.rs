//! Samples the pages that become resident, and reports the ranges that are given back.
//!
//! The kernel says when a thread changes its resident memory, but not by how much. So each such
//! fault counts as one page, and a thread takes a sample after a random number of them. Where the
//! kernel's own count has risen by more, as with a huge page, the sample weighs that much.

use core::ffi::c_void;

use aya_ebpf::EbpfContext;
use aya_ebpf::bindings::bpf_perf_event_data;
use aya_ebpf::macros::raw_tracepoint;
use aya_ebpf::programs::RawTracePointContext;
use palpatine_common::calls;
use palpatine_common::config::walking;
use palpatine_common::maps::{Delta, Paging, Thread};

use crate::buffers::BufferGuard;
use crate::hook_stacks::Stacks;
use crate::maps::config;
use crate::task::{self, CurrentTask, SystemCall};
use crate::verifier::load;
use crate::walk::{User, Walker};
use crate::{arch, helpers, region_stack, resident, runtimes, successors, threads};

/// The pages between samples in a small process, on average. The kernel's count lags by about as many.
const USUAL_GAP: u32 = 32;
/// A larger process has wider gaps, so that it has about this many samples.
const MOST_SAMPLES: u32 = 16 << 10;
/// The kernel's `MM_ANONPAGES`.
const ANONYMOUS: u32 = 1;
/// The advice of `madvise` that gives pages back at once: `MADV_DONTNEED`, `MADV_REMOVE`,
/// `MADV_PAGEOUT` and `MADV_DONTNEED_LOCKED`, as bits.
const RELEASING_ADVICE: u64 = 1 << 4 | 1 << 9 | 1 << 21 | 1 << 24;

/// `rss_stat`: the resident memory of some address space has changed.
#[raw_tracepoint]
fn on_resident_change(context: RawTracePointContext) -> u32 {
    if let Some(thread) = threads::get(helpers::current_task())
        && thread.mm == context.arg::<u64>(0)
    {
        thread.paging.is_shared = (context.arg::<u64>(1) as u32 != ANONYMOUS).into();
        if thread.paging.changed == 0 {
            // Only a release needs the time, which costs more than all the rest.
            let may_release = arch::kind_of_call(CurrentTask::get()) != calls::NONE;
            thread.paging.changed = if may_release { helpers::now() } else { 1 };
        }
    }
    0
}

/// `mm_page_alloc`, for every page of the machine.
#[raw_tracepoint]
fn on_new_page(_: RawTracePointContext) -> u32 {
    if arch::kind_of_call(CurrentTask::get()) == calls::NONE
        && let Some(thread) = threads::get(helpers::current_task())
    {
        thread.paging.has_allocated = 1;
    }
    0
}

/// Runs at the end of each page fault of the machine.
#[unsafe(no_mangle)]
#[unsafe(link_section = "perf_event")]
extern "C" fn after_fault(data: *mut bpf_perf_event_data) -> u32 {
    successors::hand_over(data.cast(), &successors::LATER_SAMPLERS, walking::FAULTS);
    let task = helpers::current_task();
    if let Some(thread) = threads::get(task)
        && thread.paging.changed | u64::from(thread.paging.has_allocated) != 0
        && let Some(leader) = threads::get(task::leader(task))
        && has_gained_page(&mut thread.paging, &mut leader.paging)
    {
        thread.paging.pending += 1;
        let rise = resident::pages(thread.mm).saturating_sub(leader.paging.booked);
        if rise.max(thread.paging.pending) >= thread.paging.threshold
            && !runtimes::is_shutting_down(thread)
        {
            // SAFETY: a perf event program's context is a `bpf_perf_event_data`.
            let address = unsafe { (*data).addr };
            sample(data.cast(), thread, &mut leader.paging, address, 0);
        }
    }
    0
}

/// Whether the fault that has just ended has given the process a page. One that takes a page without
/// changing the kernel's count has copied a page that the process shared since its `fork`.
#[inline(always)]
fn has_gained_page(thread: &mut Paging, process: &mut Paging) -> bool {
    thread.has_allocated = 0;
    if core::mem::take(&mut thread.changed) != 0 {
        return true;
    }
    if process.inherited == 0 {
        return false;
    }
    process.inherited -= 1;
    process.booked = process.booked.saturating_sub(1);
    thread.is_shared = 0;
    true
}

/// Books what the thread has made resident since its last sample, as being at `address`, or spread
/// over `extent` bytes from there.
#[inline(always)]
fn sample(
    context: *mut c_void,
    thread: &mut Thread,
    process: &mut Paging,
    address: u64,
    extent: u64,
) {
    let Some(mut buffers) = BufferGuard::acquire() else { return };
    let Some(walker) = Walker::get().filter(|_| thread.before_exec == 0) else { return };
    if !buffers.is_enabled() || !walker.claim(User::OtherHook) {
        return;
    }
    let bytes = resident::in_bytes(take_growth(&mut buffers, thread, process));
    let salt = arch::leaf_return(CurrentTask::get());
    if bytes != 0
        && let Some(stacks) = Stacks::locate(&mut buffers, thread, salt)
    {
        region_stack::update(thread);
        stacks.walk(Some(context), &mut buffers, thread);
        let count = stacks.count(thread, buffers.now);
        count.event = config!(growth_event);
        count.weight = bytes;
        if buffers.book(thread, count, false) {
            let tagged = address & !1 | u64::from(thread.paging.is_shared);
            buffers.add_change(thread, Delta::GROWTH, &[tagged, load(&count.weight), extent]);
        }
    }
    walker.release();
}

/// The pages that a sample stands for. It also draws when the next is due.
#[inline(never)]
fn take_growth(buffers: &mut BufferGuard, thread: &mut Thread, process: &mut Paging) -> u32 {
    let counted = resident::pages(thread.mm);
    note_fall(buffers, thread, process, counted);
    let pages =
        core::mem::take(&mut thread.paging.pending).max(counted.saturating_sub(process.booked));
    process.booked += pages;
    let gap = USUAL_GAP.max(counted / MOST_SAMPLES);
    thread.paging.threshold = 1 + helpers::random() % (2 * gap - 1);
    pages
}

/// Takes in the kernel's present count, and tells the collector if that has fallen.
#[inline(always)]
fn note_fall(buffers: &mut BufferGuard, thread: &Thread, process: &mut Paging, counted: u32) {
    if counted < core::mem::replace(&mut process.counted, counted) {
        process.booked = counted;
        let anonymous = resident::in_bytes(resident::anonymous_pages(thread.mm));
        buffers.add_change(thread, Delta::FALL, &[resident::in_bytes(counted), anonymous, 0]);
    }
}

/// `sys_exit`, for every system call of the machine. Only here is it known where `mremap` has gone.
/// What a runtime gives back as it shuts down is the exit's clean-up, and so still counts as kept.
#[raw_tracepoint]
fn on_mapping(context: RawTracePointContext) -> u32 {
    successors::hand_over(context.as_ptr(), &successors::LATER_HOOKS, walking::MAPPINGS);
    let task = helpers::current_task();
    let kind = arch::kind_of_call(CurrentTask::get());
    // Truncating a file takes its pages away too.
    if ((calls::MAP..=calls::LOCK_MEMORY).contains(&kind) || kind == calls::METADATA)
        && let Some(thread) = threads::get(task)
        && thread.before_exec == 0
        && let Some(leader) = threads::get(task::leader(task))
        && !runtimes::is_shutting_down(thread)
    {
        let result: u64 = context.arg(1);
        let address = report_call(thread, &mut leader.paging, result);
        if address != 0 {
            let length = arch::system_call(CurrentTask::get()).arguments[1];
            sample(context.as_ptr(), thread, &mut leader.paging, address, length);
        }
    }
    0
}

/// Reports what a call has given back or moved. Returns the start of the range that it has made
/// resident, as `MAP_POPULATE` and `mlock` do, or else 0.
#[inline(never)]
fn report_call(thread: &mut Thread, process: &mut Paging, result: u64) -> u64 {
    let changed = core::mem::take(&mut thread.paging.changed);
    let Some(mut buffers) = BufferGuard::acquire() else { return 0 };
    let Some(walker) = Walker::get() else { return 0 };
    if (result as i64) < 0 || !buffers.is_enabled() || !walker.claim(User::OtherHook) {
        return 0;
    }
    let SystemCall { kind, arguments: [first, length, third, ..] } =
        arch::system_call(CurrentTask::get());
    let start = if kind == calls::MAP { result } else { first };
    let is_releasing = kind == calls::MAP
        || kind == calls::UNMAP
        || kind == calls::ADVISE && RELEASING_ADVICE >> (third & 63) & 1 != 0;
    if kind == calls::BREAK {
        buffers.add_change(thread, Delta::BREAK, &[result, 0, 0]);
    } else if kind == calls::REMAP {
        if third < length {
            let time = buffers.now;
            buffers.add_change(thread, Delta::RELEASE, &[first + third, length - third, time]);
        }
        if result != first {
            buffers.add_change(thread, Delta::MOVE, &[first, length.min(third), result]);
        }
    } else if changed != 0 && is_releasing {
        buffers.add_change(thread, Delta::RELEASE, &[start, length, changed]);
    }
    let counted = resident::pages(thread.mm);
    let has_risen = changed != 0 && counted > process.booked + USUAL_GAP;
    if changed != 0 {
        note_fall(&mut buffers, thread, process, counted);
        // Small releases don't show in the count, while their faults have added to `booked`.
        process.booked = process.booked.min(counted + USUAL_GAP);
    }
    walker.release();
    let has_range = kind != calls::UNMAP && kind != calls::BREAK && kind != calls::METADATA;
    if has_risen && has_range { start } else { 0 }
}
