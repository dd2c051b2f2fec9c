//! The output of `diff`.

use std::io::{self, Write};

use palpatine_analysis::diff::{Change, CounterChange, Diff, Sides, StepDiff};
use palpatine_analysis::written::WrittenNames;
use palpatine_profile::Event;
use palpatine_profile::units::{duration, grouped, percent, plural, significant};
use serde::Serialize;

use super::csv_of_structs;
use super::grid::{Grid, Kind, RowLimit};
use super::quantities::amount;
use super::text::{Screen, wrap};

/// A total that fell by more than this factor is also given as that factor, since the percentages
/// of large gains all look alike.
const LARGE_GAIN: f64 = 1.5;

/// A comparison, ready to be written in any format.
pub struct View<'a> {
    /// The rows, the largest change first.
    pub diff: &'a Diff,
    /// `None` unless both sources have the same main loop.
    pub steps: Option<&'a StepDiff>,
    /// Of the functions of both sources.
    pub names: &'a WrittenNames,
    /// What the rows stand for, as `--by` names it.
    pub key: &'a str,
}

/// Which rows text shows.
#[derive(Clone, Copy, PartialEq)]
pub enum Changes {
    /// Those that changed by more than sampling noise.
    Significant,
    /// Also those within noise, as `--all` asks.
    All,
}

/// The JSON of `diff`. Costs are in the event's own unit.
#[derive(Serialize)]
pub struct DiffJson {
    /// The name of the event that `total` and `rows` compare.
    event: String,
    /// The sum of the rows.
    total: RowJson,
    /// Every counter that both sources have.
    counters: Vec<CounterJson>,
    /// The largest change first.
    rows: Vec<RowJson>,
    /// Only if both sources have the same main loop.
    #[serde(skip_serializing_if = "Option::is_none")]
    per_step: Option<PerStepJson>,
}

/// What one step of the main loop costs. What comes before and after the loop is left out.
#[derive(Serialize)]
struct PerStepJson {
    /// What a step is called, as in `iterations`.
    function: String,
    steps_before: u64,
    steps_after: u64,
    /// The median step in wall time.
    median_before_s: f64,
    median_after_s: f64,
    /// The sum of the rows.
    total: StepRowJson,
    /// The largest change first.
    rows: Vec<StepRowJson>,
}

/// As [`RowJson`], for one step.
#[derive(Serialize)]
struct StepRowJson {
    name: String,
    before: f64,
    after: f64,
    improvement: Option<f64>,
    significant: bool,
}

impl PerStepJson {
    fn new(steps: &StepDiff) -> Self {
        let row = |row: &Change| StepRowJson {
            name: row.name.clone(),
            before: steps.per_step(row.before),
            after: steps.per_step(row.after),
            improvement: row.improvement(),
            significant: row.is_significant(),
        };
        let Sides { before, after } = &steps.loops;
        Self {
            function: before.function.clone(),
            steps_before: before.count,
            steps_after: after.count,
            median_before_s: before.median / 1e9,
            median_after_s: after.median / 1e9,
            total: row(&steps.diff.total),
            rows: steps.diff.rows.iter().map(row).collect(),
        }
    }
}

/// A function, a phase or whatever else `--by` names. It is also a row of CSV.
#[derive(Default, Serialize)]
struct RowJson {
    name: String,
    /// Its self cost in the first source.
    before: u64,
    /// Its self cost in the second source.
    after: u64,
    /// `(before - after) / before`, or null for a row that is new.
    improvement: Option<f64>,
    /// Whether the change is more than sampling noise.
    significant: bool,
    /// Its share of the first source's total.
    share_before: f64,
    /// Its share of the second source's total.
    share_after: f64,
}

/// A counter's totals.
#[derive(Serialize)]
struct CounterJson {
    name: String,
    before: u64,
    after: u64,
    /// `(before - after) / before`, or null if `before` is 0.
    improvement: Option<f64>,
}

