//! Whole recordings of real workloads.

use std::fs;
use std::time::Instant;

use anyhow::Result;
use palpatine_tests::simulations::{gromacs, hpcc, lammps};

use super::tools::{DWARF, KERNEL, PERF, Rig, Tool, USER};
use super::watch::{Cost, watch};
use super::{header, interleaved, median};

const ROUNDS: usize = 3;
const COLUMNS: &str = "Tool | Wall s | Complete stacks | Collector CPU s | Once running, ms/s | Peak MB | File KB | Report s | Lost | Samples an entry";

struct Run {
    cost: Cost,
    complete: f64,
    kilobytes: f64,
    report: f64,
    lost: f64,
    per_entry: f64,
}

fn measure(rig: &Rig, tool: Tool, events: &str, workload: &str) -> Result<Run> {
    let cost = watch(rig, &rig.script(tool, 999, events, workload)?)?;
    let start = Instant::now();
    // perf's report can take minutes, so it is cut off.
    let report = tool
        .report()
        .map(|command| rig.bench.attempt(&format!("timeout 15 {command} > /dev/null")))
        .map(|_| start.elapsed().as_secs_f64());
    let summary = matches!(tool, Tool::Palpatine(_)).then(|| rig.bench.report("output"));
    let entries = summary.as_ref().and_then(|report| {
        Some(report.figure("samples") / report.0["summary"]["collector"]["map_entries"].as_f64()?)
    });
    Ok(Run {
        cost,
        complete: rig.complete(tool),
        kilobytes: fs::metadata(rig.bench.path("output"))
            .map_or(f64::NAN, |file| file.len() as f64 / 1e3),
        report: report.unwrap_or(f64::NAN),
        lost: summary.map_or(f64::NAN, |report| report.figure("lost")),
        per_entry: entries.unwrap_or(f64::NAN),
    })
}

fn compare(rig: &Rig, title: &str, tools: &[Tool], events: &str, workload: &str) -> Result<()> {
    for (tool, runs) in
        tools.iter().zip(interleaved(ROUNDS, tools, |tool| measure(rig, *tool, events, workload))?)
    {
        let cell = |digits: usize, pick: fn(&Run) -> f64| match median(runs.iter().map(pick)) {
            value if value.is_nan() => String::new(),
            value => format!("{:.digits$}", value + 0.0),
        };
        let mut cells = vec![tool.name(), cell(1, |run| run.cost.wall)];
        if *tool != Tool::None {
            cells.extend([
                cell(2, |run| 100.0 * run.complete) + "%",
                cell(2, |run| run.cost.cpu),
                cell(2, |run| run.cost.running),
                cell(0, |run| run.cost.memory),
                cell(0, |run| run.kilobytes),
                cell(3, |run| run.report),
                cell(0, |run| run.lost),
                cell(2, |run| run.per_entry),
            ]);
        }
        println!("| {title} | {} |", cells.join(" | "));
    }
    Ok(())
}

pub fn workloads(rig: &Rig) -> Result<()> {
    let bench = &rig.bench;
    bench.build("ping_pong", "");
    fs::write(
        bench.path("Makefile"),
        "all: $(shell seq -f unit%g.o 120)\nunit%.o:\n\tcc -O2 -g -c $(W)/frames.c -o $@\n",
    )?;
    let workloads = [
        ("LAMMPS", lammps(bench, 450)),
        ("GROMACS", gromacs(bench, 1600)),
        ("HPCC", hpcc(bench, 2000)),
        ("C build", "make -sB -j4".into()),
        ("Ping-pong", "taskset -c 0 ./ping_pong 4000".into()),
    ];
    header(&format!("Workload | {COLUMNS}"));
    let tools = [Tool::None, KERNEL, USER, PERF, DWARF, Tool::Bpftrace];
    workloads
        .iter()
        .try_for_each(|(title, workload)| compare(rig, title, &tools, "cpu-clock", workload))
}

pub fn events(rig: &Rig) -> Result<()> {
    const EIGHT: &str = "cpu-clock,task-clock,page-faults,minor-faults,major-faults,context-switches,cpu-migrations,alignment-faults";
    header(&format!("8 events | {COLUMNS}"));
    compare(rig, "LAMMPS", &[Tool::None, KERNEL, PERF, DWARF], EIGHT, &lammps(&rig.bench, 450))
}

pub fn memory(rig: &Rig) -> Result<()> {
    header("LAMMPS steps | Wall s | Peak MB");
    for steps in [450, 4500] {
        let cost = watch(rig, &rig.script(KERNEL, 999, "cpu-clock", &lammps(&rig.bench, steps))?)?;
        println!("| {steps} | {:.0} | {:.1} |", cost.wall, cost.memory);
    }
    Ok(())
}
