//! The report for people.

use std::io::{self, Write};
use std::path::Path;

use super::Report;
use crate::analysis::metrics::Metrics;
use crate::analysis::phases::{Phases, Segmentation, Settings};
use crate::analysis::summary::Summary;
use crate::analysis::table::{By, Cost, Row, Table};
use crate::profile::Profile;
use crate::units::{duration, grouped, percent, size};
use crate::view::grid::{Grid, Kind};
use crate::view::quantities::{amount, metric};
use crate::view::text::{Screen, clean, wrap};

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
    let mut table = Table::of_samples(profile, &By::Function, &profile.data.samples);
    table.rows.retain(|row| row.own.iter().any(|cost| cost.samples != 0));
    let phases = Segmentation::new(profile, &Settings::default())
        .ok()
        .map(|found| Phases::new(profile, found));
    let report = Report { profile, summary: Summary::new(profile), table, phases };
    writeln!(out)?;
    report.headline(out, screen)?;
    if !report.table.rows.is_empty() {
        report.phases().map_or(Ok(()), |view| view.brief(out, ROWS, screen))?;
        writeln!(out)?;
        report.rows(ROWS).write(out, screen)?;
    }
    let path = path.to_string_lossy();
    writeln!(out, "Wrote {} ({}). Read it with: palpatine report {0}", clean(&path), size(bytes))
}

impl Report<'_> {
    /// `limit` is the number of rows, or 0 for all.
    pub fn text(&self, out: &mut dyn Write, limit: usize, screen: Screen) -> io::Result<()> {
        self.headline(out, screen)?;
        for note in &self.profile.meta.notes {
            writeln!(out, "{}", screen.dim(&format!("Note: {}", wrap(note, 6, screen.width))))?;
        }
        writeln!(out)?;
        if let Some(view) = self.phases().filter(|view| !view.phases.phases.is_empty()) {
            view.brief(out, 8, screen)?;
            writeln!(out)?;
        }
        self.totals().write(out, screen)?;
        let rows = &self.table.rows;
        if rows.is_empty() {
            return Ok(());
        }
        let limit = if limit == 0 { rows.len() } else { limit.min(rows.len()) };
        writeln!(out)?;
        self.rows(limit).write(out, screen)?;
        if limit < rows.len() {
            let mut rest = Cost::default();
            rows[limit..].iter().filter_map(|row| row.own.first()).for_each(|cost| rest += *cost);
            let share =
                percent(rest.share_of(self.summary.events.first().copied().unwrap_or_default()));
            let more = format!(
                "  {} more rows with {share}; -n 0 shows all",
                grouped((rows.len() - limit) as u64)
            );
            writeln!(out, "{}", screen.dim(&more))?;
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
            screen.bold(&wrap(&format!("{}: {}", meta.target, facts.join(", ")), 0, screen.width))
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
        if summary.samples == 0 && !meta.events.is_empty() {
            writeln!(
                out,
                "No samples: the target was idle, or ran for less than a sampling period."
            )?;
        }
        Ok(())
    }

    fn totals(&self) -> Grid {
        let (meta, summary) = (&self.profile.meta, &self.summary);
        let mut grid = Grid::default();
        grid.column(Kind::Name, "").column(Kind::Figure, "").column(Kind::Name, "");
        for (event, cost) in meta.events.iter().zip(&summary.events) {
            grid.row([event.name.clone(), amount(event, cost.weight as f64), "sampled".into()]);
        }
        for (event, total) in
            meta.counters.iter().zip(&summary.counters).filter(|(event, _)| !event.is_level())
        {
            let remark = match total.coverage() {
                1.0.. | 0.0 => String::new(),
                coverage => format!("scaled from {} of the time", percent(coverage)),
            };
            grid.row([
                event.name.clone(),
                total.value().map_or("not counted".into(), |value| amount(event, value)),
                remark,
            ]);
        }
        for (known, value) in summary.metrics.of_totals(&summary.counters, self.profile.duration())
        {
            grid.row([known.label.clone(), metric(known, value)]);
        }
        grid
    }

    fn rows(&self, limit: usize) -> Grid {
        let (meta, by) = (&self.profile.meta, &self.table.by);
        let rows = &self.table.rows[..limit.min(self.table.rows.len())];
        let sampled = &Metrics::new(&meta.events);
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
                    &event.name,
                    Box::new(move |row| amount(event, row.own[index].weight as f64)),
                );
            } else {
                column(if index == 0 { Kind::Figure } else { Kind::Extra }, &event.name, own);
            }
            if by.is_code() {
                column(if index == 0 { Kind::Figure } else { Kind::Extra }, "total", total);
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
        for known in if by.is_code() { &sampled.known } else { &self.summary.metrics.known } {
            let value = move |row: &Row| {
                self.row_metrics(row, sampled)
                    .into_iter()
                    .find(|found| found.0.name == known.name)
                    .map(|found| found.1)
            };
            if rows.iter().any(|row| value(row).is_some()) {
                column(
                    Kind::Extra,
                    &known.label,
                    Box::new(move |row| value(row).map_or("-".into(), |v| metric(known, v))),
                );
            }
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
