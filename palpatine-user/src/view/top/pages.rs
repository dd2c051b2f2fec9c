//! The tables that the live view can show, and where their rows lead.

use palpatine_analysis::neighbours::{Neighbour, Neighbours};
use palpatine_profile::EventId;
use palpatine_profile::units::{count, percent};

use super::live::Live;
use crate::view::grid::{Grid, Kind};

/// How far a table can be scrolled.
const MOST_ROWS: usize = 100;

/// One table of the live view. It says what to show and holds no figures, so it stays valid when
/// they change.
#[derive(Clone, PartialEq)]
pub enum Page {
    /// The busiest processes.
    Processes,
    /// The functions of all processes together.
    AllFunctions,
    /// The functions of one process.
    Functions { pid: u32, process: String },
    /// The callers of a function, in one process or in all.
    Callers { pid: Option<u32>, function: String },
}

/// A page with its present figures.
#[derive(Default)]
pub struct Listing {
    pub title: String,
    pub grid: Grid,
    /// For each row of the grid, the page that Enter opens.
    pub links: Vec<Page>,
}

impl Listing {
    /// Fills `page` with the figures of `live`.
    pub fn new(page: &Page, live: &Live) -> Self {
        let mut listing = Self::default();
        match page {
            Page::Processes => {
                listing.title = "Processes".into();
                listing.add_processes(live);
            }
            Page::AllFunctions => {
                listing.title = "Functions of all processes".into();
                listing.add_functions(live, None);
            }
            Page::Functions { pid, process } => {
                listing.title = format!("Functions of {process} ({pid})");
                listing.add_functions(live, Some(*pid));
            }
            Page::Callers { pid, function } => {
                listing.title = format!("Callers of {function}");
                listing.add_callers(live, *pid, function);
            }
        }
        listing
    }

    fn add_processes(&mut self, live: &Live) {
        let processes = live.processes(MOST_ROWS);
        // A column with neither a title nor figures takes no room.
        let has_ipc = processes.iter().any(|process| process.ipc.is_some());
        self.grid
            .column(Kind::Figure, "pid")
            .column(Kind::Figure, "CPU")
            .column(Kind::Extra, if has_ipc { "IPC" } else { "" })
            .column(Kind::Extra, "faults/s")
            .column(Kind::Name, "process")
            .column(Kind::Name, "phase")
            .column(Kind::Name, "hottest function");
        for process in processes {
            self.grid.row([
                process.pid.map(|pid| pid.to_string()).unwrap_or_default(),
                format!("{:.0}%", 100.0 * process.cpus),
                process.ipc.map(|ipc| format!("{ipc:.2}")).unwrap_or_default(),
                process.faults_per_second.map(|rate| count(rate.round())).unwrap_or_default(),
                process.name.clone(),
                process.phase,
                process.hottest,
            ]);
            let pid = process.pid.unwrap_or(0);
            self.links.push(Page::Functions { pid, process: process.name });
        }
    }

    fn add_functions(&mut self, live: &Live, pid: Option<u32>) {
        self.grid
            .column(Kind::Figure, "self")
            .column(Kind::Figure, "total")
            .column(Kind::Name, "function")
            .column(Kind::Name, "library");
        let whole = live.cost(pid);
        for row in live.functions(pid).into_iter().take(MOST_ROWS) {
            self.grid.row([
                percent(row.self_cost[EventId::FIRST].share_of(whole)),
                percent(row.total_cost[EventId::FIRST].share_of(whole)),
                row.name.clone(),
                row.detail,
            ]);
            self.links.push(Page::Callers { pid, function: row.name });
        }
    }

    fn add_callers(&mut self, live: &Live, pid: Option<u32>, function: &str) {
        self.grid.column(Kind::Figure, "total").column(Kind::Name, "caller");
        let whole = live.cost(pid);
        let neighbours = Neighbours::of_samples(live.profile(), function, live.samples(pid));
        for Neighbour { name, cost } in neighbours.callers.into_iter().take(MOST_ROWS) {
            self.grid.row([percent(cost.share_of(whole)), name.clone()]);
            self.links.push(Page::Callers { pid, function: name });
        }
    }
}
