//! Whole recordings of real workloads.

use anyhow::Result;
use palpatine_tests::Workdir;
use palpatine_tests::simulations::{gromacs, hpcc, lammps};

use super::cost::{self, Cost};
use super::profilers::{PALPATINE, PALPATINE_NO_LOOPS, PALPATINE_USER, PERF, PERF_DWARF, Profiler};
use super::{Testbed, interleaved, median, print_header, seconds_of};
use crate::released;

const ROUNDS: usize = 3;
const HERTZ: u32 = 999;
const COLUMNS: &str = "Tool | Wall s | Complete stacks | Collector CPU s | Once running, ms/s | \
    Peak MB | File KB | Report s | Lost | Samples an entry";

/// One recording. What a profiler doesn't have or doesn't tell is `None`.
#[derive(Default)]
struct Run {
    cost: Cost,
    complete_stacks: Option<f64>,
    file_kb: Option<f64>,
    report_seconds: Option<f64>,
    lost: Option<f64>,
    /// How many samples the kernel added up in each entry of its maps.
    samples_per_entry: Option<f64>,
}

fn measure(testbed: &Testbed, profiler: Profiler, events: &str, workload: &str) -> Result<Run> {
    let dir = &testbed.dir;
    let script = testbed.script_with_events(profiler, HERTZ, events, workload);
    let mut run = Run { cost: cost::measure(dir, &script)?, ..Run::default() };
    if let Some(command) = profiler.report_command() {
        // perf's report can take minutes, so it is cut off.
        let script = format!("timeout 15 {command} > /dev/null");
        run.report_seconds = Some(seconds_of(|| dir.try_run(&script)));
    }
    if let Profiler::Palpatine(_) = profiler {
        let report = dir.report("output");
        let entries = report.summary()["collector"]["map_entries"].as_f64();
        run.samples_per_entry = entries.map(|entries| report.figure("samples") / entries);
        run.lost = Some(report.figure("lost"));
    }
    run.complete_stacks = profiler.complete_stacks(dir);
    run.file_kb = dir.path("output").metadata().ok().map(|file| file.len() as f64 / 1e3);
    Ok(run)
}

/// The median of a figure with this many decimals, or nothing if a run lacks the figure.
fn cell(runs: &[Run], decimals: usize, figure: fn(&Run) -> Option<f64>) -> String {
    let values: Option<Vec<f64>> = runs.iter().map(figure).collect();
    match values.map(median) {
        // An empty sum is -0, which `abs` keeps from showing.
        Some(value) if !value.is_nan() => format!("{:.decimals$}", value.abs()),
        _ => String::new(),
    }
}

/// Prints a row for each profiler on one workload.
fn compare(
    testbed: &Testbed,
    title: &str,
    profilers: &[Profiler],
    events: &str,
    workload: &str,
) -> Result<()> {
    let results =
        interleaved(ROUNDS, profilers, |profiler| measure(testbed, profiler, events, workload))?;
    for (profiler, runs) in profilers.iter().zip(&results) {
        let mut cells = vec![profiler.name(), cell(runs, 1, |run| Some(run.cost.wall_seconds))];
        if *profiler != Profiler::None {
            cells.extend([
                cell(runs, 2, |run| Some(100.0 * run.complete_stacks?)) + "%",
                cell(runs, 2, |run| Some(run.cost.cpu_seconds)),
                cell(runs, 2, |run| Some(run.cost.steady_ms_per_second)),
                cell(runs, 0, |run| Some(run.cost.peak_mb)),
                cell(runs, 0, |run| run.file_kb),
                cell(runs, 3, |run| run.report_seconds),
                cell(runs, 0, |run| run.lost),
                cell(runs, 2, |run| run.samples_per_entry),
            ]);
        }
        println!("| {title} | {} |", cells.join(" | "));
    }
    Ok(())
}

/// The command that compiles 120 files, four at a time.
fn c_build(dir: &Workdir) -> String {
    dir.write(
        "Makefile",
        "all: $(shell seq -f unit%g.o 120)\nunit%.o:\n\tcc -O2 -g -c $(W)/frames.c -o $@\n",
    );
    "make -sB -j4".into()
}

