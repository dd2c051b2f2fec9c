//! The self-test's comparisons for people, in plain text that can be pasted into a bug report.

use std::io::{self, Write};

use palpatine_profile::text::clean;
use palpatine_profile::units::{count, significant};

use super::grid::{Grid, Kind};
use super::text::{Screen, wrap};
use crate::self_test::{Comparison, Verdict};

/// Writes each comparison that ran, then what didn't and why, and last what to distrust.
pub fn text(out: &mut dyn Write, all: &[Comparison], screen: Screen) -> io::Result<()> {
    writeln!(out, "\nSelf-test of palpatine {}", env!("CARGO_PKG_VERSION"))?;
    let with = |verdict| all.iter().filter(move |comparison| comparison.verdict == verdict);

    let mut grid = Grid::default();
    grid.column(Kind::Name, "result").column(Kind::Name, "area").column(Kind::Name, "check");
    grid.column(Kind::Figure, "expected").column(Kind::Figure, "measured");
    for comparison in all.iter().filter(|comparison| comparison.verdict != Verdict::NotRun) {
        let Comparison { area, check, verdict, low, high, measured, .. } = comparison;
        let result = if *verdict == Verdict::Passed { "passed" } else { "FAILED" };
        let expected = format!("{} to {}", figure(*low), figure(*high));
        let measured = measured.map_or("nothing".into(), figure);
        grid.row([result.into(), (*area).into(), check.clone(), expected, measured]);
    }
    // A check's name mustn't be cut, however narrow the terminal is.
    grid.write(out, Screen::FILE)?;
    write_reasons(out, "Failed without a figure", with(Verdict::Failed), screen)?;
    write_reasons(out, "Not run", with(Verdict::NotRun), screen)?;

    let [passed, failed, not_run] =
        [Verdict::Passed, Verdict::Failed, Verdict::NotRun].map(|verdict| with(verdict).count());
    let mut summary = format!("{passed} passed, {failed} failed, {not_run} not run.");
    let mut doubtful: Vec<&str> = with(Verdict::Failed).map(|comparison| comparison.area).collect();
    doubtful.sort_unstable();
    doubtful.dedup();
    if !doubtful.is_empty() {
        summary += &format!(
            " Don't trust these here: {}. Other work on the machine can fail a check too, so repeat \
             it on an idle one before you report it.",
            doubtful.join(", ")
        );
    }
    writeln!(out, "\n{}", wrap(&summary, 0, screen.width))
}

fn figure(value: f64) -> String {
    if value >= 10_000.0 { count(value) } else { significant(value) }
}

/// Writes the reasons of those that have one. Neighbours with the same area and reason share a line.
fn write_reasons<'a>(
    out: &mut dyn Write,
    title: &str,
    comparisons: impl Iterator<Item = &'a Comparison>,
    screen: Screen,
) -> io::Result<()> {
    let explained: Vec<&Comparison> = comparisons.filter(|each| each.reason.is_some()).collect();
    if !explained.is_empty() {
        writeln!(out, "\n{title}")?;
    }
    for alike in explained.chunk_by(|a, b| a.area == b.area && a.reason == b.reason) {
        let what = match alike {
            [one] => one.check.clone(),
            _ => format!("{} checks", alike.len()),
        };
        let reason = clean(alike[0].reason.as_deref().unwrap_or_default());
        let line = format!("{} ({what}): {reason}", alike[0].area);
        writeln!(out, "  {}", wrap(&line, 4, screen.width))?;
    }
    Ok(())
}
