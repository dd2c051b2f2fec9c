//! Python beside py-spy, and merging the recordings of many ranks.

use anyhow::Result;
use aya::sys::{Stats, enable_stats};
use palpatine_tests::Workdir;
use palpatine_tests::simulations::{lammps, right_python_callers};

use super::profilers::{PALPATINE, Profiler};
use super::{Testbed, cost, interleaved, median, print_header};

/// One run of a Python program. CPU times include the BPF programs'.
struct PythonRun {
    wall_seconds: f64,
    /// The share of samples with the right Python callers, for palpatine only.
    right_callers: Option<f64>,
    cpu_seconds: f64,
    steady_ms_per_second: f64,
}

fn run_python(testbed: &Testbed, profiler: Profiler) -> Result<PythonRun> {
    let script = testbed.script(profiler, 99, "/usr/bin/python3 $W/cg.py 5000 600");
    let cost = cost::measure(&testbed.dir, &script)?;
    let bpf_seconds = cost.sampler_ns / 1e9;
    let right_callers = match profiler {
        PALPATINE => Some(right_python_callers(&testbed.dir.folded("output"))),
        _ => None,
    };
    Ok(PythonRun {
        wall_seconds: cost.wall_seconds,
        right_callers,
        cpu_seconds: cost.cpu_seconds + bpf_seconds,
        steady_ms_per_second: cost.steady_ms_per_second + 1e3 * bpf_seconds / cost.wall_seconds,
    })
}

pub fn python(testbed: &Testbed) -> Result<()> {
    let _statistics = enable_stats(Stats::RunTime)?;
    let profilers = [PALPATINE, Profiler::PySpy];
    let results = interleaved(3, &profilers, |profiler| run_python(testbed, profiler))?;
    print_header("Tool | Wall s | Right Python callers | CPU s, BPF included | Once running, ms/s");
    for (profiler, runs) in profilers.iter().zip(results) {
        let shares: Option<Vec<f64>> = runs.iter().map(|run| run.right_callers).collect();
        let right_callers = shares.map(|shares| format!("{:.2}%", 100.0 * median(shares)));
        println!(
            "| {} | {:.1} | {} | {:.2} | {:.2} |",
            profiler.name(),
            median(runs.iter().map(|run| run.wall_seconds)),
            right_callers.unwrap_or_default(),
            median(runs.iter().map(|run| run.cpu_seconds)),
            median(runs.iter().map(|run| run.steady_ms_per_second))
        );
    }
    Ok(())
}

pub fn merge(dir: &Workdir) -> Result<()> {
    dir.run(&format!("palpatine record -o rank -- {}", lammps(dir, 450)));
    // Each copy counts as another rank, since a source's name is a label.
    dir.run("mkdir ranks; for n in $(seq 1000 2023); do cp rank ranks/$n.plp; done");
    print_header("Recordings | Samples | Report s | Peak MB");
    for count in [2, 16, 256, 1024] {
        let sources = format!("$(ls ranks/* | sed -n 1,{count}p)");
        let timed = cost::time(dir, &format!("palpatine report --by source {sources}"));
        let samples = dir.report(&sources).figure("samples");
        println!("| {count} | {samples} | {:.2} | {:.0} |", timed.seconds, timed.peak_mb);
    }
    Ok(())
}
