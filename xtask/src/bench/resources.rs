//! What `--memory` and `--io` cost, beside heaptrack and strace.

use std::process::Stdio;
use std::time::Duration;

use anyhow::Result;
use aya::programs::loaded_programs;
use aya::sys::{Stats, enable_stats};
use palpatine_tests::Workdir;
use palpatine_tests::simulations::lammps;

use super::{interleaved, lowest, median, print_header};
use crate::debian;

/// Each tool's name, and what goes before the command that it profiles.
const TOOLS: [(&str, &str); 6] = [
    ("None", ""),
    ("palpatine", "palpatine record -q --"),
    ("palpatine --memory", "palpatine record -q --memory --"),
    ("palpatine --io", "palpatine record -q --io --"),
    ("heaptrack", "heaptrack -o heap"),
    ("strace -c", "strace -f -c -o trace"),
];
/// The modes of `exerciser.c`.
const EXERCISES: [&str; 3] = ["faults", "writes", "calls"];
/// The kernel programs that only `--memory` and `--io` have, by the starts of their names.
const HOOKS: [&str; 6] =
    ["on_resident", "on_new_page", "after_fault", "on_mapping", "on_call", "on_transfer"];

pub fn run(dir: &Workdir) -> Result<()> {
    debian::install("heaptrack strace");
    dir.compile("exerciser");
    exercises(dir)?;
    simulation(dir)
}

/// Runs each exercise after `prefix`, and returns its nanoseconds.
fn exercise(dir: &Workdir, prefix: &str) -> Result<Vec<f64>> {
    let time = |mode| {
        let script = format!("taskset -c 0 {prefix} ./exerciser {mode} | grep -x '[0-9.]*'");
        Ok(dir.run(&script).stdout.trim().parse()?)
    };
    EXERCISES.into_iter().map(time).collect()
}

fn as_bystander(dir: &Workdir, prefix: &str) -> Result<Vec<f64>> {
    dir.write("idle", ": > begun; until test -e over; do sleep 0.2; done");
    dir.run("rm -f begun over");
    let mut tool = dir.command(&format!("timeout 60 {prefix} /bin/sh idle"));
    let mut tool = tool.stdout(Stdio::null()).stderr(Stdio::null()).spawn()?;
    dir.wait_for("test -e begun");
    let times = exercise(dir, "");
    dir.write("over", "");
    tool.wait()?;
    times
}

fn exercises(dir: &Workdir) -> Result<()> {
    let results = interleaved(3, &TOOLS, |(_, prefix)| {
        Ok([exercise(dir, prefix)?, as_bystander(dir, prefix)?].concat())
    })?;
    // Noise only lengthens them, so the lowest round is the truest.
    let lowest_in =
        |rounds: &[Vec<f64>], column: usize| lowest(rounds.iter().map(|round| round[column]));
    print_header(
        "Tool | Page fault | `write` | `getppid` | Bystander's fault | Its `write` | Its `getppid`",
    );
    for ((name, _), rounds) in TOOLS.iter().zip(&results) {
        let cell = |column| {
            let time = lowest_in(rounds, column);
            format!("{time:.0} ns ({:.2})", time / lowest_in(&results[0], column))
        };
        let cells: Vec<String> = (0..2 * EXERCISES.len()).map(cell).collect();
        println!("| {name} | {} |", cells.join(" | "));
    }
    Ok(())
}

/// The seconds that the [`HOOKS`] which are loaded have run so far.
fn seconds_in_hooks() -> f64 {
    let is_hook = |name: &str| HOOKS.iter().any(|hook| name.starts_with(hook));
    let all = loaded_programs().flatten();
    let hooks = all.filter(|program| program.name_as_str().is_some_and(is_hook));
    hooks.map(|program| program.run_time()).sum::<Duration>().as_secs_f64()
}

/// LAMMPS's wall time varies by more than the cost, so the kernel's own clock for the hooks is read too.
fn simulation(dir: &Workdir) -> Result<()> {
    let _statistics = enable_stats(Stats::RunTime)?;
    let command = lammps(dir, 300);
    dir.run("sed -i 's/^run/dump 1 all atom 50 melt.dump\\n&/' in.melt300");
    let timed = format!("/usr/bin/time -f %e -o wall {command} > /dev/null");
    dir.write("job", format!("{timed}; : > ended; until test -e read; do sleep 0.1; done"));
    let results = interleaved(5, &TOOLS[..4], |(_, prefix)| {
        dir.run("rm -f ended read");
        let mut tool = dir.command(&format!("{prefix} sh job")).spawn()?;
        dir.wait_for("until test -e ended; do sleep 0.5; done");
        let in_hooks = seconds_in_hooks();
        dir.write("read", "");
        tool.wait()?;
        Ok((dir.read("wall").trim().parse::<f64>()?, in_hooks))
    })?;
    print_header("Tool | LAMMPS's wall time, s | Ratio | Share in the hooks");
    for ((name, _), rounds) in TOOLS.iter().zip(&results) {
        let ratios = rounds.iter().zip(&results[0]).map(|(with, alone)| with.0 / alone.0);
        println!(
            "| {name} | {:.2} | {:.3} | {:.2}% |",
            median(rounds.iter().map(|(wall, _)| *wall)),
            median(ratios),
            median(rounds.iter().map(|(wall, in_hooks)| 100.0 * in_hooks / wall))
        );
    }
    Ok(())
}
