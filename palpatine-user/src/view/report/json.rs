//! The report as JSON. It holds every row.

use palpatine_analysis::neighbours::Neighbour;
use palpatine_analysis::table::{By, Row};
use serde::Serialize;
use serde_json::Value;

use super::balance::{BalanceJson, BalanceSection};
use super::extras::Calls;
use super::findings::FindingJson;
use super::loops::LoopJson;
use super::model::Report;
use super::outliers::OutlierJson;
use super::parts::Division;
use super::regions::RegionJson;
use super::rows::KeyColumn;
use super::tree::NodeJson;
use crate::view::efficiency::EfficienciesJson;
use crate::view::phases::PhaseJson;
use crate::view::schema::{CountersJson, MetricsJson, NameMap, per_event, weights};
use crate::view::steps::{self, IterationsJson};
use crate::view::totals::SummaryJson;

/// The JSON of `report`. Time events are in nanoseconds, and ratios run from 0 to 1.
#[derive(Serialize)]
pub struct ReportJson<'a> {
    summary: ReportSummaryJson<'a>,
    /// As `palpatine phases` lists them. It is empty if the source has no times.
    phases: Vec<PhaseJson<'a>>,
    /// As `palpatine phases` lists them.
    iterations: Vec<IterationsJson<'a>>,
    /// Only with `--tree`.
    #[serde(skip_serializing_if = "Option::is_none")]
    tree: Option<Vec<NodeJson<'a>>>,
    /// One for each value of `--by`, the costliest first.
    rows: Vec<RowJson<'a>>,
    /// The hottest first.
    loops: Vec<LoopJson>,
    /// The one to act on first comes first.
    findings: Vec<FindingJson>,
    /// Only if the program named any. Each comes before those inside it.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    regions: Vec<RegionJson<'a>>,
    /// Only by `rank`, `mpi-call` or `thread`, and only if two or more of them work.
    #[serde(skip_serializing_if = "Option::is_none")]
    balance: Option<BalanceJson<'a>>,
    /// Only by a label. The one that is most unlike its peers comes first.
    #[serde(skip_serializing_if = "Option::is_none")]
    outliers: Option<Vec<OutlierJson<'a>>>,
    /// Only with `--function`: its direct callers, the costliest first.
    #[serde(skip_serializing_if = "Option::is_none")]
    callers: Option<Vec<NeighbourJson<'a>>>,
    /// Only with `--function`: what it calls directly, the costliest first.
    #[serde(skip_serializing_if = "Option::is_none")]
    callees: Option<Vec<NeighbourJson<'a>>>,
}

/// The figures of the whole selection.
#[derive(Serialize)]
pub struct ReportSummaryJson<'a> {
    #[serde(flatten)]
    totals: SummaryJson<'a>,
    #[serde(flatten)]
    efficiencies: EfficienciesJson,
    /// The share of the hot floating-point operations that are packed, or null if there are hardly any.
    estimated_vectorization: Option<f64>,
    /// The fewest rows that make up `0.5`, `0.95` and `0.99` of the first event.
    rows_for_share: NameMap<usize>,
}

/// A function, a thread or whatever else `--by` names. Its maps are by sampled event.
#[derive(Serialize)]
struct RowJson<'a> {
    /// The value of the first key. A row for the samples that lack it has a name in square brackets.
    name: &'a str,
    /// The same, with a function's name as its author wrote it.
    display_name: String,
    /// Only by several keys: the value of each.
    #[serde(skip_serializing_if = "Option::is_none")]
    keys: Option<NameMap<Value>>,
    /// A field that tells rows of one name apart: a function's `library`, a line's `function`, a
    /// thread's `tid`, a process's `pid`, an MPI call's `site` or a waker's kind of `wait`.
    #[serde(flatten)]
    detail: NameMap<Value>,
    /// The weight of the samples in which the row is the innermost call.
    #[serde(rename = "self")]
    self_cost: NameMap<u64>,
    /// The weight of the samples in which the row is anywhere in the stack.
    total: NameMap<u64>,
    /// How many samples are behind `self`.
    samples: NameMap<u64>,
    /// The standard error of the share that `self` has of the event's whole weight.
    share_error: NameMap<f64>,
    /// Only with `--own`: the parts of `self` in the first event that are outside own code, by what
    /// they are spent in, the largest first.
    #[serde(skip_serializing_if = "Option::is_none")]
    spent_in: Option<NameMap<u64>>,
    /// Only by `mpi-call`: each rank's part of `self` in the first event.
    #[serde(skip_serializing_if = "Option::is_none")]
    ranks: Option<NameMap<u64>>,
    /// Only for a function that had a probe.
    #[serde(flatten)]
    probe: Option<ProbeJson>,
    /// Only by `path`.
    #[serde(flatten)]
    transfers: Option<Calls>,
    /// Only by `process`: the most that it had resident.
    #[serde(skip_serializing_if = "Option::is_none")]
    peak_rss_bytes: Option<u64>,
    /// Only for rows of threads, processes or labels. Many functions run between two readings.
    #[serde(skip_serializing_if = "Option::is_none")]
    counters: Option<CountersJson>,
    /// They follow from `counters`, or for code from the ratios between sampled events.
    metrics: MetricsJson,
}

