//! A tiny loop with an instruction in its cache line that never runs, to try breakpoints on.

use std::arch::naked_asm;
use std::num::NonZeroU64;

use palpatine_loops::CACHE_LINE;

/// The bytes from the loop, which starts a cache line, to the instruction that never runs.
const UNUSED_AT: u64 = 32;

/// Counts `turns` down to 0.
// SAFETY: it keeps to the C calling convention, and changes nothing but its argument and the flags.
#[unsafe(naked)]
pub extern "C" fn small_loop(turns: NonZeroU64) {
    naked_asm!("jmp 2f", ".p2align 6", "2: dec rdi", "jnz 2b", "ret", ".skip 48, 0x90")
}

/// The address of an instruction that each call runs once.
pub fn start_of_small_loop() -> u64 {
    small_loop as *const () as u64
}

/// The address of the instruction that never runs.
pub fn beside_small_loop() -> u64 {
    (start_of_small_loop() + 1).next_multiple_of(CACHE_LINE) + UNUSED_AT
}
