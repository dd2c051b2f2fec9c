//! The output of `report`, and the summary that ends `record`.

mod advice;
mod data;
mod peers;
mod text;

pub use text::brief;

use super::phases::View;
use crate::analysis::advice::{Finding, findings};
use crate::analysis::instructions::{hot_functions, vectorization};
use crate::analysis::metrics::{Metrics, Values};
use crate::analysis::neighbours::Neighbours;
use crate::analysis::peers::{Outlier, outliers};
use crate::analysis::phases::Phases;
use crate::analysis::summary::Summary;
use crate::analysis::table::{Row, Table};
use crate::profile::Profile;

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
        let outliers = outliers(profile, &table.by);
        Self {
            profile,
            summary,
            table,
            phases,
            sampled,
            findings,
            vectorization,
            outliers,
            neighbours: None,
        }
    }

    fn phases(&self) -> Option<View<'_>> {
        Some(View { profile: self.profile, phases: self.phases.as_ref()?, other: None })
    }

    /// Threads have counters. Code has ratios only between events that were both sampled.
    fn row_metrics(&self, row: &Row) -> Values<'_> {
        if self.table.by.is_code() {
            return self.sampled.of_code(row, &self.summary.events, &self.profile.meta.events);
        }
        self.summary
            .metrics
            .values(|counter| (*row.counters.get(counter)?)?.value(), self.profile.duration())
    }
}
