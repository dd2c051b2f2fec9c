//! The report's main table as CSV. It holds every row.

use std::io::{self, Write};

use palpatine_analysis::table::Row;
use serde_json::Value;

use super::model::Report;
use crate::view::csv;
use crate::view::quantities::number;

impl Report<'_> {
    /// Writes each row's name and detail, three columns for each sampled event, its counters, and
    /// its calls if any function had a probe.
    pub fn csv(&self, out: &mut dyn Write) -> io::Result<()> {
        let meta = &self.profile.meta;
        let by = &self.table.by;
        let has_calls = self.table.rows.iter().any(|row| row.calls.is_some());

        let mut header = vec!["name".to_owned()];
        if let Some(detail) = by.detail() {
            header.push(detail.to_owned());
        }
        for event in &meta.events {
            header
                .extend(["self", "total", "samples"].map(|part| format!("{part} {}", event.name)));
        }
        if by.has_counters() {
            header.extend(meta.counters.iter().map(|counter| counter.name.clone()));
        }
        if has_calls {
            header.push("calls".into());
        }

        let cells = |row: &Row| {
            let mut cells = vec![Value::from(row.name.as_str())];
            if by.detail().is_some() {
                cells.push(self.detail(row));
            }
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
            cells
        };
        csv(out, header, self.table.rows.iter().map(cells))
    }
}
