//! The report as JSON and CSV. Both hold every row.

use std::io::{self, Write};

use palpatine_analysis::table::{By, Cost, Row};
use serde_json::{Map, Value, json};

use super::{Report, advice};
use crate::view::quantities::{counters_json, metrics_json, number};
use crate::view::{csv, totals};

impl Report<'_> {
    fn detail(&self, row: &Row) -> Value {
        let id = row.detail.parse::<u32>().ok().filter(|_| !self.table.by.is_code());
        id.map_or_else(|| row.detail.clone().into(), Value::from)
    }

    pub(super) fn by_event<T: Into<Value>>(&self, value: impl Fn(usize) -> T) -> Value {
        self.profile
            .meta
            .events
            .iter()
            .enumerate()
            .map(|(index, event)| (event.name.clone(), value(index).into()))
            .collect::<Map<_, _>>()
            .into()
    }

    fn row_json(&self, row: &Row) -> Value {
        let mut object = json!({"name": row.name});
        if let Some(detail) = self.table.by.detail() {
            object[detail] = self.detail(row);
        }
        object["self"] = self.by_event(|event| row.own[event].weight);
        object["total"] = self.by_event(|event| row.total[event].weight);
        object["samples"] = self.by_event(|event| row.own[event].samples);
        object["share_error"] =
            self.by_event(|event| row.own[event].error_of(self.summary.events[event]));
        if let Some(calls) = row.calls {
            object["calls"] = calls.into();
            object["cost_per_call"] = self.by_event(|event| {
                (calls != 0).then(|| row.total[event].weight as f64 / calls as f64)
            });
        }
        if !self.table.by.is_code() {
            object["counters"] =
                counters_json(&self.profile.meta.counters, row.counters.iter().copied());
        }
        object["metrics"] = metrics_json(&self.row_metrics(row));
        object
    }

    pub fn json(&self) -> Value {
        let mut summary = totals::json(self.profile, &self.summary);
        summary["estimated_vectorization"] = self.vectorization.into();
        summary["rows_for_share"] = self
            .table
            .concentration()
            .iter()
            .map(|(share, rows)| (share.to_string(), (*rows).into()))
            .collect::<Map<_, _>>()
            .into();
        let mut object = json!({
            "summary": summary,
            "phases": self.phases().map_or(json!([]), |view| view.phases_json()),
            "rows": self.table.rows.iter().map(|row| self.row_json(row)).collect::<Value>(),
            "findings": self.findings.iter().map(advice::json).collect::<Value>(),
        });
        if !self.regions.is_empty() {
            object["regions"] = self.regions_json();
        }
        if let Some(shares) = &self.shares {
            object["balance"] = shares.json();
        }
        if matches!(self.table.by, By::Label(_)) {
            object["outliers"] = self.outliers_json();
        }
        if let Some(neighbours) = &self.neighbours {
            let entry = |(name, cost): &(String, Cost)| json!({"name": name, "total": {&self.profile.meta.events[0].name: cost.weight}});
            object["callers"] = neighbours.callers.iter().map(entry).collect();
            object["callees"] = neighbours.callees.iter().map(entry).collect();
        }
        object
    }

    pub fn csv(&self, out: &mut dyn Write) -> io::Result<()> {
        let (meta, by) = (&self.profile.meta, &self.table.by);
        let counters = if by.is_code() { &[][..] } else { &meta.counters };
        let has_calls = self.table.rows.iter().any(|row| row.calls.is_some());
        let costs = meta.events.iter().flat_map(|event| {
            ["self", "total", "samples"].map(|part| format!("{part} {}", event.name))
        });
        let names = ["name"].into_iter().chain(by.detail()).map(String::from);
        let header = names
            .chain(costs)
            .chain(counters.iter().map(|event| event.name.clone()))
            .chain(has_calls.then(|| "calls".into()));
        let row = |row: &Row| {
            let names =
                [row.name.clone().into()].into_iter().chain(by.detail().map(|_| self.detail(row)));
            let costs = row
                .own
                .iter()
                .zip(&row.total)
                .flat_map(|(own, total)| [own.weight, total.weight, own.samples]);
            let counts = row
                .counters
                .iter()
                .map(|total| total.and_then(|total| total.value()).map(number).into());
            names
                .chain(costs.map(Value::from))
                .chain(counts)
                .chain(has_calls.then(|| row.calls.into()))
                .collect()
        };
        csv(out, header, self.table.rows.iter().map(row))
    }
}
