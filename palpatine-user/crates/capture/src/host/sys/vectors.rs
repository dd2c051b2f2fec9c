//! Arithmetic and reads with the vector instructions that this CPU has, to measure its ceilings with.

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

/// The bytes of the vectors that compilers use with `-march=native`. They avoid AVX-512's full width.
pub fn usual_vector_bytes() -> u32 {
    #[cfg(target_arch = "x86_64")]
    if is_x86_feature_detected!("avx2") {
        return 32;
    }
    16
}

/// Reads each word once, in four streams and with those vectors, and returns the number of bytes.
pub fn read_all(words: &[u64]) -> f64 {
    #[inline(always)]
    fn sum(words: &[u64]) -> f64 {
        // One stream doesn't keep enough lines on their way to show what a core can take in.
        let (front, back) = black_box(words).split_at(words.len() / 2);
        let (first, second) = front.split_at(front.len() / 2);
        let (third, fourth) = back.split_at(back.len() / 2);
        let quadruples = first.iter().zip(second).zip(third).zip(fourth);
        black_box(quadruples.fold(0u64, |sum, (((a, b), c), d)| sum.wrapping_add(a ^ b ^ c ^ d)));
        size_of_val(words) as f64
    }
    #[cfg(target_arch = "x86_64")]
    if is_x86_feature_detected!("avx2") {
        #[target_feature(enable = "avx2")]
        fn avx2(words: &[u64]) -> f64 {
            sum(words)
        }
        // SAFETY: the CPU has that feature.
        return unsafe { avx2(words) };
    }
    sum(words)
}

/// Takes an array out of all caches.
pub fn evict(words: &[u64]) {
    const WORDS_PER_LINE: usize = 8;

    for word in words.iter().step_by(WORDS_PER_LINE) {
        #[cfg(target_arch = "x86_64")]
        // SAFETY: a reference is a valid address, and every x86-64 CPU has the instruction.
        unsafe {
            std::arch::x86_64::_mm_clflush(std::ptr::from_ref(word).cast());
        }
        #[cfg(target_arch = "aarch64")]
        // SAFETY: a reference is a valid address, and Linux lets programs clean their own lines.
        unsafe {
            std::arch::asm!("dc civac, {}", in(reg) std::ptr::from_ref(word), options(nostack));
        }
    }
    std::sync::atomic::fence(std::sync::atomic::Ordering::SeqCst);
}
