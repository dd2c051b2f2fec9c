//! Phases of recordings, and what they save on long runs.

use anyhow::{Result, bail};
use palpatine_tests::simulations::{gromacs, hpcc};
use palpatine_tests::variance::sum_of_squares;
use palpatine_tests::{Report, Workdir, numbers};

use super::print_header;

pub fn accuracy(dir: &Workdir) -> Result<()> {
    planted_schedules(dir);
    print_header("Program | Result");
    steady_beside_rivals(dir);
    conjugate_gradient(dir)?;
    dir.run(&format!("palpatine record -- {}", hpcc(dir, 2000)));
    let sections = dir.read("hpccoutf.txt").matches("Begin of").count();
    println!("| HPCC, {sections} sections | {} phases |", dir.phases("").names().len());
    Ok(())
}

fn planted_schedules(dir: &Workdir) {
    dir.compile("schedule");
    print_header(
        "Planted schedule | Hz | Time labelled correctly | Worst boundary, ms | Extra phases",
    );
    for (title, schedule, hertz) in [
        ("40 segments of 150 ms", "a150 b150 c150 d150 b150 a150 d150 c150 ".repeat(5), 999),
        ("150 ms to 2 min", "a150 b120000 c150 b3000 a400 d10000 a150 c1000".into(), 999),
        ("2 s to 10 s", "a2000 b10000 c2000 b3000 a4000 d5000".into(), 19),
    ] {
        let output = dir.run(&format!("palpatine record -F {hertz} -- ./schedule {schedule}"));
        let score = dir.phases("").score(&output.stdout);
        println!(
            "| {title} | {hertz} | {:.1}% | {:.0} | {} |",
            100.0 * score.correct,
            1e3 * score.worst_boundary,
            score.extra_phases
        );
    }
}

fn steady_beside_rivals(dir: &Workdir) {
    dir.compile("steady");
    let rivals: Vec<_> = (0..4).map(|_| dir.spawn("./steady 60 > /dev/null")).collect();
    dir.run("palpatine record -- ./steady 10");
    drop(rivals);
    println!("| Steady, beside four busy processes | {} phase |", dir.phases("").names().len());
}

/// How often the boundaries of `cg.py`'s three parts are found, and how much the runs differ.
fn conjugate_gradient(dir: &Workdir) -> Result<()> {
    const RUNS: usize = 10;
    let mut segment_counts = Vec::new();
    let mut runs_found = 0;
    for _ in 0..RUNS {
        let printed = dir.run("palpatine record -- /usr/bin/python3 $W/cg.py 5000 100").stdout;
        let [start_up_end, set_up_end, solve_end] = numbers(&printed)[..] else { bail!(printed) };
        let phases = dir.phases("");
        let segments = phases.segments();
        // The program's clock has another origin, but it ends only a moment before the recording.
        let offset = segments[segments.len() - 1].end - solve_end;
        let is_boundary = |time: f64| {
            segments[1..].iter().any(|segment| (segment.start - (time + offset)).abs() < 0.08)
        };
        if is_boundary(start_up_end) && is_boundary(set_up_end) {
            runs_found += 1;
        }
        segment_counts.push(segments.len() as f64);
    }
    let mean = segment_counts.iter().sum::<f64>() / RUNS as f64;
    let deviation = (sum_of_squares(&segment_counts) / (RUNS - 1) as f64).sqrt();
    println!(
        "| NumPy conjugate gradient, {RUNS} runs | start-up, set-up and solve in {runs_found}; \
        {mean} segments, varying by {:.1}% |",
        100.0 * deviation / mean
    );
    Ok(())
}

pub fn long_runs(dir: &Workdir) -> Result<()> {
    dir.compile("steady");
    dir.compile("schedule");
    print_header(
        "Five minutes of | Samples, as a share of a fixed 999 Hz | \
        Largest gap in the top ten's shares | MB a busy core-hour",
    );
    let cycle = "a150 b250 ".repeat(750);
    for (title, process, workload) in [
        ("GROMACS", "gmx", format!("{} -maxh 0.084", gromacs(dir, 10_000_000))),
        ("ten functions", "steady", "./steady 300".into()),
        ("a cycle of 150 and 250 ms", "schedule", format!("./schedule {cycle}")),
    ] {
        // The inner recording watches the same run at a fixed rate.
        dir.run(&format!(
            "palpatine record -o adaptive -- palpatine record -F 999 -o fixed -- {workload}"
        ));
        let adaptive = dir.report(&format!("adaptive --where process={process}"));
        let fixed = dir.report(&format!("fixed --where process={process}"));
        let mut largest_gap = 0f64;
        for function in fixed.names().iter().take(10) {
            let gap = self_share(&adaptive, function) - self_share(&fixed, function);
            largest_gap = largest_gap.max(gap.abs());
        }
        let megabytes = dir.path("adaptive").metadata()?.len() as f64 / 1e6;
        let core_hours = adaptive.figure("counters>task-clock") / 3600e9;
        println!(
            "| {title} | {:.1}% | {:.2} points | {:.2} |",
            100.0 * adaptive.figure("samples") / fixed.figure("samples"),
            100.0 * largest_gap,
            megabytes / core_hours
        );
    }
    Ok(())
}

fn self_share(report: &Report, function: &str) -> f64 {
    report.self_cost(function, "cpu-clock") / report.figure("events>cpu-clock")
}
