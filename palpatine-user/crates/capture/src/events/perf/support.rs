//! What this machine and this user can count. Each answer comes from opening an event, since
//! sysctls, capabilities, seccomp filters and hypervisors all have a say.

use std::sync::LazyLock;

use super::builders::{Modes, dummy};
use super::rate::Rate;
use crate::events::spec::{EventSpec, PmuType};

/// Whether this user may observe what the kernel does for a process.
pub fn may_observe_kernel() -> bool {
    static MAY: LazyLock<bool> = LazyLock::new(|| dummy().exclude_kernel(false).build().is_ok());
    *MAY
}

/// The CPU modes that this user may observe.
pub fn permitted_modes() -> Modes {
    if may_observe_kernel() { Modes::UserAndKernel } else { Modes::UserOnly }
}

/// Whether this user can count the event by itself on a process.
pub fn can_count(event: &EventSpec) -> bool {
    event.counter(permitted_modes()).build().is_ok()
}

/// Whether this user can have the event interrupt a process. Some PMUs only count.
pub fn can_sample(event: &EventSpec) -> bool {
    const ANY_PERIOD: u64 = 1_000_000;
    event.sampler(Rate::Period(ANY_PERIOD), permitted_modes()).build().is_ok()
}

/// Whether hardware events can be counted. Most virtual machines have no PMU.
pub fn has_pmu() -> bool {
    const PERF_COUNT_HW_INSTRUCTIONS: u64 = 1;
    can_count(&EventSpec::new(PmuType::HARDWARE, PERF_COUNT_HW_INSTRUCTIONS))
}
