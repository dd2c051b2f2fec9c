//! The POP efficiencies of a parallel run.

use std::io::{self, Write};

use palpatine_analysis::balance::{Efficiencies, Efficiency};
use palpatine_analysis::phases::Phases;
use palpatine_profile::units::{percent, plural};
use serde::Serialize;

use super::grid::{Grid, Kind, MISSING};
use super::insights::Insights;
use super::text::{Screen, wrap};

/// A phase gets a row from this share of the time on.
const LISTED_SHARE: f64 = 0.05;
/// From this share on, the time in which a rank was blocked is pointed out.
const NOTABLE_UNSEEN_SHARE: f64 = 0.1;

/// The fields that a parallel run adds to a summary, a phase or a run of `scaling`.
#[derive(Serialize)]
pub struct EfficienciesJson {
    /// Of the MPI ranks, or without several of those, of the OpenMP threads.
    #[serde(skip_serializing_if = "Option::is_none")]
    efficiency: Option<EfficiencyJson>,
    /// Only if there are both: of each rank's threads, in the time outside MPI.
    #[serde(skip_serializing_if = "Option::is_none")]
    thread_efficiency: Option<EfficiencyJson>,
}

/// Useful time is that outside the parallel runtime. Each ratio runs from 0 to 1.
#[derive(Serialize)]
struct EfficiencyJson {
    /// `rank` or `thread`.
    of: &'static str,
    /// How many of those there are.
    members: usize,
    /// The mean useful time over the largest.
    load_balance: f64,
    /// The largest useful time over the time of the run.
    communication_efficiency: f64,
    /// The product of the two.
    parallel_efficiency: f64,
    /// Only of threads: the share of the time in which the main thread works outside any region.
    #[serde(skip_serializing_if = "Option::is_none")]
    serial_share: Option<f64>,
}

/// The levels that a run has, each with what its members are called.
fn levels(efficiencies: Efficiencies) -> impl Iterator<Item = (&'static str, Efficiency)> {
    let levels = [("rank", efficiencies.ranks), ("thread", efficiencies.threads)];
    levels.into_iter().filter_map(|(member, efficiency)| Some((member, efficiency?)))
}

impl EfficienciesJson {
    pub fn new(efficiencies: Efficiencies) -> Self {
        let mut levels = levels(efficiencies).map(|(of, efficiency)| EfficiencyJson {
            of,
            members: efficiency.members,
            load_balance: efficiency.load_balance,
            communication_efficiency: efficiency.communication,
            parallel_efficiency: efficiency.parallel(),
            serial_share: efficiency.serial_share,
        });
        Self { efficiency: levels.next(), thread_efficiency: levels.next() }
    }
}

/// Writes an empty line and a table for each level, with the run and its larger phases.
pub fn text(
    out: &mut dyn Write,
    insights: &Insights,
    phases: &Phases,
    screen: Screen,
) -> io::Result<()> {
    let large = phases
        .phases
        .iter()
        .filter(|phase| phase.share >= LISTED_SHARE && phase.share < 1.0 - LISTED_SHARE);
    for (member, whole) in levels(insights.efficiencies) {
        let mut rows = vec![("the whole run".to_owned(), whole)];
        for phase in large.clone() {
            let own = insights
                .phase_efficiencies
                .get(&phase.id)
                .and_then(|all| levels(*all).find(|(of, _)| *of == member));
            let title = format!("phase {} {}", phase.id, insights.names.of_phase(&phase.name));
            rows.extend(own.map(|(_, efficiency)| (title, efficiency)));
        }
        let mut grid = Grid::default();
        grid.filled_column(Kind::Figure, "parallel", &rows, |(_, row)| percent(row.parallel()));
        grid.filled_column(Kind::Figure, "load balance", &rows, |(_, row)| {
            percent(row.load_balance)
        });
        grid.filled_column(Kind::Figure, "communication", &rows, |(_, row)| {
            percent(row.communication)
        });
        if whole.serial_share.is_some() {
            grid.filled_column(Kind::Figure, "serial", &rows, |(_, row)| {
                row.serial_share.map_or(MISSING.into(), percent)
            });
        }
        grid.filled_column(Kind::Name, "in", &rows, |(title, _)| title.clone());
        writeln!(
            out,
            "\n{}",
            screen.bold(&format!("Efficiency of {}", plural(whole.members, member)))
        )?;
        grid.write(out, screen)?;
        if member == "rank" && insights.unseen_share >= NOTABLE_UNSEEN_SHARE {
            let note = format!(
                "A rank was blocked for {} of the time, which counts as outside MPI. If this MPI sleeps \
                 while it waits, record with --off-cpu.",
                percent(insights.unseen_share)
            );
            writeln!(out, "  {}", screen.dim(&wrap(&note, 2, screen.width)))?;
        }
    }
    Ok(())
}
