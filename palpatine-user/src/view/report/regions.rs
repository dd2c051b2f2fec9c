//! The regions that the program named.

use std::io::{self, Write};

use palpatine_analysis::table::Row;
use palpatine_profile::units::{count, duration, percent, significant};
use palpatine_profile::{EventId, VISITS, find_event};
use serde::Serialize;

use super::model::Report;
use crate::view::grid::{Grid, Kind, MISSING, RowLimit};
use crate::view::quantities::amount;
use crate::view::schema::{CountersJson, MetricsJson, NameMap, weights};
use crate::view::text::Screen;

/// A region, wherever it was entered from the same outer regions.
#[derive(Serialize)]
pub(super) struct RegionJson<'a> {
    /// Its path: the regions around it and its own name, between slashes.
    name: &'a str,
    /// How often it began, or null if that wasn't counted.
    visits: Option<u64>,
    /// Each event's weight outside the regions inside it.
    #[serde(rename = "self")]
    self_cost: NameMap<u64>,
    /// Each event's weight, with the regions inside it.
    total: NameMap<u64>,
    /// With the regions inside it, except for the count of visits.
    counters: CountersJson,
    /// The metrics that follow from `counters`.
    metrics: MetricsJson,
}

impl Report<'_> {
    /// Writes the table of regions and an empty line, or nothing if there are none.
    pub(super) fn regions_text(
        &self,
        out: &mut dyn Write,
        limit: RowLimit,
        screen: Screen,
    ) -> io::Result<()> {
        let Some(event) = self.profile.meta.events.first() else { return Ok(()) };
        if self.regions.is_empty() {
            return Ok(());
        }
        let rows = &self.regions[..self.regions.len().min(limit.rows())];
        let whole = self.found.summary.events[EventId::FIRST];
        let ipc = |row: &Row| self.counter_metrics(row).get("ipc");

        let mut grid = Grid::default();
        grid.filled_column(Kind::Name, "region", rows, |row| row.name.clone());
        grid.filled_column(Kind::Figure, "total", rows, |row| {
            percent(row.total_cost[EventId::FIRST].share_of(whole))
        });
        grid.filled_column(Kind::Figure, "self", rows, |row| {
            percent(row.self_cost[EventId::FIRST].share_of(whole))
        });
        grid.filled_column(Kind::Extra, &event.name, rows, |row| {
            amount(event, row.total_cost[EventId::FIRST].weight as f64)
        });
        grid.filled_column(Kind::Figure, "visits", rows, |row| {
            self.count_of(row, VISITS).map_or(MISSING.into(), count)
        });
        grid.filled_column(Kind::Extra, "CPU each", rows, |row| {
            self.cpu_time_per_visit(row).map_or(MISSING.into(), duration)
        });
        grid.filled_column(Kind::Extra, "page-faults", rows, |row| {
            self.count_of(row, "page-faults").map_or(MISSING.into(), count)
        });
        if self.regions.iter().any(|row| ipc(row).is_some()) {
            grid.filled_column(Kind::Extra, "IPC", rows, |row| {
                ipc(row).map_or(MISSING.into(), significant)
            });
        }
        grid.write(out, screen)?;
        writeln!(out)
    }

    pub(super) fn regions_json(&self) -> Vec<RegionJson<'_>> {
        let meta = &self.profile.meta;
        let entries = self.regions.iter().map(|row| RegionJson {
            name: &row.name,
            visits: self.count_of(row, VISITS).map(|visits| visits as u64),
            self_cost: weights(&meta.events, &row.self_cost),
            total: weights(&meta.events, &row.total_cost),
            counters: CountersJson::new(&meta.counters, &row.counters),
            metrics: MetricsJson::new(&self.counter_metrics(row)),
        });
        entries.collect()
    }

    /// The nanoseconds of CPU time in one visit, with the regions inside it. They come from the
    /// counter, since a short region may have no sample at all.
    fn cpu_time_per_visit(&self, row: &Row) -> Option<f64> {
        let visits = self.count_of(row, VISITS).filter(|visits| *visits != 0.0)?;
        Some(self.count_of(row, "task-clock")? / visits)
    }

    /// A region's count of the counter with this name, if the source has one.
    fn count_of(&self, row: &Row, counter: &str) -> Option<f64> {
        row.count(find_event(&self.profile.meta.counters, counter)?)
    }
}
