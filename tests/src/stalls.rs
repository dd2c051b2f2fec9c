//! A hypervisor can take a CPU away for a tenth of a second or more. perf's clocks and the wall
//! clock run on meanwhile, but no sample comes and the thread's own clock stands, so what a
//! workload planted is no longer the truth.

use std::time::Instant;

const ATTEMPTS: usize = 8;

/// The steal time of all CPUs since the boot.
fn stolen_seconds() -> f64 {
    const STEAL_FIELD: usize = 8;
    const TICKS_A_SECOND: f64 = 100.0;
    let text = std::fs::read_to_string("/proc/stat").unwrap();
    let ticks: f64 = text.split_whitespace().nth(STEAL_FIELD).unwrap().parse().unwrap();
    ticks / TICKS_A_SECOND
}

/// Repeats a short measurement until the kernel reports no stall during it. The measurement's
/// result has no say in that, so this hides no fault.
pub fn unstalled<T>(mut measure: impl FnMut() -> T) -> T {
    for _ in 1..ATTEMPTS {
        let start = Instant::now();
        let stolen_before = stolen_seconds();
        let result = measure();
        let stolen = stolen_seconds() - stolen_before;
        // One tick may be rounding, and half a percent is within every tolerance.
        if stolen < 0.015 + 0.005 * start.elapsed().as_secs_f64() {
            return result;
        }
    }
    measure()
}
