//! How the members of a group compare: hosts, ranks or threads.

use std::io::{self, Write};

use serde_json::{Value, json};

use super::Report;
use crate::analysis::peers::Outlier;
use crate::units::percent;
use crate::view::grid::{Grid, Kind};
use crate::view::quantities::amount;
use crate::view::text::Screen;

const SHOWN: usize = 10;

impl Report<'_> {
    pub(super) fn outliers_text(&self, out: &mut dyn Write, screen: Screen) -> io::Result<()> {
        if self.outliers.is_empty() {
            return Ok(());
        }
        let (mut grid, event) = (Grid::default(), &self.profile.meta.events[0]);
        grid.column(Kind::Name, self.table.by.name())
            .column(Kind::Figure, "has")
            .column(Kind::Figure, "median")
            .column(Kind::Name, "in");
        for Outlier { name, function, value, typical } in self.outliers.iter().take(SHOWN) {
            let [value, typical] = [*value, *typical].map(|figure| {
                if function.is_some() { percent(figure) } else { amount(event, figure) }
            });
            grid.row([name.clone(), value, typical, function.clone().unwrap_or("all".into())]);
        }
        writeln!(out, "\n{}", screen.bold("Unlike their peers"))?;
        grid.write(out, screen)
    }

    pub(super) fn outliers_json(&self) -> Value {
        let entry = |Outlier { name, function, value, typical }: &Outlier| json!({"name": name, "function": function, "value": value, "median": typical});
        self.outliers.iter().map(entry).collect()
    }
}
