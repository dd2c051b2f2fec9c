//! Measures the ceilings of one core. Each is the best of many short trials, since whatever else
//! the machine does can only slow a trial down.

use std::hint::black_box;
use std::time::{Duration, Instant};

use palpatine_profile::{Bandwidth, CoreCeilings};

use crate::host::sys;

/// How long each ceiling is tried for.
const DURATION: Duration = Duration::from_millis(25);
/// The operations of one trial of a latency.
const CHAIN_LENGTH: u32 = 20_000;
/// The cycles of a multiplication and an exclusive or of 32 bits, one after the other. It is the
/// same on all cores of Intel and AMD. Arm's take one less.
const CLOCK_CHAIN_CYCLES: f64 = if cfg!(target_arch = "aarch64") { 3.0 } else { 4.0 };
/// The arrays that are read. The largest is also read with the caches emptied of it, which stands
/// for one of twice its size or more. A last cache may be larger, but one core seldom has it alone.
const ARRAY_BYTES: [usize; 5] = [16 << 10, 256 << 10, 1 << 20, 4 << 20, 16 << 20];

pub fn measure() -> CoreCeilings {
    let factor = black_box(0x9e37_79b9u32);
    let ghz = CLOCK_CHAIN_CYCLES * chain_rate(1u32, |value| value.wrapping_mul(factor) ^ factor);
    let term = black_box(1.000_000_1f64);
    CoreCeilings {
        ghz,
        add_cycles: ghz / chain_rate(1.0, |value| value + term),
        divide_cycles: ghz / chain_rate(1.234_567, |value| value / term),
        gflops: best_rate(|| (), sys::widest_multiply_adds),
        bandwidths: bandwidths(),
    }
}

fn bandwidths() -> Vec<Bandwidth> {
    const WORDS_PER_LINE: usize = 8;

    let largest = ARRAY_BYTES[ARRAY_BYTES.len() - 1];
    // Not zeros: untouched pages would all be the kernel's one page of zeros.
    let room = vec![1u64; largest / size_of::<u64>() + WORDS_PER_LINE];
    // A vector that straddles two cache lines takes twice as long.
    let words = &room[room.as_ptr().align_offset(WORDS_PER_LINE * size_of::<u64>())..];
    let cached = ARRAY_BYTES.into_iter().map(|bytes| {
        let array = &words[..bytes / size_of::<u64>()];
        // A trial that is too short would time the clock.
        let passes = (1 << 20) / bytes + 1;
        let gb_per_s = best_rate(|| (), || (0..passes).map(|_| sys::read_all(array)).sum());
        Bandwidth { bytes: bytes as u64, gb_per_s }
    });
    let mut bandwidths: Vec<Bandwidth> = cached.collect();
    bandwidths.push(Bandwidth {
        bytes: 2 * largest as u64,
        gb_per_s: best_rate(|| sys::evict(words), || sys::read_all(words)),
    });
    bandwidths
}

/// The steps in a nanosecond, where each needs the result of the last.
fn chain_rate<T: Copy>(first: T, step: impl Fn(T) -> T) -> f64 {
    let run = || {
        black_box((0..CHAIN_LENGTH).fold(black_box(first), |value, _| step(value)));
        f64::from(CHAIN_LENGTH)
    };
    best_rate(|| (), run)
}

/// The most units in a nanosecond. `trial` returns how many it did, and `prepare` isn't timed.
fn best_rate(prepare: impl Fn(), trial: impl Fn() -> f64) -> f64 {
    const LEAST_TRIALS: u32 = 3;

    let begun = Instant::now();
    let trials = (0..).take_while(|count| *count < LEAST_TRIALS || begun.elapsed() < DURATION);
    let rates = trials.map(|_| {
        prepare();
        let start = Instant::now();
        trial() / start.elapsed().as_nanos().max(1) as f64
    });
    rates.fold(0.0, f64::max)
}
