//! The output of `stat` for programs: JSON and CSV.

use std::io::{self, Write};
use std::iter::once;

use palpatine_analysis::repeats::Spread;
use palpatine_analysis::summary::Summary;
use palpatine_profile::{Event, Overlaps, Profile};
use serde::Serialize;
use serde_json::Value;

use crate::view;
use crate::view::quantities::{number, seconds};
use crate::view::schema::{CountersJson, MetricsJson, NameMap};
use crate::view::totals::SummaryJson;

/// The JSON of `stat`. It has the shape of `report`'s, so that one script can read both.
#[derive(Serialize)]
pub struct StatJson<'a> {
    summary: StatSummaryJson<'a>,
    /// Always empty, since nothing is sampled.
    rows: [(); 0],
    /// Each reading, in order. Absent without `-I`.
    #[serde(skip_serializing_if = "Option::is_none")]
    intervals: Option<Vec<IntervalJson>>,
}

/// The totals of the run, or the means of several runs.
#[derive(Serialize)]
struct StatSummaryJson<'a> {
    #[serde(flatten)]
    totals: SummaryJson<'a>,
    /// Absent for a single run.
    #[serde(flatten)]
    repeats: Option<RepeatsJson>,
}

/// What `-r` and `--passes` add to the summary.
#[derive(Serialize)]
struct RepeatsJson {
    /// How often the command ran, counting each pass.
    runs: usize,
    stddev: DeviationsJson,
}

/// Standard deviations between the runs.
#[derive(Serialize)]
struct DeviationsJson {
    /// Of the elapsed time. Null if the user stopped the first run.
    duration_s: Option<f64>,
    /// Of each counter that at least two runs counted, in the counter's own unit.
    counters: NameMap<f64>,
}

/// What was counted between two readings.
#[derive(Serialize)]
struct IntervalJson {
    /// The earlier reading's time, from the start of counting.
    start_s: f64,
    /// The later reading's time.
    end_s: f64,
    counters: CountersJson,
    /// The metrics that follow from `counters`.
    metrics: MetricsJson,
}

impl<'a> StatJson<'a> {
    pub fn new(profile: &'a Profile, summary: &Summary, spread: Option<&Spread>) -> Self {
        let repeats = spread.map(|spread| RepeatsJson::new(spread, &profile.meta.counters));
        let intervals = (profile.meta.interval_ns != 0).then(|| {
            let rows = 0..profile.data.row_count();
            rows.map(|row| IntervalJson::new(profile, summary, row)).collect()
        });
        let totals = SummaryJson::new(profile, summary);
        Self { summary: StatSummaryJson { totals, repeats }, rows: [], intervals }
    }
}

impl RepeatsJson {
    fn new(spread: &Spread, counters: &[Event]) -> Self {
        let deviations = counters.iter().zip(&spread.counters);
        let known = deviations.filter_map(|(counter, &value)| Some((&counter.name, value?)));
        let stddev = DeviationsJson {
            duration_s: spread.duration.map(|nanoseconds| nanoseconds / 1e9),
            counters: known.collect(),
        };
        Self { runs: spread.runs, stddev }
    }
}

impl IntervalJson {
    fn new(profile: &Profile, summary: &Summary, row: usize) -> Self {
        let span = profile.data.row_interval(row);
        let totals = profile.data.totals(row..row + 1);
        Self {
            start_s: seconds(span.start),
            end_s: seconds(span.end),
            counters: CountersJson::new(&profile.meta.counters, &totals),
            metrics: MetricsJson::new(&summary.metrics.of_totals(
                &totals,
                &Overlaps::default(),
                span.length(),
            )),
        }
    }
}

/// Writes a row for each interval: its end in seconds, and then each counter, which is empty if it
/// didn't run. Every command that reads a source takes such a file.
pub fn write_csv(out: &mut dyn Write, profile: &Profile) -> io::Result<()> {
    let Profile { meta, data, .. } = profile;
    let names = meta.counters.iter().map(|counter| counter.name.clone());
    let cells = |row: usize| {
        let end = Value::from(seconds(data.row_interval(row).end));
        let totals = data.totals(row..row + 1);
        let counts = totals.iter().map(|total| total.value().map_or(Value::Null, number));
        once(end).chain(counts).collect()
    };
    view::csv(out, once("time".to_owned()).chain(names), (0..data.row_count()).map(cells))
}
