//! A quick measurement of the roofline's ceilings, on all CPUs at once.

use std::sync::Barrier;
use std::time::{Duration, Instant};

use crate::host::{caches, cpus, limits, procfs, sys};

/// How long each ceiling is measured for.
const DURATION: Duration = Duration::from_millis(300);
/// The arrays of all threads together are this many times as large as all caches, as in STREAM.
const OUTGROWTH: u64 = 4;
/// The arrays together have at least this many bytes, for a hypervisor that hides a cache.
const LEAST_WORKING_SET: u64 = 1 << 30;

/// The most that the CPUs which this process may use can do together.
pub struct Ceilings {
    /// How many CPUs those are.
    pub cpus: usize,
    /// Double-precision operations, in 10^9 a second.
    pub gflops: f64,
    /// Reads from memory, in GB/s.
    pub bandwidth: f64,
    /// The bytes that were read again and again.
    pub working_set: u64,
    /// The bytes of all the CPUs' caches.
    pub caches: u64,
}

impl Ceilings {
    /// Keeps every CPU busy for about a second. It takes up to half of the free memory meanwhile.
    pub fn measure() -> Self {
        let cpus = cpus::affinity(0);
        let caches = caches::total_bytes(&cpus);
        let wanted = (OUTGROWTH * caches).max(LEAST_WORKING_SET);
        let free = [procfs::available_memory(), limits::own_memory_limit()].into_iter().flatten();
        let working_set = free.map(|bytes| bytes / 2).fold(wanted, u64::min);
        let gflops = total_rate(&cpus, || sys::widest_multiply_adds);
        let bandwidth = total_rate(&cpus, || {
            // Not zeros: untouched pages would all be the kernel's one page of zeros, and cached.
            let words = vec![1; working_set as usize / size_of::<u64>() / cpus.len()];
            move || sys::read_all(&words)
        });
        Self { cpus: cpus.len(), gflops, bandwidth, working_set, caches }
    }

    /// Whether the caches were too small to serve a notable part of the reads.
    pub fn outgrows_caches(&self) -> bool {
        self.working_set >= OUTGROWTH * self.caches
    }
}

/// The units of work that a thread on each of the CPUs do together in a nanosecond.
///
/// Each thread calls `prepare` once, before the clock starts. That gives it a step to repeat, which
/// returns how many units it did. It is bound to its CPU first, so its memory is on that CPU's node.
fn total_rate<Step: FnMut() -> f64>(cpus: &[usize], prepare: impl Fn() -> Step + Sync) -> f64 {
    let barrier = Barrier::new(cpus.len());
    let rate_on = |cpu: usize| {
        // It fails only if the CPU has just gone.
        cpus::bind_to(&[cpu]).ok();
        let mut step = prepare();
        let mut units = 0.0;
        barrier.wait();
        let start = Instant::now();
        while start.elapsed() < DURATION {
            units += step();
        }
        let rate = units / start.elapsed().as_nanos() as f64;
        // Freeing the memory would hold up the threads that are still at work.
        barrier.wait();
        rate
    };
    std::thread::scope(|scope| {
        let running: Vec<_> = cpus.iter().map(|cpu| scope.spawn(|| rate_on(*cpu))).collect();
        running.into_iter().filter_map(|thread| thread.join().ok()).sum()
    })
}
