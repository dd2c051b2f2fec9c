//! perf's records of forks, `exec`s, mappings and exits.

use std::os::fd::RawFd;

use anyhow::Result;
use perf_event::Builder;

use super::source::Source;
use crate::events::perf;
use crate::events::records::Record;
use crate::events::rings::Rings;
use crate::events::totals::TreeRoot;
use crate::host::target::Target;
use crate::host::{cpus, procfs};
use crate::pipeline::{Collector, Delivery, SideBand};
use crate::settings::Settings;

pub struct SideBandSource {
    rings: Rings,
}

impl SideBandSource {
    /// The records of every process on every CPU. The collector picks out the target's.
    pub fn of_machine(settings: &Settings) -> Result<Self> {
        let mut owner = perf::dummy();
        owner.any_pid();
        // A process that gets a sample wakes an agent with its stack copy. The others can wait.
        let is_patient = settings.window.is_some();
        let mut source = Self { rings: Rings::side_band(&cpus::online()?, owner, is_patient)? };
        source.add_writer(perf::side_band().any_pid())?;
        source.rings.enable()?;
        Ok(source)
    }

    /// The records of the target alone, from events that its children inherit.
    pub fn of_target(target: &Target) -> Result<Self> {
        let mut source = Self { rings: Rings::side_band(&target.cpus()?, perf::dummy(), false)? };
        for_each_tree(target, |root| source.add_writer(&mut root.follow(perf::side_band())))?;
        Ok(source)
    }

    fn add_writer(&mut self, event: &mut Builder) -> Result<()> {
        let added = self.rings.add_writer(event, None);
        added.map(drop).map_err(|error| perf::explain(error, "follow processes", None))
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
        self.rings.descriptors().collect()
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

    fn reopen_cpus(&mut self, _: &[usize], settings: &Settings) -> Result<()> {
        *self = Self::of_machine(settings)?;
        Ok(())
    }
}

/// Calls `attach` for each place where an inherited event has to be opened to cover the target.
pub fn for_each_tree(
    target: &Target,
    mut attach: impl FnMut(TreeRoot) -> Result<()>,
) -> Result<()> {
    if matches!(target, Target::Command(_)) {
        attach(TreeRoot::Command)?;
    }
    for pid in target.running() {
        procfs::each_thread(pid, |tid| attach(TreeRoot::Thread(tid)))?;
    }
    Ok(())
}
