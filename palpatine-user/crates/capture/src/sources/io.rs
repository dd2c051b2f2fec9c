//! `--io`: hooks on all system calls count and time each read, write and sync, by file and by stack.

use anyhow::Result;
use palpatine_common::maps::Delta;
use palpatine_profile::{Event, io};

use super::plan::Plan;
use crate::bpf::programs::Program;
use crate::events::registry::{DeltaValues, Sampling};

/// The counts a second that a CPU's buffer has room for, before it wakes the collector.
const COUNTS_PER_SECOND: u64 = 16_000;

const HOOKS: [Program; 2] = [
    Program::Hook { name: "on_call_entry", tracepoint: "sys_enter" },
    Program::Hook { name: "on_transfer", tracepoint: "sys_exit" },
];

/// All that the hooks find comes through [`Aggregates`](super::aggregates::Aggregates).
pub fn plan(plan: &mut Plan) -> Result<()> {
    if !plan.settings.io {
        return Ok(());
    }
    let registry = &mut plan.registry;
    let mut add = |name, sampling| registry.add_sampled(Event::new(name), sampling).index() as u32;
    let config = &mut plan.load.config;
    config.reads_paths = 1;
    config.read_event = add(io::READ, Sampling::Bytes);
    config.write_event = add(io::WRITE, Sampling::Bytes);
    config.io_time_event = add(io::TIME, Sampling::CallTime);
    let syncs = registry.add_counted(Event::new(io::SYNCS));
    registry.route_deltas(Delta::SYNCS, DeltaValues::Exact([Some(syncs), None, None]));
    plan.counts_per_second += COUNTS_PER_SECOND;
    plan.needed_by.get_or_insert("--io");
    plan.load.programs.extend(HOOKS);
    Ok(())
}
