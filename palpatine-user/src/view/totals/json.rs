//! The totals as JSON.

use std::collections::BTreeMap;

use palpatine_analysis::limits::Reached;
use palpatine_analysis::summary::Summary;
use palpatine_profile::{Kill, Labels, Profile};
use serde::Serialize;

use crate::view::quantities::seconds;
use crate::view::schema::{CountersJson, MetricsJson, NameMap, SpanJson, weights};

/// The `summary` of `report` and `stat`, which each add fields of their own.
#[derive(Serialize)]
pub struct SummaryJson<'a> {
    /// The selected time without `gaps`, or null if the source has none.
    duration_s: Option<f64>,
    /// The stretches in which nothing recorded, if there are any.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    gaps: Vec<SpanJson>,
    /// The selected samples, of all sampled events together.
    samples: u64,
    /// The samples that the collector lost, in the whole source.
    lost: u64,
    /// The share of samples whose stack reaches its root, or null if that is unknown.
    complete_stacks: Option<f64>,
    /// The most bytes that the selected processes had resident at once, if the source knows that.
    #[serde(skip_serializing_if = "Option::is_none")]
    peak_rss_bytes: Option<u64>,
    /// The processes that the kernel killed for memory, if any.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    killed_for_memory: Vec<KillJson<'a>>,
    counters: CountersJson,
    /// The metrics that follow from `counters`.
    metrics: MetricsJson,
    /// Each sampled event's whole weight.
    events: NameMap<u64>,
    /// For each counter that was scaled up, the share of the time in which it counted.
    coverage: NameMap<f64>,
    /// For each metric that rests on a part of the time, the share in which all its counters counted.
    metric_coverage: NameMap<f64>,
    /// For each metric that could be misread, what to know of it: that it is a bound, for example.
    metric_caveats: NameMap<&'static str>,
    /// For each metric that the counters don't allow, what it needs.
    absent_metrics: NameMap<String>,
    /// The samples that reached the sampler, whether they were kept or lost.
    reached: u64,
    /// The parts of `lost`.
    lost_by_cause: &'a BTreeMap<String, u64>,
    /// The samples whose stacks are incomplete, the most frequent cause first.
    truncated_by_cause: NameMap<u64>,
    /// Things other than samples that the collector missed, by cause.
    missed: &'a BTreeMap<String, u64>,
    /// The collector's limits that were reached, as `docs/limits.md` lists them.
    limits: Vec<LimitJson>,
    /// Whether the collector ended in good order, rather than being killed or still running.
    finished: bool,
    /// What was profiled, in a few words.
    target: &'a str,
    /// How stacks were unwound: `kernel`, `user`, `fp`, or empty if that is unknown.
    unwind: &'a str,
    /// The wall-clock time of time 0, in seconds since 1970, or null.
    start_unix_s: Option<f64>,
    /// The length of an unmerged interval, or null if the source has no times.
    interval_s: Option<f64>,
    /// Facts of the host and its CPUs.
    labels: &'a Labels,
    /// What the source lacks, and why.
    notes: &'a [String],
    /// What the collector wants every reader to be told.
    warnings: &'a [String],
    /// Figures of the collector's own work.
    collector: &'a BTreeMap<String, u64>,
}

#[derive(Serialize)]
struct KillJson<'a> {
    pid: u32,
    process: &'a str,
    /// The most that it had resident.
    rss_bytes: u64,
    /// Its cgroup's limit, or null.
    limit_bytes: Option<u64>,
}

impl<'a> From<&'a Kill> for KillJson<'a> {
    fn from(kill: &'a Kill) -> Self {
        let limit_bytes = (kill.limit_bytes != 0).then_some(kill.limit_bytes);
        Self { pid: kill.pid, process: &kill.name, rss_bytes: kill.resident_bytes, limit_bytes }
    }
}

#[derive(Serialize)]
struct LimitJson {
    /// A fixed word for scripts, such as `threads`. The phrases may be reworded.
    name: &'static str,
    /// How many things it has cost.
    count: u64,
    /// What those are, and what became of them.
    effect: &'static str,
    remedy: &'static str,
    /// Whether the findings that it could falsify are left out.
    holds_back_findings: bool,
}

impl From<&Reached> for LimitJson {
    fn from(&Reached { name, count, effect, remedy, doubt }: &Reached) -> Self {
        Self { name, count, effect, remedy, holds_back_findings: doubt.is_some() }
    }
}

impl<'a> SummaryJson<'a> {
    /// `summary` must be that of `profile`.
    pub fn new(profile: &'a Profile, summary: &Summary) -> Self {
        let Profile { meta, accounts, .. } = profile;
        let counters = meta.counters.iter().zip(&summary.counters);
        let coverage = counters.map(|(counter, total)| (&counter.name, total.coverage()));
        let absent = summary.metrics.absent().map(|m| (&m.name, format!("needs {}", m.lack)));
        let values = summary.values(profile.duration());
        Self {
            duration_s: known_seconds(profile.duration()),
            gaps: profile.gaps().iter().map(SpanJson::from).collect(),
            samples: summary.samples,
            lost: accounts.lost_samples(),
            complete_stacks: summary.complete_stacks,
            peak_rss_bytes: summary.peak_resident,
            killed_for_memory: profile.kills().map(KillJson::from).collect(),
            counters: CountersJson::new(&meta.counters, &summary.counters),
            metrics: MetricsJson::new(&values),
            events: weights(&meta.events, &summary.events),
            coverage: coverage.filter(|(_, share)| *share < 1.0).collect(),
            metric_coverage: (values.iter())
                .filter_map(|(metric, _)| Some((&metric.name, values.coverage(&metric.name)?)))
                .collect(),
            metric_caveats: (values.iter())
                .filter_map(|(metric, _)| Some((&metric.name, metric.caveat?)))
                .collect(),
            absent_metrics: absent.collect(),
            reached: accounts.reached,
            lost_by_cause: &accounts.lost,
            truncated_by_cause: summary.truncated.iter().map(|t| (&t.cause, t.samples)).collect(),
            missed: &accounts.missed,
            limits: summary.limits.iter().map(LimitJson::from).collect(),
            finished: accounts.finished,
            target: &meta.target,
            unwind: &meta.unwind,
            start_unix_s: known_seconds(meta.start_unix_ns),
            interval_s: known_seconds(meta.interval_ns),
            labels: &meta.labels,
            notes: &meta.notes,
            warnings: &accounts.warnings,
            collector: &accounts.work,
        }
    }
}

/// A profile holds 0 for a time that it doesn't know.
fn known_seconds(nanoseconds: u64) -> Option<f64> {
    (nanoseconds != 0).then(|| seconds(nanoseconds))
}
