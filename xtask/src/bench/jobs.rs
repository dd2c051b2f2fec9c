//! Python beside py-spy, and merging the recordings of many ranks.

use anyhow::Result;
use aya::sys::{Stats, enable_stats};
use palpatine_tests::simulations::{lammps, python_callers};

use super::tools::{KERNEL, Rig, Tool};
use super::watch::{timed, watch};
use super::{header, interleaved, median};

pub fn python(rig: &Rig) -> Result<()> {
    const RATE: u32 = 99;
    let _statistics = enable_stats(Stats::RunTime)?;
    let tools = [KERNEL, Tool::PySpy];
    let runs = interleaved(3, &tools, |tool| {
        let cost = watch(
            rig,
            &rig.script(*tool, RATE, "cpu-clock", "/usr/bin/python3 $W/cg.py 5000 600")?,
        )?;
        let right =
            if *tool == KERNEL { python_callers(&rig.bench.folded("output")) } else { f64::NAN };
        let in_kernel = cost.kernel_ns / 1e9;
        Ok([
            cost.wall,
            100.0 * right,
            cost.cpu + in_kernel,
            cost.running + 1e3 * in_kernel / cost.wall,
        ])
    })?;
    header("Tool | Wall s | Right Python callers | CPU s, BPF included | Once running, ms/s");
    for (tool, runs) in tools.iter().zip(runs) {
        let [wall, right, cpu, running] =
            [0, 1, 2, 3].map(|column| median(runs.iter().map(|run| run[column])));
        let right = if right.is_nan() { String::new() } else { format!("{right:.2}%") };
        println!("| {} | {wall:.1} | {right} | {cpu:.2} | {running:.2} |", tool.name());
    }
    Ok(())
}

pub fn merge(rig: &Rig) -> Result<()> {
    let bench = &rig.bench;
    // Each copy is another rank, since a source's name is a label.
    bench.run(&format!("palpatine record -o rank -- {}; mkdir ranks; for n in $(seq 1000 2023); do cp rank ranks/$n.plp; done", lammps(bench, 450)));
    header("Recordings | Samples | Report s | Peak MB");
    for count in [2, 16, 256, 1024] {
        let sources = format!("$(ls ranks/* | sed -n 1,{count}p)");
        let [seconds, megabytes] = timed(bench, &format!("palpatine report --by source {sources}"));
        println!(
            "| {count} | {} | {seconds:.2} | {:.0} |",
            bench.report(&sources).figure("samples"),
            megabytes
        );
    }
    Ok(())
}
