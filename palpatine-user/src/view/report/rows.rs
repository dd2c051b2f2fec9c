//! The report's main table as text. Its columns depend on what was measured.

use palpatine_analysis::metrics::{Metric, Values};
use palpatine_analysis::table::{PHASE, Row, TIME};
use palpatine_profile::units::{grouped, percent, size};
use palpatine_profile::{Event, EventId, wait};
use serde_json::Value;

use super::model::Report;
use crate::view::grid::{Grid, Kind, MISSING, RowLimit};
use crate::view::quantities::{amount, metric};

/// Foreign code is named beside a row if it has this share of it.
const NOTABLE_PART: f64 = 0.05;

/// A column with the values of one of the table's keys, or with their details.
pub(super) struct KeyColumn<'a> {
    pub title: &'a str,
    /// The key's index.
    key: usize,
    pub is_key: bool,
}

impl KeyColumn<'_> {
    pub fn text<'r>(&self, row: &'r Row) -> &'r str {
        let (name, detail) = row.cell(self.key);
        if self.is_key { name } else { detail }
    }

    /// The cell for JSON and CSV, which is a number if it is a time, a pid or a tid.
    pub fn value(&self, row: &Row) -> Value {
        let text = self.text(row);
        let number = match self.title {
            "pid" | "tid" if !self.is_key => text.parse::<u32>().ok().map(Value::from),
            TIME => text.parse::<f64>().ok().map(Value::from),
            _ => None,
        };
        number.unwrap_or_else(|| text.into())
    }
}

impl Report<'_> {
    /// The table's first rows. A function that had a probe is among them however little it costs.
    pub(super) fn row_grid(&self, limit: RowLimit) -> Grid {
        let ranked = self.table.rows.iter().enumerate();
        let shown = ranked.filter(|(rank, row)| *rank < limit.rows() || row.calls.is_some());
        let rows: Vec<&Row> = shown.map(|(_, row)| row).collect();

        let mut grid = Grid::default();
        self.add_event_columns(&mut grid, &rows);
        self.add_extra_columns(&mut grid, &rows);
        self.add_counter_columns(&mut grid, &rows);
        if let Some(event) = self.profile.meta.events.first()
            && rows.iter().any(|row| row.calls.is_some())
        {
            add_call_columns(&mut grid, &rows, event);
        }
        self.add_metric_columns(&mut grid, &rows);
        self.add_rank_columns(&mut grid, &rows);
        for column in self.key_columns() {
            // Own code is nearly all in one binary, and what it calls says more.
            if column.title != "library" || column.is_key || self.parts.spent_in.is_none() {
                grid.filled_column(Kind::Name, column.title, &rows, |row| {
                    self.written(&column, row)
                });
            }
        }
        if let Some(spent_in) = &self.parts.spent_in {
            grid.filled_column(Kind::Name, "of which", &rows, |row| {
                let Some(most) = spent_in.of(row).first() else { return String::new() };
                let share = most.cost.share_of(row.self_cost[EventId::FIRST]);
                if share < NOTABLE_PART {
                    String::new()
                } else {
                    format!("{:.0}% in {}", 100.0 * share, most.name)
                }
            });
        }
        grid
    }

    /// The columns that name a row: each key, and its detail unless that is a key too.
    pub(super) fn key_columns(&self) -> Vec<KeyColumn<'_>> {
        let mut columns: Vec<KeyColumn> = Vec::new();
        for (key, by) in self.table.keys().enumerate() {
            columns.push(KeyColumn { title: by.name(), key, is_key: true });
            let detail =
                by.detail().filter(|detail| self.table.keys().all(|other| other.name() != *detail));
            columns.extend(detail.map(|title| KeyColumn { title, key, is_key: false }));
        }
        columns
    }

    /// A cell with a function's name as its author wrote it.
    pub(super) fn written(&self, column: &KeyColumn, row: &Row) -> String {
        match column.title {
            "function" | "template" | wait::WAKER => self.names().of(column.text(row)).into(),
            PHASE => self.names().of_phase(column.text(row)),
            _ => column.text(row).into(),
        }
    }

    /// Adds the least and the most that one rank has of each row.
    fn add_rank_columns(&self, grid: &mut Grid, rows: &[&Row]) {
        let Some(ranks) = self.parts.ranks.as_ref().filter(|_| self.parts.rank_count > 1) else {
            return;
        };
        let event = &self.profile.meta.events[0];
        let cost = |row: &Row, index: usize| {
            amount(event, ranks.of(row).get(index).map_or(0.0, |part| part.cost.weight as f64))
        };
        grid.filled_column(Kind::Extra, "min", rows, |row| cost(row, self.parts.rank_count - 1));
        grid.filled_column(Kind::Figure, "max", rows, |row| cost(row, 0));
        grid.filled_column(Kind::Figure, "in rank", rows, |row| {
            ranks.of(row).first().map(|most| most.name.clone()).unwrap_or_default()
        });
    }

    /// Adds each sampled event's share with its standard error. A lone event leaves room for its
    /// amount too, and the first one has the total share of code.
    fn add_event_columns(&self, grid: &mut Grid, rows: &[&Row]) {
        let events = &self.profile.meta.events;
        let is_code = self.table.is_of_code();
        let is_lone = events.len() == 1;
        for ((id, &whole), event) in self.found.summary.events.enumerate().zip(events) {
            let is_first = id == EventId::FIRST;
            // The innermost calls of memory and I/O events are the C library's. So beside an event of
            // another kind they get no column in a table of code.
            let flag = Event::flag(&event.name).filter(|flag| *flag != "--off-cpu");
            if flag.is_some() && !is_first {
                if !is_code || flag == Event::flag(&events[0].name) {
                    grid.filled_column(Kind::Figure, &event.name, rows, |row| {
                        amount(event, row.self_cost[id].weight as f64)
                    });
                }
                continue;
            }
            let is_lone = is_lone || flag.is_some();
            let title = match (is_lone, is_code) {
                (true, true) => "self",
                (true, false) => "share",
                (false, _) => &event.name,
            };
            let kind = if is_first { Kind::Figure } else { Kind::Extra };
            grid.filled_column(kind, title, rows, |row| percent(row.self_cost[id].share_of(whole)));
            if is_code || event.is_estimated() {
                grid.filled_column(Kind::Extra, "±", rows, |row| {
                    format!("{:.1}", 100.0 * row.self_cost[id].error_of(whole))
                });
            }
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

    /// Adds the calls of files, or the memory of processes.
    fn add_extra_columns(&self, grid: &mut Grid, rows: &[&Row]) {
        if let Some(all) = rows.iter().map(|row| self.calls_of(row)).collect::<Option<Vec<_>>>() {
            grid.filled_column(Kind::Figure, "calls", &all, |calls| grouped(calls.calls));
            grid.filled_column(Kind::Figure, "each", &all, |calls| {
                calls.mean_size_bytes.map_or(MISSING.into(), |bytes| size(bytes.round() as u64))
            });
        }
        if !self.peaks.is_empty() {
            grid.filled_column(Kind::Extra, "peak RSS", rows, |row| {
                self.peak_of(row).map_or(MISSING.into(), size)
            });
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
