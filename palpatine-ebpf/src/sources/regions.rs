//! The probes at the edges of regions, which a program marks with USDT probes or which are functions.

use aya_ebpf::EbpfContext;
use aya_ebpf::helpers::generated::bpf_probe_read_user_str;
use aya_ebpf::macros::uprobe;
use aya_ebpf::programs::ProbeContext;
use palpatine_common::maps::{Delta, Thread};
use palpatine_common::mix;
use palpatine_common::notes::{NoteHeader, NoteKind};
use palpatine_common::regions::{Edge, RegionNote};

use crate::buffers::BufferGuard;
use crate::counters::{book_perf_counters, book_usage};
use crate::region_stack::{self, Level, MAX_DEPTH, RegionStack};
use crate::task::{self, CurrentTask, Task};
use crate::verifier::{slot, untyped, user_word};
use crate::{arch, helpers, notes, threads};

/// Runs at each edge of a region. The probe's cookie is an [`Edge`].
#[uprobe]
fn on_edge(context: ProbeContext) -> u32 {
    cross_edge(&context);
    0
}

#[inline(always)]
fn cross_edge(context: &ProbeContext) -> Option<()> {
    let address = helpers::current_task();
    let edge = Edge(helpers::attach_cookie(context));
    let thread = threads::get(address)?;
    let mut buffers = BufferGuard::acquire()?;
    let task = CurrentTask::get();
    let now = buffers.now;
    // What was counted up to here belongs to the region that the thread was in.
    book_usage(&mut buffers, thread, &task.usage(), now, true);
    book_perf_counters(&mut buffers, address, Some(thread), address);

    if region_stack::get(address).is_none() {
        if region_stack::create(address).is_none() {
            buffers.cpu.tallies.regions_missed += u64::from(edge.begins());
        }
        // Until now the thread was in its main thread's region.
        thread.attributes.region = 0;
    }
    let stack = region_stack::get(address)?;
    let stack_pointer = arch::user_position(task).stack_pointer;
    // At a function's entry or return, one that was entered with the same stack pointer is over.
    region_stack::pop_returned(stack, thread, stack_pointer + u64::from(edge.is_function()));
    if !edge.begins() {
        if !edge.is_function() {
            end_named(stack, thread);
        }
        return None;
    }

    let function = if edge.is_function() { edge.operand() as u32 } else { 0 };
    let innermost = slot(&mut stack.levels, stack.depth.wrapping_sub(1));
    let is_recursion = stack.depth != 0 && function != 0 && innermost.function == function;
    if stack.depth >= MAX_DEPTH || is_recursion {
        stack.excess += u64::from(function == 0);
        buffers.cpu.tallies.regions_missed += u64::from(!is_recursion);
        return None;
    }
    let outer = thread.attributes.region;
    let return_address = user_word(stack_pointer);
    *slot(&mut stack.levels, stack.depth) =
        Level { outer, function, stack_pointer, return_address };
    stack.depth += 1;
    thread.attributes.region = region_id(context, edge, outer, function);
    if !buffers.is_nested && buffers.is_enabled() {
        let is_booked = buffers.add_delta(thread, now, Delta::VISIT, &[1, 0, 0]);
        buffers.cpu.tallies.readings_lost += u64::from(!is_booked);
    }
    Some(())
}

/// Ends the innermost region, if a USDT probe began it. An end without a beginning is ignored.
#[inline(always)]
fn end_named(stack: &mut RegionStack, thread: &mut Thread) {
    let innermost = slot(&mut stack.levels, stack.depth.wrapping_sub(1));
    if stack.excess != 0 {
        stack.excess -= 1;
    } else if stack.depth != 0 && innermost.function == 0 {
        thread.attributes.region = innermost.outer;
        stack.depth -= 1;
    }
}

/// The id of the region that begins at `edge` inside `outer`. A new one is sent to the collector.
#[inline(never)]
fn region_id(context: &ProbeContext, edge: Edge, outer: u32, function: u32) -> u32 {
    let header = NoteHeader::new(NoteKind::Region, 0);
    let mut note = RegionNote { header, outer, function, name: [0; 8] };
    if function == 0 {
        let register: u64 = task::field(untyped(context.as_ptr() as u64), edge.register());
        let text = if edge.is_in_memory() {
            user_word(register.wrapping_add_signed(edge.operand().into()))
        } else {
            register
        };
        // SAFETY: the helper writes no more than `name` holds; a bad address gives an error.
        unsafe { bpf_probe_read_user_str(note.name.as_mut_ptr().cast(), 64, text as *const _) };
    }
    let seed = mix(outer.into(), u64::from(function) << 32);
    let hash = note.name.iter().fold(seed, |hash, word| mix(hash, *word));
    // 0 means that a thread is in no region.
    let id = (hash as u32).max(1);
    note.header.id = id.into();
    // SAFETY: a `RegionNote` has no padding.
    let bytes =
        unsafe { core::slice::from_raw_parts((&raw const note).cast(), size_of::<RegionNote>()) };
    if let Some(sent) = notes::unsent(hash)
        && notes::send(bytes)
    {
        *sent = hash;
    }
    id
}
