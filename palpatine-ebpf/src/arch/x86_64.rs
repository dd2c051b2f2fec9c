//! Where x86-64 keeps a sample's registers.

use aya_ebpf::EbpfContext;
use aya_ebpf::bindings::pt_regs;
use aya_ebpf::helpers::generated::bpf_task_pt_regs;
use aya_ebpf::programs::PerfEventContext;
use palpatine_common::calls;
use palpatine_common::snapshot::Snapshot;
use palpatine_common::unwind::Cursor;

use crate::task::{self, CurrentTask, SystemCall, UserPosition};
use crate::verifier::{load, user_word};

/// The code segment of 32-bit user programs.
const USER32_CS: u16 = 0x23;

/// The instruction that the event blames, in the kernel or not.
#[inline(always)]
pub fn sampled_address(context: &PerfEventContext) -> u64 {
    // SAFETY: the context starts with the interrupted registers.
    unsafe { (*context.as_ptr().cast::<pt_regs>()).rip }
}

/// Points `cursor` at the task's innermost user frame. Returns false for a 32-bit task.
#[inline(always)]
pub fn start(cursor: &mut Cursor, task: CurrentTask) -> bool {
    let saved = saved(task);
    copy_registers(saved, &mut cursor.registers);
    cursor.restart(load(&saved.rip));
    is_64_bit(saved)
}

/// Fills in a snapshot's registers, and where its stack starts. Returns false for a 32-bit task.
#[inline(always)]
pub fn fill_snapshot(snapshot: &mut Snapshot, task: CurrentTask) -> bool {
    /// A function that calls no other may keep its variables this far below the stack pointer.
    const RED_ZONE: u64 = 128;

    let saved = saved(task);
    copy_registers(saved, &mut snapshot.registers);
    snapshot.address = load(&saved.rip);
    snapshot.stack_start = load(&saved.rsp).wrapping_sub(RED_ZONE);
    is_64_bit(saved)
}

/// Puts the general registers at their DWARF numbers.
#[inline(always)]
fn copy_registers<const N: usize>(saved: &pt_regs, registers: &mut [u64; N]) {
    macro_rules! copy {
        ($($number:literal $name:ident)*) => { $(registers[$number] = load(&saved.$name);)* };
    }
    copy!(0 rax 1 rdx 2 rcx 3 rbx 4 rsi 5 rdi 6 rbp 7 rsp 8 r8 9 r9 10 r10 11 r11 12 r12 13 r13
        14 r14 15 r15);
}

#[inline(always)]
fn is_64_bit(saved: &pt_regs) -> bool {
    // SAFETY: the selector is the field's low 16 bits. Newer kernels declare it as that alone.
    unsafe { (&raw const saved.cs).cast::<u16>().read_volatile() != USER32_CS }
}

/// Whether a call leaves its return address on the stack.
pub const PUSHES_RETURN: bool = true;

/// Where the task was when it last left user mode.
#[inline(always)]
pub fn user_position(task: CurrentTask) -> UserPosition {
    let saved = saved(task);
    UserPosition { instruction: load(&saved.rip), stack_pointer: load(&saved.rsp) }
}

/// Where the task's user code returns to, if its function has no frame, as `memset` and `write` don't.
#[inline(always)]
pub fn leaf_return(task: CurrentTask) -> u64 {
    user_word(load(&saved(task).rsp))
}

/// The one of [`calls`] that the task is in. Those of a 32-bit task have other numbers.
#[inline(always)]
pub fn kind_of_call(task: CurrentTask) -> u8 {
    let saved = saved(task);
    if is_64_bit(saved) { task::kind_of_call(load(&saved.orig_rax) as i64) } else { calls::OTHER }
}

/// The system call that the task is in, or is about to return from.
#[inline(always)]
pub fn system_call(task: CurrentTask) -> SystemCall {
    let pt_regs { rdi, rsi, rdx, r10, r8, .. } = saved(task);
    let arguments = [load(rdi), load(rsi), load(rdx), load(r10), load(r8)];
    SystemCall { kind: kind_of_call(task), arguments }
}

/// The task's user registers.
#[inline(always)]
fn saved(task: CurrentTask) -> &'static pt_regs {
    // SAFETY: every entry from user mode saves the registers there, interrupts included.
    unsafe { &*(bpf_task_pt_regs(task.0.cast()) as *const pt_regs) }
}
