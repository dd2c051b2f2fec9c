//! Palpatine beside its peers. Each part prints a table for `docs/performance.md`.

mod fleet;
mod jobs;
mod kernel_time;
mod page;
mod peers;
mod phases;
mod sizes;
mod stalls;
mod tools;
mod traces;
mod watch;

use anyhow::{Result, ensure};
use clap::ValueEnum;

use crate::debian;

#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub enum Part {
    /// Completeness, CPU, memory and size on five workloads
    Peers,
    /// The stall of one sample
    Stall,
    /// Time in the BPF program
    Kernel,
    /// Slowdown of a pair that switches all the time
    Switches,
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
    /// The size of a host's data, and queries of an hour of 1,000 hosts
    Replay,
    /// A NumPy conjugate gradient, beside py-spy
    Python,
    /// Memory to merge the recordings of many ranks
    Merge,
    /// Reading sources of the usual size, and of ten times that
    Sizes,
}

pub fn run(parts: &[Part]) -> Result<()> {
    ensure!(nix::unistd::geteuid().is_root(), "the benchmark needs root");
    debian::install(&format!("{} linux-perf bpftrace time", crate::test::WORKLOADS));
    crate::tools::fetch();
    for part in if parts.is_empty() { Part::value_variants() } else { parts } {
        let rig = tools::Rig::new()?;
        match part {
            Part::Peers => peers::workloads(&rig),
            Part::Stall => stalls::stall(&rig),
            Part::Kernel => kernel_time::run(&rig),
            Part::Switches => stalls::switches(&rig),
            Part::Events => peers::events(&rig),
            Part::Memory => peers::memory(&rig),
            Part::Phases => phases::accuracy(&rig),
            Part::Traces => traces::run(&rig),
            Part::Agent => fleet::cost(&rig.bench),
            Part::Fleet => fleet::long_run(&rig.bench),
            Part::Python => jobs::python(&rig),
            Part::Merge => jobs::merge(&rig),
            Part::Sizes => sizes::run(&rig.bench),
            Part::Replay => fleet::replay(&rig.bench),
            Part::Page => page::run(&rig),
            Part::Long => phases::long_runs(&rig),
        }?;
    }
    Ok(())
}

/// Prints the head of a Markdown table.
fn header(titles: &str) {
    println!("\n| {titles} |\n|{}", "---|".repeat(titles.split('|').count()));
}

/// Runs every case once in each round, so that a change in the machine's speed hits all alike.
fn interleaved<C, T>(
    rounds: usize,
    cases: &[C],
    mut run: impl FnMut(&C) -> Result<T>,
) -> Result<Vec<Vec<T>>> {
    let mut results: Vec<Vec<T>> = cases.iter().map(|_| Vec::new()).collect();
    for _ in 0..rounds {
        for (case, results) in cases.iter().zip(&mut results) {
            results.push(run(case)?);
        }
    }
    Ok(results)
}

fn median(values: impl IntoIterator<Item = f64>) -> f64 {
    let mut values: Vec<f64> = values.into_iter().collect();
    values.sort_by(f64::total_cmp);
    values[values.len() / 2]
}
