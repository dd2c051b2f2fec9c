//! Phases as JSON and CSV.

use std::io::{self, Write};

use palpatine_analysis::phases::{Cycle, Phase};
use serde_json::{Value, json};

use super::View;
use crate::view::csv;
use crate::view::quantities::{counters_json, metrics_json, seconds};

impl View<'_> {
    pub fn phases_json(&self) -> Value {
        self.phases.phases.iter().map(|phase| self.phase_json(phase)).collect()
    }

    pub fn cycles_json(&self) -> Value {
        self.phases.cycles.iter().map(|cycle| self.cycle_json(cycle)).collect()
    }

    fn phase_json(&self, phase: &Phase) -> Value {
        let top = phase
            .top
            .iter()
            .map(|row| json!({"name": row.name, "share": row.own[0].share_of(phase.events[0])}));
        let mut object = json!({
            "id": phase.id,
            "name": phase.name,
            "share": phase.share,
            "group": self.group(phase.group),
            "duration_s": seconds(phase.time),
            "visits": phase.visits,
            "samples": phase.events.iter().fold(0u64, |sum, cost| sum.saturating_add(cost.samples)),
            "counters": counters_json(&self.profile.meta.counters, phase.counters.iter().copied().map(Some)),
            "metrics": metrics_json(&self.phases.metrics.of_totals(&phase.counters, phase.time)),
            "top_functions": top.collect::<Value>(),
            "typical": {"start_s": seconds(phase.typical.start), "end_s": seconds(phase.typical.end)},
        });
        if let Some(other) = self.other {
            let found = self.phases.counterpart(phase, other);
            object["match"] = found.map(|(twin, likeness)| json!({"id": twin.id, "name": twin.name, "likeness": likeness})).into();
        }
        object
    }

    fn cycle_json(&self, cycle: &Cycle) -> Value {
        json!({
            "phases": cycle.phases.iter().map(|phase| phase + 1).collect::<Value>(),
            "period_s": cycle.period / 1e9,
            "repeats": cycle.repeats,
            "drift": cycle.drift.map_or(0.0, |[first, last]| last / first - 1.0),
            "start_s": seconds(cycle.span.start),
            "end_s": seconds(cycle.span.end),
            "group": self.group(cycle.group),
        })
    }

    /// There may be millions of segments, so they are written one at a time.
    pub fn json(&self, out: &mut dyn Write) -> io::Result<()> {
        let indented = |value: Value| format!("{value:#}").replace('\n', "\n  ");
        write!(out, "{{\n  \"phases\": {},\n  \"segments\": [", indented(self.phases_json()))?;
        let groups: Vec<String> = self
            .phases
            .segmentation
            .groups
            .iter()
            .map(|group| json!(group.name).to_string())
            .collect();
        for (index, segment) in self.phases.segmentation.segments.iter().enumerate() {
            let (comma, [start, end]) = (
                if index == 0 { "" } else { "," },
                [segment.span.start, segment.span.end].map(seconds),
            );
            let (phase, group) = (segment.phase + 1, &groups[segment.group as usize]);
            write!(
                out,
                "{comma}\n    {{\"start_s\": {start:?}, \"end_s\": {end:?}, \"phase\": {phase}, \"group\": {group}}}"
            )?;
        }
        writeln!(out, "\n  ],\n  \"cycles\": {}\n}}", indented(self.cycles_json()))
    }

    /// One row a segment.
    pub fn csv(&self, out: &mut dyn Write) -> io::Result<()> {
        let rows = self.phases.segmentation.segments.iter().map(|segment| {
            let (phase, [start, end]) =
                (self.phase(segment.phase), [segment.span.start, segment.span.end].map(seconds));
            vec![
                start.into(),
                end.into(),
                phase.id.into(),
                phase.name.clone().into(),
                self.group(segment.group).into(),
            ]
        });
        csv(out, ["start_s", "end_s", "phase", "name", "group"].map(String::from), rows)
    }
}
