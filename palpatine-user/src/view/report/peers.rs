//! How the members of a group compare: hosts, ranks or threads.

use std::io::{self, Write};

use palpatine_analysis::balance::{Balance, Member, Spread};
use palpatine_analysis::peers::Outlier;
use palpatine_analysis::phases::Phases;
use palpatine_analysis::table::By;
use palpatine_profile::units::{percent, plural};
use palpatine_profile::{Event, Profile};
use serde_json::{Value, json};

use super::Report;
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

/// A [`Balance`] with the spreads that a report shows.
pub struct Shares {
    balance: Balance,
    /// Each table's title and rows.
    tables: [(&'static str, Vec<Spread>); 3],
}

impl Shares {
    pub fn new(
        profile: &Profile,
        by: &By,
        phases: Option<&Phases>,
        inclusive: bool,
    ) -> Option<Self> {
        let balance = Balance::new(profile, by)?;
        let tables = [
            ("activity", balance.activities()),
            ("phase", phases.map(|phases| balance.phases(profile, phases)).unwrap_or_default()),
            ("function", balance.functions(profile, inclusive)),
        ];
        Some(Self { balance, tables })
    }

    pub fn text(
        &self,
        out: &mut dyn Write,
        event: &Event,
        by: &By,
        limit: usize,
        screen: Screen,
    ) -> io::Result<()> {
        let members = &self.balance.members;
        writeln!(
            out,
            "\n{}",
            screen.bold(&format!("Balance over {}", plural(members.len(), by.name())))
        )?;
        for (index, (title, spreads)) in
            self.tables.iter().filter(|(_, spreads)| !spreads.is_empty()).enumerate()
        {
            let mut grid = Grid::default();
            ["min", "mean", "max", "imbalance"]
                .into_iter()
                .for_each(|title| _ = grid.column(Kind::Figure, title));
            grid.column(Kind::Extra, "most in")
                .column(Kind::Name, if *title == "phase" { "computing in phase" } else { title });
            for spread in spreads.iter().filter(|spread| spread.max != 0.0).take(if limit == 0 {
                usize::MAX
            } else {
                limit.min(SHOWN)
            }) {
                let name = match (index, spread.name.as_str()) {
                    (0, "mpi") => "in MPI",
                    (0, "openmp") => "in the OpenMP runtime",
                    (_, name) => name,
                };
                let figures =
                    [spread.min, spread.mean, spread.max].map(|figure| amount(event, figure));
                grid.row(figures.into_iter().chain([
                    percent(spread.imbalance()),
                    members[spread.most].name.clone(),
                    name.into(),
                ]));
            }
            write!(out, "{}", if index == 0 { "" } else { "\n" })?;
            grid.write(out, screen)?;
        }
        Ok(())
    }

    pub fn json(&self) -> Value {
        let members = &self.balance.members;
        let member = |Member { name, times: [computing, mpi, openmp] }: &Member| json!({"name": name, "computing": computing, "mpi": mpi, "openmp": openmp});
        let spread = |own: &Spread| json!({"name": own.name, "min": own.min, "mean": own.mean, "max": own.max, "imbalance": own.imbalance(), "most": members[own.most].name});
        let [activities, phases, functions] = self
            .tables
            .each_ref()
            .map(|(_, spreads)| spreads.iter().map(spread).collect::<Value>());
        json!({"members": members.iter().map(member).collect::<Value>(), "activities": activities, "phases": phases, "functions": functions})
    }
}
