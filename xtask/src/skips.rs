//! Which skipped tests a run may have.
//!
//! A test that can't run prints a line that starts with `SKIPPED ` on standard error, and passes.
//! That suits a laptop without root. In CI and in the guests it would hide a test that never runs,
//! so there a skip is a failure unless it is for one of the few needs listed here.

use anyhow::{Result, ensure};
use palpatine_tests::{Need, SKIPPED};

/// What CI's machine may lack. It has the outside data, which is laid beside its clone.
const CI_MAY_LACK: [Need; 6] = [
    // With version 2, handing the controller down would change a cgroup that isn't the tests' own.
    Need::CpuQuotas,
    // Few virtual machines have one. `cargo xtask vm --arm64` has an emulated one.
    Need::HardwarePmu,
    // Many containers forbid it.
    Need::IoUring,
    // Debian 12 has 6.1.
    Need::Linux([6, 2]),
    // Raising the limit would change the whole machine. `cargo xtask vm` raises it in its guests.
    Need::ManyMappings,
    Need::SlowTests,
];

/// What an x86-64 guest may lack.
const GUEST_MAY_LACK: [Need; 5] =
    [Need::CpuQuotas, Need::HardwarePmu, Need::Linux([6, 2]), Need::RealCpu, Need::SlowTests];

/// Whether `CI` is set, as `.ci/run` and most CI services set it.
pub fn is_ci() -> bool {
    std::env::var("CI").is_ok_and(|value| !["", "0", "false"].contains(&value.as_str()))
}

/// Lists the skips in the tests' standard error. In CI, it fails if one isn't allowed.
pub fn check_on_host(stderr: &str) -> Result<()> {
    let skips = find(stderr);
    if !skips.is_empty() {
        println!("\nThese didn't run, or ran only in part:\n{}", skips.join("\n"));
    }
    if is_ci() { allow_only(&CI_MAY_LACK, &skips) } else { Ok(()) }
}

/// Fails if a guest's console shows a skip that isn't allowed.
pub fn check_in_guest(console: &str) -> Result<()> {
    allow_only(&GUEST_MAY_LACK, &find(console))
}

/// Each skip's line. On a console, the harness's `test NAME ... ` comes before it.
fn find(output: &str) -> Vec<&str> {
    output.lines().filter_map(|line| Some(&line[line.find(SKIPPED)?..])).collect()
}

fn allow_only(may_lack: &[Need], skips: &[&str]) -> Result<()> {
    let is_allowed = |skip: &str| may_lack.iter().any(|need| skip.contains(&need.skip_marker()));
    let refused: Vec<&str> = skips.iter().copied().filter(|skip| !is_allowed(skip)).collect();
    ensure!(refused.is_empty(), "these must not be skipped here:\n{}", refused.join("\n"));
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_listed_needs_excuse_a_skip() {
        let passes = |output: &str| allow_only(&CI_MAY_LACK, &find(output)).is_ok();
        let skip = |need: Need| format!("test a ... {SKIPPED}a{}why\nok\n", need.skip_marker());
        assert!(passes("test a ... ok\n"));
        assert!(passes(&skip(Need::HardwarePmu)));
        assert!(!passes(&skip(Need::Bpf)));
        assert!(!passes(&(skip(Need::HardwarePmu) + &skip(Need::OutsideData("pprof")))));
        assert!(!passes(&format!("{SKIPPED}a unit test that names no need\n")));
    }
}
