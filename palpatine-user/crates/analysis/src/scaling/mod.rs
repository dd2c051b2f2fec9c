//! How a program's time changes with its number of ranks or threads.

mod run;

use std::collections::BTreeSet;

use anyhow::{Result, bail, ensure};

pub use self::run::Run;

/// Two runs are of one program if each spends this share of its computing in functions that the other has.
const LEAST_SHARED: f64 = 0.5;
/// A function has stopped scaling if it loses this share of the largest run's time, and is less
/// efficient than [`POOR_EFFICIENCY`].
const LEAST_LOSS: f64 = 0.02;
const POOR_EFFICIENCY: f64 = 0.85;

/// How the problem changes with the workers.
#[derive(Clone, Copy, PartialEq)]
pub enum Mode {
    /// It stays the same, so the time should fall.
    Strong,
    /// It grows with them, so the time should stay.
    Weak,
}

/// One function in all runs.
pub struct FunctionScaling {
    /// The function's name, an MPI call, or a remark in square brackets.
    pub name: String,
    /// The nanoseconds that it adds to each run.
    pub times: Vec<f64>,
    /// What it takes in the largest run beyond what perfect scaling would leave.
    pub lost: f64,
    /// Its efficiency in the largest run, unless the smallest doesn't have it.
    pub efficiency: Option<f64>,
    /// Whether it loses enough to matter.
    pub stops_scaling: bool,
}

/// Runs of one program, compared with the smallest.
pub struct Scaling {
    /// How the problem changes.
    pub mode: Mode,
    /// By rising number of workers. There are at least two.
    pub runs: Vec<Run>,
    /// The one that loses the most first.
    pub functions: Vec<FunctionScaling>,
}

impl Scaling {
    /// It fails, with the reason, unless the runs can be compared.
    pub fn new(mut runs: Vec<Run>, mode: Mode) -> Result<Self> {
        runs.sort_by_key(|run| run.workers);
        let [base, others @ ..] = &runs[..] else { bail!("there are no runs") };
        for other in others {
            check_comparable(base, other)?;
        }
        if let Some([a, b]) = runs.array_windows().find(|[a, b]| a.workers == b.workers) {
            bail!(
                "{} and {} both have {} busy {}; give one run for each count, or if that count is \
                 wrong, give the right ones with --workers. `palpatine diff` compares runs of one size",
                a.name,
                b.name,
                a.workers,
                if a.workers == 1 { "thread" } else { "threads or ranks" }
            );
        }
        let mut scaling = Self { mode, runs, functions: Vec::new() };
        scaling.functions = scaling.compare_functions();
        Ok(scaling)
    }

    /// The speed-up that perfect scaling would give a run over the smallest.
    pub fn ideal_speedup(&self, run: &Run) -> f64 {
        run.workers as f64 / self.runs[0].workers as f64
    }

    /// How many times as much work a run does in a given time as the smallest.
    pub fn speedup(&self, run: &Run) -> f64 {
        self.efficiency(run) * self.ideal_speedup(run)
    }

    /// The time that perfect scaling would leave, over the time that the run took.
    pub fn efficiency(&self, run: &Run) -> f64 {
        self.ideal_time(self.runs[0].time, run) / run.time
    }

    fn ideal_time(&self, base_time: f64, run: &Run) -> f64 {
        match self.mode {
            Mode::Strong => base_time / self.ideal_speedup(run),
            Mode::Weak => base_time,
        }
    }

    fn compare_functions(&self) -> Vec<FunctionScaling> {
        let largest = &self.runs[self.runs.len() - 1];
        let names: BTreeSet<&String> =
            self.runs.iter().flat_map(|run| run.functions.keys()).collect();
        let compare = |name: &String| {
            let times: Vec<f64> = self
                .runs
                .iter()
                .map(|run| run.functions.get(name).map_or(0.0, |time| time.critical))
                .collect();
            let ideal = self.ideal_time(times[0], largest);
            let actual = times[times.len() - 1];
            let lost = actual - ideal;
            let efficiency = (ideal > 0.0 && actual > 0.0).then(|| ideal / actual);
            let stops_scaling =
                lost >= LEAST_LOSS * largest.time && efficiency.is_none_or(|e| e < POOR_EFFICIENCY);
            FunctionScaling { name: name.clone(), times, lost, efficiency, stops_scaling }
        };
        let mut functions: Vec<FunctionScaling> = names.into_iter().map(compare).collect();
        functions.retain(|function| function.times.iter().any(|time| *time > 0.0));
        functions.sort_by(|a, b| b.lost.total_cmp(&a.lost));
        functions
    }
}

fn check_comparable(base: &Run, other: &Run) -> Result<()> {
    let a = &base.name;
    let b = &other.name;
    // A run in which nothing computes gives no share, and fails too.
    ensure!(
        base.shared_with(other) >= LEAST_SHARED && other.shared_with(base) >= LEAST_SHARED,
        "{a} and {b} spend their time in different functions, so they aren't runs of one program; \
         `palpatine diff` compares any two"
    );
    if let Some((first, second)) = base.cpu.as_ref().zip(other.cpu.as_ref()) {
        ensure!(
            first == second,
            "{a} ran on {first} and {b} on {second}; record all runs on one kind of CPU"
        );
    }
    Ok(())
}
