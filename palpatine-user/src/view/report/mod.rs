//! The output of `report`, and the summary that ends `record`.

mod advice;
mod data;
mod peers;
mod regions;
mod text;

pub use text::brief;

use palpatine_analysis::advice::{Finding, findings};
use palpatine_analysis::instructions::{hot_functions, vectorization};
use palpatine_analysis::metrics::{Metrics, Values};
use palpatine_analysis::neighbours::Neighbours;
use palpatine_analysis::peers::{Outlier, outliers};
use palpatine_analysis::phases::Phases;
use palpatine_analysis::summary::Summary;
use palpatine_analysis::table::{Row, Table};
use palpatine_profile::Profile;

use super::phases::View;

/// Functions whose instructions are looked at.
const EXAMINED: usize = 30;

pub struct Report<'a> {
    profile: &'a Profile,
    summary: Summary,
    table: Table,
    /// `None` if the source has no times.
    phases: Option<Phases>,
    /// Of the sampled events.
    sampled: Metrics,
    findings: Vec<Finding>,
    /// Estimated from the hot instructions.
    vectorization: Option<f64>,
    outliers: Vec<Outlier>,
    shares: Option<peers::Shares>,
    regions: Vec<Row>,
    pub neighbours: Option<Neighbours>,
}

impl<'a> Report<'a> {
    pub fn new(profile: &'a Profile, table: Table, phases: Option<Phases>) -> Self {
        let (summary, sampled) =
            (Summary::new(profile), Metrics::new(&profile.meta, &profile.meta.events));
        let hot: Vec<_> = hot_functions(profile)
            .iter()
            .take(EXAMINED)
            .filter_map(|hot| hot.annotate(profile))
            .collect();
        let (findings, vectorization) = (findings(profile, &summary, &hot), vectorization(&hot));
        let (outliers, shares, regions) = (Vec::new(), None, regions::rows(profile));
        Self {
            profile,
            summary,
            table,
            phases,
            sampled,
            findings,
            vectorization,
            outliers,
            shares,
            regions,
            neighbours: None,
        }
    }

    /// Compares the table's rows, if they are peers. With `inclusive`, by total cost.
    pub fn compare(&mut self, inclusive: bool) {
        self.shares =
            peers::Shares::new(self.profile, &self.table.by, self.phases.as_ref(), inclusive);
        self.outliers = outliers(self.profile, &self.table.by);
    }

    fn phases(&self) -> Option<View<'_>> {
        Some(View { profile: self.profile, phases: self.phases.as_ref()?, other: None })
    }

    /// Threads have counters. Code has ratios only between events that were both sampled.
    fn row_metrics(&self, row: &Row) -> Values<'_> {
        if self.table.by.is_code() {
            return self.sampled.of_code(row, &self.summary.events, &self.profile.meta.events);
        }
        self.counter_metrics(row)
    }

    fn counter_metrics(&self, row: &Row) -> Values<'_> {
        self.summary
            .metrics
            .values(|counter| (*row.counters.get(counter)?)?.value(), self.profile.duration())
    }
}
