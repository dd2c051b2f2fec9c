//! Phases as JSON. The fields' doc comments are the reference of the format.

use std::io::{self, Write};

use palpatine_analysis::phases::{Counterpart, Cycle, Phase, PhaseId, TopFunction};
use serde::Serialize;
use serde_json::Value;

use super::View;
use crate::view::efficiency::EfficienciesJson;
use crate::view::quantities::seconds;
use crate::view::schema::{CountersJson, MetricsJson, NameMap, SpanJson, weights};
use crate::view::steps;

/// A kind of behaviour, summed over all of its segments in the selection.
#[derive(Serialize)]
pub struct PhaseJson<'a> {
    /// The number that `--phase` takes. It counts from 1, and holds in any time window.
    id: PhaseId,
    /// The function or the signal level that sets it apart. No other phase of its group has it.
    name: &'a str,
    /// The same with the function's name as its author wrote it.
    display_name: String,
    /// Its part of its group's time, from 0 to 1.
    share: f64,
    /// The service that it is a phase of, or the target if that is a command or a set of pids.
    group: &'a str,
    /// The length of its segments together.
    duration_s: f64,
    /// How many segments it has.
    visits: usize,
    /// The samples of all sampled events.
    samples: u64,
    /// The most bytes that its group had resident in it, if the source knows that.
    #[serde(skip_serializing_if = "Option::is_none")]
    peak_rss_bytes: Option<u64>,
    /// Each sampled event's weight in it.
    events: NameMap<u64>,
    /// Each counter's total, by name. A counter that never ran is left out.
    counters: CountersJson,
    /// The metrics that follow from those totals, by name.
    metrics: MetricsJson,
    /// Only for a parallel run.
    #[serde(flatten)]
    efficiencies: Option<EfficienciesJson>,
    /// Up to five functions, by falling self cost in the first sampled event.
    top_functions: Vec<FunctionJson<'a>>,
    /// A short stretch that is most like the phase as a whole. It may lie outside the selection.
    typical: SpanJson,
    /// Only with `--match`.
    #[serde(flatten)]
    matching: Option<MatchingJson<'a>>,
}

/// One of a phase's hottest functions.
#[derive(Serialize)]
struct FunctionJson<'a> {
    /// Demangled.
    name: &'a str,
    /// Its self cost as a part of the phase's, from 0 to 1.
    share: f64,
}

/// The field that `--match` adds to each phase.
#[derive(Serialize)]
struct MatchingJson<'a> {
    /// Null if no phase of the other source is near enough.
    #[serde(rename = "match")]
    counterpart: Option<CounterpartJson<'a>>,
}

/// The other source's phase that is most like one of this source.
#[derive(Serialize)]
struct CounterpartJson<'a> {
    /// Its id in the other source.
    id: PhaseId,
    /// Its name in the other source.
    name: &'a str,
    /// From 0.5, below which nothing matches, to 1 for phases that can't be told apart.
    likeness: f64,
}

/// A series of phases that repeats at a regular pace.
#[derive(Serialize)]
pub struct CycleJson<'a> {
    /// The ids of one iteration's phases, in order.
    phases: &'a [PhaseId],
    /// The mean length of an iteration.
    period_s: f64,
    /// How many whole iterations there were.
    repeats: usize,
    /// How much the period grew from the first iteration to the last, as in 0.1 for 10%. It is 0
    /// unless the trend is beyond doubt.
    drift: f64,
    /// When the first iteration began.
    start_s: f64,
    /// When the cycle's last segment ended.
    end_s: f64,
    /// The group that its phases belong to.
    group: &'a str,
}

impl<'a> View<'a> {
    /// Writes an object with the lists `phases`, `segments`, `cycles` and `iterations`.
    pub fn json(&self, out: &mut dyn Write) -> io::Result<()> {
        write!(out, "{{\n  \"phases\": {},\n  \"segments\": [", nested(&self.phases_json())?)?;
        self.write_segments(out)?;
        writeln!(out, "\n  ],\n  \"cycles\": {},", nested(&self.cycles_json())?)?;
        writeln!(out, "  \"iterations\": {}\n}}", nested(&steps::json(self.insights))?)
    }

    /// Writes each stay in a phase with its `start_s`, its `end_s`, the id of its `phase` and the
    /// name of its `group`. A trace may have millions, so they are streamed, and take one line each.
    fn write_segments(&self, out: &mut dyn Write) -> io::Result<()> {
        let segmentation = &self.phases.segmentation;
        let quoted_names = segmentation.groups.map(|group| Value::from(&*group.name).to_string());
        let mut separator = "";
        for segment in &segmentation.segments {
            write!(
                out,
                "{separator}\n    {{\"start_s\": {:?}, \"end_s\": {:?}, \"phase\": {}, \"group\": {}}}",
                seconds(segment.span.start),
                seconds(segment.span.end),
                segment.phase,
                quoted_names[segment.group],
            )?;
            separator = ",";
        }
        Ok(())
    }

    /// The phases, by id.
    pub fn phases_json(&self) -> Vec<PhaseJson<'a>> {
        self.phases.phases.iter().map(|phase| self.phase_json(phase)).collect()
    }

    /// The cycles, by group and then by time.
    pub fn cycles_json(&self) -> Vec<CycleJson<'a>> {
        self.phases.cycles.iter().map(|cycle| self.cycle_json(cycle)).collect()
    }

    fn phase_json(&self, phase: &'a Phase) -> PhaseJson<'a> {
        let function = |top: &'a TopFunction| FunctionJson { name: &top.name, share: top.share };
        PhaseJson {
            id: phase.id,
            name: &phase.name,
            display_name: self.written(phase),
            share: phase.share,
            efficiencies: self
                .insights
                .phase_efficiencies
                .get(&phase.id)
                .copied()
                .map(EfficienciesJson::new),
            group: self.group_name(phase.group),
            duration_s: seconds(phase.time),
            visits: phase.visits,
            samples: phase.events.iter().fold(0, |sum, cost| cost.samples.saturating_add(sum)),
            peak_rss_bytes: phase.peak_resident,
            events: weights(&self.phases.events, &phase.events),
            counters: CountersJson::new(&self.profile.meta.counters, &phase.counters),
            metrics: MetricsJson::new(&self.phases.metrics_of(phase)),
            top_functions: phase.top_functions.iter().map(function).collect(),
            typical: phase.typical.into(),
            matching: self.other.map(|other| MatchingJson {
                counterpart: self.phases.counterpart(phase, other).map(CounterpartJson::new),
            }),
        }
    }

    fn cycle_json(&self, cycle: &'a Cycle) -> CycleJson<'a> {
        CycleJson {
            phases: &cycle.phases,
            period_s: cycle.period / 1e9,
            repeats: cycle.repeats,
            drift: cycle.drift.map_or(0.0, |drift| drift.last / drift.first - 1.0),
            start_s: seconds(cycle.span.start),
            end_s: seconds(cycle.span.end),
            group: self.group_name(cycle.group),
        }
    }
}

impl<'a> CounterpartJson<'a> {
    fn new(Counterpart { phase, likeness }: Counterpart<'a>) -> Self {
        Self { id: phase.id, name: &phase.name, likeness }
    }
}

/// Pretty JSON, indented to be a field of the outermost object. A line break inside a string is
/// escaped, so each one that is left lies between tokens.
fn nested(value: &impl Serialize) -> io::Result<String> {
    Ok(serde_json::to_string_pretty(value)?.replace('\n', "\n  "))
}
