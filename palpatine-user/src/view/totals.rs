//! The application's scale: counts, metrics and Top-down.

use std::io::{self, Write};

use palpatine_analysis::metrics::{Style, USUAL, Values};
use palpatine_analysis::summary::Summary;
use palpatine_profile::Profile;
use palpatine_profile::units::percent;
use serde_json::{Map, Value, json};

use super::grid::{Grid, Kind};
use super::quantities::{amount, counters_json, metric, metrics_json, seconds};
use super::text::{Screen, wrap};

pub fn notes(out: &mut dyn Write, profile: &Profile, screen: Screen) -> io::Result<()> {
    profile.meta.notes.iter().try_for_each(|note| {
        writeln!(out, "{}", screen.dim(&format!("Note: {}", wrap(note, 6, screen.width))))
    })
}

/// `deviations` has each counter's standard deviation between runs, if there were several.
pub fn text(
    out: &mut dyn Write,
    profile: &Profile,
    summary: &Summary,
    deviations: &[Option<f64>],
    screen: Screen,
) -> io::Result<()> {
    let mut grid = Grid::default();
    grid.column(Kind::Name, "").column(Kind::Figure, "").column(Kind::Name, "");
    for (event, cost) in profile.meta.events.iter().zip(&summary.events) {
        grid.row([event.name.clone(), amount(event, cost.weight as f64), "sampled".into()]);
    }
    for (index, (event, total)) in profile
        .meta
        .counters
        .iter()
        .zip(&summary.counters)
        .enumerate()
        .filter(|(_, (event, _))| event.is_plain())
    {
        let spread =
            deviations.get(index).copied().flatten().zip(total.value().filter(|mean| *mean != 0.0));
        let scaled = Some(total.coverage()).filter(|coverage| *coverage > 0.0 && *coverage < 1.0);
        let remarks = [
            spread.map(|(deviation, mean)| format!("± {}", percent(deviation / mean))),
            scaled.map(|coverage| format!("scaled from {} of the time", percent(coverage))),
        ];
        let remark = remarks.into_iter().flatten().collect::<Vec<_>>().join(", ");
        grid.row([
            event.name.clone(),
            total.value().map_or("not counted".into(), |value| amount(event, value)),
            remark,
        ]);
    }
    let values = summary.metrics.of_totals(&summary.counters, profile.duration());
    for (known, value) in values.iter().filter(|value| !matches!(value.0.style, Style::Slots(_))) {
        grid.row([known.label.clone(), metric(known, *value)]);
    }
    grid.write(out, screen)?;
    if summary.metrics.absent.iter().any(|(name, lack)| name == "retiring" && lack == "--cpu") {
        writeln!(
            out,
            "  Top-down depends on the core, which this source doesn't name; give it with --cpu"
        )?;
    }
    top_down(out, &values, screen)
}

fn top_down(out: &mut dyn Write, values: &Values, screen: Screen) -> io::Result<()> {
    const BAR: f64 = 20.0;
    let mut grid = Grid::default();
    grid.column(Kind::Name, "Top-down")
        .column(Kind::Figure, "slots")
        .column(Kind::Name, "")
        .column(Kind::Extra, "usual in HPC")
        .column(Kind::Extra, "in servers")
        .column(Kind::Name, "");
    let nodes = values.iter().filter_map(|(node, share)| {
        if let Style::Slots(level) = node.style { Some((node, level, *share)) } else { None }
    });
    for (node, level, share) in nodes.clone() {
        let mut row = vec![
            format!("{}{}", "  ".repeat(usize::from(level) - 1), node.label),
            percent(share),
            "█".repeat((share * BAR).round() as usize),
        ];
        if let Some((_, ranges)) = USUAL.iter().find(|usual| usual.0 == node.name) {
            row.extend(
                ranges.map(|[low, high]| format!("{:.0}-{:.0}%", 100.0 * low, 100.0 * high)),
            );
            let is_off =
                if node.name == "retiring" { share < ranges[0][0] } else { share > ranges[0][1] };
            row.extend(is_off.then(|| if node.name == "retiring" { "low" } else { "high" }.into()));
        }
        grid.row(row);
    }
    if nodes.clone().next().is_some() {
        writeln!(out)?;
        grid.write(out, screen)?;
    }
    if nodes.clone().any(|node| node.1 == 3) {
        writeln!(
            out,
            "{}",
            screen.dim("  The levels of memory are shares of cycles, not of slots.")
        )?;
    }
    Ok(())
}

/// The `summary` of `report` and `stat`.
pub fn json(profile: &Profile, summary: &Summary) -> Value {
    let Profile { meta, accounts, .. } = profile;
    let scaled =
        meta.counters.iter().zip(&summary.counters).filter(|(_, total)| total.coverage() < 1.0);
    let absent = summary
        .metrics
        .absent
        .iter()
        .filter(|absent| !absent.0.starts_with('_'))
        .map(|(name, event)| (name.clone(), format!("needs {event}").into()));
    json!({
        "duration_s": (profile.duration() != 0).then(|| seconds(profile.duration())),
        "samples": summary.samples,
        "lost": accounts.lost_samples(),
        "complete_stacks": summary.complete_stacks(),
        "counters": counters_json(&meta.counters, summary.counters.iter().copied().map(Some)),
        "metrics": metrics_json(&summary.metrics.of_totals(&summary.counters, profile.duration())),
        "events": meta.events.iter().zip(&summary.events).map(|(event, cost)| (event.name.clone(), cost.weight.into())).collect::<Map<_, _>>(),
        "coverage": scaled.map(|(event, total)| (event.name.clone(), total.coverage().into())).collect::<Map<_, _>>(),
        "absent_metrics": absent.collect::<Map<_, _>>(),
        "reached": accounts.reached,
        "lost_by_cause": accounts.lost,
        "truncated_by_cause": summary.truncated.iter().map(|(cause, count)| (cause.clone(), (*count).into())).collect::<Map<_, _>>(),
        "missed": accounts.missed,
        "finished": accounts.finished,
        "target": meta.target,
        "unwind": meta.unwind,
        "start_unix_s": (meta.start_unix_ns != 0).then(|| seconds(meta.start_unix_ns)),
        "interval_s": (meta.interval_ns != 0).then(|| seconds(meta.interval_ns)),
        "labels": meta.labels,
        "notes": meta.notes,
        "warnings": accounts.warnings,
        "collector": accounts.work,
    })
}
