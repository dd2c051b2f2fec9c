//! perf's records of mappings that hold data, which tell one large array from the next.
//!
//! They have small rings of their own, which wake nobody. So a program that maps memory all the time
//! can't crowd out the records of code. Where they are lost or can't be had, `/proc` stands in.

use anyhow::Result;
use perf_event::Builder;

use crate::events::perf;
use crate::events::records::{Change, Record};
use crate::events::rings::Rings;
use crate::events::totals::TreeRoot;
use crate::host::target::Target;
use crate::pipeline::{Collector, Delivery};
use crate::sources::plan::Opening;
use crate::sources::source::Source;

/// The bytes of each CPU's ring. A record takes about a hundred.
const RING: std::ops::RangeInclusive<usize> = (8 << 10)..=(64 << 10);

pub struct DataMappings {
    rings: Rings,
}

impl DataMappings {
    /// The records of every process on the target's CPUs. The collector picks out the target's.
    pub fn of_machine(opening: &Opening) -> Self {
        let mut owner = perf::dummy();
        owner.any_pid();
        Self::open(opening.cpus, owner, perf::data_mappings().any_pid().enabled(true))
    }

    /// The records of a command. A process that is running already has mapped its arrays.
    pub fn of_target(opening: &Opening) -> Self {
        let is_command = matches!(opening.settings.target, Target::Command(_));
        let cpus = if is_command { opening.cpus } else { &[] };
        Self::open(cpus, perf::dummy(), &mut TreeRoot::Command.follow(perf::data_mappings()))
    }

    fn open(cpus: &[usize], owner: Builder, writer: &mut Builder) -> Self {
        let opened =
            Rings::open(cpus, RING, owner, |size| size).and_then(|mut rings| -> Result<_> {
                rings.add_writer(writer, None)?;
                Ok(rings)
            });
        let opened =
            opened.inspect_err(|error| log::debug!("no records of data mappings: {error:#}"));
        Self { rings: opened.unwrap_or_default() }
    }
}

impl Source for DataMappings {
    fn read(&mut self, until: u64, collector: &mut Collector) {
        let mut mappings = Vec::new();
        self.rings.read(until, |_, record| {
            if let Record::Change(at, Change::Mapped(region)) = record {
                mappings.push((at, region));
            }
        });
        mappings.sort_by_key(|(at, _)| at.time);
        collector.deliver(Delivery::DataMappings(&mappings));
    }

    fn close_cpus(&mut self) {
        self.rings = Rings::default();
    }
}
