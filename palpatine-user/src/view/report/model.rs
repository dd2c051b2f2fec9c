//! All that a report shows.

use std::collections::BTreeMap;

use palpatine_analysis::metrics::{Metrics, Values};
use palpatine_analysis::neighbours::Neighbours;
use palpatine_analysis::phases::Phases;
use palpatine_analysis::regions;
use palpatine_analysis::table::{Row, Table};
use palpatine_analysis::written::WrittenNames;
use palpatine_profile::Profile;

use super::analyses::Analyses;
use super::extras::peaks_by_process;
use super::parts::Parts;
use super::tree::Tree;
use crate::view::grid::Grid;
use crate::view::insights::Insights;
use crate::view::phases;

/// All that is reported of a profile, ready to be written in any format.
pub struct Report<'a> {
    pub(super) profile: &'a Profile,
    pub(super) table: Table,
    /// `None` if the source has no times.
    phases: Option<&'a Phases>,
    pub(super) found: Analyses,
    /// The metrics that the sampled events allow. Those of the counters are in the summary.
    sampled_metrics: Metrics,
    /// Empty unless the program named any.
    pub(super) regions: Vec<Row>,
    /// How the table's rows divide further, where that says what they mean.
    pub(super) parts: Parts,
    /// As [`peaks_by_process`] gives them.
    pub(super) peaks: BTreeMap<(String, String), u64>,
    /// Whether each row has a time of its own, and so no rates over the whole duration.
    pub rows_divide_time: bool,
    /// If it is set, it takes the table's place in text and CSV.
    pub tree: Option<Tree>,
    /// `None` until [`Report::add_neighbours`].
    pub(super) neighbours: Option<Neighbours>,
}

impl<'a> Report<'a> {
    /// `table` and `phases` must be of `profile`. The table's rows are shown in the order given.
    pub fn new(profile: &'a Profile, table: Table, phases: Option<&'a Phases>) -> Self {
        Self::with(profile, table, phases, Analyses::new(profile, phases))
    }

    /// Like [`Self::new`], with what was `found` before the profile was prepared for the table.
    pub fn with(
        profile: &'a Profile,
        table: Table,
        phases: Option<&'a Phases>,
        found: Analyses,
    ) -> Self {
        Self {
            profile,
            parts: Parts::new(profile, &table),
            peaks: peaks_by_process(profile, &table),
            table,
            phases,
            found,
            sampled_metrics: Metrics::new(&profile.meta, &profile.meta.events),
            regions: regions::rows(profile),
            rows_divide_time: false,
            tree: None,
            neighbours: None,
        }
    }

    /// Adds the callers and callees of the functions with exactly this name.
    pub fn add_neighbours(&mut self, function: &str) {
        self.neighbours = Some(Neighbours::new(self.profile, function));
    }

    /// The view of the phases, which writes their part of the report.
    pub fn phases(&self) -> Option<phases::View<'_>> {
        let insights = &self.found.insights;
        Some(phases::View { profile: self.profile, phases: self.phases?, insights, other: None })
    }

    /// The tables of memory, files and waits that have rows, each with its title.
    pub fn resource_grids(&self, most_rows: usize) -> Vec<(&'static str, Grid)> {
        self.found.resources.grids(self.names(), most_rows)
    }

    pub fn insights(&self) -> &Insights {
        &self.found.insights
    }

    pub fn names(&self) -> &WrittenNames {
        &self.found.insights.names
    }

    /// The metrics of one of the table's rows. Code has no counters, so its metrics are ratios
    /// between sampled events.
    pub(super) fn row_metrics(&self, row: &Row) -> Values<'_> {
        let summary = &self.found.summary;
        if !self.table.has_counters() {
            self.sampled_metrics.of_code(row, &summary.events, &self.profile.meta.events)
        } else if self.rows_divide_time {
            summary.metrics.of_totals(&row.counters, &row.overlaps, 0)
        } else {
            self.counter_metrics(row)
        }
    }

    /// The metrics that follow from a row's counters. Rates are over the profile's whole duration.
    pub(super) fn counter_metrics(&self, row: &Row) -> Values<'_> {
        self.found.summary.metrics.of_totals(&row.counters, &row.overlaps, self.profile.duration())
    }
}
