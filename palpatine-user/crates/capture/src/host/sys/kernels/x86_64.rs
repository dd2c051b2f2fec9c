//! The known loops on x86-64.

use std::arch::asm;
use std::num::NonZeroU64;

use super::Addition;

/// Independent additions and no-ops, which any core retires at nearly its full width.
#[inline(never)]
pub fn add_integers(turns: NonZeroU64) {
    // SAFETY: it changes only the registers that it names.
    unsafe {
        asm!(
            ".p2align 6",
            "2:",
            ".rept 6",
            "add {a}, {n}", "add {b}, {n}", "nop", "add {c}, {n}",
            "add {d}, {n}", "nop", "add {e}, {n}", "add {f}, {n}",
            ".endr",
            "dec {n}",
            "jnz 2b",
            n = inout(reg) turns.get() => _,
            a = out(reg) _, b = out(reg) _, c = out(reg) _, d = out(reg) _, e = out(reg) _, f = out(reg) _,
            options(nomem, nostack),
        );
    }
}

/// Two branches in each turn: that of the loop, and one that goes either way at random.
#[inline(never)]
pub fn mispredict(turns: NonZeroU64) {
    // SAFETY: it changes only the registers that it names.
    unsafe {
        asm!(
            "2:",
            "imul {state}, {factor}",
            "add {state}, 1",
            "js 3f",
            "nop",
            "3: dec {n}",
            "jnz 2b",
            n = inout(reg) turns.get() => _,
            state = inout(reg) 1u64 => _,
            factor = in(reg) 6_364_136_223_846_793_005u64,
            options(nomem, nostack),
        );
    }
}

/// Jumps from cache line to cache line through 128 KiB of code.
#[inline(never)]
pub fn jump_far(turns: NonZeroU64) {
    // SAFETY: it changes only the register that it names.
    unsafe {
        asm!(
            "2:",
            ".rept 2048", "jmp 3f", ".p2align 6", "3:", ".endr",
            "dec {n}",
            "jnz 2b",
            n = inout(reg) turns.get() => _,
            options(nomem, nostack),
        );
    }
}

/// A chain of divisions, each of which waits for the one before.
#[inline(never)]
pub fn divide(turns: NonZeroU64) {
    // SAFETY: it changes only the registers that it names.
    unsafe {
        asm!(
            "2: divsd {value}, {divisor}",
            "dec {n}",
            "jnz 2b",
            n = inout(reg) turns.get() => _,
            value = inout(xmm_reg) 1.234_567f64 => _,
            divisor = in(xmm_reg) 1.000_000_001f64,
            options(nomem, nostack),
        );
    }
}

/// Reads the first word of each row, in one loop that isn't unrolled, and that `turns` times.
#[inline(never)]
pub fn read_strided<const WORDS: usize>(rows: &[[u64; WORDS]], turns: NonZeroU64) {
    const { assert!(WORDS != 0) };
    assert!(!rows.is_empty());
    let bounds = rows.as_ptr_range();
    // SAFETY: it reads one word at the start of each row, and changes only the registers that it names.
    unsafe {
        asm!(
            "2: mov {row}, {first}",
            "3: add {sum}, [{row}]",
            "add {row}, {stride}",
            "cmp {row}, {end}",
            "jne 3b",
            "dec {n}",
            "jnz 2b",
            n = inout(reg) turns.get() => _,
            first = in(reg) bounds.start,
            end = in(reg) bounds.end,
            row = out(reg) _,
            sum = out(reg) _,
            stride = const size_of::<[u64; WORDS]>(),
            options(readonly, nostack),
        );
    }
}

/// A function whose loop adds register 0 to the registers 1 to 8, which all hold zeros.
macro_rules! adding {
    ($clear:literal, $add:literal, $finish:literal) => {
        |turns: NonZeroU64| {
            // SAFETY: it changes only registers that a call may change. `additions` hands it out
            // only if the CPU has its instructions.
            unsafe {
                asm!(
                    ".irp i, 0,1,2,3,4,5,6,7,8", $clear, ".endr",
                    "2:",
                    ".irp i, 1,2,3,4,5,6,7,8", $add, ".endr",
                    "dec rdi",
                    "jnz 2b",
                    $finish,
                    inout("rdi") turns.get() => _,
                    clobber_abi("C"),
                    options(nomem, nostack),
                );
            }
        }
    };
}

/// A loop for each width and precision.
pub fn additions() -> Vec<Addition> {
    macro_rules! sse {
        ($add:literal) => {
            adding!(r"xorps xmm\i, xmm\i", $add, "")
        };
    }
    macro_rules! avx {
        ($add:literal) => {
            adding!(r"vxorps xmm\i, xmm\i, xmm\i", $add, "vzeroupper")
        };
    }
    let has_256 = is_x86_feature_detected!("avx");
    let has_512 = is_x86_feature_detected!("avx512f");
    let addition = |name, lanes, is_present: bool, run: fn(NonZeroU64)| Addition {
        name,
        lanes,
        run: is_present.then_some(run),
    };
    vec![
        addition("scalar double", 1, true, sse!(r"addsd xmm\i, xmm0")),
        addition("scalar single", 1, true, sse!(r"addss xmm\i, xmm0")),
        addition("128-bit double", 2, true, sse!(r"addpd xmm\i, xmm0")),
        addition("128-bit single", 4, true, sse!(r"addps xmm\i, xmm0")),
        addition("256-bit double", 4, has_256, avx!(r"vaddpd ymm\i, ymm\i, ymm0")),
        addition("256-bit single", 8, has_256, avx!(r"vaddps ymm\i, ymm\i, ymm0")),
        addition("512-bit double", 8, has_512, avx!(r"vaddpd zmm\i, zmm\i, zmm0")),
        addition("512-bit single", 16, has_512, avx!(r"vaddps zmm\i, zmm\i, zmm0")),
    ]
}
