//! The report for people.

use std::io::{self, Write};
use std::path::Path;

use palpatine_analysis::metrics::{Metric, value_of};
use palpatine_analysis::phases::{Phases, Segmentation, Settings};
use palpatine_analysis::table::{By, Row, Table};
use palpatine_profile::Profile;
use palpatine_profile::units::{duration, grouped, percent, plural, size};

use super::{Report, advice};
use crate::view::grid::{Grid, Kind};
use crate::view::quantities::{amount, metric};
use crate::view::text::{Screen, clean, wrap};
use crate::view::totals;

/// Writes one column's cell of a row.
type Cell<'a> = Box<dyn Fn(&Row) -> String + 'a>;

/// The summary of a recording that has just been written to `path`.
pub fn brief(
    out: &mut dyn Write,
    profile: &Profile,
    path: &Path,
    bytes: u64,
    screen: Screen,
) -> io::Result<()> {
    const ROWS: usize = 5;
    let mut table = Table::new(profile, &By::Function).map_err(io::Error::other)?;
    table.rows.retain(|row| row.own.iter().any(|cost| cost.samples != 0) || row.calls.is_some());
    let phases = Segmentation::new(profile, &Settings::default())
        .ok()
        .map(|found| Phases::new(profile, found));
    let report = Report::new(profile, table, phases);
    writeln!(out)?;
    report.headline(out, screen)?;
    if !report.table.rows.is_empty() {
        report.phases().map_or(Ok(()), |view| view.brief(out, ROWS, screen))?;
        writeln!(out)?;
        report.rows(ROWS).write(out, screen)?;
    }
    if let Some(first) = report.findings.first() {
        let place =
            first.place.as_ref().map_or(String::new(), |place| format!(" (in {})", place.function));
        writeln!(
            out,
            "\n{}",
            wrap(&format!("{}{place}. The report says what to try.", first.title), 0, screen.width)
        )?;
    }
    let path = path.to_string_lossy();
    writeln!(out, "Wrote {} ({}). Read it with: palpatine report {0}", clean(&path), size(bytes))
}

