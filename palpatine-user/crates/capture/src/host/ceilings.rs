//! A quick measurement of the roofline's ceilings, on all CPUs at once.

use std::sync::Barrier;
use std::time::{Duration, Instant};

use crate::host::sys;

/// How long each ceiling is measured for.
const DURATION: Duration = Duration::from_millis(300);
/// Bytes of all threads' arrays together: more than any last-level cache.
const WORKING_SET: usize = 1 << 30;

/// The most that all CPUs together can do.
pub struct Ceilings {
    /// Double-precision operations, in 10^9 a second.
    pub gflops: f64,
    /// Reads from memory, in GB/s.
    pub bandwidth: f64,
}

impl Ceilings {
    /// Keeps every CPU busy for about a second, and takes [`WORKING_SET`] bytes meanwhile.
    pub fn measure() -> Self {
        let threads = std::thread::available_parallelism().map_or(1, usize::from);
        let gflops = total_rate(threads, || sys::widest_multiply_adds);
        let bandwidth = total_rate(threads, || {
            // Not zeros: untouched pages would all be the kernel's one page of zeros, and cached.
            let words = vec![1; WORKING_SET / size_of::<u64>() / threads];
            move || sys::read_all(&words)
        });
        Self { gflops, bandwidth }
    }
}

/// The units of work that `threads` threads together do in a nanosecond.
///
/// Each thread calls `prepare` once, before the clock starts. That gives it a step to repeat, which
/// returns how many units it did.
fn total_rate<Step: FnMut() -> f64>(threads: usize, prepare: impl Fn() -> Step + Sync) -> f64 {
    let barrier = Barrier::new(threads);
    let rate_of_thread = || {
        let mut step = prepare();
        let mut units = 0.0;
        barrier.wait();
        let start = Instant::now();
        while start.elapsed() < DURATION {
            units += step();
        }
        units / start.elapsed().as_nanos() as f64
    };
    std::thread::scope(|scope| {
        let running: Vec<_> = (0..threads).map(|_| scope.spawn(rate_of_thread)).collect();
        running.into_iter().filter_map(|thread| thread.join().ok()).sum()
    })
}
