//! What sampling costs the sampled program.

use std::process::Stdio;

use anyhow::Result;

use super::tools::{DWARF, KERNEL, PERF, Rig, Tool, USER};
use super::{header, interleaved, median};

pub fn stall(rig: &Rig) -> Result<()> {
    // With frame pointers, perf and bpftrace walk the same 24 frames.
    rig.bench.build("stall", "-fno-omit-frame-pointer");
    let tools = [PERF, KERNEL, USER, DWARF, Tool::Bpftrace];
    let stalls = interleaved(5, &tools, |tool| {
        rig.bench.run(&rig.script(*tool, 9999, "cpu-clock", "taskset -c 0 ./stall")?);
        rig.said()
    })?;
    let lowest: Vec<f64> =
        stalls.into_iter().map(|stalls| stalls.into_iter().fold(f64::MAX, f64::min)).collect();
    header("Tool | Stall of a sample, µs | Ratio");
    tools.iter().zip(&lowest).for_each(|(tool, stall)| {
        println!("| {} | {:.1} | {:.2} |", tool.name(), stall / 1e3, stall / lowest[0])
    });
    Ok(())
}

pub fn switches(rig: &Rig) -> Result<()> {
    const PAIR: &str = "taskset -c 0 ./ping_pong 500";
    let bench = rig.bench.build("ping_pong", "");
    let tools = [
        Tool::None,
        PERF,
        KERNEL,
        Tool::Palpatine("--count cpu-migrations"),
        Tool::Palpatine("--off-cpu"),
        USER,
        Tool::Palpatine("--unwind user --off-cpu"),
    ];
    let trips = interleaved(15, &tools, |tool| {
        bench.run(&rig.script(*tool, 999, "cpu-clock", PAIR)?);
        let as_target = rig.said()?;
        let idle = "timeout 60 sh -c 'until test -e over; do sleep 0.1; done'";
        let mut profiler = bench
            .command(&rig.script(*tool, 999, "cpu-clock", idle)?)
            .stderr(Stdio::null())
            .spawn()?;
        bench.wait_for("test -e begun");
        let as_bystander = bench.run(&format!("{PAIR}; : > over")).out.trim().parse::<f64>();
        profiler.wait()?;
        Ok([as_target, as_bystander?])
    })?;
    header("Tool | Slowdown as the target | As a bystander");
    for (tool, rounds) in tools.iter().zip(&trips).skip(1) {
        let slowdown = |role: usize| {
            median(
                rounds
                    .iter()
                    .zip(&trips[0])
                    .map(|(with, without)| 100.0 * (with[role] / without[role] - 1.0)),
            )
        };
        println!("| {} | {:.1}% | {:.1}% |", tool.name(), slowdown(0), slowdown(1));
    }
    Ok(())
}