impl View<'_> {
    /// Writes the change of the total, and below it the rows, the largest change first.
    pub fn text(
        &self,
        out: &mut dyn Write,
        changes: Changes,
        limit: RowLimit,
        screen: Screen,
    ) -> io::Result<()> {
        writeln!(out, "{}", screen.heading(&title(self.diff, "", 1.0)))?;
        let mut table = (self.diff, 1.0);
        if let Some(steps) = self.steps {
            let Sides { before, after } = &steps.loops;
            let count = before.count as f64;
            writeln!(out, "{}", screen.heading(&title(&steps.diff, " a step", count)))?;
            let mut line = format!(
                "Steps of {}: {} before and {} after, with medians of {} and {}.",
                self.names.of(&before.function),
                grouped(before.count),
                grouped(after.count),
                duration(before.median),
                duration(after.median)
            );
            // With as many steps on both sides the totals compare as well, and hold the setup too.
            if before.count.abs_diff(after.count)
                > before.estimated.max(after.estimated).min(before.count / 50)
            {
                line += " The rows are costs a step.";
                table = (&steps.diff, count);
            }
            writeln!(out, "{}", wrap(&line, 0, screen.width))?;
        }
        let (diff, divisor) = table;
        // An undivided counter has one row, which the title has given. The other counters say more.
        if !self.diff.is_sampled && self.key != "phase" {
            writeln!(out)?;
            return self.counter_grid().write(out, screen);
        }

        let is_wanted = |row: &&Change| changes == Changes::All || row.is_significant();
        let wanted: Vec<&Change> = diff.rows.iter().filter(is_wanted).collect();
        let shown = &wanted[..wanted.len().min(limit.rows())];
        if !shown.is_empty() {
            writeln!(out)?;
            self.row_grid(diff, shown, divisor).write(out, screen)?;
        }
        for (hidden, reason) in [
            (wanted.len() - shown.len(), "more changed; -n 0 shows all"),
            (diff.rows.len() - wanted.len(), "within sampling noise; --all shows them"),
        ] {
            if hidden != 0 {
                writeln!(out, "{}", screen.dim(&format!("  {} {reason}", plural(hidden, "row"))))?;
            }
        }
        Ok(())
    }

    /// The totals of every counter that both sources have.
    fn counter_grid(&self) -> Grid {
        let mut grid = cost_columns();
        grid.column(Kind::Name, "counter");
        for CounterChange { counter, change } in &self.diff.counters {
            grid.row(cost_cells(counter, change, 1.0).into_iter().chain([change.name.clone()]));
        }
        grid
    }

    /// Each row's cost and its share of the total. Shares still compare if one run was on a slower machine.
    fn row_grid(&self, diff: &Diff, rows: &[&Change], divisor: f64) -> Grid {
        let mut grid = cost_columns();
        grid.column(Kind::Extra, "share before")
            .column(Kind::Extra, "after")
            .column(Kind::Name, self.key);
        for row in rows {
            let shares = diff.shares(row);
            let name = match self.key {
                "function" | "phase" => self.names.of_phase(&row.name),
                _ => row.name.clone(),
            };
            let rest = [percent(shares.before), percent(shares.after), name];
            grid.row(cost_cells(&diff.event, row, divisor).into_iter().chain(rest));
        }
        grid
    }

    /// Every row, also those that are within sampling noise.
    pub fn json(&self) -> DiffJson {
        let counters = self.diff.counters.iter().map(|CounterChange { change, .. }| CounterJson {
            name: change.name.clone(),
            before: change.before.weight,
            after: change.after.weight,
            improvement: change.improvement(),
        });
        DiffJson {
            event: self.diff.event.name.clone(),
            total: self.row_json(&self.diff.total),
            counters: counters.collect(),
            rows: self.diff.rows.iter().map(|row| self.row_json(row)).collect(),
            per_step: self.steps.map(PerStepJson::new),
        }
    }

    /// Writes the rows, without the total and the counters.
    pub fn csv(&self, out: &mut dyn Write) -> io::Result<()> {
        csv_of_structs(out, self.diff.rows.iter().map(|row| self.row_json(row)))
    }

    fn row_json(&self, row: &Change) -> RowJson {
        let shares = self.diff.shares(row);
        RowJson {
            name: row.name.clone(),
            before: row.before.weight,
            after: row.after.weight,
            improvement: row.improvement(),
            significant: row.is_significant(),
            share_before: shares.before,
            share_after: shares.after,
        }
    }
}

/// The totals before and after, with a verdict on their change. They are shown over `divisor`.
fn title(diff: &Diff, unit: &str, divisor: f64) -> String {
    let Diff { event, total, .. } = diff;
    let before = total.before.weight as f64 / divisor;
    let after = total.after.weight as f64 / divisor;
    let verdict = if !total.is_significant() {
        "within sampling noise".into()
    } else if before > LARGE_GAIN * after && after != 0.0 {
        format!("{}, {} times less", relative_change(total), significant(before / after))
    } else {
        relative_change(total)
    };
    format!(
        "{}{unit}: {} before, {} after ({verdict})",
        event.name,
        amount(event, before),
        amount(event, after)
    )
}

/// A grid that starts with the columns for [`cost_cells`].
fn cost_columns() -> Grid {
    let mut grid = Grid::default();
    grid.column(Kind::Figure, "before")
        .column(Kind::Figure, "after")
        .column(Kind::Figure, "change");
    grid
}

fn cost_cells(event: &Event, row: &Change, divisor: f64) -> [String; 3] {
    [
        amount(event, row.before.weight as f64 / divisor),
        amount(event, row.after.weight as f64 / divisor),
        relative_change(row),
    ]
}

/// The change as a percentage of the cost before, in which a rise is positive.
fn relative_change(row: &Change) -> String {
    match row.improvement() {
        None if row.after.weight == 0 => String::new(),
        None => "new".into(),
        Some(1.0) => "gone".into(),
        // Negating would show no change as -0.0%.
        Some(improvement) => format!("{:+.1}%", 0.0 - 100.0 * improvement),
    }
}
