//! Boots other kernels and CPUs in QEMU and records there.

pub mod arm64;
mod guest;
pub mod suite;
pub mod x86_64;

use anyhow::{Result, ensure};
use palpatine_tests::Report;

/// Has the kernel verify each runtime's walker in each program that walks stacks, and runs Perl's.
/// A word of a command that names a runtime loads its walker. Only CPU time is judged: nearly all
/// of Perl's page faults come while it starts, in a race with the loading of its tables.
const ALL_WALKERS: &str = "/palpatine record -q --no-steps -F 499 --off-cpu --io --memory -- \
    /perl /split.pl 2000 java node ruby php; result -e cpu-clock";

fn check_all_walkers(report: &Report) -> Result<String> {
    let warnings = report.summary()["warnings"].to_string();
    // A guest's report has no spaces.
    ensure!(!warnings.contains("nativeframesonly"), "{warnings}");
    let share = report.share("main::sixty");
    let complete = report.figure("complete_stacks");
    ensure!((0.55..0.65).contains(&share) && complete > 0.98, "{share}: {}", report.summary());
    Ok(format!("{:.1}% in Perl's `sixty`", 100.0 * share))
}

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
