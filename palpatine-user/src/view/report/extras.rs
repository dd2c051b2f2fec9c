//! What the rows of a table have besides their costs: a file's calls, and a process's peak of memory.

use std::collections::BTreeMap;

use palpatine_analysis::table::{By, Row, Table};
use palpatine_profile::{Interval, Profile, Residence, ResidentCurve, io};
use serde::Serialize;

use super::model::Report;

/// The reads and writes of a row by `path`.
#[derive(Clone, Copy, Serialize)]
pub struct Calls {
    /// How many they were. Syncs are a counter of their own.
    pub calls: u64,
    /// Their bytes on average, or null if there were none.
    pub mean_size_bytes: Option<f64>,
}

/// In a table by process, the most that each had resident, by its name and its pid.
pub fn peaks_by_process(profile: &Profile, table: &Table) -> BTreeMap<(String, String), u64> {
    if table.by != By::Process || !table.further.is_empty() {
        return BTreeMap::new();
    }
    let mut residences: BTreeMap<_, Vec<&Residence>> = BTreeMap::new();
    for residence in &profile.residences {
        let process = &profile.processes[residence.process_id()];
        residences
            .entry((process.name.clone(), process.pid.to_string()))
            .or_default()
            .push(residence);
    }
    let peak = |(key, own): (_, Vec<&Residence>)| {
        Some((key, ResidentCurve::new(own).peak(Interval::ALL)?))
    };
    residences.into_iter().filter_map(peak).collect()
}

impl Report<'_> {
    /// `None` unless the table is by path, and has an event of reads or of writes.
    pub(super) fn calls_of(&self, row: &Row) -> Option<Calls> {
        self.table.keys().find(|key| key.is_label(io::PATH))?;
        let events =
            [io::READ, io::WRITE].into_iter().filter_map(|name| self.profile.meta.event(name));
        let cost = events.map(|event| row.self_cost[event]).reduce(|mut sum, cost| {
            sum += cost;
            sum
        })?;
        let mean_size_bytes = (cost.samples != 0).then(|| cost.weight as f64 / cost.samples as f64);
        Some(Calls { calls: cost.samples, mean_size_bytes })
    }

    pub(super) fn peak_of(&self, row: &Row) -> Option<u64> {
        if self.peaks.is_empty() {
            return None;
        }
        self.peaks.get(&(row.name.clone(), row.detail.clone())).copied()
    }
}
