//! The known loops on arm64. `x86_64.rs` says what each does.

use std::arch::asm;
use std::num::NonZeroU64;

use super::Addition;

#[inline(never)]
pub fn add_integers(turns: NonZeroU64) {
    // SAFETY: it changes only the registers that it names.
    unsafe {
        asm!(
            ".p2align 6",
            "2:",
            ".rept 6",
            "add {a}, {a}, {n}", "add {b}, {b}, {n}", "nop", "add {c}, {c}, {n}",
            "add {d}, {d}, {n}", "nop", "add {e}, {e}, {n}", "add {f}, {f}, {n}",
            ".endr",
            "subs {n}, {n}, 1",
            "b.ne 2b",
            n = inout(reg) turns.get() => _,
            a = out(reg) _, b = out(reg) _, c = out(reg) _, d = out(reg) _, e = out(reg) _, f = out(reg) _,
            options(nomem, nostack),
        );
    }
}

#[inline(never)]
pub fn mispredict(turns: NonZeroU64) {
    // SAFETY: it changes only the registers that it names.
    unsafe {
        asm!(
            "2:",
            "madd {state}, {state}, {factor}, {one}",
            "tbnz {state}, 63, 3f",
            "nop",
            "3: subs {n}, {n}, 1",
            "b.ne 2b",
            n = inout(reg) turns.get() => _,
            state = inout(reg) 1u64 => _,
            factor = in(reg) 6_364_136_223_846_793_005u64,
            one = in(reg) 1u64,
            options(nomem, nostack),
        );
    }
}

#[inline(never)]
pub fn jump_far(turns: NonZeroU64) {
    // SAFETY: it changes only the register that it names.
    unsafe {
        asm!(
            "2:",
            ".rept 2048", "b 3f", ".p2align 6", "3:", ".endr",
            "subs {n}, {n}, 1",
            "b.ne 2b",
            n = inout(reg) turns.get() => _,
            options(nomem, nostack),
        );
    }
}

#[inline(never)]
pub fn divide(turns: NonZeroU64) {
    // SAFETY: it changes only the registers that it names.
    unsafe {
        asm!(
            "2: fdiv {value:d}, {value:d}, {divisor:d}",
            "subs {n}, {n}, 1",
            "b.ne 2b",
            n = inout(reg) turns.get() => _,
            value = inout(vreg) 1.234_567f64 => _,
            divisor = in(vreg) 1.000_000_001f64,
            options(nomem, nostack),
        );
    }
}

#[inline(never)]
pub fn read_strided<const WORDS: usize>(rows: &[[u64; WORDS]], turns: NonZeroU64) {
    const { assert!(WORDS != 0) };
    assert!(!rows.is_empty());
    let bounds = rows.as_ptr_range();
    // SAFETY: it reads one word at the start of each row, and changes only the registers that it names.
    unsafe {
        asm!(
            "2: mov {row}, {first}",
            "3: ldr {word}, [{row}]",
            "add {sum}, {sum}, {word}",
            "add {row}, {row}, {stride}",
            "cmp {row}, {end}",
            "b.ne 3b",
            "subs {n}, {n}, 1",
            "b.ne 2b",
            n = inout(reg) turns.get() => _,
            first = in(reg) bounds.start,
            end = in(reg) bounds.end,
            row = out(reg) _,
            word = out(reg) _,
            sum = out(reg) _,
            stride = const size_of::<[u64; WORDS]>(),
            options(readonly, nostack),
        );
    }
}

/// A function whose loop adds register 16 to the registers 0 to 7, which all hold zeros.
macro_rules! adding {
    ($add:literal) => {
        |turns: NonZeroU64| {
            // SAFETY: it changes only registers that a call may change.
            unsafe {
                asm!(
                    ".irp i, 0,1,2,3,4,5,6,7,16", r"movi v\i\().2d, 0", ".endr",
                    "2:",
                    ".irp i, 0,1,2,3,4,5,6,7", $add, ".endr",
                    "subs x0, x0, 1",
                    "b.ne 2b",
                    inout("x0") turns.get() => _,
                    clobber_abi("C"),
                    options(nomem, nostack),
                );
            }
        }
    };
}

pub fn additions() -> Vec<Addition> {
    let addition = |name, lanes, run: fn(NonZeroU64)| Addition { name, lanes, run: Some(run) };
    vec![
        addition("scalar double", 1, adding!(r"fadd d\i, d\i, d16")),
        addition("scalar single", 1, adding!(r"fadd s\i, s\i, s16")),
        addition("128-bit double", 2, adding!(r"fadd v\i\().2d, v\i\().2d, v16.2d")),
        addition("128-bit single", 4, adding!(r"fadd v\i\().4s, v\i\().4s, v16.4s")),
    ]
}
