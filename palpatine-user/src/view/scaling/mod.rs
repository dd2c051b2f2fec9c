//! The output of `scaling`.

mod html;
mod json;

use std::io::{self, Write};

use palpatine_analysis::balance::Efficiency;
use palpatine_analysis::scaling::{FunctionScaling, Mode, Run, Scaling};
use palpatine_analysis::written::WrittenNames;
use palpatine_profile::units::{duration, grouped, percent, significant};

use super::grid::{Grid, Kind, MISSING, RowLimit};
use super::text::{Screen, wrap};

/// Counts of steps that differ by more than this share are pointed out.
const STEPS_TOLERANCE: f64 = 0.05;

/// A comparison of runs, ready to be written in any format.
pub struct View<'a> {
    pub scaling: &'a Scaling,
    /// Of the functions of all runs.
    pub names: &'a WrittenNames,
}

impl View<'_> {
    /// Writes the table of runs, and then the functions that stop scaling.
    pub fn text(&self, out: &mut dyn Write, limit: RowLimit, screen: Screen) -> io::Result<()> {
        writeln!(out, "{}\n", screen.heading(&self.title()))?;
        self.runs_grid().write(out, screen)?;
        for note in self.notes() {
            writeln!(out, "  {}", screen.dim(&wrap(&note, 2, screen.width)))?;
        }
        match self.functions_grid(limit) {
            Some(grid) => {
                writeln!(out, "\n{}", screen.bold("What stops scaling"))?;
                grid.write(out, screen)
            }
            None => writeln!(out, "\nNo function stops scaling."),
        }
    }

    fn title(&self) -> String {
        let scaling = self.scaling;
        let [first, .., last] = &scaling.runs[..] else { return String::new() };
        format!(
            "{} scaling from {} to {} {}s: a speed-up of {} of the ideal {}, which is {} efficiency",
            if scaling.mode == Mode::Weak { "Weak" } else { "Strong" },
            first.workers,
            last.workers,
            self.worker(),
            significant(scaling.speedup(last)),
            scaling.ideal_speedup(last),
            percent(scaling.efficiency(last))
        )
    }

    /// What the runs have several of.
    fn worker(&self) -> &'static str {
        let runs = || self.scaling.runs.iter();
        if runs().all(|run| run.ranks == 1) {
            "thread"
        } else if runs().all(|run| run.ranks == run.workers) {
            "rank"
        } else {
            "worker"
        }
    }

    fn notes(&self) -> Vec<String> {
        let runs = &self.scaling.runs;
        let mut notes = Vec::new();
        if runs.iter().any(|run| run.ranks > 1) {
            notes.push("Times run from MPI_Init to MPI_Finalize.".to_owned());
        }
        let steps = || runs.iter().filter_map(|run| run.steps);
        if let Some((fewest, most)) = steps().min().zip(steps().max())
            && (most - fewest) as f64 > STEPS_TOLERANCE * most as f64 + 1.0
        {
            notes.push(format!(
                "The main loops have from {} to {} steps. Unless the workers share those out, the runs did \
                 different work, and `palpatine diff` compares them by the step.",
                grouped(fewest),
                grouped(most)
            ));
        }
        notes
    }

    fn runs_grid(&self) -> Grid {
        let scaling = self.scaling;
        let runs = &scaling.runs[..];
        let mut grid = Grid::default();
        grid.filled_column(Kind::Figure, &format!("{}s", self.worker()), runs, |run| {
            run.workers.to_string()
        });
        grid.filled_column(Kind::Figure, "time", runs, |run| duration(run.time));
        grid.filled_column(Kind::Figure, "speed-up", runs, |run| significant(scaling.speedup(run)));
        grid.filled_column(Kind::Figure, "efficiency", runs, |run| {
            percent(scaling.efficiency(run))
        });
        let pop = |run: &Run| run.efficiencies.ranks.or(run.efficiencies.threads);
        type Figure = fn(Efficiency) -> Option<f64>;
        let columns: [(&str, Figure); 3] = [
            ("load balance", |pop| Some(pop.load_balance)),
            ("communication", |pop| Some(pop.communication)),
            ("serial", |pop| pop.serial_share),
        ];
        for (title, figure) in columns {
            if runs.iter().any(|run| pop(run).and_then(figure).is_some()) {
                grid.filled_column(Kind::Extra, title, runs, |run| {
                    pop(run).and_then(figure).map_or(MISSING.into(), percent)
                });
            }
        }
        grid.filled_column(Kind::Name, "source", runs, |run| run.name.clone());
        grid
    }

    /// Each function's time in every run. `None` if all scale.
    fn functions_grid(&self, limit: RowLimit) -> Option<Grid> {
        let stopping = self.scaling.functions.iter().filter(|function| function.stops_scaling);
        let rows: Vec<&FunctionScaling> = stopping.take(limit.rows()).collect();
        let mut grid = Grid::default();
        grid.filled_column(Kind::Figure, "lost", &rows, |row| duration(row.lost));
        grid.filled_column(Kind::Figure, "efficiency", &rows, |row| {
            row.efficiency.map_or(MISSING.into(), percent)
        });
        for (index, run) in self.scaling.runs.iter().enumerate() {
            grid.filled_column(Kind::Extra, &format!("at {}", run.workers), &rows, |row| {
                duration(row.times[index])
            });
        }
        grid.filled_column(Kind::Name, "function", &rows, |row| self.names.of(&row.name).into());
        (!rows.is_empty()).then_some(grid)
    }
}
