//! Counting with BPF. Each CPU has the counters, and the kernel programs split them between threads.
//!
//! The deltas come through [`Aggregates`](crate::sources::aggregates::Aggregates), so the sources
//! here only keep the events open, and watch the time that they get.

use anyhow::Result;
use palpatine_common::maps::Delta;

use super::{estimated, exact};
use crate::events::registry::DeltaValues;
use crate::sources::plan::Plan;

pub fn plan(plan: &mut Plan) -> Result<()> {
    // The programs read these from `task_struct`, so they need no perf event.
    let registry = &mut plan.registry;
    registry.route_deltas(Delta::TASK, DeltaValues::Exact(registry.task.ids().map(Some)));
    let mut counters = Vec::new();
    for (source, event) in (0..).zip(plan.perf_counters) {
        let counter = registry.add_counted(event.describe());
        registry.route_deltas(source, DeltaValues::Multiplexed(counter));
        counters.push(counter);
    }
    if counters.is_empty() {
        return Ok(());
    }
    if plan.settings.estimates_counters {
        estimated::plan(plan, counters);
    } else {
        exact::plan(plan);
    }
    Ok(())
}
