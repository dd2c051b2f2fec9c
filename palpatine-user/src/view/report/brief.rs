//! The few lines that end `record`.

use std::io::{self, Write};
use std::path::Path;

use palpatine_analysis::phases::{Phases, Segmentation, Settings};
use palpatine_analysis::table::{By, Row, Table};
use palpatine_profile::Profile;
use palpatine_profile::text::clean;
use palpatine_profile::units::size;

use super::model::Report;
use crate::view::grid::RowLimit;
use crate::view::text::{Screen, wrap};

/// How many phases and functions it lists.
const ROWS: usize = 5;

/// Sums up a recording that has just been written.
pub fn brief(out: &mut dyn Write, profile: &Profile, screen: Screen) -> io::Result<()> {
    let mut table = Table::new(profile, &By::Function).map_err(io::Error::other)?;
    let has_self_cost = |row: &Row| row.self_cost.iter().any(|cost| cost.samples != 0);
    table.rows.retain(|row| has_self_cost(row) || row.calls.is_some());
    let segmentation = Segmentation::new(profile, &Settings::default()).ok();
    let phases = segmentation.map(|segmentation| Phases::new(profile, segmentation));
    let report = Report::new(profile, table, phases.as_ref());

    writeln!(out)?;
    report.headline(out, screen)?;
    if !report.table.rows.is_empty() {
        if let Some(phases) = report.phases() {
            phases.brief(out, ROWS, screen)?;
        }
        writeln!(out)?;
        report.row_grid(RowLimit::First(ROWS)).write(out, screen)?;
    }
    report.found.resources.text(out, "", report.names(), RowLimit::First(ROWS), screen)?;
    if let Some(best) = report.found.findings.first() {
        let place = match &best.place {
            Some(place) => format!(" (in {})", report.names().of(&place.function)),
            None => String::new(),
        };
        let hint = format!("{}{place}. The report says what to try.", best.title);
        writeln!(out, "\n{}", wrap(&hint, 0, screen.width))?;
    }
    Ok(())
}

/// The first lines alone, for a recording that was loaded without its samples.
pub fn accounts(out: &mut dyn Write, profile: &Profile, screen: Screen) -> io::Result<()> {
    let mut report = Report::new(profile, Table::EMPTY, None);
    let accounts = &profile.accounts;
    report.found.summary.samples = accounts.reached.saturating_sub(accounts.lost_samples());
    writeln!(out)?;
    report.headline(out, screen)?;
    writeln!(out, "Its distinct stacks are too many or too deep to sum up here.")
}

/// Says how to read a recording of `bytes` that has just been written to `path`.
pub fn how_to_read(out: &mut dyn Write, path: &Path, bytes: u64) -> io::Result<()> {
    let path = path.to_string_lossy();
    let path = clean(&path);
    writeln!(out, "Wrote {path} ({}). Read it with: palpatine report {path}", size(bytes))
}
