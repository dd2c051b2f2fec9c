//! A hypervisor can take a CPU away for a tenth of a second or more. perf's clocks and the wall
//! clock run on meanwhile, but no sample comes and the thread's own clock stands, so what a workload
//! planted is no longer the truth.

use std::time::Instant;

const ATTEMPTS: usize = 8;

/// The seconds taken from all CPUs since the boot.
fn stolen() -> f64 {
    let text = std::fs::read_to_string("/proc/stat").unwrap();
    text.split_whitespace().nth(8).unwrap().parse::<f64>().unwrap() / 100.0
}

/// Repeats a short measurement until the kernel reports no stall during it. Its result has no say,
/// so this hides no fault.
pub fn unstalled<T>(mut measure: impl FnMut() -> T) -> T {
    for _ in 1..ATTEMPTS {
        let (start, before) = (Instant::now(), stolen());
        let result = measure();
        if stolen() - before < 0.015 + 0.005 * start.elapsed().as_secs_f64() {
            return result;
        }
    }
    measure()
}
