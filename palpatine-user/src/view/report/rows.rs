//! The report's main table as text. Its columns depend on what was measured.

use palpatine_analysis::metrics::{Metric, Values};
use palpatine_analysis::table::Row;
use palpatine_profile::units::{grouped, percent};
use palpatine_profile::{Event, EventId};

use super::model::Report;
use crate::view::grid::{Grid, Kind, MISSING, RowLimit};
use crate::view::quantities::{amount, metric};

impl Report<'_> {
    /// The table's first rows. A function that had a probe is among them however little it costs.
    pub(super) fn row_grid(&self, limit: RowLimit) -> Grid {
        let ranked = self.table.rows.iter().enumerate();
        let shown = ranked.filter(|(rank, row)| *rank < limit.rows() || row.calls.is_some());
        let rows: Vec<&Row> = shown.map(|(_, row)| row).collect();

        let mut grid = Grid::default();
        self.add_event_columns(&mut grid, &rows);
        self.add_counter_columns(&mut grid, &rows);
        if let Some(event) = self.profile.meta.events.first()
            && rows.iter().any(|row| row.calls.is_some())
        {
            add_call_columns(&mut grid, &rows, event);
        }
        self.add_metric_columns(&mut grid, &rows);
        grid.filled_column(Kind::Name, self.table.by.name(), &rows, |row| row.name.clone());
        if let Some(detail) = self.table.by.detail() {
            grid.filled_column(Kind::Name, detail, &rows, |row| row.detail.clone());
        }
        grid
    }

    /// Adds each sampled event's share with its standard error. A lone event leaves room for its
    /// amount too, and the first one has the total share of code.
    fn add_event_columns(&self, grid: &mut Grid, rows: &[&Row]) {
        let events = &self.profile.meta.events;
        let is_code = self.table.by.is_code();
        let is_lone = events.len() == 1;
        for ((id, &whole), event) in self.summary.events.enumerate().zip(events) {
            let is_first = id == EventId::FIRST;
            let title = match (is_lone, is_code) {
                (true, true) => "self",
                (true, false) => "share",
                (false, _) => &event.name,
            };
            let kind = if is_first { Kind::Figure } else { Kind::Extra };
            grid.filled_column(kind, title, rows, |row| percent(row.self_cost[id].share_of(whole)));
            grid.filled_column(Kind::Extra, "±", rows, |row| {
                format!("{:.1}", 100.0 * row.self_cost[id].error_of(whole))
            });
            if is_lone {
                grid.filled_column(Kind::Extra, &event.name, rows, |row| {
                    amount(event, row.self_cost[id].weight as f64)
                });
            }
            if is_first && is_code {
                grid.filled_column(Kind::Figure, "total", rows, |row| {
                    percent(row.total_cost[id].share_of(whole))
                });
            }
        }
    }

    /// Adds the counters that any of the rows has.
    fn add_counter_columns(&self, grid: &mut Grid, rows: &[&Row]) {
        for (index, counter) in self.profile.meta.counters.iter().enumerate() {
            if rows.iter().any(|row| row.count(index).is_some()) {
                grid.filled_column(Kind::Extra, &counter.name, rows, |row| {
                    row.count(index).map_or(MISSING.into(), |count| amount(counter, count))
                });
            }
        }
    }

    /// Adds the metrics that any of the rows has, in the order in which they first come.
    fn add_metric_columns(&self, grid: &mut Grid, rows: &[&Row]) {
        let values_of_rows: Vec<Values> = rows.iter().map(|row| self.row_metrics(row)).collect();
        let mut columns: Vec<&Metric> = Vec::new();
        for (known, _) in values_of_rows.iter().flat_map(Values::iter) {
            if columns.iter().all(|column| column.name != known.name) {
                columns.push(known);
            }
        }
        for column in columns {
            grid.filled_column(Kind::Extra, &column.label, &values_of_rows, |values| {
                values.get(&column.name).map_or(MISSING.into(), |value| metric(column, value))
            });
        }
    }
}

/// Adds the count of calls, and the total cost of one call in `event`, which is the first.
fn add_call_columns(grid: &mut Grid, rows: &[&Row], event: &Event) {
    grid.filled_column(Kind::Figure, "calls", rows, |row| row.calls.map_or(String::new(), grouped));
    grid.filled_column(Kind::Figure, "each", rows, |row| {
        let cost = row.total_cost[EventId::FIRST];
        match row.calls {
            Some(calls @ 1..) if cost.samples != 0 => {
                amount(event, cost.weight as f64 / calls as f64)
            }
            _ => String::new(),
        }
    });
}
