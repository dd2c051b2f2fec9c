//! A comparison of runs as JSON and CSV.

use std::io::{self, Write};

use palpatine_analysis::scaling::{Mode, Run};
use serde::Serialize;

use super::View;
use crate::view::csv_of_structs;
use crate::view::efficiency::EfficienciesJson;

/// The JSON of `scaling`.
#[derive(Serialize)]
pub struct ScalingJson<'a> {
    /// `strong` or `weak`.
    mode: &'static str,
    /// By rising number of workers. The others are compared with the first.
    runs: Vec<DetailedRunJson<'a>>,
    /// The one that loses the most first.
    functions: Vec<FunctionJson<'a>>,
}

/// One run's size and time. It is also a row of CSV.
#[derive(Default, Serialize)]
struct RunJson<'a> {
    source: &'a str,
    /// Its ranks times their threads.
    workers: usize,
    /// It is 1 without MPI.
    ranks: usize,
    /// With MPI it runs from `MPI_Init` to `MPI_Finalize`.
    time_s: f64,
    /// How many times as much work it does in a given time as the first run.
    speedup: f64,
    /// `speedup` over the ratio of the workers.
    efficiency: f64,
    /// The iterations of its main loop, or null.
    steps: Option<u64>,
}

#[derive(Serialize)]
struct DetailedRunJson<'a> {
    #[serde(flatten)]
    run: RunJson<'a>,
    /// As in the summary of `report`.
    pop: EfficienciesJson,
}

/// One of the user's functions with the libraries that it calls, or an MPI call.
#[derive(Serialize)]
struct FunctionJson<'a> {
    name: &'a str,
    /// The same as its author wrote it.
    display_name: &'a str,
    /// For each run, the time of the worker that has the most, or for waiting, the least.
    times_s: Vec<f64>,
    /// What it takes in the last run beyond what perfect scaling would leave.
    lost_s: f64,
    /// Its efficiency in the last run, or null unless the first and the last have it.
    efficiency: Option<f64>,
    /// Whether it loses 2% of the last run's time, at an efficiency below 85%.
    stops_scaling: bool,
}

impl<'a> View<'a> {
    pub fn json(&self) -> ScalingJson<'a> {
        let scaling = self.scaling;
        let runs = scaling.runs.iter().map(|run| DetailedRunJson {
            run: self.run_json(run),
            pop: EfficienciesJson::new(run.efficiencies),
        });
        let functions = scaling.functions.iter().map(|function| FunctionJson {
            name: &function.name,
            display_name: self.names.of(&function.name),
            times_s: function.times.iter().map(|time| time / 1e9).collect(),
            lost_s: function.lost / 1e9,
            efficiency: function.efficiency,
            stops_scaling: function.stops_scaling,
        });
        let mode = if scaling.mode == Mode::Weak { "weak" } else { "strong" };
        ScalingJson { mode, runs: runs.collect(), functions: functions.collect() }
    }

    /// Writes a row for each run.
    pub fn csv(&self, out: &mut dyn Write) -> io::Result<()> {
        csv_of_structs(out, self.scaling.runs.iter().map(|run| self.run_json(run)))
    }

    fn run_json(&self, run: &'a Run) -> RunJson<'a> {
        RunJson {
            source: &run.name,
            workers: run.workers,
            ranks: run.ranks,
            time_s: run.time / 1e9,
            speedup: self.scaling.speedup(run),
            efficiency: self.scaling.efficiency(run),
            steps: run.steps,
        }
    }
}
