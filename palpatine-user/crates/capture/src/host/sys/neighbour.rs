//! A tiny loop with an instruction in its cache line that never runs, to try a breakpoint on.

use std::arch::naked_asm;

/// The bytes from the function's first full cache line to the instruction that never runs.
const UNUSED_AT: u64 = 32;
const LINE: u64 = 64;

/// Counts `turns` down to 0.
// SAFETY: it keeps to the C calling convention, and changes nothing but its argument and the flags.
#[unsafe(naked)]
extern "C" fn count_down(turns: std::num::NonZeroU64) {
    naked_asm!("jmp 2f", ".p2align 6", "2: dec rdi", "jnz 2b", "ret", ".skip 48, 0x90")
}

/// Runs the loop for some microseconds.
pub fn run_small_loop() {
    count_down(const { std::num::NonZeroU64::new(20_000).expect("it isn't 0") });
}

/// The address of the instruction beside the loop.
pub fn beside_small_loop() -> u64 {
    (count_down as *const () as u64 + 1).next_multiple_of(LINE) + UNUSED_AT
}