/// The fields that a probe adds to a function's row.
#[derive(Serialize)]
struct ProbeJson {
    /// How often the function was called.
    calls: u64,
    /// `total / calls` for each event, or null if it was never called.
    cost_per_call: NameMap<Option<f64>>,
}

/// A direct caller or callee.
#[derive(Serialize)]
struct NeighbourJson<'a> {
    name: &'a str,
    /// The weight of the stacks that hold this call, for the first event only.
    total: NameMap<u64>,
}

impl<'a> Report<'a> {
    /// The whole document. It has a section for each analysis that the report was asked to run.
    pub fn json(&self) -> ReportJson<'_> {
        let is_by_label = matches!(self.table.by, By::Label(_));
        let neighbours = self.neighbours.as_ref();
        let columns = self.key_columns();
        ReportJson {
            summary: self.summary_json(),
            phases: self.phases().map(|view| view.phases_json()).unwrap_or_default(),
            iterations: steps::json(&self.found.insights),
            tree: self.tree.as_ref().map(|tree| tree.json(&self.profile.meta.events, self.names())),
            rows: self.table.rows.iter().map(|row| self.row_json(row, &columns)).collect(),
            loops: self.loops_json(),
            findings: self.findings_json(),
            regions: self.regions_json(),
            balance: self.found.balance.as_ref().map(BalanceSection::json),
            outliers: is_by_label
                .then(|| self.found.outliers.iter().map(OutlierJson::new).collect()),
            callers: neighbours.map(|neighbours| self.neighbours_json(&neighbours.callers)),
            callees: neighbours.map(|neighbours| self.neighbours_json(&neighbours.callees)),
        }
    }

    /// The `summary` by itself, as the page has it. It may outlive the report.
    pub fn summary_json(&self) -> ReportSummaryJson<'a> {
        let concentration = self.table.concentration().into_iter().flatten();
        ReportSummaryJson {
            totals: SummaryJson::new(self.profile, &self.found.summary),
            efficiencies: EfficienciesJson::new(self.found.insights.efficiencies),
            estimated_vectorization: self.found.vectorization,
            rows_for_share: concentration.map(|part| (part.share.to_string(), part.rows)).collect(),
        }
    }

    /// The `loops` by themselves, as the page has them.
    pub fn loops_json(&self) -> Vec<LoopJson> {
        self.found.loops.iter().map(LoopJson::new).collect()
    }

    /// The `findings` by themselves, as the page has them.
    pub fn findings_json(&self) -> Vec<FindingJson> {
        self.found.findings.iter().map(|finding| FindingJson::new(finding, self.names())).collect()
    }

    fn row_json<'r>(&self, row: &'r Row, columns: &[KeyColumn]) -> RowJson<'r> {
        let meta = &self.profile.meta;
        let cells = |is_key: bool| {
            let wanted = columns.iter().filter(|column| column.is_key == is_key);
            wanted.map(|column| (column.title, column.value(row))).collect()
        };
        let parts = |division: &Division| {
            division.of(row).iter().map(|part| (&part.name, part.cost.weight)).collect()
        };
        let parts_and_wholes = row.self_cost.iter().zip(&self.found.summary.events);
        let errors = parts_and_wholes.map(|(part, whole)| part.error_of(*whole));
        RowJson {
            name: &row.name,
            display_name: self.written(&columns[0], row),
            keys: (!self.table.further.is_empty()).then(|| cells(true)),
            detail: cells(false),
            spent_in: self.parts.spent_in.as_ref().map(parts),
            ranks: self.parts.ranks.as_ref().map(parts),
            self_cost: weights(&meta.events, &row.self_cost),
            total: weights(&meta.events, &row.total_cost),
            samples: per_event(&meta.events, row.self_cost.iter().map(|cost| cost.samples)),
            share_error: per_event(&meta.events, errors),
            probe: self.probe_json(row),
            transfers: self.calls_of(row),
            peak_rss_bytes: self.peak_of(row),
            counters: self
                .table
                .has_counters()
                .then(|| CountersJson::new(&meta.counters, &row.counters)),
            metrics: MetricsJson::new(&self.row_metrics(row)),
        }
    }

    fn probe_json(&self, row: &Row) -> Option<ProbeJson> {
        let calls = row.calls?;
        let costs = row.total_cost.iter();
        let per_call = costs.map(|cost| (calls != 0).then(|| cost.weight as f64 / calls as f64));
        Some(ProbeJson { calls, cost_per_call: per_event(&self.profile.meta.events, per_call) })
    }

    fn neighbours_json<'n>(&self, neighbours: &'n [Neighbour]) -> Vec<NeighbourJson<'n>> {
        let entries = neighbours.iter().map(|neighbour| NeighbourJson {
            name: &neighbour.name,
            total: weights(&self.profile.meta.events, &[neighbour.cost]),
        });
        entries.collect()
    }
}
