//! Opens perf events, and explains why one won't open.

mod builders;
mod error;
mod rate;
mod support;

use std::time::Duration;

use nix::time::{ClockId, clock_gettime};

pub use builders::{Modes, STACK_COPY, copier, data_mappings, dummy, side_band};
pub use error::{errno, explain, explain_member};
pub use rate::{Rate, check_frequency};
pub use support::{can_count, has_pmu, may_observe_kernel, permitted_modes};

/// Monotonic nanoseconds: the clock of our perf records and of `bpf_ktime_get_ns`.
pub fn now() -> u64 {
    let time = clock_gettime(ClockId::CLOCK_MONOTONIC);
    time.map_or(0, |time| Duration::from(time).as_nanos() as u64)
}
