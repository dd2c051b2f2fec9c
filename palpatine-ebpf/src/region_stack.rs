//! The regions that each thread is inside, from the outermost in.

use aya_ebpf::bindings::BPF_NOEXIST;
use aya_ebpf::macros::map;
use aya_ebpf::maps::{Array, HashMap};
use palpatine_common::maps::Thread;

use crate::maps::{GROWING, THREADS, config};
use crate::task::{self, CurrentTask};
use crate::verifier::{CONTINUE, STOP, repeat, slot, user_word};
use crate::{arch, helpers};

/// Regions inside this many others count as part of the one around them.
pub const MAX_DEPTH: u64 = 8;

/// One open region.
#[repr(C)]
pub struct Level {
    /// The id of the region around this one, or 0.
    pub outer: u32,
    /// The number of the function that is the region, or 0 if a USDT probe began it.
    pub function: u32,
    /// The stack pointer at the function's entry.
    pub stack_pointer: u64,
    /// The word that was at `stack_pointer` then, which on x86-64 is the return address.
    pub return_address: u64,
}

#[repr(C)]
pub struct RegionStack {
    pub depth: u64,
    /// How many named regions were begun beyond [`MAX_DEPTH`], whose ends must not pop a level.
    pub excess: u64,
    pub levels: [Level; MAX_DEPTH as usize],
}

/// By task, for the threads that have begun a region.
#[map]
static REGION_STACKS: HashMap<u64, RegionStack> = HashMap::with_max_entries(1, GROWING);
/// The value of a new entry. It is in a map to spare the BPF stack, which has only 512 bytes.
#[map]
static EMPTY_STACK: Array<RegionStack> = Array::with_max_entries(1, 0);

/// The task's stack, if it has ever begun a region.
#[inline(always)]
pub fn get(task: u64) -> Option<&'static mut RegionStack> {
    // SAFETY: the entry outlasts this program, and only its own thread changes it.
    REGION_STACKS.get_ptr_mut(task).map(|stack| unsafe { &mut *stack })
}

/// Gives the task an empty stack. Returns `None` if there is no room.
#[inline(always)]
pub fn create(task: u64) -> Option<()> {
    REGION_STACKS.insert(task, EMPTY_STACK.get(0)?, BPF_NOEXIST.into()).ok()
}

/// Drops the task's stack, at its `exec` or its end.
#[inline(always)]
pub fn forget(task: u64) {
    if config!(has_regions) != 0 {
        // It fails for the threads that have none.
        let _ = REGION_STACKS.remove(task);
    }
}

/// Brings the running thread's region up to date. A thread that names no regions, such as an
/// OpenMP worker, is in that of its main thread.
#[inline(always)]
pub fn update(thread: &mut Thread) {
    if config!(has_regions) == 0 {
        return;
    }
    let address = helpers::current_task();
    match get(address) {
        Some(stack) => {
            let stack_pointer = arch::user_position(CurrentTask::get()).stack_pointer;
            pop_returned(stack, thread, stack_pointer);
        }
        None => {
            // SAFETY: the entry outlasts this program, which only reads one word.
            let leader = unsafe { THREADS.get(task::leader(address)) };
            thread.attributes.region = leader.map_or(0, |leader| leader.attributes.region);
        }
    }
}

/// Ends the functions whose frames lie below `stack_pointer`, or have been reused. That is how
/// tail calls, exceptions and `longjmp` show.
#[inline(always)]
pub fn pop_returned(stack: &mut RegionStack, thread: &mut Thread, stack_pointer: u64) {
    repeat(MAX_DEPTH as u32, &mut (stack, thread, stack_pointer), pop_if_returned);
}

extern "C" fn pop_if_returned(
    _: u64,
    (stack, thread, stack_pointer): &mut (&mut RegionStack, &mut Thread, u64),
) -> u64 {
    let level = slot(&mut stack.levels, stack.depth.wrapping_sub(1));
    if stack.depth == 0 || level.function == 0 {
        return STOP;
    }
    let is_reused = arch::PUSHES_RETURN && user_word(level.stack_pointer) != level.return_address;
    if *stack_pointer <= level.stack_pointer && !is_reused {
        return STOP;
    }
    thread.attributes.region = level.outer;
    stack.depth -= 1;
    CONTINUE
}
