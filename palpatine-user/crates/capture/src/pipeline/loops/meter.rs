//! Holds the snapshots of a few batches, and then measures them as one window.

use std::collections::BTreeMap;
use std::panic::{AssertUnwindSafe, catch_unwind};

use palpatine_loops::decode::Architecture;
use palpatine_loops::measure::measure;
use palpatine_objects::symbols::Symbolizer;
use palpatine_profile::Symbols;
use palpatine_profile::units::SECOND;

use super::inspector::{Inspector, Knowledge};
use super::observations::Observed;
use crate::host::machine;
use crate::process::image::ImageId;

/// A window is measured once it has this many snapshots.
const FULL_WINDOW: usize = 1500;
/// Otherwise it is measured when it has lasted an eighth of the run, within these bounds.
const SHORTEST_WINDOW: u64 = 5 * SECOND;
const LONGEST_WINDOW: u64 = 120 * SECOND;

pub struct Meter {
    window: Vec<Observed>,
    /// `None` on an architecture whose code isn't understood.
    knowledge: Option<Knowledge>,
    /// Whether any loop has been measured.
    has_loops: bool,
}

impl Default for Meter {
    fn default() -> Self {
        let knowledge = Architecture::named(std::env::consts::ARCH).map(Knowledge::new);
        Self { window: Vec::new(), knowledge, has_loops: false }
    }
}

impl Meter {
    /// Takes a batch's snapshots, and adds measurements to `new` if the window is due.
    pub fn add(&mut self, batch: Vec<Observed>, symbolizer: &mut Symbolizer, new: &mut Symbols) {
        self.window.extend(batch);
        let (Some(first), Some(last)) = (self.window.first(), self.window.last()) else { return };
        let time_of = |observed: &Observed| {
            observed.observations[0].snapshot.time.saturating_sub(observed.origin)
        };
        let length = time_of(last).saturating_sub(time_of(first));
        let snapshots: usize = self.window.iter().map(|observed| observed.observations.len()).sum();
        if snapshots >= FULL_WINDOW
            || length >= (time_of(last) / 8).clamp(SHORTEST_WINDOW, LONGEST_WINDOW)
        {
            self.flush(symbolizer, new);
        }
    }

    /// Measures what it holds. Code that makes the analysis panic costs only that window.
    pub fn flush(&mut self, symbolizer: &mut Symbolizer, new: &mut Symbols) {
        let window = std::mem::take(&mut self.window);
        let Some(knowledge) = &mut self.knowledge else { return };
        let mut by_process: BTreeMap<ImageId, Vec<&Observed>> = BTreeMap::new();
        for observed in &window {
            by_process.entry(observed.process).or_default().push(observed);
        }
        for batches in by_process.values() {
            let inspector = Inspector { batches, symbolizer, knowledge, objects: BTreeMap::new() };
            if catch_unwind(AssertUnwindSafe(|| measure_process(inspector, new))).is_err() {
                log::warn!("the loops of a process couldn't be measured; its samples are whole");
            }
            knowledge.trim();
        }
        if !self.has_loops
            && new.measurements.iter().any(|(_, measured)| !measured.loops.is_empty())
        {
            self.has_loops = true;
            new.machine = Some(machine::describe());
        }
    }
}

fn measure_process(mut inspector: Inspector, new: &mut Symbols) {
    let batches = inspector.batches;
    let observations: Vec<_> = batches.iter().flat_map(|batch| &batch.observations).collect();
    for (function, mut measurement) in measure(&observations, &mut inspector) {
        let has_loops = !measurement.loops.is_empty();
        if let Some((id, producer)) = inspector.identify(&function, measurement.end_ns, has_loops) {
            measurement.end_ns = measurement.end_ns.saturating_sub(batches[0].origin);
            measurement.producer = producer;
            new.measurements.push((id, measurement));
        }
    }
}
