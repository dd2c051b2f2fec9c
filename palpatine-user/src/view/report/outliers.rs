//! The hosts, ranks or other values of a label that are unlike their peers.

use std::io::{self, Write};

use palpatine_analysis::peers::Outlier;
use palpatine_profile::units::percent;
use serde::Serialize;

use super::model::Report;
use crate::view::grid::{Grid, Kind};
use crate::view::quantities::amount;
use crate::view::text::Screen;

/// How many outliers text lists, whatever `-n` says.
const LISTED: usize = 10;

/// A value of the label, and the way in which it is most unlike the others.
#[derive(Serialize)]
pub(super) struct OutlierJson<'a> {
    name: &'a str,
    /// The function whose share of the self cost differs, or null if the whole cost does.
    function: Option<&'a str>,
    /// That share, or that cost in the first event's unit.
    value: f64,
    /// The median of the same figure over all values of the label.
    median: f64,
}

impl<'a> OutlierJson<'a> {
    pub fn new(outlier: &'a Outlier) -> Self {
        Self {
            name: &outlier.name,
            function: outlier.function.as_deref(),
            value: outlier.value,
            median: outlier.median,
        }
    }
}

impl Report<'_> {
    /// Writes the most unlike peers, or nothing if all are alike.
    pub(super) fn outliers_text(&self, out: &mut dyn Write, screen: Screen) -> io::Result<()> {
        if self.found.outliers.is_empty() {
            return Ok(());
        }
        let event = &self.profile.meta.events[0];
        let mut grid = Grid::default();
        grid.column(Kind::Name, self.table.by.name())
            .column(Kind::Figure, "has")
            .column(Kind::Figure, "median")
            .column(Kind::Name, "in");
        for Outlier { name, function, value, median, .. } in self.found.outliers.iter().take(LISTED)
        {
            grid.row(match function {
                Some(function) => [
                    name.clone(),
                    percent(*value),
                    percent(*median),
                    self.names().of(function).into(),
                ],
                None => [name.clone(), amount(event, *value), amount(event, *median), "all".into()],
            });
        }
        writeln!(out, "\n{}", screen.bold("Unlike their peers"))?;
        grid.write(out, screen)
    }
}
