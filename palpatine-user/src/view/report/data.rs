//! The report as JSON and CSV. Both hold every row.

use std::io::{self, Write};

use serde_json::{Map, Value, json};

use super::Report;
use crate::analysis::metrics::{Metric, Metrics};
use crate::analysis::table::{Cost, Row};
use crate::view::csv;
use crate::view::quantities::{counters_json, metrics_json, number, seconds};

impl Report<'_> {
    /// Threads have counters. Code has ratios only between events that were both sampled.
    pub(super) fn row_metrics<'a>(
        &'a self,
        row: &Row,
        sampled: &'a Metrics,
    ) -> Vec<(&'a Metric, f64)> {
        if self.table.by.is_code() {
            return sampled.values(|event| Some(row.own[event].weight as f64), 0);
        }
        self.summary
            .metrics
            .values(|counter| (*row.counters.get(counter)?)?.value(), self.profile.duration())
    }

    fn detail(&self, row: &Row) -> Value {
        let id = row.detail.parse::<u32>().ok().filter(|_| !self.table.by.is_code());
        id.map_or_else(|| row.detail.clone().into(), Value::from)
    }

    fn by_event(&self, costs: &[Cost], pick: impl Fn(&Cost) -> u64) -> Value {
        let events = self.profile.meta.events.iter().zip(costs);
        events
            .map(|(event, cost)| (event.name.clone(), pick(cost).into()))
            .collect::<Map<_, _>>()
            .into()
    }

    pub fn json(&self) -> Value {
        let meta = &self.profile.meta;
        let sampled = Metrics::new(&meta.events);
        let row = |row: &Row| {
            let mut object = json!({"name": row.name});
            if let Some(detail) = self.table.by.detail() {
                object[detail] = self.detail(row);
            }
            object["self"] = self.by_event(&row.own, |cost| cost.weight);
            object["total"] = self.by_event(&row.total, |cost| cost.weight);
            object["samples"] = self.by_event(&row.own, |cost| cost.samples);
            if !self.table.by.is_code() {
                object["counters"] = counters_json(&meta.counters, row.counters.iter().copied());
            }
            object["metrics"] = metrics_json(&self.row_metrics(row, &sampled));
            object
        };
        json!({"summary": self.summary_json(), "phases": self.phases().map_or(json!([]), |view| view.phases_json()), "rows": self.table.rows.iter().map(row).collect::<Vec<_>>()})
    }

    fn summary_json(&self) -> Value {
        let (summary, meta, accounts) = (&self.summary, &self.profile.meta, &self.profile.accounts);
        let duration = self.profile.duration();
        let scaled =
            meta.counters.iter().zip(&summary.counters).filter(|(_, total)| total.coverage() < 1.0);
        let absent = summary
            .metrics
            .absent
            .iter()
            .map(|(name, event)| (name.to_string(), format!("needs {event}").into()));
        json!({
            "duration_s": seconds(duration),
            "samples": summary.samples,
            "lost": accounts.lost_samples(),
            "complete_stacks": summary.complete_stacks(),
            "counters": counters_json(&meta.counters, summary.counters.iter().copied().map(Some)),
            "metrics": metrics_json(&summary.metrics.of_totals(&summary.counters, duration)),
            "events": self.by_event(&summary.events, |cost| cost.weight),
            "coverage": scaled.map(|(event, total)| (event.name.clone(), total.coverage().into())).collect::<Map<_, _>>(),
            "absent_metrics": absent.collect::<Map<_, _>>(),
            "reached": accounts.reached,
            "lost_by_cause": accounts.lost,
            "truncated_by_cause": summary.truncated.iter().map(|(cause, count)| (cause.clone(), (*count).into())).collect::<Map<_, _>>(),
            "missed": accounts.missed,
            "finished": accounts.finished,
            "target": meta.target,
            "unwind": meta.unwind,
            "start_unix_s": (meta.start_unix_ns != 0).then(|| seconds(meta.start_unix_ns)),
            "interval_s": (meta.interval_ns != 0).then(|| seconds(meta.interval_ns)),
            "labels": meta.labels,
            "notes": meta.notes,
            "collector": accounts.work,
        })
    }

    pub fn csv(&self, out: &mut dyn Write) -> io::Result<()> {
        let (meta, by) = (&self.profile.meta, &self.table.by);
        let counters = if by.is_code() { &[][..] } else { &meta.counters };
        let costs = meta.events.iter().flat_map(|event| {
            ["self", "total", "samples"].map(|part| format!("{part} {}", event.name))
        });
        let names = ["name"].into_iter().chain(by.detail()).map(String::from);
        let header = names.chain(costs).chain(counters.iter().map(|event| event.name.clone()));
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
            names.chain(costs.map(Value::from)).chain(counts).collect()
        };
        csv(out, header, self.table.rows.iter().map(row))
    }
}
