//! The figures of a whole run, which `report` and `stat` share: counts, metrics and Top-down.

mod json;

use std::io::{self, Write};

use palpatine_analysis::metrics::{Lack, ShareRange, Style, UsualShares, Values};
use palpatine_analysis::summary::Summary;
use palpatine_profile::units::{percent, size};
use palpatine_profile::{Profile, Total};

pub use self::json::SummaryJson;
use super::grid::{Grid, Kind};
use super::quantities::{amount, metric};
use super::text::{Screen, wrap};

/// The columns of a bar that stands for all slots.
const FULL_BAR: f64 = 20.0;
/// The level of Top-down that divides `memory_bound` among the caches.
const MEMORY_LEVEL: u8 = 3;
/// The Top-down node of useful work, and so the only one where more is better.
const RETIRING: &str = "retiring";

/// Writes what the source lacks, and why.
pub fn notes(out: &mut dyn Write, profile: &Profile, screen: Screen) -> io::Result<()> {
    const TITLE: &str = "Note: ";
    for note in &profile.meta.notes {
        let note = wrap(note, TITLE.len(), screen.width);
        writeln!(out, "{}", screen.dim(&format!("{TITLE}{note}")))?;
    }
    Ok(())
}

/// Writes each event's total, the metrics, and the Top-down tree if there is one.
///
/// `deviations` has each counter's standard deviation between runs, or is empty for a single run.
pub fn text(
    out: &mut dyn Write,
    profile: &Profile,
    summary: &Summary,
    deviations: &[Option<f64>],
    screen: Screen,
) -> io::Result<()> {
    let meta = &profile.meta;
    let mut grid = Grid::default();
    grid.column(Kind::Name, "").column(Kind::Figure, "").column(Kind::Name, "");
    for (event, cost) in meta.events.iter().zip(&summary.events) {
        let remark = if event.is_estimated() { "sampled" } else { "" };
        grid.row([event.name.clone(), amount(event, cost.weight as f64), remark.into()]);
    }
    for (index, (counter, total)) in meta.counters.iter().zip(&summary.counters).enumerate() {
        if counter.is_plain() {
            let count = total.value().map_or("not counted".into(), |value| amount(counter, value));
            let deviation = deviations.get(index).copied().flatten();
            grid.row([counter.name.clone(), count, uncertainty(*total, deviation)]);
        }
    }
    if let Some(bytes) = summary.peak_resident {
        grid.row(["peak RSS".into(), size(bytes)]);
    }
    let values = summary.values(profile.duration());
    for (known, value) in values.iter() {
        if !matches!(known.style, Style::Slots(_)) {
            let coverage = values.coverage(&known.name);
            let remark = coverage.map(|share| format!("from {} of the time", percent(share)));
            let remarks: Vec<&str> = remark.as_deref().into_iter().chain(known.caveat).collect();
            grid.row([known.label.clone(), metric(known, value), remarks.join("; ")]);
        }
    }
    grid.write(out, screen)?;

    if summary.metrics.lack(RETIRING) == Some(&Lack::Core) {
        writeln!(
            out,
            "  Top-down depends on the core, which this source doesn't name; give it with --cpu"
        )?;
    }
    top_down(out, &values, screen)
}

/// How far a count varies between runs, and how much of it is extrapolated. It may be empty.
fn uncertainty(total: Total, deviation: Option<f64>) -> String {
    let mut remarks = Vec::new();
    if let Some(deviation) = deviation
        && let Some(mean) = total.value()
        && mean != 0.0
    {
        remarks.push(format!("± {}", percent(deviation / mean)));
    }
    let coverage = total.coverage();
    if coverage > 0.0 && coverage < 1.0 {
        remarks.push(format!("scaled from {} of the time", percent(coverage)));
    }
    remarks.join(", ")
}

/// Writes the nodes that have a value as an indented tree, beside the ranges of well-tuned code.
fn top_down(out: &mut dyn Write, values: &Values, screen: Screen) -> io::Result<()> {
    let mut grid = Grid::default();
    grid.column(Kind::Name, "Top-down")
        .column(Kind::Figure, "slots")
        .column(Kind::Name, "")
        .column(Kind::Extra, "usual in HPC")
        .column(Kind::Extra, "in servers")
        .column(Kind::Name, "");
    let mut levels = Vec::new();
    for (node, share) in values.iter() {
        let Style::Slots(level) = node.style else { continue };
        levels.push(level);
        let indent = "  ".repeat(usize::from(level) - 1);
        let bar = "█".repeat((share * FULL_BAR).round() as usize);
        let mut row = vec![format!("{indent}{}", node.label), percent(share), bar];
        if let Some(UsualShares { hpc, server }) = UsualShares::of(&node.name) {
            row.extend([percent_range(hpc), percent_range(server)]);
            if node.name == RETIRING && share < hpc.low {
                row.push("low".into());
            } else if node.name != RETIRING && share > hpc.high {
                row.push("high".into());
            }
        }
        grid.row(row);
    }

    if !levels.is_empty() {
        writeln!(out)?;
        grid.write(out, screen)?;
    }
    if let Some((node, _)) = values.iter().find(|(node, _)| node.name == RETIRING)
        && let Some(caveat) = node.caveat
    {
        writeln!(out, "  {}", wrap(&format!("These shares are {caveat}."), 2, screen.width))?;
    }
    if levels.contains(&MEMORY_LEVEL) {
        let remark = "  The levels of memory are shares of cycles, not of slots.";
        writeln!(out, "{}", screen.dim(remark))?;
    }
    Ok(())
}

fn percent_range(range: ShareRange) -> String {
    format!("{:.0}-{:.0}%", 100.0 * range.low, 100.0 * range.high)
}
