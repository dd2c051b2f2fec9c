//! How much of its frame compiled code has at the start and at the end of a call, going by the
//! instructions that HotSpot's compilers emit there.

use crate::low_bits;
use crate::runtimes::Reader;
use crate::unwind::ARM64;

/// What there is of the innermost frame.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(u32)]
pub enum Built {
    /// Only what the call itself has left.
    Nothing,
    /// That and the caller's frame pointer.
    FramePointer,
    /// All its room, but the caller's frame pointer is still or again in its register.
    Room,
    Whole,
}

/// What there is of the frame before the instruction at `address` has run. `is_early` says that it
/// comes before the place from which the JVM calls the frame complete.
#[inline(never)]
pub fn built(address: u64, is_early: bool, reader: &mut impl Reader) -> Built {
    let before = reader.word(address.wrapping_sub(8));
    let next = reader.word(address);
    if ARM64 { on_arm64(before, next, is_early) } else { on_x86_64(before, next, is_early) }
}

/// `before` has the 8 bytes before the instruction, and `next` those from it on.
#[inline(always)]
fn on_x86_64(before: u64, next: u64, is_early: bool) -> Built {
    const PUSH_RBP: u64 = 0x55;
    const POP_RBP: u64 = 0x5d;
    const RET: u64 = 0xc3;
    const MOV_RBP_RSP: u64 = 0xec_8b48;
    /// With a byte as the operand. Clearing `0x200` gives the form with four.
    const SUB_RSP: u64 = 0xec_8348;
    /// `mov [rsp + byte], rbp`. The form with four bytes differs in `0xc0_0000`.
    const SAVE_RBP: u64 = 0x246c_8948;
    /// `cmp dword [r15 + byte], number`, the barrier at a method's entry.
    const ENTRY_BARRIER: u64 = 0x7f_8141;
    /// `cmp rsp, [r15 + offset]`, the poll for a safepoint at a return, and the jump after it.
    const RETURN_POLL: u64 = 0x27_3b49;
    const JUMP_IF_ABOVE: u64 = 0x870f;
    /// `test [r10], eax` and `ret`, the poll before JDK 16.
    const OLD_POLL: u64 = 0xc302_8541;

    let first = low_bits(next, 8);
    let three = low_bits(next, 24);
    let last = before >> 56;
    if first == POP_RBP || three == MOV_RBP_RSP && last == PUSH_RBP {
        return Built::FramePointer;
    }
    if three | 0x200 == SUB_RSP && (last == PUSH_RBP || before >> 40 == MOV_RBP_RSP) {
        return Built::FramePointer;
    }
    if is_early {
        if low_bits(next, 32) | 0xc0_0000 == SAVE_RBP | 0xc0_0000 {
            return Built::Room;
        }
        let is_at_barrier = three == ENTRY_BARRIER || low_bits(before, 24) == ENTRY_BARRIER;
        return if is_at_barrier { Built::Whole } else { Built::Nothing };
    }
    // `add rsp, byte` and `pop rbp`.
    let has_popped = before >> 24 & 0xff_00ff_ffff == POP_RBP << 32 | 0xc4_8348;
    let is_polling = three & !0xc0_0000 == RETURN_POLL
        || next & 0x00ff_0000_0000_ffff == RET << 48 | JUMP_IF_ABOVE
        || low_bits(next, 32) == OLD_POLL;
    if first == RET || first == PUSH_RBP || has_popped || is_polling {
        Built::Nothing
    } else {
        Built::Whole
    }
}

