//! Phases of counter traces.

use std::fs::{self, File};
use std::io::{BufWriter, Write};
use std::time::Instant;

use anyhow::Result;
use palpatine_tests::{Phases, outside_data};

use super::header;
use super::tools::Rig;
use super::watch::watch;
use crate::shell::cache;

const TRACES: [&str; 4] = [
    "523.xalancbmk-ref-500ms",
    "531.deepsjeng-train-100ms",
    "508.namd-train-100ms",
    "523.xalancbmk-train-100ms",
];
/// PELT with a least-squares cost, and the BIC penalty for the noise in the series.
const RUPTURES: &str = "import numpy as np, ruptures
x = np.loadtxt('ipc')
noise = np.median(abs(np.diff(x))) / 0.954
print(*ruptures.KernelCPD(kernel='linear', min_size=1).fit(x).predict(pen=2 * noise**2 * np.log(len(x))))";

pub fn run(rig: &Rig) -> Result<()> {
    let bench = &rig.bench;
    crate::debian::install("python3-venv");
    let python = cache().join("ruptures").display().to_string();
    bench.run(&format!("test -d '{python}' || (/usr/bin/python3 -m venv '{python}' && '{python}/bin/pip' install -q ruptures)"));
    fs::write(bench.path("pelt.py"), RUPTURES)?;
    header("Phases / segments / variance explained | auto | naive | median | adaptive | ruptures");
    for trace in TRACES {
        let path = outside_data(&format!("perf-stat/westmere-{trace}.csv"));
        let Ok(text) = fs::read_to_string(&path) else {
            println!("| {trace} | skipped: set PALPATINE_DATA to a folder with this trace |");
            continue;
        };
        let cells = ["auto", "naive", "median", "adaptive"].map(|method| {
            let phases = bench.phases(&format!("--method {method} {path}"));
            format!(
                "{} / {} / {:.0}%",
                phases.names().len(),
                phases.list("segments").len(),
                100.0 * phases.explained(&text).abs()
            )
        });
        let ipc = Phases::ipc(&text);
        fs::write(
            bench.path("ipc"),
            ipc.iter().map(|(_, ipc)| format!("{ipc}\n")).collect::<String>(),
        )?;
        let ends: Vec<usize> = bench
            .run(&format!("'{python}/bin/python' pelt.py"))
            .out
            .split_whitespace()
            .flat_map(str::parse)
            .collect();
        let explained = Phases::explained_by(
            ipc.iter()
                .enumerate()
                .map(|(at, ipc)| (ends.partition_point(|end| *end <= at) as u64, ipc.1))
                .collect(),
        );
        println!(
            "| {trace} | {} | - / {} / {:.0}% |",
            cells.join(" | "),
            ends.len(),
            100.0 * explained
        );
    }
    ten_million(rig)
}

/// Three levels of IPC with 10% of noise, in 2,000 segments.
fn ten_million(rig: &Rig) -> Result<()> {
    let mut out = BufWriter::new(File::create(rig.bench.path("large.csv"))?);
    writeln!(out, "time,cycles,instructions,branch-misses")?;
    let mut state = 1u64;
    for row in 0..10_000_000u64 {
        state = state.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1);
        let instructions =
            [1500, 3000, 6000][(row / 5000 % 3) as usize] * (830 + (state >> 33) % 340);
        writeln!(
            out,
            "{:.3},3000000,{instructions},{}",
            (row + 1) as f64 / 1e3,
            2000 + (state >> 54)
        )?;
    }
    out.flush()?;
    header("Ten million intervals | Seconds | Peak MB | Segments");
    for method in ["auto", "median"] {
        let start = Instant::now();
        let cost = watch(
            rig,
            &format!("exec palpatine phases --method {method} --format csv large.csv > segments"),
        )?;
        let (seconds, segments) =
            (start.elapsed().as_secs_f64(), rig.bench.run("tail -n +2 segments | wc -l").out);
        println!("| {method} | {seconds:.1} | {:.0} | {} |", cost.memory, segments.trim());
    }
    Ok(())
}