impl Report<'_> {
    /// `limit` is the number of rows, or 0 for all.
    pub fn text(&self, out: &mut dyn Write, limit: usize, screen: Screen) -> io::Result<()> {
        self.headline(out, screen)?;
        totals::notes(out, self.profile, screen)?;
        writeln!(out)?;
        if let Some(view) = self.phases().filter(|view| !view.phases.phases.is_empty()) {
            view.brief(out, 8, screen)?;
            writeln!(out)?;
        }
        self.regions_text(out, limit, screen)?;
        totals::text(out, self.profile, &self.summary, &[], screen)?;
        if let Some(share) = self.vectorization {
            writeln!(
                out,
                "  {}",
                wrap(
                    &format!(
                        "About {:.0}% of the hot floating-point operations are packed (an estimate).",
                        100.0 * share
                    ),
                    2,
                    screen.width
                )
            )?;
        }
        if !self.table.rows.is_empty() {
            writeln!(out)?;
            self.rows(if limit == 0 { usize::MAX } else { limit }).write(out, screen)?;
            self.footer(out, limit, screen)?;
        }
        self.neighbourhood(out, limit, screen)?;
        if let Some(shares) = &self.shares {
            shares.text(out, &self.profile.meta.events[0], &self.table.by, limit, screen)?;
        }
        self.outliers_text(out, screen)?;
        advice::text(out, &self.findings, screen)
    }

    fn footer(&self, out: &mut dyn Write, limit: usize, screen: Screen) -> io::Result<()> {
        let rows = self.table.rows.len();
        let mut parts = Vec::new();
        if let [(_, half), (_, most), (_, nearly_all)] = self.table.concentration()[..]
            && rows > 3
        {
            parts.push(format!(
                "The top {half}, {most} and {nearly_all} of {} make up 50%, 95% and 99%.",
                plural(rows, "row")
            ));
        }
        parts.extend((limit != 0 && limit < rows).then(|| "-n 0 shows all.".into()));
        if parts.is_empty() {
            Ok(())
        } else {
            writeln!(out, "  {}", screen.dim(&wrap(&parts.join(" "), 2, screen.width)))
        }
    }

    fn neighbourhood(&self, out: &mut dyn Write, limit: usize, screen: Screen) -> io::Result<()> {
        let Some(neighbours) = &self.neighbours else { return Ok(()) };
        for (title, list) in [("callers", &neighbours.callers), ("callees", &neighbours.callees)]
            .into_iter()
            .filter(|side| !side.1.is_empty())
        {
            let (mut grid, event) = (Grid::default(), &self.profile.meta.events[0]);
            grid.column(Kind::Figure, "total")
                .column(Kind::Extra, &event.name)
                .column(Kind::Name, format!("{title} of {}", neighbours.name));
            for (name, cost) in list.iter().take(if limit == 0 { usize::MAX } else { limit }) {
                grid.row([
                    percent(cost.share_of(self.summary.events[0])),
                    amount(event, cost.weight as f64),
                    name.clone(),
                ]);
            }
            writeln!(out)?;
            grid.write(out, screen)?;
        }
        Ok(())
    }

    /// What was measured, and how completely.
    fn headline(&self, out: &mut dyn Write, screen: Screen) -> io::Result<()> {
        let (Profile { meta, accounts, .. }, summary) = (self.profile, &self.summary);
        let mut facts: Vec<String> = Some(self.profile.duration())
            .filter(|time| *time != 0)
            .map(|time| duration(time as f64))
            .into_iter()
            .collect();
        if !meta.events.is_empty() {
            facts.push(format!(
                "{} samples, {} lost",
                grouped(summary.samples),
                grouped(accounts.lost_samples())
            ));
        }
        facts.extend(
            summary.complete_stacks().map(|share| format!("{} complete stacks", percent(share))),
        );
        writeln!(
            out,
            "{}",
            screen.bold(&wrap(
                &format!(
                    "{}{}{}",
                    meta.target,
                    if facts.is_empty() { "" } else { ": " },
                    facts.join(", ")
                ),
                0,
                screen.width
            ))
        )?;

        let listed = |counts: &mut dyn Iterator<Item = (&String, &u64)>| {
            counts
                .map(|(cause, count)| format!("{cause} ({})", grouped(*count)))
                .collect::<Vec<_>>()
                .join(", ")
        };
        let shortfalls = [
            ("Lost samples: ", listed(&mut accounts.lost.iter())),
            (
                "Truncated stacks: ",
                listed(&mut summary.truncated.iter().map(|(cause, count)| (cause, count))),
            ),
            ("Missed: ", listed(&mut accounts.missed.iter())),
        ];
        for (title, list) in shortfalls.iter().filter(|(_, list)| !list.is_empty()) {
            writeln!(out, "{title}{}", wrap(list, title.len(), screen.width))?;
        }
        accounts
            .warnings
            .iter()
            .try_for_each(|warning| writeln!(out, "Warning: {}", wrap(warning, 9, screen.width)))?;
        if summary.samples == 0 && !meta.events.is_empty() {
            writeln!(
                out,
                "No samples: the target was idle, or ran for less than a sampling period."
            )?;
        }
        Ok(())
    }

    fn rows(&self, limit: usize) -> Grid {
        let (meta, by) = (&self.profile.meta, &self.table.by);
        // A function with a probe is shown however little it costs.
        let rows: Vec<&Row> = self
            .table
            .rows
            .iter()
            .enumerate()
            .filter(|(rank, row)| *rank < limit || row.calls.is_some())
            .map(|(_, row)| row)
            .collect();
        let mut grid = Grid::default();
        let mut cells: Vec<Cell> = Vec::new();
        let mut column = |kind, title: &str, cell| {
            grid.column(kind, title);
            cells.push(cell);
        };
        for (index, (event, whole)) in meta.events.iter().zip(&self.summary.events).enumerate() {
            let own = Box::new(move |row: &Row| percent(row.own[index].share_of(*whole)));
            let total = Box::new(move |row: &Row| percent(row.total[index].share_of(*whole)));
            if meta.events.len() == 1 {
                column(Kind::Figure, if by.is_code() { "self" } else { "share" }, own as Cell);
                column(
                    Kind::Extra,
                    "±",
                    Box::new(move |row| format!("{:.1}", 100.0 * row.own[index].error_of(*whole))),
                );
                column(
                    Kind::Extra,
                    &event.name,
                    Box::new(move |row| amount(event, row.own[index].weight as f64)),
                );
            } else {
                column(if index == 0 { Kind::Figure } else { Kind::Extra }, &event.name, own);
                column(
                    Kind::Extra,
                    "±",
                    Box::new(move |row| format!("{:.1}", 100.0 * row.own[index].error_of(*whole))),
                );
            }
            if by.is_code() && index == 0 {
                column(Kind::Figure, "total", total);
            }
        }
        for (index, event) in meta.counters.iter().enumerate() {
            let value = move |row: &Row| (*row.counters.get(index)?)?.value();
            if rows.iter().any(|row| value(row).is_some()) {
                column(
                    Kind::Extra,
                    &event.name,
                    Box::new(move |row| value(row).map_or("-".into(), |v| amount(event, v))),
                );
            }
        }
        if let Some(event) =
            meta.events.first().filter(|_| rows.iter().any(|row| row.calls.is_some()))
        {
            column(Kind::Figure, "calls", Box::new(|row| row.calls.map_or(String::new(), grouped)));
            let each = move |row: &Row| {
                row.calls
                    .filter(|calls| *calls != 0 && row.total[0].samples != 0)
                    .map(|calls| amount(event, row.total[0].weight as f64 / calls as f64))
            };
            column(Kind::Figure, "each", Box::new(move |row| each(row).unwrap_or_default()));
        }
        let mut metrics: Vec<&Metric> = Vec::new();
        for (known, _) in rows.iter().flat_map(|row| self.row_metrics(row)) {
            metrics.extend(metrics.iter().all(|other| other.name != known.name).then_some(known));
        }
        for known in metrics {
            column(
                Kind::Extra,
                &known.label,
                Box::new(move |row| {
                    value_of(&self.row_metrics(row), &known.name)
                        .map_or("-".into(), |value| metric(known, value))
                }),
            );
        }
        column(Kind::Name, by.name(), Box::new(|row| row.name.clone()));
        if let Some(detail) = by.detail() {
            column(Kind::Name, detail, Box::new(|row| row.detail.clone()));
        }
        rows.iter().for_each(|row| grid.row(cells.iter().map(|cell| cell(row))));
        drop(cells);
        grid
    }
}
