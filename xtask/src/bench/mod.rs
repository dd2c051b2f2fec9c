//! Palpatine beside its peers. Each part prints tables for `docs/performance.md` or
//! `docs/phases.md`.

mod agent;
mod bounds;
mod cost;
mod database;
mod jobs;
mod kernel_time;
mod page;
mod peers;
mod phases;
mod procfs;
mod profilers;
mod programs;
mod queries;
mod resources;
mod runtimes;
mod sizes;
mod stalls;
mod steps;
mod testbed;
mod traces;

use std::time::Instant;

use anyhow::{Result, ensure};
use clap::ValueEnum;

use self::testbed::Testbed;
use crate::{debian, tools};

#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub enum Part {
    /// Completeness, CPU, memory and size on five workloads
    Peers,
    /// The collector's CPU time and memory, as ratios to perf's and the last release's
    Collector,
    /// Memory and time with many distinct stacks
    Stacks,
    /// Complete stacks of one short compile
    Compiles,
    /// The stall of one sample
    Stall,
    /// What measuring loops adds to the collector's CPU time
    Loops,
    /// Counts of time steps, and what counting costs
    Steps,
    /// Time in the BPF program
    Kernel,
    /// Slowdown of a pair that switches all the time
    Switches,
    /// What `--memory` and `--io` cost, beside heaptrack and strace
    Resources,
    /// Eight sampled events
    Events,
    /// Memory over a run ten times as long
    Memory,
    /// Phases of planted schedules, NumPy and HPCC
    Phases,
    /// Phases of counter traces, beside the published methods and ruptures
    Traces,
    /// Interrupts, shares and file size on long runs
    Long,
    /// The HTML page with 50,000 functions and a million intervals
    Page,
    /// The agent beside 200 live processes and 20 new ones a second
    Agent,
    /// The agent for 30 minutes
    Fleet,
    /// The size of a host's data
    Replay,
    /// Queries of a fleet with 1,000 hosts and a million distinct stacks
    Queries,
    /// A NumPy conjugate gradient, beside py-spy
    Python,
    /// The stall of a sample in Java, JavaScript, Ruby, PHP and Perl
    Runtimes,
    /// The names in a real program of each, beside JFR and Node's own profiler
    Programs,
    /// The agent for 30 minutes, while all five compile new code
    Recompilation,
    /// Memory to merge the recordings of many ranks
    Merge,
    /// Reading sources of the usual size, and of ten times that
    Sizes,
}

pub fn run(parts: &[Part]) -> Result<()> {
    ensure!(nix::unistd::geteuid().is_root(), "the benchmark needs root");
    debian::install(&format!("{} linux-perf bpftrace time", tools::WORKLOADS));
    tools::fetch_private_tools();
    let parts = if parts.is_empty() { Part::value_variants() } else { parts };
    for part in parts {
        let testbed = Testbed::new()?;
        let dir = &testbed.dir;
        match part {
            Part::Peers => peers::workloads(&testbed),
            Part::Collector => peers::collector(&testbed),
            Part::Stacks => bounds::stacks(&testbed),
            Part::Compiles => bounds::compiles(&testbed),
            Part::Stall => stalls::stall(&testbed),
            Part::Loops => peers::loops(&testbed),
            Part::Steps => steps::run(&testbed),
            Part::Kernel => kernel_time::run(&testbed),
            Part::Switches => stalls::switches(&testbed),
            Part::Resources => resources::run(dir),
            Part::Events => peers::events(&testbed),
            Part::Memory => peers::memory(&testbed),
            Part::Phases => phases::accuracy(dir),
            Part::Traces => traces::run(dir),
            Part::Long => phases::long_runs(dir),
            Part::Page => page::run(dir),
            Part::Agent => agent::cost(dir),
            Part::Fleet => agent::long_run(dir),
            Part::Replay => database::replay(dir),
            Part::Queries => queries::run(dir),
            Part::Python => jobs::python(&testbed),
            Part::Runtimes => runtimes::stalls(&testbed),
            Part::Programs => programs::run(dir),
            Part::Recompilation => runtimes::long_run(dir),
            Part::Merge => jobs::merge(dir),
            Part::Sizes => sizes::run(dir),
        }?;
    }
    Ok(())
}

/// Prints the head of a Markdown table. `titles` has a `|` between each two.
fn print_header(titles: &str) {
    println!("\n| {titles} |\n|{}", "---|".repeat(titles.split('|').count()));
}

/// Runs every case once in each round, so that a change in the machine's speed hits all alike.
/// Returns each case's results.
fn interleaved<C: Copy, T>(
    rounds: usize,
    cases: &[C],
    mut run: impl FnMut(C) -> Result<T>,
) -> Result<Vec<Vec<T>>> {
    let mut results: Vec<Vec<T>> = cases.iter().map(|_| Vec::new()).collect();
    for _ in 0..rounds {
        for (case, results) in cases.iter().zip(&mut results) {
            results.push(run(*case)?);
        }
    }
    Ok(results)
}

/// The wall time of some work.
fn seconds_of<T>(work: impl FnOnce() -> T) -> f64 {
    let start = Instant::now();
    work();
    start.elapsed().as_secs_f64()
}

fn lowest(values: impl IntoIterator<Item = f64>) -> f64 {
    values.into_iter().fold(f64::MAX, f64::min)
}

/// Of an even number of values, this is the upper of the middle two.
fn median(values: impl IntoIterator<Item = f64>) -> f64 {
    let mut values: Vec<f64> = values.into_iter().collect();
    values.sort_by(f64::total_cmp);
    values[values.len() / 2]
}
