//! Gathers the snapshots of a batch, with what their processes have mapped.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

use palpatine_common::snapshot::Snapshot;
use palpatine_loops::measure::Observation;
use palpatine_objects::address_space::Address;
use palpatine_objects::elf::Elf;
use palpatine_profile::{BinaryId, Interval};

use super::bursts::Bursts;
use crate::events::records::TaskAt;
use crate::pipeline::batch::BatchBuilder;
use crate::process::data::DataMappings;
use crate::process::files::load_bias;
use crate::process::image::{Image, ImageId, Mapping};

/// The most snapshots in one batch. A large machine reaches it in its first.
const MOST_SNAPSHOTS: usize = 2048;
/// A process with fewer in a batch isn't worth looking at.
const LEAST_SNAPSHOTS: usize = 8;

/// The snapshots of one process in one batch.
pub struct Observed {
    pub process: ImageId,
    /// In the order of their times.
    pub observations: Vec<Observation>,
    pub layout: Layout,
    /// The monotonic time of time 0.
    pub origin: u64,
}

/// What a process had mapped at the end of a batch.
pub struct Layout {
    /// Those of the files that stacks have run through, by address.
    pub code: Vec<CodeMapping>,
    pub data: Arc<DataMappings>,
}

pub struct CodeMapping {
    pub addresses: Range<u64>,
    /// The file offset of the first address.
    pub offset: u64,
    /// What to add to the file's own addresses.
    pub bias: u64,
    pub binary: BinaryId,
    pub elf: Arc<Elf>,
}

impl CodeMapping {
    fn of(mapping: &Mapping) -> Option<Self> {
        let file = mapping.file.as_ref()?;
        let binary = file.binary.get()?;
        let elf = file.elf()?.clone();
        let offset = mapping.offset.0;
        let addresses = mapping.addresses.start.0..mapping.addresses.end.0;
        let bias = load_bias(mapping)?;
        Some(Self { addresses, offset, bias, binary, elf })
    }
}

/// The collector's part in measuring loops.
pub struct Observations {
    bursts: Bursts,
    /// Whether a sample's weight is the CPU time that it stands for.
    is_weight_time: bool,
    /// For any other event, the CPU time between samples, if they come at a frequency.
    full_period: Option<u64>,
    pub slowdown: u32,
    taken: Vec<Observation>,
}

impl Observations {
    pub fn new(is_weight_time: bool, full_period: Option<u64>) -> Self {
        Self {
            bursts: Bursts::default(),
            is_weight_time,
            full_period,
            slowdown: 1,
            taken: Vec::new(),
        }
    }

    /// The time in which samples are to get a snapshot.
    pub fn burst(&self) -> Interval {
        self.bursts.present
    }

    /// Notes that some samples since the last snapshot have lost theirs.
    pub fn note_gap(&mut self) {
        self.bursts.number += 1;
    }

    pub fn add(&mut self, snapshot: &Snapshot) {
        self.bursts.count_snapshot();
        if self.taken.len() >= MOST_SNAPSHOTS {
            return self.note_gap();
        }
        let nominal = self.full_period.map(|period| period * u64::from(self.slowdown));
        let period = if self.is_weight_time { Some(snapshot.weight) } else { nominal };
        self.taken.push(Observation {
            snapshot: Box::new(*snapshot),
            period,
            burst: self.bursts.number,
        });
    }

    /// Plans the next burst. It comes before [`Self::take`], so that sources can pass it on.
    pub fn plan(&mut self, now: u64, origin: u64) {
        self.bursts.plan(now, origin);
    }

    /// The snapshots since the last call, by process.
    pub fn take(&mut self, batch: &mut BatchBuilder) -> Vec<Observed> {
        let mut by_process: BTreeMap<ImageId, Vec<Observation>> = BTreeMap::new();
        for observation in self.taken.drain(..) {
            let snapshot = &observation.snapshot;
            let image = batch.processes.image_at(task_of(snapshot));
            let mapping = image.space.lookup(Address(snapshot.address), snapshot.time);
            // The sample itself may still be waiting for its unwind table.
            if let Some(file) = mapping.and_then(|mapping| mapping.file.as_ref()) {
                batch.code.binaries.of_file(file);
            }
            let process = ImageId { pid: snapshot.pid, start: image.start };
            by_process.entry(process).or_default().push(observation);
        }
        by_process.retain(|_, observations| observations.len() >= LEAST_SNAPSHOTS);

        let observed = |(process, mut observations): (_, Vec<Observation>)| {
            // Without BPF they come CPU by CPU.
            if !observations.is_sorted_by_key(|observation| observation.snapshot.time) {
                observations.sort_by_cached_key(|observation| observation.snapshot.time);
            }
            let at = task_of(&observations[0].snapshot);
            batch.processes.complete_data_mappings(at);
            Observed {
                process,
                observations,
                layout: layout_of(batch.processes.image_at(at)),
                origin: batch.origin,
            }
        };
        by_process.into_iter().map(observed).collect()
    }
}

fn task_of(snapshot: &Snapshot) -> TaskAt {
    TaskAt { pid: snapshot.pid, tid: snapshot.tid, time: snapshot.time }
}

fn layout_of(image: &Image) -> Layout {
    Layout {
        code: image.space.mappings().filter_map(CodeMapping::of).collect(),
        data: image.data.clone(),
    }
}
