//! A source's intervals as CSV, for plotting and for other tools' analyses.

use std::io::{self, Write};

use palpatine_analysis::metrics::Metrics;
use palpatine_analysis::phases::{Phase, Phases, Timeline};
use palpatine_profile::{Gaps, Meta, Profile};
use serde_json::Value;

use super::quantities::{number, seconds};

/// Writes one row for each interval or gap, with all threads together. The columns are its end
/// `time`, the counters, the weight of each sampled event, the metrics and its `phase`.
pub fn csv(out: &mut dyn Write, profile: &Profile, phases: Option<&Phases>) -> io::Result<()> {
    let series = Series {
        meta: &profile.meta,
        metrics: Metrics::new(&profile.meta, &profile.meta.counters),
        timeline: Timeline::whole(&profile.data, profile.span, &profile.gaps()),
        gaps: profile.gaps(),
    };
    let steps = 0..series.timeline.len();
    let mut header = series.header();

    // Several groups are in several phases at once, which one column can't hold.
    let Some(phases) = phases.filter(|phases| phases.segmentation.groups.len() == 1) else {
        return super::csv(out, header, steps.map(|step| series.row(step)));
    };
    header.push("phase".into());
    let mut locator = phases.segmentation.locator();
    let rows = steps.map(|step| {
        let phase = locator
            .phase_at(series.gaps.reopen(series.timeline.span(step)), None)
            .and_then(|id| phases.get(id));
        let mut row = series.row(step);
        row.push(phase.map(Phase::title).into());
        row
    });
    super::csv(out, header, rows)
}

/// The columns that hold figures.
struct Series<'a> {
    meta: &'a Meta,
    metrics: Metrics,
    timeline: Timeline<'a>,
    gaps: Gaps,
}

impl Series<'_> {
    fn header(&self) -> Vec<String> {
        let counters = self.meta.counters.iter().filter(|counter| counter.is_plain());
        let mut header = vec!["time".to_owned()];
        header.extend(counters.map(|counter| counter.name.clone()));
        header.extend(self.meta.events.iter().map(|event| format!("sampled {}", event.name)));
        header.extend(self.metrics.known().map(|metric| metric.name.clone()));
        header
    }

    /// One step's cells. Those of counters that never ran in it, and of their metrics, are null.
    fn row(&self, step: usize) -> Vec<Value> {
        let span = self.timeline.span(step);
        let count = |counter| self.timeline.count(step, counter);
        let mut row = vec![seconds(self.gaps.reopen(span).end).into()];
        for (index, counter) in self.meta.counters.iter().enumerate() {
            if counter.is_plain() {
                row.push(count(index).map(number).into());
            }
        }
        row.extend(self.weights(step).into_iter().map(Value::from));
        let counters = 0..self.meta.counters.len();
        let totals: Vec<_> = counters.map(|counter| self.timeline.total(step, counter)).collect();
        let values = self.metrics.of_totals(&totals, &self.timeline.overlaps(step), span.length());
        row.extend(self.metrics.known().map(|metric| Value::from(values.get(&metric.name))));
        row
    }

    /// The weight of each sampled event in one step.
    fn weights(&self, step: usize) -> Vec<u64> {
        let mut weights = vec![0u64; self.meta.events.len()];
        for sample in self.timeline.samples(step) {
            let weight = &mut weights[sample.event.index()];
            *weight = weight.saturating_add(sample.weight);
        }
        weights
    }
}
