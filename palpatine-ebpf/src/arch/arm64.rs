//! Where arm64 keeps a sample's registers.

use aya_ebpf::EbpfContext;
use aya_ebpf::helpers::generated::bpf_task_pt_regs;
use aya_ebpf::programs::PerfEventContext;
use palpatine_common::calls;
use palpatine_common::snapshot::Snapshot;
use palpatine_common::unwind::{Cursor, register};

use crate::task::{self, CurrentTask, SystemCall, UserPosition};
use crate::verifier::load;

/// The start of the kernel's `pt_regs`. A sample's context has only the fields up to `state`.
#[repr(C)]
struct Registers {
    general: [u64; 31],
    sp: u64,
    pc: u64,
    state: u64,
    /// A call's result takes the place of its first argument in `general`.
    first_argument: u64,
    call: i32,
}

const FRAME_POINTER: usize = 29;
const LINK: usize = 30;
const IS_32_BIT: u64 = 0x10;

/// The instruction that the event blames, in the kernel or not.
#[inline(always)]
pub fn sampled_address(context: &PerfEventContext) -> u64 {
    // SAFETY: the context starts with the interrupted registers.
    unsafe { (*context.as_ptr().cast::<Registers>()).pc }
}

/// Points `cursor` at the task's innermost user frame. Returns false for a 32-bit task.
///
/// A frame record has the same layout as on x86-64, so `x29` takes the place of `rbp`.
#[inline(always)]
pub fn start(cursor: &mut Cursor, task: CurrentTask) -> bool {
    let saved = saved(task);
    cursor.registers[register::BP as usize] = load(&saved.general[FRAME_POINTER]);
    cursor.registers[register::SP as usize] = load(&saved.sp);
    cursor.registers[register::LINK as usize] = load(&saved.general[LINK]);
    cursor.registers[register::HOTSPOT_BYTECODE as usize] = load(&saved.general[22]);
    cursor.registers[register::V8_BYTECODE as usize] = load(&saved.general[20]);
    cursor.registers[register::V8_OFFSET as usize] = load(&saved.general[19]);
    cursor.registers[register::PHP_INSTRUCTION as usize] = load(&saved.general[28]);
    cursor.restart(load(&saved.pc));
    load(&saved.state) & IS_32_BIT == 0
}

/// Fills in a snapshot's registers, and where its stack starts. Returns false for a 32-bit task.
#[inline(always)]
pub fn fill_snapshot(snapshot: &mut Snapshot, task: CurrentTask) -> bool {
    let saved = saved(task);
    // The verifier allows only constant offsets into the kernel's structures, and so no loop.
    macro_rules! copy {
        ($($number:literal)*) => { $(snapshot.registers[$number] = load(&saved.general[$number]);)* };
    }
    copy!(0 1 2 3 4 5 6 7 8 9 10 11 12 13 14 15 16 17 18 19 20 21 22 23 24 25 26 27 28 29 30);
    snapshot.registers[31] = load(&saved.sp);
    snapshot.address = load(&saved.pc);
    snapshot.stack_start = load(&saved.sp);
    load(&saved.state) & IS_32_BIT == 0
}

/// Whether a call leaves its return address on the stack.
pub const PUSHES_RETURN: bool = false;

/// Where the task was when it last left user mode.
#[inline(always)]
pub fn user_position(task: CurrentTask) -> UserPosition {
    let saved = saved(task);
    UserPosition { instruction: load(&saved.pc), stack_pointer: load(&saved.sp) }
}

/// Where the task's user code returns to, if its function has no frame, as `memset` and `write` don't.
#[inline(always)]
pub fn leaf_return(task: CurrentTask) -> u64 {
    load(&saved(task).general[LINK])
}

/// The one of [`calls`] that the task is in. Those of a 32-bit task have other numbers.
#[inline(always)]
pub fn kind_of_call(task: CurrentTask) -> u8 {
    let saved = saved(task);
    let is_64_bit = load(&saved.state) & IS_32_BIT == 0;
    if is_64_bit { task::kind_of_call(load(&saved.call).into()) } else { calls::OTHER }
}

/// The system call that the task is in, or is about to return from.
#[inline(always)]
pub fn system_call(task: CurrentTask) -> SystemCall {
    let Registers { first_argument, general: [_, x1, x2, x3, x4, ..], .. } = saved(task);
    let arguments = [load(first_argument), load(x1), load(x2), load(x3), load(x4)];
    SystemCall { kind: kind_of_call(task), arguments }
}

/// The task's user registers.
#[inline(always)]
fn saved(task: CurrentTask) -> &'static Registers {
    // SAFETY: every entry from user mode saves the registers there, interrupts included.
    unsafe { &*(bpf_task_pt_regs(task.0.cast()) as *const Registers) }
}
