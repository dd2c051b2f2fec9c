//! The time that a group of events gets on one CPU's PMU, as the collector reads it.

use perf_event::Counter;

use crate::events::groups::Starvation;
use crate::events::totals::RawCount;
use crate::pipeline::{Collector, Delivery};

/// A shorter time than this has too few turns to scale by.
const SHORTEST_SPAN: u64 = 100_000_000;

/// An open group on one CPU. Its leader must have been opened with
/// [`TIMES`](crate::events::totals::TIMES).
pub struct Turns {
    pub cpu: usize,
    /// The sources of its members' deltas.
    pub members: Vec<usize>,
    leader: Counter,
    previous: RawCount,
    pub starvation: Starvation,
}

impl Turns {
    pub fn new(cpu: usize, members: Vec<usize>, leader: Counter) -> Self {
        Self {
            cpu,
            members,
            leader,
            previous: RawCount::default(),
            starvation: Starvation::default(),
        }
    }

    /// Tells the collector what share of the time the group has had since the last call. Deltas that
    /// have no times of their own are scaled by that. It interrupts the group's CPU.
    pub fn read(&mut self, now: u64, collector: &mut Collector) {
        let Ok(present) = RawCount::read(&mut self.leader) else { return };
        let RawCount { enabled, running, .. } = present.since(self.previous);
        if enabled < SHORTEST_SPAN {
            return;
        }
        self.previous = present;
        self.starvation.note(now, enabled, running);
        let share = running as f64 / enabled as f64;
        for source in &self.members {
            collector.deliver(Delivery::Turn { cpu: self.cpu, source: *source as u32, share });
        }
    }
}
