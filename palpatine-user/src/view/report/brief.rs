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

/// Sums up a recording of `bytes` that has just been written to `path`, and says how to read it.
pub fn brief(
    out: &mut dyn Write,
    profile: &Profile,
    path: &Path,
    bytes: u64,
    screen: Screen,
) -> io::Result<()> {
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
    if let Some(best) = report.found.findings.first() {
        let place = match &best.place {
            Some(place) => format!(" (in {})", report.names().of(&place.function)),
            None => String::new(),
        };
        let hint = format!("{}{place}. The report says what to try.", best.title);
        writeln!(out, "\n{}", wrap(&hint, 0, screen.width))?;
    }
    let path = path.to_string_lossy();
    let path = clean(&path);
    writeln!(out, "Wrote {path} ({}). Read it with: palpatine report {path}", size(bytes))
}
