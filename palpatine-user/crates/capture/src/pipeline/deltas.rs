//! Books the kernel programs' deltas as readings of counters, or passes them on.

use palpatine_common::maps::Delta;
use palpatine_profile::Reading;
use rustc_hash::FxHashMap;

use super::batch::BatchBuilder;
use super::memory::MemorySamples;
use super::residency::Residency;
use crate::events::records::TaskAt;
use crate::events::registry::DeltaValues;
use crate::host::labels::TaskIds;

#[derive(Default)]
pub struct Deltas {
    /// By CPU and source, the share of the time that a counter has lately had, if it isn't all.
    shares: FxHashMap<(usize, u32), f64>,
    pub residency: Residency,
    /// Set by the first change of resident memory.
    pub memory: Option<MemorySamples>,
}

impl Deltas {
    /// Sets the share by which deltas without times of their own are scaled from now on.
    pub fn set_share(&mut self, cpu: usize, source: u32, share: f64) {
        if share < 1.0 {
            self.shares.insert((cpu, source), share);
        } else {
            self.shares.remove(&(cpu, source));
        }
    }

    pub fn book(&mut self, delta: &Delta, cpu: usize, batch: &mut BatchBuilder) {
        let at = TaskAt { pid: delta.pid, tid: delta.tid, time: delta.time };
        if delta.cgroup != 0 {
            batch.processes.identify(at, TaskIds { cgroup: delta.cgroup, uid: delta.user });
        }
        match batch.registry.delta_values(delta.source) {
            Some(DeltaValues::Exact(counters)) => {
                let owner = batch.owner(at, delta.attributes);
                let readings = delta.values.map(|value| Reading::exact(value as f64));
                batch.add_readings(at.time, owner, counters.into_iter().flatten().zip(readings));
            }
            Some(DeltaValues::Multiplexed(counter)) => {
                let [count, enabled, running] = delta.values;
                let reading = match self.shares.get(&(cpu, delta.source)) {
                    Some(share) if enabled == 0 => Reading::scaled(
                        count,
                        batch.interval,
                        (batch.interval as f64 * share) as u64,
                    ),
                    _ => Reading::scaled(count, enabled, running),
                };
                let owner = batch.owner(at, delta.attributes);
                batch.add_reading(at.time, owner, counter, reading);
            }
            Some(DeltaValues::Resident) => {
                self.residency.add(at, delta.values[0], delta.values[1], batch);
            }
            Some(DeltaValues::MemoryChange) => {
                self.memory.get_or_insert_with(MemorySamples::new).add_change(delta, batch);
            }
            None => log::debug!("a delta has the unknown source {}", delta.source),
        }
    }
}
