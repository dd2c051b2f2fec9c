//! The kinds of data that the kernel delivers, each as a [`Source`].
//!
//! A source is opened in two steps. Its `plan` function registers its events and says what it needs
//! of the kernel programs. Once those are loaded, the closure that it left in the plan opens it.

mod aggregates;
mod counters;
mod io;
mod looks;
mod loops;
mod memory;
mod open;
mod plan;
mod probes;
mod resident;
mod rounds;
mod samples;
mod side_band;
mod source;
mod steps;
mod waits;

use anyhow::Result;

pub use self::open::{Loaded, open_without_bpf};
pub use self::plan::Plan;
#[cfg(feature = "fuzz")]
pub use self::probes::usdt_edges;
pub use self::rounds::Sources;
pub use self::source::Round;
#[cfg(test)]
pub use self::source::Source;
use crate::events::spec::EventSpec;
use crate::settings::Settings;

/// Plans each source that works with BPF. A source that the settings don't ask for adds nothing.
/// The order is that of their events and counters in the recording.
const WITH_BPF: &[fn(&mut Plan) -> Result<()>] = &[
    counters::plan_by_thread,
    samples::plan_aggregated,
    waits::plan_timed,
    memory::plan,
    io::plan,
    probes::plan_calls,
    probes::plan_regions,
    loops::plan_with_bpf,
    counters::plan_run_delay_by_thread,
    steps::plan,
    counters::plan_sockets,
    counters::plan_transfers_by_thread,
    resident::plan_with_bpf,
];

/// Plans each source that works without BPF.
const WITHOUT_BPF: &[fn(&mut Plan) -> Result<()>] = &[
    samples::plan_copied,
    waits::plan_switched,
    counters::plan_totals,
    loops::plan_without_bpf,
    counters::plan_run_delay_of_target,
    steps::plan,
    counters::plan_sockets,
    counters::plan_transfers_of_target,
    resident::plan_without_bpf,
];

/// Plans a recording with BPF. `perf_counters` are the events to count through perf.
pub fn plan_with_bpf<'a>(
    settings: &'a Settings,
    perf_counters: &'a [EventSpec],
) -> Result<Plan<'a>> {
    let mut plan = Plan::new(settings, perf_counters);
    WITH_BPF.iter().try_for_each(|add_source| add_source(&mut plan))?;
    Ok(plan)
}

/// Plans a recording that needs no privileges.
pub fn plan_without_bpf<'a>(
    settings: &'a Settings,
    perf_counters: &'a [EventSpec],
) -> Result<Plan<'a>> {
    let mut plan = Plan::new(settings, perf_counters);
    WITHOUT_BPF.iter().try_for_each(|add_source| add_source(&mut plan))?;
    Ok(plan)
}
