//! The report's main table as CSV. It holds every row.

use std::io::{self, Write};

use palpatine_analysis::table::Row;
use serde_json::Value;

use super::model::Report;
use crate::view::csv;
use crate::view::quantities::number;

impl Report<'_> {
    /// Writes each row's keys and their details, three columns for each sampled event, its counters, and
    /// its calls if any function had a probe. The column of a lone key is called `name`.
    pub fn csv(&self, out: &mut dyn Write) -> io::Result<()> {
        let meta = &self.profile.meta;
        if let Some(tree) = &self.tree {
            return tree.csv(out, &meta.events);
        }
        let columns = self.key_columns();
        let has_calls = self.table.rows.iter().any(|row| row.calls.is_some());

        let mut header: Vec<String> = columns.iter().map(|column| column.title.into()).collect();
        if self.table.further.is_empty() {
            header[0] = "name".into();
        }
        for event in &meta.events {
            header
                .extend(["self", "total", "samples"].map(|part| format!("{part} {}", event.name)));
        }
        if self.table.has_counters() {
            header.extend(meta.counters.iter().map(|counter| counter.name.clone()));
        }
        if has_calls {
            header.push("calls".into());
        }

        if self.table.rows.first().is_some_and(|row| self.calls_of(row).is_some()) {
            header.extend(["calls", "mean_size_bytes"].map(String::from));
        }

        let cells = |row: &Row| {
            let mut cells: Vec<Value> = columns.iter().map(|column| column.value(row)).collect();
            for (self_cost, total_cost) in row.self_cost.iter().zip(&row.total_cost) {
                cells.extend(
                    [self_cost.weight, total_cost.weight, self_cost.samples].map(Value::from),
                );
            }
            for counter in 0..row.counters.len() {
                cells.push(row.count(counter).map_or(Value::Null, number));
            }
            if has_calls {
                cells.push(row.calls.into());
            }
            if let Some(transfers) = self.calls_of(row) {
                cells.extend([Value::from(transfers.calls), transfers.mean_size_bytes.into()]);
            }
            cells
        };
        csv(out, header, self.table.rows.iter().map(cells))
    }
}
