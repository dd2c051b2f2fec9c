//! The regions that a program names, with USDT probes or with a function.

use aya_ebpf::EbpfContext;
use aya_ebpf::bindings::BPF_NOEXIST;
use aya_ebpf::helpers::generated::{
    bpf_get_attach_cookie, bpf_get_current_task, bpf_probe_read_user_str,
};
use aya_ebpf::macros::{map, uprobe};
use aya_ebpf::maps::{Array, HashMap};
use aya_ebpf::programs::ProbeContext;
use palpatine_common::maps::{Delta, Thread};
use palpatine_common::mix;
use palpatine_common::regions::{Edge, RegionNote};

use crate::counters::{settle_perf, settle_usage};
use crate::maps::config;
use crate::sheets::Pen;
use crate::task::{self, Current, Task};
use crate::verifier::{CONTINUE, STOP, repeat, slot, user_word};
use crate::{arch, notes, threads};

const DEEPEST: u64 = 8;

#[repr(C)]
struct Level {
    /// The region around this one.
    outer: u32,
    /// For a function: its number, the stack pointer at its entry, and the word there.
    function: u32,
    stack_pointer: u64,
    top: u64,
}

#[repr(C)]
struct Nest {
    depth: u64,
    /// Regions that were begun beyond the deepest level.
    excess: u64,
    levels: [Level; DEEPEST as usize],
}

/// By task, for the threads that have begun a region.
#[map]
static NESTS: HashMap<u64, Nest> = HashMap::with_max_entries(1, 0);
#[map]
static EMPTY_NEST: Array<Nest> = Array::with_max_entries(1, 0);

#[inline(always)]
fn nest(task: u64) -> Option<&'static mut Nest> {
    // SAFETY: entries are preallocated, and only their own thread changes them.
    NESTS.get_ptr_mut(task).map(|nest| unsafe { &mut *nest })
}

#[inline(always)]
pub fn forget(task: u64) {
    if config!(regions) != 0 {
        // It fails for the threads that have none.
        let _ = NESTS.remove(task);
    }
}

/// Brings the running thread's region up to date. One that names none is in its main thread's.
#[inline(always)]
pub fn follow(thread: &mut Thread) {
    if config!(regions) == 0 {
        return;
    }
    // SAFETY: the helper has no preconditions.
    let address = unsafe { bpf_get_current_task() };
    match nest(address) {
        Some(nest) => leave_returned(nest, thread, arch::user_place(Current::get()).1),
        None => {
            thread.region = threads::get(task::leader(address)).map_or(0, |leader| leader.region)
        }
    }
}

/// Ends the functions whose frames lie below `stack_pointer`, or have been reused. That is how
/// tail calls, exceptions and `longjmp` show.
#[inline(always)]
fn leave_returned(nest: &mut Nest, thread: &mut Thread, stack_pointer: u64) {
    extern "C" fn step(
        _: u64,
        (nest, thread, stack_pointer): &mut (&mut Nest, &mut Thread, u64),
    ) -> u64 {
        let level = slot(&mut nest.levels, nest.depth.wrapping_sub(1));
        if nest.depth == 0 || level.function == 0 {
            return STOP;
        }
        let is_reused = arch::PUSHES_RETURN && user_word(level.stack_pointer) != level.top;
        if *stack_pointer <= level.stack_pointer && !is_reused {
            return STOP;
        }
        thread.region = level.outer;
        nest.depth -= 1;
        CONTINUE
    }
    repeat(DEEPEST as u32, &mut (nest, thread, stack_pointer), step);
}

/// Runs at each edge of a region. The probe's cookie is an [`Edge`].
#[uprobe]
fn on_edge(context: ProbeContext) -> u32 {
    edge(&context);
    0
}

#[inline(always)]
fn edge(context: &ProbeContext) -> Option<()> {
    // SAFETY: these helpers have no preconditions.
    let (address, cookie) =
        unsafe { (bpf_get_current_task(), bpf_get_attach_cookie(context.as_ptr())) };
    let (edge, thread) = (Edge(cookie), threads::get(address)?);
    let mut pen = Pen::take()?;
    let (task, now) = (Current::get(), pen.now);
    settle_usage(&mut pen, thread, &task.usage(), now, true);
    settle_perf(&mut pen, address, Some(thread), address);
    if nest(address).is_none() {
        NESTS.insert(address, EMPTY_NEST.get(0)?, BPF_NOEXIST.into()).ok()?;
        thread.region = 0;
    }
    let (nest, stack_pointer) = (nest(address)?, arch::user_place(task).1);
    // At a function's entry or return, one that was entered with the same stack pointer is over.
    leave_returned(nest, thread, stack_pointer + u64::from(edge.is_function()));
    let innermost = slot(&mut nest.levels, nest.depth.wrapping_sub(1));
    if !edge.begins() {
        if edge.is_function() {
            return None;
        }
        if nest.excess != 0 {
            nest.excess -= 1;
        } else if nest.depth != 0 && innermost.function == 0 {
            thread.region = innermost.outer;
            nest.depth -= 1;
        }
        return None;
    }
    let function = if edge.is_function() { edge.operand() as u32 } else { 0 };
    if nest.depth >= DEEPEST || nest.depth != 0 && function != 0 && innermost.function == function {
        nest.excess += u64::from(function == 0);
        return None;
    }
    *slot(&mut nest.levels, nest.depth) =
        Level { outer: thread.region, function, stack_pointer, top: user_word(stack_pointer) };
    nest.depth += 1;
    thread.region = name(context, edge, thread.region, function);
    if !pen.nested && pen.enabled() {
        pen.delta(thread, now, Delta::VISIT, &[1, 0, 0]);
    }
    Some(())
}

/// The id of a region, which the collector is told of.
#[inline(never)]
fn name(context: &ProbeContext, edge: Edge, outer: u32, function: u32) -> u32 {
    let mut note = RegionNote { id: 0, outer, function, reserved: 0, name: [0; 8] };
    if function == 0 {
        let base: u64 =
            task::field(crate::verifier::untyped(context.as_ptr() as u64), edge.register());
        let text = if edge.is_in_memory() {
            user_word(base.wrapping_add_signed(edge.operand().into()))
        } else {
            base
        };
        // SAFETY: the helper writes no more than `name` holds; a bad address gives an error.
        unsafe { bpf_probe_read_user_str(note.name.as_mut_ptr().cast(), 64, text as *const _) };
    }
    let hash = note
        .name
        .iter()
        .fold(mix(outer.into(), u64::from(function) << 32), |hash, word| mix(hash, *word));
    note.id = (hash as u32).max(1);
    // SAFETY: a `RegionNote` has no padding.
    let bytes =
        unsafe { core::slice::from_raw_parts((&raw const note).cast(), size_of::<RegionNote>()) };
    if let Some(sent) = notes::unsent(hash)
        && notes::send(bytes)
    {
        *sent = hash;
    }
    note.id
}
