//! Workloads with many distinct stacks, and with large libraries in a short run, beside the last release.

use anyhow::Result;
use nix::sys::signal::Signal;
use palpatine_tests::Workdir;

use super::procfs::{BpfUsage, status_bytes};
use super::profilers::{PALPATINE, Profiler};
use super::{Testbed, cost, interleaved, lowest, median, print_header};
use crate::released;

/// At this rate, `wanderer` gives about as many distinct stacks a second.
const HERTZ: u32 = 20_000;

/// Memory and time with many distinct stacks.
pub fn stacks(testbed: &Testbed) -> Result<()> {
    released::build()?;
    let dir = &testbed.dir;
    dir.compile("wanderer");
    print_header(
        "Tool | Samples | Lost | `record`: peak MB | `report`: s | MB | Of the last second: s | MB",
    );
    for (profiler, seconds) in [(Profiler::Released, 15), (PALPATINE, 15), (PALPATINE, 150)] {
        let script = testbed.script(profiler, HERTZ, &format!("./wanderer {seconds}000 20"));
        let recording = cost::measure(dir, &script)?;
        let program = profiler.program();
        let whole = cost::time(dir, &format!("{program} report output"));
        let part = cost::time(dir, &format!("{program} report output --from {}s", seconds - 1));
        let report = dir.report("output");
        println!(
            "| {} | {} | {} | {:.0} | {:.2} | {:.0} | {:.2} | {:.0} |",
            profiler.name(),
            report.figure("samples"),
            report.figure("lost"),
            recording.peak_mb,
            whole.seconds,
            whole.peak_mb,
            part.seconds,
            part.peak_mb
        );
    }
    thinning(dir)
}

/// An agent thins as many distinct stacks as 64 busy CPUs give it in ten minutes.
fn thinning(dir: &Workdir) -> Result<()> {
    const SAMPLES: u32 = 64 * 19 * 600;
    dir.run_agent(
        "store",
        &format!("-F {HERTZ}"),
        &format!("./wanderer {} 20", SAMPLES * 1000 / HERTZ),
    );
    let before = dir.report("store --where process=wanderer");
    // A file's name says when it is due. These names put all into one period, long ago.
    dir.run("cd store; for file in *.plp; do mv $file $(cut -d- -f1,2 <<< $file)-0-1-0.plp; done");

    print_header("Thinning | Samples | Peak MB | Samples kept");
    for profiler in [Profiler::Released, PALPATINE] {
        dir.run(&format!(
            "rm -rf copy bin; cp -a store copy; mkdir bin; ln -s $(command -v {}) bin/palpatine",
            profiler.program()
        ));
        dir.write("preparation", "PATH=$PWD/bin:$PATH");
        let agent = dir.start_agent("copy", "--window 1s --max-age 36000d", "true");
        dir.wait_for("! ls copy/*-0-1-0.plp");
        let peak = status_bytes(agent.pid(), "VmHWM") + BpfUsage::of(agent.pid()).bytes;
        agent.stop(Signal::SIGTERM);
        let kept = dir.report("copy --where process=wanderer").figure("samples");
        println!(
            "| {} | {} | {:.0} | {kept} |",
            profiler.name(),
            before.figure("samples"),
            peak / 1e6
        );
    }
    Ok(())
}

/// The complete stacks of one short compile.
pub fn compiles(testbed: &Testbed) -> Result<()> {
    const ROUNDS: usize = 9;
    released::build()?;
    let dir = &testbed.dir;
    dir.write(
        "short.rs",
        "use std::collections::*;
        pub fn count(text: &str) -> BTreeMap<usize, HashSet<String>> {
            let mut words: Vec<String> = text.split_whitespace().map(str::to_lowercase).collect();
            words.sort();
            let mut by_length = BTreeMap::<_, HashSet<_>>::new();
            words.into_iter().for_each(|word| _ = by_length.entry(word.len()).or_default().insert(word));
            by_length
        }",
    );
    dir.write("short.cpp", "#include <bits/stdc++.h>\nvoid sort(std::vector<std::string> &v) { std::sort(v.begin(), v.end()); }");
    print_header("Compiler | Tool | Wall s | Complete stacks | Least of nine");
    for (title, command) in [
        ("rustc", "rustc -O --crate-type lib --emit=obj short.rs"),
        ("clang", "clang++ -O2 -c short.cpp"),
    ] {
        let profilers = [Profiler::Released, PALPATINE];
        let results = interleaved(ROUNDS, &profilers, |profiler| {
            dir.run(&testbed.script(profiler, 999, command));
            Ok(dir.report("output"))
        })?;
        for (profiler, reports) in profilers.iter().zip(&results) {
            let complete = reports.iter().map(|report| 100.0 * report.figure("complete_stacks"));
            println!(
                "| {title} | {} | {:.1} | {:.1}% | {:.1}% |",
                profiler.name(),
                median(reports.iter().map(|report| report.figure("duration_s"))),
                median(complete.clone()),
                lowest(complete)
            );
        }
    }
    Ok(())
}
