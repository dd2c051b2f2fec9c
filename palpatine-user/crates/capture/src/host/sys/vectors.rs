//! Floating-point work with the widest vector instructions that this CPU has.

use std::hint::black_box;

/// Independent chains of operations, one in each vector register. Twelve hide a multiply-add's
/// latency, and leave registers for the two constants where there are only sixteen.
const CHAINS: usize = 12;

/// Does a short burst of double-precision multiply-adds, and returns the number of operations.
pub fn widest_multiply_adds() -> f64 {
    #[cfg(target_arch = "x86_64")]
    {
        #[target_feature(enable = "avx512f")]
        fn avx512() -> f64 {
            multiply_adds::<{ 8 * CHAINS }>(MultiplyAdd::Fused)
        }
        #[target_feature(enable = "avx2,fma")]
        fn avx2() -> f64 {
            multiply_adds::<{ 4 * CHAINS }>(MultiplyAdd::Fused)
        }
        if is_x86_feature_detected!("avx512f") {
            // SAFETY: the CPU has that feature.
            return unsafe { avx512() };
        }
        if is_x86_feature_detected!("avx2") && is_x86_feature_detected!("fma") {
            // SAFETY: the CPU has those features.
            return unsafe { avx2() };
        }
    }
    // Every arm64 CPU has a fused instruction. On an x86 without one, `mul_add` is a library call.
    let form =
        if cfg!(target_arch = "aarch64") { MultiplyAdd::Fused } else { MultiplyAdd::Separate };
    multiply_adds::<{ 2 * CHAINS }>(form)
}

/// Whether a multiplication and an addition are one instruction or two.
#[derive(Clone, Copy)]
enum MultiplyAdd {
    Fused,
    Separate,
}

/// Runs multiply-adds on `LANES` values. It is inlined so that it is compiled with the caller's
/// target features.
#[inline(always)]
fn multiply_adds<const LANES: usize>(form: MultiplyAdd) -> f64 {
    const ROUNDS: usize = 100_000;
    let mut values = black_box([1.0f64; LANES]);
    let factor = black_box(0.999_999);
    let term = black_box(1e-6);
    for _ in 0..ROUNDS {
        for value in &mut values {
            *value = match form {
                MultiplyAdd::Fused => value.mul_add(factor, term),
                MultiplyAdd::Separate => *value * factor + term,
            };
        }
    }
    black_box(values);
    (2 * LANES * ROUNDS) as f64
}
