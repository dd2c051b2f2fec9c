//! The snapshots that the sampler's program takes.

use aya::maps::{MapData, RingBuf};
use palpatine_common::snapshot::Snapshot;

use crate::bpf::shared::SharedState;
use crate::pipeline::{Collector, Delivery};
use crate::sources::plan::Plan;
use crate::sources::source::Source;

/// The bytes of the ring. It holds the snapshots of two busy CPUs from one batch to the next.
const RING_BYTES: u32 = 2 << 20;
/// The bytes that the kernel puts before each entry of a ring.
const ENTRY_HEADER: usize = 8;

pub fn plan(plan: &mut Plan) {
    plan.load.config.takes_snapshots = 1;
    plan.load.map_sizes.push(("SNAPSHOTS", RING_BYTES));
    plan.add_with_bpf(&[], |kernel, opening| {
        let mut programs = kernel.programs.lock();
        let mut source = Snapshots {
            state: SharedState::new(&programs, kernel.possible_cpus)?,
            ring: programs.take_map("SNAPSHOTS")?.try_into()?,
        };
        opening.collector.observations = super::observations(opening.settings);
        source.end_batch(0, false, opening.collector);
        Ok(source)
    });
}

struct Snapshots {
    state: SharedState,
    ring: RingBuf<MapData>,
}

impl Source for Snapshots {
    fn read(&mut self, _: u64, collector: &mut Collector) {
        let room = RING_BYTES as usize / (size_of::<Snapshot>() + ENTRY_HEADER);
        // The kernel keeps filling the ring, so the loop has a bound.
        for _ in 0..room {
            let Some(entry) = self.ring.next() else { return };
            if let Ok(snapshot) = bytemuck::try_from_bytes(&entry) {
                collector.deliver(Delivery::Snapshot(snapshot));
            }
        }
        if let Some(observations) = &mut collector.observations {
            observations.note_gap();
        }
    }

    fn end_batch(&mut self, _: u64, _: bool, collector: &mut Collector) {
        if let Some(observations) = &collector.observations {
            self.state.set_burst(observations.burst());
        }
    }
}
