//! How a program's time changes with its number of ranks or threads.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Result, bail, ensure};
use palpatine_profile::{Interval, Profile, ThreadId};

use crate::balance::{Activity, Efficiencies, ParallelRun, mpi_call_name, mpi_calls};
use crate::names::stable;
use crate::own::Ownership;
use crate::steps::iterations;
use crate::table::first_event_samples;

/// Two runs are of one program if each spends this share of its computing in functions that the other has.
const LEAST_SHARED: f64 = 0.5;
/// A run is cut into this many stretches, in which its busy threads are counted.
const STRETCHES: u64 = 20;
/// A thread is busy in a stretch if it has this share of the busiest one's time there.
const BUSY_SHARE: f64 = 0.2;
/// A function has stopped scaling if it loses this share of the largest run's time, and is less
/// efficient than [`POOR_EFFICIENCY`].
const LEAST_LOSS: f64 = 0.02;
const POOR_EFFICIENCY: f64 = 0.85;
/// The names of the rows for waiting, where no call is known.
const IN_MPI: &str = "[in MPI]";
const IN_OPENMP: &str = "[in the OpenMP runtime]";

/// How the problem changes with the workers.
#[derive(Clone, Copy, PartialEq)]
pub enum Mode {
    /// It stays the same, so the time should fall.
    Strong,
    /// It grows with them, so the time should stay.
    Weak,
}

/// One run, reduced to what a comparison needs.
pub struct Run {
    /// What the user calls it.
    pub name: String,
    /// How many ranks it has, or 1 without MPI.
    pub ranks: usize,
    /// How many ranks and threads work in all.
    pub workers: usize,
    /// Its nanoseconds, without `MPI_Init` and `MPI_Finalize`.
    pub time: f64,
    /// The iterations of its main loop, if it has one.
    pub steps: Option<u64>,
    /// Its POP efficiencies.
    pub efficiencies: Efficiencies,
    /// The model of its CPUs, if that is known.
    cpu: Option<String>,
    functions: BTreeMap<String, FunctionTime>,
}

/// A function's nanoseconds in one run, with the libraries that it calls.
#[derive(Clone, Copy, Default)]
struct FunctionTime {
    /// In all workers together.
    sum: f64,
    /// What it adds to the run: the time of the worker that has the most, or for waiting, the least.
    critical: f64,
    is_waiting: bool,
}

impl Run {
    /// It fails for a source that doesn't tell how long the program took, or in what. Without
    /// a number of `workers`, they are counted.
    pub fn new(name: String, profile: &Profile, workers: Option<usize>) -> Result<Self> {
        let meta = &profile.meta;
        ensure!(
            meta.interval_ns != 0 && profile.duration() != 0,
            "{name} has no times, so it doesn't tell how long the run took; use `palpatine record`"
        );
        ensure!(
            meta.events.first().is_some_and(|event| event.is_time())
                && first_event_samples(profile).next().is_some(),
            "{name} has no samples of CPU time; record it with the default event"
        );
        ensure!(
            profile.accounts.finished || meta.unwind.is_empty(),
            "{name} is unfinished, so it doesn't tell how long the run took; record it to its end"
        );
        let parallel = ParallelRun::new(profile);
        let span = parallel.as_ref().and_then(ParallelRun::mpi_span).unwrap_or(profile.span);
        let ranks = parallel.as_ref().map_or(1, |run| run.ranks().max(1));
        let workers = workers.unwrap_or_else(|| match &parallel {
            Some(run) => ranks * run.threads(),
            None => busy_threads(profile),
        });
        Ok(Self {
            name,
            ranks,
            workers,
            time: span.length().min(profile.duration()) as f64,
            steps: iterations(profile).first().map(|main| main.count),
            efficiencies: parallel.map(|run| run.efficiencies(&[profile.span])).unwrap_or_default(),
            cpu: meta.labels.get("cpu_model").cloned(),
            functions: function_times(profile, span, ranks, workers),
        })
    }

    /// The share of its computing that is in functions which `other` has too.
    fn shared_with(&self, other: &Self) -> f64 {
        let computing = || self.functions.iter().filter(|(_, time)| !time.is_waiting);
        let shared = computing().filter(|(name, _)| other.functions.contains_key(*name));
        shared.map(|(_, time)| time.sum).sum::<f64>()
            / computing().map(|(_, time)| time.sum).sum::<f64>()
    }
}

