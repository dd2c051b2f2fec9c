//! Phases of counter traces.

use std::fs::{self, File};
use std::io::{BufWriter, Write};
use std::time::Instant;

use anyhow::Result;
use palpatine_tests::paths::outside_data;
use palpatine_tests::variance::{self, Interval};
use palpatine_tests::{Workdir, numbers};

use super::{cost, print_header};
use crate::shell::cache;

const TRACES: [&str; 4] = [
    "523.xalancbmk-ref-500ms",
    "531.deepsjeng-train-100ms",
    "508.namd-train-100ms",
    "523.xalancbmk-train-100ms",
];
/// PELT with a least-squares cost, and the BIC penalty for the noise in the series. It prints the
/// index at which each segment ends.
const PELT: &str = "import numpy as np, ruptures
x = np.loadtxt('ipc')
noise = np.median(abs(np.diff(x))) / 0.954
penalty = 2 * noise**2 * np.log(len(x))
print(*ruptures.KernelCPD(kernel='linear', min_size=1).fit(x).predict(pen=penalty))";

pub fn run(dir: &Workdir) -> Result<()> {
    print_header(
        "Phases / segments / variance explained | auto | naive | median | adaptive | ruptures",
    );
    for trace in TRACES {
        let path = outside_data(&format!("perf-stat/westmere-{trace}.csv"));
        let Ok(text) = fs::read_to_string(&path) else {
            println!("| {trace} | skipped: set PALPATINE_DATA to a folder with this trace |");
            continue;
        };
        let intervals = variance::intervals(&text);
        let mut cells = Vec::new();
        for method in ["auto", "naive", "median", "adaptive"] {
            let phases = dir.phases(&format!("--method {method} {path}"));
            // With one phase, rounding may leave a share just below 0.
            let explained = variance::explained_by_phases(&intervals, &phases).abs();
            let segments = phases.segments().len();
            cells.push(format!(
                "{} / {segments} / {:.0}%",
                phases.names().len(),
                100.0 * explained
            ));
        }
        cells.push(ruptures_cell(dir, &intervals));
        println!("| {trace} | {} |", cells.join(" | "));
    }
    ten_million_intervals(dir)
}

/// What the `ruptures` package makes of the intervals' IPC. It finds segments, but no phases.
fn ruptures_cell(dir: &Workdir, intervals: &[Interval]) -> String {
    let venv = cache().join("ruptures");
    let bin = venv.join("bin").display().to_string();
    if !venv.exists() {
        crate::debian::install("python3-venv");
        dir.run(&format!("/usr/bin/python3 -m venv '{}'", venv.display()));
        dir.run(&format!("'{bin}/pip' install -q ruptures"));
    }
    let series: String = intervals.iter().map(|interval| format!("{}\n", interval.ipc)).collect();
    dir.write("ipc", series);
    dir.write("pelt.py", PELT);
    let ends = numbers(&dir.run(&format!("'{bin}/python' pelt.py")).stdout);
    let segment_of = |index: usize| ends.partition_point(|end| *end <= index as f64);
    let explained = variance::explained_by(intervals, segment_of);
    format!("- / {} / {:.0}%", ends.len(), 100.0 * explained)
}

fn ten_million_intervals(dir: &Workdir) -> Result<()> {
    write_large_trace(File::create(dir.path("large.csv"))?)?;
    print_header("Ten million intervals | Seconds | Peak MB | Segments");
    for method in ["auto", "median"] {
        let script =
            format!("exec palpatine phases --method {method} --format csv large.csv > segments");
        let start = Instant::now();
        let peak_mb = cost::measure(dir, &script)?.peak_mb;
        let seconds = start.elapsed().as_secs_f64();
        let segments = dir.read("segments").lines().skip(1).count();
        println!("| {method} | {seconds:.1} | {peak_mb:.0} | {segments} |");
    }
    Ok(())
}

/// Writes three levels of IPC with 10% of noise, in 2,000 segments.
fn write_large_trace(file: File) -> Result<()> {
    /// That of Knuth's linear congruential generator.
    const MULTIPLIER: u64 = 6_364_136_223_846_793_005;
    const LEVELS: [u64; 3] = [1500, 3000, 6000];
    let mut out = BufWriter::new(file);
    writeln!(out, "time,cycles,instructions,branch-misses")?;
    let mut random = 1u64;
    for interval in 0..10_000_000 {
        random = random.wrapping_mul(MULTIPLIER).wrapping_add(1);
        let seconds = (interval + 1) as f64 / 1e3;
        let about_a_thousand = 830 + (random >> 33) % 340;
        let instructions = LEVELS[interval / 5000 % LEVELS.len()] * about_a_thousand;
        let branch_misses = 2000 + (random >> 54);
        writeln!(out, "{seconds:.3},3000000,{instructions},{branch_misses}")?;
    }
    Ok(out.flush()?)
}