/// `before` has the two instructions before this one, and `next` this one and the one after it.
#[inline(always)]
fn on_arm64(before: u64, next: u64, is_early: bool) -> Built {
    const RET: u32 = 0xd65f_03c0;
    let adds_to_sp = |instruction: u32| instruction & 0xff80_03ff == 0x9100_03ff;
    let saves_record = |instruction: u32| instruction & 0xffc0_7fff == 0xa900_7bfd;
    let pushes_record = |instruction: u32| instruction & 0xffc0_7fff == 0xa980_7bfd;

    let [second_last, last] = [before as u32, (before >> 32) as u32];
    let [first, second] = [next as u32, (next >> 32) as u32];
    if saves_record(first) {
        return Built::Room;
    }
    if pushes_record(last) {
        return Built::FramePointer;
    }
    if is_early {
        let has_saved = saves_record(last) || saves_record(second_last);
        return if has_saved { Built::Whole } else { Built::Nothing };
    }
    // The poll for a safepoint, of three instructions, comes between releasing the frame and `ret`.
    let has_released = adds_to_sp(last) || adds_to_sp(second_last) || second == RET;
    if first == RET || pushes_record(first) || has_released && !adds_to_sp(first) {
        Built::Nothing
    } else {
        Built::Whole
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Checks each instruction of some code, of which the first `early` are before the body.
    fn check(decide: fn(u64, u64, bool) -> Built, early: usize, code: &[(&[u8], Built)]) {
        let mut bytes = vec![0xcc; 8];
        bytes.extend(code.iter().flat_map(|(instruction, _)| *instruction).chain(&[0xcc; 8]));
        let word = |at: usize| u64::from_le_bytes(bytes[at..at + 8].try_into().unwrap());
        let mut at = 8;
        for (index, (instruction, expected)) in code.iter().enumerate() {
            assert_eq!(decide(word(at - 8), word(at), index < early), *expected, "{index}");
            at += instruction.len();
        }
    }

    #[test]
    fn each_instruction_of_an_x86_64_method_has_its_frame() {
        let code: [(&[u8], Built); 11] = [
            (&[0x89, 0x84, 0x24, 0x00, 0xc0, 0xfe, 0xff], Built::Nothing), // touches the stack
            (&[0x55], Built::Nothing),                                     // push rbp
            (&[0x48, 0x83, 0xec, 0x20], Built::FramePointer),              // sub rsp, 32
            (&[0x41, 0x81, 0x7f, 0x20, 1, 0, 0, 0], Built::Whole),         // the barrier
            (&[0x0f, 0x85, 0x40, 0, 0, 0], Built::Whole),                  // jne
            (&[0x8b, 0xc6], Built::Whole),                                 // mov eax, esi
            (&[0x48, 0x83, 0xc4, 0x20], Built::Whole),                     // add rsp, 32
            (&[0x5d], Built::FramePointer),                                // pop rbp
            (&[0x49, 0x3b, 0xa7, 0x48, 4, 0, 0], Built::Nothing),          // the poll
            (&[0x0f, 0x87, 1, 0, 0, 0], Built::Nothing),                   // ja
            (&[0xc3], Built::Nothing),                                     // ret
        ];
        check(on_x86_64, 5, &code);
        let leaf: [(&[u8], Built); 2] = [
            (&[0x48, 0x81, 0xec, 0x18, 0, 0, 0], Built::Nothing), // sub rsp, 24
            (&[0x48, 0x89, 0x6c, 0x24, 0x10], Built::Room),       // mov [rsp + 16], rbp
        ];
        check(on_x86_64, 2, &leaf);
    }

    #[test]
    fn each_instruction_of_an_arm64_method_has_its_frame() {
        let code = [
            (0xd140_53e9u32, Built::Nothing), // sub x9, sp, #0x14000
            (0xf900_013f, Built::Nothing),    // str xzr, [x9]
            (0xd100_83ff, Built::Nothing),    // sub sp, sp, #32
            (0xa901_7bfd, Built::Room),       // stp x29, x30, [sp, #16]
            (0x2a01_03e0, Built::Whole),      // mov w0, w1
            (0xa941_7bfd, Built::Whole),      // ldp x29, x30, [sp, #16]
            (0x9100_83ff, Built::Whole),      // add sp, sp, #32
            (0xf941_a388, Built::Nothing),    // ldr x8, [x28, #832]
            (0xeb28_63ff, Built::Nothing),    // cmp sp, x8
            (0x5400_0048, Built::Nothing),    // b.hi
            (0xd65f_03c0, Built::Nothing),    // ret
        ]
        .map(|(instruction, built)| (instruction.to_le_bytes(), built));
        check(on_arm64, 4, &code.each_ref().map(|(bytes, built)| (&bytes[..], *built)));
    }
}
