//! The clock of perf's records and of `bpf_ktime_get_ns`.
//!
//! It is `CLOCK_MONOTONIC` as the kernel itself has it. A time namespace shifts what its processes
//! read, but not what the kernel writes in records.

use std::fs;
use std::sync::LazyLock;
use std::time::Duration;

use nix::time::{ClockId, clock_gettime};

/// The nanoseconds by which this process's monotonic clock is ahead of the kernel's.
static OFFSET: LazyLock<i64> = LazyLock::new(|| own_offset().unwrap_or(0));

/// The kernel's monotonic nanoseconds.
pub fn now() -> u64 {
    let time = clock_gettime(ClockId::CLOCK_MONOTONIC);
    let own = time.map_or(0, |time| Duration::from(time).as_nanos() as u64);
    own.saturating_add_signed(-*OFFSET)
}

/// What this process's own monotonic clock reads at one of the kernel's times.
pub fn in_own_namespace(time: u64) -> u64 {
    time.saturating_add_signed(*OFFSET)
}

/// `timens_offsets` is of the namespace that a process's children get. Before Linux 6.1, `exec`
/// doesn't enter a new one, and so leaves a process in the one that its parent gave it.
fn own_offset() -> Option<i64> {
    let namespace = |kind| fs::read_link(format!("/proc/self/ns/{kind}")).ok();
    let process = if namespace("time")? == namespace("time_for_children")? {
        "self".to_owned()
    } else {
        std::os::unix::process::parent_id().to_string()
    };
    monotonic_offset(&fs::read_to_string(format!("/proc/{process}/timens_offsets")).ok()?)
}

/// Parses lines of `CLOCK SECONDS NANOSECONDS`. The first kernels with them give the clock's number.
fn monotonic_offset(offsets: &str) -> Option<i64> {
    offsets.lines().find_map(|line| match line.split_whitespace().collect::<Vec<_>>()[..] {
        ["monotonic" | "1", seconds, nanoseconds] => {
            let whole = seconds.parse::<i64>().ok()?.checked_mul(1_000_000_000)?;
            whole.checked_add(nanoseconds.parse().ok()?)
        }
        _ => None,
    })
}
