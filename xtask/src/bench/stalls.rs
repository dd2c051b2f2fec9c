//! What sampling costs the sampled program.

use std::process::Stdio;

use anyhow::Result;

use super::profilers::{PALPATINE, PALPATINE_NO_LOOPS, PALPATINE_USER, PERF, PERF_DWARF, Profiler};
use super::{Testbed, interleaved, lowest, median, print_header};

pub fn stall(testbed: &Testbed) -> Result<()> {
    // With frame pointers, perf and bpftrace walk the same 24 frames.
    testbed.dir.compile_with("stall", "-fno-omit-frame-pointer");
    let profilers =
        [PERF, PALPATINE, PALPATINE_NO_LOOPS, PALPATINE_USER, PERF_DWARF, Profiler::Bpftrace];
    let results = interleaved(5, &profilers, |profiler| {
        testbed.dir.run(&testbed.script(profiler, 9999, "taskset -c 0 ./stall"));
        testbed.printed_number()
    })?;
    // Noise only lengthens a stall, so the lowest round is the truest.
    let stalls: Vec<f64> = results.into_iter().map(lowest).collect();
    let perf_ns = stalls[0];
    print_header("Tool | Stall of a sample, µs | Ratio");
    for (profiler, stall_ns) in profilers.iter().zip(stalls) {
        println!("| {} | {:.1} | {:.2} |", profiler.name(), stall_ns / 1e3, stall_ns / perf_ns);
    }
    Ok(())
}

/// The nanoseconds that two processes take to pass a byte to and fro.
struct RoundTrip {
    /// While the profiler records them.
    as_target: f64,
    /// While the profiler records something else.
    as_bystander: f64,
}

fn round_trip(testbed: &Testbed, profiler: Profiler) -> Result<RoundTrip> {
    const PAIR: &str = "taskset -c 0 ./ping_pong 500";
    const IDLE: &str = "timeout 60 sh -c 'until test -e over; do sleep 0.1; done'";
    let dir = &testbed.dir;
    dir.run(&testbed.script(profiler, 999, PAIR));
    let as_target = testbed.printed_number()?;

    let script = testbed.script(profiler, 999, IDLE);
    let mut recorder = dir.command(&script).stderr(Stdio::null()).spawn()?;
    dir.wait_for("test -e begun");
    let printed = dir.run(&format!("{PAIR}; : > over")).stdout;
    recorder.wait()?;
    Ok(RoundTrip { as_target, as_bystander: printed.trim().parse()? })
}

pub fn switches(testbed: &Testbed) -> Result<()> {
    testbed.dir.compile("ping_pong");
    let profilers = [
        Profiler::None,
        PERF,
        PALPATINE,
        Profiler::Palpatine("--count cpu-migrations"),
        Profiler::Palpatine("--off-cpu"),
        PALPATINE_USER,
        Profiler::Palpatine("--unwind user --off-cpu"),
    ];
    let results = interleaved(15, &profilers, |profiler| round_trip(testbed, profiler))?;
    let unprofiled = &results[0];
    print_header("Tool | Slowdown as the target | As a bystander");
    for (profiler, rounds) in profilers.iter().zip(&results).skip(1) {
        let percent_slower = |time: fn(&RoundTrip) -> f64| {
            let ratios =
                rounds.iter().zip(unprofiled).map(|(with, alone)| time(with) / time(alone));
            100.0 * (median(ratios) - 1.0)
        };
        println!(
            "| {} | {:.1}% | {:.1}% |",
            profiler.name(),
            percent_slower(|trip| trip.as_target),
            percent_slower(|trip| trip.as_bystander)
        );
    }
    Ok(())
}
