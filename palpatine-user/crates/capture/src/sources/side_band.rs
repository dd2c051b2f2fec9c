//! perf's records of forks, `exec`s, mappings and exits.

use std::os::fd::RawFd;

use anyhow::Result;

use super::plan::Opening;
use super::source::Source;
use crate::events::perf;
use crate::events::records::Record;
use crate::events::ring_budget::{self, RingBudget};
use crate::events::rings::Rings;
use crate::host::cpus;
use crate::pipeline::{Collector, Delivery, SideBand};
use crate::settings::Settings;

/// The bytes of all rings of a machine together, and the least that each should have.
const ALL_RINGS: usize = 8 << 20;
const LEAST_WANTED: usize = 64 << 10;

pub struct SideBandSource {
    rings: Rings,
    is_of_machine: bool,
}

impl SideBandSource {
    /// The records of every process on every CPU. The collector picks out the target's.
    pub fn of_machine(settings: &Settings) -> Result<Self> {
        let cpus = cpus::online()?;
        let mut owner = perf::side_band();
        owner.any_pid().enabled(true);
        let (least, most) = ring_budget::SIDE_BAND.into_inner();
        let largest = (ALL_RINGS / cpus.len()).clamp(LEAST_WANTED, most);
        // Each record wakes the reader, which has files to open. An agent is woken by the stack copy
        // of a process that gets a sample, and the others can wait.
        let watermark = |size| if settings.window.is_some() { size / 2 } else { 1 };
        Ok(Self {
            rings: Rings::open(&cpus, least..=largest, owner, watermark)?,
            is_of_machine: true,
        })
    }

    /// The records of the target alone, from events that its children inherit.
    pub fn of_target(opening: &Opening) -> Result<Self> {
        let largest = RingBudget::own().sizes(opening.cpus.len()).side_band;
        let sizes = *ring_budget::SIDE_BAND.start()..=largest;
        let mut rings = Rings::open(opening.cpus, sizes, perf::dummy(), |_| 1)?;
        opening.trees.for_each(|root| {
            let added = rings.add_writer(&mut root.follow(perf::side_band()), None);
            added.map(drop).map_err(|error| perf::explain(error, "follow processes", None))
        })?;
        Ok(Self { rings, is_of_machine: false })
    }

    fn read_into(&mut self, side_band: &mut SideBand) {
        self.rings.read(side_band.until, |_, record| match record {
            Record::Change(at, change) => side_band.changes.push((at, change)),
            Record::Lost(count) => side_band.lost += count,
            _ => {}
        });
    }
}

impl Source for SideBandSource {
    fn descriptors(&self) -> Vec<RawFd> {
        self.rings.descriptors()
    }

    fn read(&mut self, until: u64, collector: &mut Collector) {
        let mut side_band = SideBand { until, ..SideBand::default() };
        self.read_into(&mut side_band);
        if self.rings.was_crowded() {
            side_band.has_gap = true;
            collector.deliver(Delivery::unreported_losses(self.rings.provoke_losses()));
            self.read_into(&mut side_band);
        }
        collector.deliver(Delivery::SideBand(side_band));
    }

    fn close_cpus(&mut self) {
        self.rings = Rings::default();
    }

    fn reopen_cpus(&mut self, opening: &Opening) -> Result<()> {
        *self = if self.is_of_machine {
            Self::of_machine(opening.settings)?
        } else {
            Self::of_target(opening)?
        };
        Ok(())
    }
}
