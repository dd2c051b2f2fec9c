//! perf's records of mappings that hold data, which tell one large array from the next.
//!
//! They have small rings of their own, which wake nobody. So a program that maps memory all the time
//! can't crowd out the records of code. Where they are lost or can't be had, `/proc` stands in.

use anyhow::Result;

use crate::events::perf;
use crate::events::records::{Change, Record};
use crate::events::ring_budget::{DATA_MAPPINGS, RingBudget};
use crate::events::rings::Rings;
use crate::events::trees::{TreeRoot, Trees};
use crate::pipeline::{Collector, Delivery};
use crate::sources::plan::Opening;
use crate::sources::source::Source;

/// The bytes of all rings of a machine together.
const ALL_RINGS: usize = 4 << 20;

pub struct DataMappingSource {
    rings: Rings,
}

impl DataMappingSource {
    /// The records of every process on the target's CPUs. The collector picks out the target's.
    pub fn of_machine(opening: &Opening) -> Self {
        let mut owner = perf::data_mappings();
        owner.any_pid().enabled(true);
        let largest = (ALL_RINGS / opening.cpus.len()).min(*DATA_MAPPINGS.end());
        Self::or_none(Rings::open(opening.cpus, *DATA_MAPPINGS.start()..=largest, owner, |size| {
            size
        }))
    }

    /// The records of a command. A process that is running already has mapped its arrays.
    pub fn of_target(opening: &Opening) -> Self {
        let cpus = if matches!(opening.trees, Trees::Command) { opening.cpus } else { &[] };
        let sizes = *DATA_MAPPINGS.start()..=RingBudget::own().sizes(cpus.len()).data_mappings;
        Self::or_none(Rings::open(cpus, sizes, perf::dummy(), |size| size).and_then(|mut rings| {
            rings.add_writer(&mut TreeRoot::Command.follow(perf::data_mappings()), None)?;
            Ok(rings)
        }))
    }

    fn or_none(opened: Result<Rings>) -> Self {
        let opened =
            opened.inspect_err(|error| log::debug!("no records of data mappings: {error:#}"));
        Self { rings: opened.unwrap_or_default() }
    }
}

impl Source for DataMappingSource {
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