/// What the collector costs, beside perf's DWARF mode and the last release.
pub fn collector(testbed: &Testbed) -> Result<()> {
    const LONG: &str = "LAMMPS, ten times as long";
    const SAMPLES_ONLY: Profiler = Profiler::Palpatine("--no-loops --no-steps");
    released::build()?;
    let dir = &testbed.dir;
    dir.run("palpatine doctor --roofline");
    print_header("Workload | Tool | Collector CPU s | Once running, ms/s | Over perf's | Peak MB");
    for (title, workload) in [
        ("LAMMPS", lammps(dir, 450)),
        ("HPCC", hpcc(dir, 2000)),
        ("C build", c_build(dir)),
        (LONG, lammps(dir, 4500)),
    ] {
        let profilers = [PERF_DWARF, Profiler::Released, PALPATINE, SAMPLES_ONLY];
        let results =
            interleaved(if title == LONG { 1 } else { ROUNDS }, &profilers, |profiler| {
                cost::measure(dir, &testbed.script(profiler, HERTZ, &workload))
            })?;
        let steady = |costs: &[Cost]| median(costs.iter().map(|cost| cost.steady_ms_per_second));
        for (profiler, costs) in profilers.iter().zip(&results) {
            println!(
                "| {title} | {} | {:.2} | {:.2} | {:.2} | {:.0} |",
                profiler.name(),
                median(costs.iter().map(|cost| cost.cpu_seconds)),
                steady(costs),
                steady(costs) / steady(&results[0]),
                median(costs.iter().map(|cost| cost.peak_mb))
            );
        }
    }
    Ok(())
}

pub fn workloads(testbed: &Testbed) -> Result<()> {
    let dir = &testbed.dir;
    dir.compile("ping_pong");
    print_header(&format!("Workload | {COLUMNS}"));
    let profilers =
        [Profiler::None, PALPATINE, PALPATINE_USER, PERF, PERF_DWARF, Profiler::Bpftrace];
    for (title, workload) in [
        ("LAMMPS", lammps(dir, 450)),
        ("GROMACS", gromacs(dir, 1600)),
        ("HPCC", hpcc(dir, 2000)),
        ("C build", c_build(dir)),
        ("Ping-pong", "taskset -c 0 ./ping_pong 4000".into()),
    ] {
        compare(testbed, title, &profilers, "cpu-clock", &workload)?;
    }
    Ok(())
}

/// The collector's CPU time with the measurement of loops, over that without.
pub fn loops(testbed: &Testbed) -> Result<()> {
    const ROUNDS: usize = 5;

    let dir = &testbed.dir;
    // The core's ceilings are measured once, and then belong to no run.
    dir.run("palpatine doctor --roofline");
    print_header(
        "Workload | Collector CPU s | With `--no-loops` | Ratio | Once running, ms/s | With `--no-loops` | Ratio",
    );
    for (title, workload) in
        [("LAMMPS", lammps(dir, 450)), ("GROMACS", gromacs(dir, 1600)), ("HPCC", hpcc(dir, 2000))]
    {
        let results = interleaved(ROUNDS, &[PALPATINE, PALPATINE_NO_LOOPS], |profiler| {
            cost::measure(dir, &testbed.script(profiler, HERTZ, &workload))
        })?;
        let cells = |figure: fn(&Cost) -> f64| {
            let [with, without] =
                [&results[0], &results[1]].map(|costs| median(costs.iter().map(figure)));
            format!("{with:.3} | {without:.3} | {:.2}", with / without)
        };
        println!(
            "| {title} | {} | {} |",
            cells(|cost| cost.cpu_seconds),
            cells(|cost| cost.steady_ms_per_second)
        );
    }
    Ok(())
}

pub fn events(testbed: &Testbed) -> Result<()> {
    const EVENTS: &str = "cpu-clock,task-clock,page-faults,minor-faults,major-faults,\
        context-switches,cpu-migrations,alignment-faults";
    print_header(&format!("8 events | {COLUMNS}"));
    let profilers = [Profiler::None, PALPATINE, PERF, PERF_DWARF];
    compare(testbed, "LAMMPS", &profilers, EVENTS, &lammps(&testbed.dir, 450))
}

pub fn memory(testbed: &Testbed) -> Result<()> {
    print_header("LAMMPS steps | Wall s | Peak MB");
    for steps in [450, 4500] {
        let script = testbed.script(PALPATINE, HERTZ, &lammps(&testbed.dir, steps));
        let cost = cost::measure(&testbed.dir, &script)?;
        println!("| {steps} | {:.0} | {:.1} |", cost.wall_seconds, cost.peak_mb);
    }
    Ok(())
}
