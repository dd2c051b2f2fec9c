//! Phases of recordings, and what they save on long runs.

use std::process::Stdio;

use anyhow::Result;
use nix::sys::signal::Signal;
use palpatine_tests::simulations::{gromacs, hpcc};
use palpatine_tests::{Report, stop};

use super::header;
use super::tools::Rig;

pub fn accuracy(rig: &Rig) -> Result<()> {
    let bench = rig.bench.build("schedule", "").build("steady", "");
    header("Planted schedule | Hz | Time labelled correctly | Worst boundary, ms | Extra phases");
    for (title, schedule, rate) in [
        ("40 segments of 150 ms", "a150 b150 c150 d150 b150 a150 d150 c150 ".repeat(5), 999),
        ("150 ms to 2 min", "a150 b120000 c150 b3000 a400 d10000 a150 c1000".into(), 999),
        ("2 s to 10 s", "a2000 b10000 c2000 b3000 a4000 d5000".into(), 19),
    ] {
        let planted =
            bench.run(&format!("palpatine record -F {rate} -- ./schedule {schedule}")).out;
        let score = bench.phases("").score(&planted);
        println!(
            "| {title} | {rate} | {:.1}% | {:.0} | {} |",
            100.0 * score.correct,
            1e3 * score.worst_boundary,
            score.extra_phases
        );
    }

    header("Program | Result");
    let rivals: Vec<_> = (0..4)
        .map(|_| bench.command("exec ./steady 60").stdout(Stdio::null()).spawn())
        .collect::<Result<_, _>>()?;
    bench.run("palpatine record -- ./steady 10");
    rivals.into_iter().for_each(|rival| _ = stop(rival, Signal::SIGKILL));
    println!("| Steady, beside four busy processes | {} phase |", bench.phases("").names().len());

    let (mut counts, mut found) = (Vec::new(), 0);
    for _ in 0..10 {
        let ends = bench.run("palpatine record -- /usr/bin/python3 $W/cg.py 5000 100").out;
        let (ends, phases) =
            (ends.split_whitespace().flat_map(str::parse).collect::<Vec<f64>>(), bench.phases(""));
        let segments = phases.segments();
        // The program knows its start only from its end, which is a moment before the recording's.
        let offset = segments[segments.len() - 1].1 - ends[2];
        found += usize::from(ends[..2].iter().all(|end| {
            segments[1..].iter().any(|segment| (segment.0 - end - offset).abs() < 0.08)
        }));
        counts.push(segments.len() as f64);
    }
    let mean = counts.iter().sum::<f64>() / 10.0;
    let variation =
        (counts.iter().map(|count| (count - mean).powi(2)).sum::<f64>() / 9.0).sqrt() / mean;
    println!(
        "| NumPy conjugate gradient, 10 runs | start-up, set-up and solve in {found}; {mean} segments, varying by {:.1}% |",
        100.0 * variation
    );
    bench.run(&format!("palpatine record -- {}", hpcc(bench, 2000)));
    let sections = bench.run("grep -c 'Begin of' hpccoutf.txt").out;
    println!("| HPCC, {} sections | {} phases |", sections.trim(), bench.phases("").names().len());
    Ok(())
}

pub fn long_runs(rig: &Rig) -> Result<()> {
    let bench = rig.bench.build("steady", "").build("schedule", "");
    header(
        "Five minutes of | Samples, as a share of a fixed 999 Hz | Largest gap in the top ten's shares | MB a busy core-hour",
    );
    for (title, workload) in [
        ("GROMACS", format!("{} -maxh 0.084", gromacs(bench, 10_000_000))),
        ("ten functions", "./steady 300".into()),
        ("a cycle of 150 and 250 ms", format!("./schedule {}", "a150 b250 ".repeat(750))),
    ] {
        // The inner recording watches the same run at a fixed rate.
        bench.run(&format!(
            "palpatine record -o paced -- palpatine record -F 999 -o fixed -- {workload}"
        ));
        let [paced, fixed] = ["paced", "fixed"].map(|file| {
            bench.report(&format!(
                "{file} --where process={}",
                workload.trim_start_matches("./").split(' ').next().unwrap_or_default()
            ))
        });
        let share = |report: &Report, name: &str| {
            report.cost(name, "self", "cpu-clock") / report.figure("events>cpu-clock")
        };
        let gap = fixed
            .names()
            .iter()
            .take(10)
            .map(|name| (share(&paced, name) - share(&fixed, name)).abs())
            .fold(0.0, f64::max);
        let rate = bench.path("paced").metadata()?.len() as f64
            / 1e6
            / (paced.figure("counters>task-clock") / 3600e9);
        println!(
            "| {title} | {:.1}% | {:.2} points | {rate:.2} |",
            100.0 * paced.figure("samples") / fixed.figure("samples"),
            100.0 * gap
        );
    }
    Ok(())
}
