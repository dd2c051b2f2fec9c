//! What the frames of Java, JavaScript, Ruby, PHP and Perl cost.

use anyhow::Result;
use nix::sys::signal::Signal;
use palpatine_tests::Workdir;

use super::profilers::PALPATINE;
use super::{Testbed, agent, interleaved, lowest, print_header};
use crate::debian;

/// Each language, and the command of its workload for the benchmark.
const LOADS: [(&str, &str); 5] = [
    ("Java", "java Load"),
    ("JavaScript", "node load.js"),
    ("Ruby", "ruby load.rb"),
    ("PHP", "php load.php"),
    ("Perl", "perl load.pl"),
];

fn prepare(dir: &Workdir) {
    debian::install("default-jdk-headless ruby php-cli");
    dir.run("cp $W/runtimes/* .; javac Load.java Mixed.java");
}

/// The stall of a sample 24 frames deep in each language, beside that in C.
pub fn stalls(testbed: &Testbed) -> Result<()> {
    prepare(&testbed.dir);
    testbed.dir.compile("stall");
    let cases = [&[("C", "./stall")][..], &LOADS].concat();
    let results = interleaved(5, &cases, |(_, command)| {
        // The workload is a script, so its words are passed on to get the walker loaded in time.
        let script = testbed.script(PALPATINE, 9999, &format!("taskset -c 0 {command} stall"));
        testbed.dir.run(&format!("{script} {command}"));
        testbed.printed_number()
    })?;
    // Noise only lengthens a stall, so the lowest round is the truest.
    let stalls: Vec<f64> = results.into_iter().map(lowest).collect();
    let c_ns = stalls[0];
    print_header("Language | Stall of a sample, µs | Ratio");
    for ((language, _), stall_ns) in cases.iter().zip(stalls) {
        println!("| {language} | {:.1} | {:.2} |", stall_ns / 1e3, stall_ns / c_ns);
    }
    Ok(())
}

/// The agent with its defaults, while all five compile new code all the time.
pub fn long_run(dir: &Workdir) -> Result<()> {
    prepare(dir);
    let workload: Vec<String> =
        LOADS.iter().map(|(_, command)| format!("{command} churn &")).collect();
    let agent = dir.start_agent("store", "", &(workload.join("\n") + "\nwait"));
    agent::watch(&agent)?;
    agent.stop(Signal::SIGTERM);

    let folded = dir.folded("store");
    let is_unnamed = |stack: &str| {
        LOADS.iter().any(|(name, _)| stack.contains(&format!("[{}]", name.to_lowercase())))
    };
    println!(
        "\n{:.2}% of its stacks are complete, and {:.2}% have a frame without a name.",
        100.0 * dir.report("store").figure("complete_stacks"),
        100.0 * folded.share(is_unnamed)
    );
    Ok(())
}
