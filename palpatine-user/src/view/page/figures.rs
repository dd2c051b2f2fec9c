//! The parts of a page that take an analysis, and so can't be summed from its cube.

use palpatine_analysis::balance::NOT_IN_MPI;
use palpatine_analysis::own::{Ownership, keep_own};
use palpatine_analysis::table::{By, MPI_CALL, NO_OWN_CODE, Row, SPENT_IN, Table, UNLABELLED};
use palpatine_analysis::written::WrittenNames;
use palpatine_profile::origin::MPI_LIBRARIES;
use palpatine_profile::units::percent;
use palpatine_profile::{EventId, Profile};
use serde::Serialize;
use serde_json::Value;

use crate::load::Keys;
use crate::view::grid::{Grid, GridJson, Kind};
use crate::view::quantities::amount;
use crate::view::report::{FindingJson, LoopJson, Report};
use crate::view::schema::to_value;

const MOST_ROWS: usize = 15;
/// Own code gets a table if it spends this share of the time in other code.
const NOTABLE_SHARE: f64 = 0.02;

/// The figures of a source, or of the part of it that a reader has chosen.
#[derive(Serialize)]
pub struct Figures {
    /// As in the JSON of `report`, like the next two.
    summary: Value,
    loops: Vec<LoopJson>,
    findings: Vec<FindingJson>,
    /// Those of own code, MPI calls, memory, files, locks and waits that the source has.
    tables: Vec<TitledGrid>,
}

#[derive(Serialize)]
struct TitledGrid {
    title: &'static str,
    #[serde(flatten)]
    grid: GridJson,
}

impl Figures {
    /// `report` must be of `profile`.
    pub fn new(profile: &Profile, report: &Report) -> Self {
        let own =
            own_code(profile, report.names()).map(|grid| ("Your code's calls of other code", grid));
        let mpi = mpi_calls(profile, report.names()).map(|grid| ("MPI calls", grid));
        let grids = own.into_iter().chain(mpi).chain(report.resource_grids(MOST_ROWS));
        Self {
            summary: to_value(report.summary_json()),
            loops: report.loops_json(),
            findings: report.findings_json(),
            tables: grids.map(|(title, grid)| TitledGrid { title, grid: grid.into() }).collect(),
        }
    }
}

fn own_code(profile: &Profile, names: &WrittenNames) -> Option<Grid> {
    let mut profile = profile.meta.events.first().map(|_| profile.clone())?;
    let ownership = Ownership::new(&profile.code);
    if !keep_own(&mut profile, &ownership) {
        return None;
    }
    let table = Table::by_keys(&profile, &[By::Function, By::Label(SPENT_IN.into())]).ok()?;
    let calls_out = |row: &&Row| row.name != NO_OWN_CODE && row.cell(1).0 != UNLABELLED;
    let rows: Vec<&Row> = table.rows.iter().filter(calls_out).take(MOST_ROWS).collect();
    let whole = weight_of(&table.rows);
    if weight_of(rows.iter().copied()) <= NOTABLE_SHARE * whole {
        return None;
    }
    let mut grid = cost_columns(&profile, &rows, whole);
    grid.filled_column(Kind::Name, "function", &rows, |row| names.of(&row.name).into());
    grid.filled_column(Kind::Name, "spent in", &rows, |row| row.cell(1).0.into());
    Some(grid)
}

fn mpi_calls(profile: &Profile, names: &WrittenNames) -> Option<Grid> {
    let code = &profile.code;
    let is_mpi = |name: &str| {
        MPI_LIBRARIES.iter().any(|start| name.starts_with(start)) || name.contains("MPI_")
    };
    code.functions
        .ids()
        .find(|function| is_mpi(code.library_of(*function)) || is_mpi(&code.names[*function]))?;
    let mut profile = profile.meta.events.first().map(|_| profile.clone())?;
    let by = By::Label(MPI_CALL.into());
    Keys::from(by.clone()).prepare(&mut profile, None, names).ok()?;
    let table = Table::new(&profile, &by).ok()?;
    let rows: Vec<&Row> =
        table.rows.iter().filter(|row| row.name != NOT_IN_MPI).take(MOST_ROWS).collect();
    let mut grid = cost_columns(&profile, &rows, weight_of(&table.rows));
    grid.filled_column(Kind::Name, "call", &rows, |row| row.name.clone());
    grid.filled_column(Kind::Name, "from", &rows, |row| row.detail.clone());
    Some(grid)
}

/// Their self cost in the first event.
fn weight_of<'a>(rows: impl IntoIterator<Item = &'a Row>) -> f64 {
    rows.into_iter().map(|row| row.self_cost[EventId::FIRST].weight as f64).sum()
}

fn cost_columns(profile: &Profile, rows: &[&Row], whole: f64) -> Grid {
    let event = &profile.meta.events[0];
    let mut grid = Grid::default();
    grid.filled_column(Kind::Figure, "share", rows, |row| percent(weight_of([*row]) / whole));
    grid.filled_column(Kind::Figure, &event.name, rows, |row| amount(event, weight_of([*row])));
    grid
}