/// How many threads work at once. The stretch with the most is left out, since threads that follow
/// each other overlap in one.
fn busy_threads(profile: &Profile) -> usize {
    let stretch = (profile.span.length() / STRETCHES).max(profile.meta.interval_ns);
    let mut stretches: BTreeMap<u64, BTreeMap<ThreadId, f64>> = BTreeMap::new();
    for sample in first_event_samples(profile) {
        let threads = stretches
            .entry(profile.data.intervals.get(sample.interval).start / stretch)
            .or_default();
        *threads.entry(sample.thread).or_default() += sample.weight as f64;
    }
    let busy = |threads: &BTreeMap<ThreadId, f64>| {
        let most = threads.values().copied().fold(0.0, f64::max);
        threads.values().filter(|time| **time >= BUSY_SHARE * most).count()
    };
    let mut counts: Vec<usize> = stretches.values().map(busy).collect();
    counts.sort_unstable();
    counts.iter().rev().nth(1).or(counts.last()).copied().unwrap_or(1)
}

fn function_times(
    profile: &Profile,
    span: Interval,
    ranks: usize,
    workers: usize,
) -> BTreeMap<String, FunctionTime> {
    let Profile { code, data, .. } = profile;
    let own_lines = Ownership::new(code).innermost(code);
    let activity_of = Activity::of_stacks(code);
    let calls = mpi_calls(code);
    let mut by_stack: BTreeMap<_, f64> = BTreeMap::new();
    for sample in first_event_samples(profile) {
        if data.intervals.get(sample.interval).intersect(span).length() != 0 {
            *by_stack.entry((sample.stack, sample.thread)).or_default() += sample.weight as f64;
        }
    }

    let mut threads: BTreeMap<String, (Activity, BTreeMap<ThreadId, f64>)> = BTreeMap::new();
    for ((stack, thread), time) in by_stack {
        let activity = activity_of[stack];
        let name = match activity {
            Activity::Mpi => calls[stack]
                .and_then(|call| mpi_call_name(code, call.function?))
                .unwrap_or(IN_MPI.into()),
            Activity::OpenMp => IN_OPENMP.into(),
            Activity::Computing => {
                let in_user_space =
                    || code.calls(stack).find(|line| !code.in_kernel(line.function)).copied();
                let Some(line) = own_lines[stack].or_else(in_user_space) else { continue };
                stable(&code.names[line.function]).into()
            }
        };
        *threads.entry(name).or_insert((activity, BTreeMap::new())).1.entry(thread).or_default() +=
            time;
    }

    let function_time = |(activity, threads): (Activity, BTreeMap<ThreadId, f64>)| {
        let mut times: Vec<f64> = threads.into_values().collect();
        times.sort_by(|a, b| b.total_cmp(a));
        let sum: f64 = times.iter().sum();
        // Waiting for a slower worker is that worker's time, so only what all of them wait counts.
        let critical = match activity {
            Activity::Computing => times[0].max(sum / workers as f64),
            Activity::Mpi => times.get(ranks - 1).copied().unwrap_or(0.0),
            Activity::OpenMp => times.get(workers - 1).copied().unwrap_or(0.0),
        };
        FunctionTime { sum, critical, is_waiting: activity != Activity::Computing }
    };
    let mut functions: BTreeMap<String, FunctionTime> =
        threads.into_iter().map(|(name, times)| (name, function_time(times))).collect();

    // Workers that wait for each other in turn all wait, though one of them computes at any moment.
    let critical = |is_waiting: bool| -> f64 {
        functions
            .values()
            .filter(|time| time.is_waiting == is_waiting)
            .map(|time| time.critical)
            .sum()
    };
    let scale =
        ((span.length() as f64 - critical(false)) / critical(true).max(1.0)).clamp(0.0, 1.0);
    for time in functions.values_mut().filter(|time| time.is_waiting) {
        time.critical *= scale;
    }
    functions
}

/// One function in all runs.
pub struct FunctionScaling {
    /// Or an MPI call, or a remark in square brackets.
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
