//! A quick measurement of the roofline's ceilings, on all CPUs at once.

use std::hint::black_box;
use std::sync::Barrier;
use std::time::{Duration, Instant};

const SPELL: Duration = Duration::from_millis(300);
/// Bytes of all threads' arrays together: more than any last-level cache.
const MEMORY: usize = 1 << 30;

/// The sum of each thread's rate. `prepare` makes the work, which returns how much it did.
fn peak<W: FnMut() -> f64>(threads: usize, prepare: impl Fn() -> W + Sync) -> f64 {
    let barrier = Barrier::new(threads);
    let measure = || {
        let (mut work, mut done) = (prepare(), 0.0);
        barrier.wait();
        let start = Instant::now();
        while start.elapsed() < SPELL {
            done += work();
        }
        done / start.elapsed().as_nanos() as f64
    };
    std::thread::scope(|scope| {
        (0..threads)
            .map(|_| scope.spawn(measure))
            .collect::<Vec<_>>()
            .into_iter()
            .flat_map(|thread| thread.join())
            .sum()
    })
}

/// Independent multiply-adds on `N` values, which fill the vector registers. Returns the operations.
#[inline(always)]
pub(super) fn multiply_adds<const N: usize>(is_fused: bool) -> f64 {
    const ROUNDS: usize = 100_000;
    let (mut values, factor, term) = black_box(([1.0f64; N], 0.999_999, 1e-6));
    for _ in 0..ROUNDS {
        for value in &mut values {
            *value = if is_fused { value.mul_add(factor, term) } else { *value * factor + term };
        }
    }
    black_box(values);
    (2 * N * ROUNDS) as f64
}

/// Double-precision GFLOP/s, and GB/s read from memory.
pub fn measure() -> [f64; 2] {
    let threads = std::thread::available_parallelism().map_or(1, usize::from);
    let stream = || {
        let words = vec![1u64; MEMORY / 8 / threads];
        move || {
            (
                black_box(black_box(&words).iter().fold(0u64, |sum, word| sum.wrapping_add(*word))),
                8.0 * words.len() as f64,
            )
                .1
        }
    };
    [peak(threads, || crate::host::sys::widest_multiply_adds), peak(threads, stream)]
}
