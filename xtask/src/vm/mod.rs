//! Boots other kernels and CPUs in QEMU and records there.

pub mod arm64;
mod guest;
pub mod suite;
pub mod x86_64;

use anyhow::{Result, ensure};
use palpatine_tests::Report;

/// Checks that a workload's time in `sixty`, `thirty` and `ten` came back in those shares of one
/// event, with complete stacks and no loss. Returns the figures.
fn check_planted_split(report: &Report, event: &str) -> Result<String> {
    let costs = ["sixty", "thirty", "ten"].map(|function| report.total_cost(function, event));
    let total: f64 = costs.iter().sum();
    let shares = costs.map(|cost| cost / total);
    let complete = report.figure("complete_stacks");
    let lost = report.figure("lost");
    let figures =
        format!("{event} split {shares:.2?}, {:.1}% complete, {lost} lost", 100.0 * complete);
    for (found, planted) in shares.iter().zip([0.6, 0.3, 0.1]) {
        ensure!((found - planted).abs() < 0.03, "{figures}");
    }
    ensure!(complete > 0.99, "{figures}: {}", report.summary()["truncated_by_cause"]);
    ensure!(lost == 0.0, "{figures}");
    Ok(figures)
}
