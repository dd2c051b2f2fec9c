//! Runs the analyses that a report shows.

use palpatine_analysis::advice::{Advice, Finding, HotLoop};
use palpatine_analysis::instructions::{Annotated, hot_functions, vectorization};
use palpatine_analysis::metrics::{Metrics, Values};
use palpatine_analysis::neighbours::Neighbours;
use palpatine_analysis::peers::{Outlier, outliers};
use palpatine_analysis::phases::Phases;
use palpatine_analysis::regions;
use palpatine_analysis::summary::Summary;
use palpatine_analysis::table::{CostKind, Row, Table};
use palpatine_profile::Profile;

use super::balance::BalanceSection;
use crate::view::phases;

/// Only this many of the hottest functions are disassembled in search of findings.
const EXAMINED_FUNCTIONS: usize = 30;

/// All that is reported of a profile, ready to be written in any format.
pub struct Report<'a> {
    pub(super) profile: &'a Profile,
    pub(super) summary: Summary,
    pub(super) table: Table,
    /// `None` if the source has no times.
    phases: Option<Phases>,
    /// The metrics that the sampled events allow. Those of the counters are in `summary`.
    sampled_metrics: Metrics,
    pub(super) loops: Vec<HotLoop>,
    pub(super) findings: Vec<Finding>,
    /// The share of floating-point operations that are packed, estimated from the hot instructions.
    pub(super) vectorization: Option<f64>,
    /// Empty unless the program named any.
    pub(super) regions: Vec<Row>,
    /// Empty until [`Report::compare`] finds some.
    pub(super) outliers: Vec<Outlier>,
    /// `None` until [`Report::compare`] finds ranks or threads.
    pub(super) balance: Option<BalanceSection>,
    /// `None` until [`Report::add_neighbours`].
    pub(super) neighbours: Option<Neighbours>,
}

impl<'a> Report<'a> {
    /// `table` and `phases` must be of `profile`. The table's rows are shown in the order given.
    pub fn new(profile: &'a Profile, table: Table, phases: Option<Phases>) -> Self {
        let summary = Summary::new(profile);
        let hottest = hot_functions(profile).into_iter().take(EXAMINED_FUNCTIONS);
        let annotated: Vec<Annotated> = hottest.filter_map(|hot| hot.annotate(profile)).collect();
        let Advice { loops, findings } = Advice::new(profile, &summary, &annotated);
        Self {
            profile,
            loops,
            findings,
            summary,
            table,
            phases,
            sampled_metrics: Metrics::new(&profile.meta, &profile.meta.events),
            vectorization: vectorization(&annotated),
            regions: regions::rows(profile),
            outliers: Vec::new(),
            balance: None,
            neighbours: None,
        }
    }

    /// Compares the table's rows with each other, if they are peers such as ranks, threads or
    /// hosts. `kind` is the cost by which each function's balance is measured.
    pub fn compare(&mut self, kind: CostKind) {
        let by = &self.table.by;
        self.balance = BalanceSection::new(self.profile, by, self.phases.as_ref(), kind);
        self.outliers = outliers(self.profile, by);
    }

    /// Adds the callers and callees of the functions with exactly this name.
    pub fn add_neighbours(&mut self, function: &str) {
        self.neighbours = Some(Neighbours::new(self.profile, function));
    }

    /// The view of the phases, which writes their part of the report.
    pub(super) fn phases(&self) -> Option<phases::View<'_>> {
        Some(phases::View { profile: self.profile, phases: self.phases.as_ref()?, other: None })
    }

    /// The metrics of one of the table's rows. Code has no counters, so its metrics are ratios
    /// between sampled events.
    pub(super) fn row_metrics(&self, row: &Row) -> Values<'_> {
        if !self.table.by.has_counters() {
            self.sampled_metrics.of_code(row, &self.summary.events, &self.profile.meta.events)
        } else {
            self.counter_metrics(row)
        }
    }

    /// The metrics that follow from a row's counters. Rates are over the profile's whole duration.
    pub(super) fn counter_metrics(&self, row: &Row) -> Values<'_> {
        self.summary.metrics.values(|counter| row.count(counter), self.profile.duration())
    }
}
