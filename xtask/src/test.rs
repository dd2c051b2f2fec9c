//! `cargo xtask test`: the unit tests, and then the end-to-end tests of the release binary.

use std::io::{self, BufRead, BufReader, Read, Write};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::Instant;

use anyhow::{Context, Result, ensure};
use palpatine_tests::paths::{binary, outside_data};
use serde_json::Value;

use crate::shell::{Run, cargo, root};
use crate::workspace::{self, DEVELOPMENT, PUBLIC_LIBRARY, Package};
use crate::{dist, skips, tools, vm};

/// End-to-end tests that mostly wait for a clock or a server. The harness runs one test for each
/// CPU, so these would leave CPUs idle: they run one at a time, beside all the others. A name that
/// matches no test only costs time.
const MOSTLY_WAITING: [&str; 5] = [
    "changes::a_new_tenth",
    "agent::the_store_is_read_and_thinned_while_it_runs",
    "faults::a_collector_stopped_for_30_s_counts_its_losses",
    "faults::a_jump_of_the_wall_clock_loses_nothing",
    "faults::the_agent_outlasts_a_full_a_read_only_and_a_vanished_store",
];

/// End-to-end tests that compare loops with the core's ceilings, time steps, or need two threads to
/// run at once, a collector that reacts at once, or a user's whole allowance of locked memory. They run first, with nothing beside them.
const ALONE: [&str; 16] = [
    "bounds::forgotten",
    "efficiency::",
    "files::a_rank",
    "files::many_places",
    "large_nodes::a_rank_that_changes",
    "large_nodes::a_rank_with_more_threads",
    "large_nodes::an_unbound_rank",
    "large_nodes::children_that_end",
    "locks::",
    "memory::steady_growth",
    "self_test::a_stripped",
    "loops::",
    "scales::the_tutorial_holds",
    "shares::no_rate",
    "starved::",
    "steps::",
];

/// A test that fails beside others may only have lost its CPU to them, so up to this many such tests
/// are judged by one more run, alone. Those of [`ALONE`] get no second run, and with `--all` none does.
const MOST_JUDGED_ALONE: usize = 5;

/// Large dependencies that only the unit tests' build has, and that it leaves unoptimized. The
/// first two are the tests' own. The binary's build of the others doesn't serve, because proptest
/// turns on features of `getrandom` and `num-traits` below them.
const NOT_SHARED_WITH_BINARY: [&str; 5] =
    ["proptest", "regex-syntax", "blazesym", "inferno", "yaxpeax-arm"];

/// What each example of the public library is run on.
const EXAMPLE_SOURCES: [&str; 2] = ["tests/fixtures/format-1.plp", "tests/fixtures/store-1"];

/// What the steps so far gave. A step that fails doesn't keep the later ones from running.
#[derive(Default)]
struct Results {
    failed_steps: Vec<String>,
    /// The standard error of all steps, where tests say that they were skipped.
    stderr: String,
    /// What the failed tests said.
    failures: String,
    /// The tests that failed beside others, and were run again alone.
    judged_alone: Vec<String>,
    /// What those said when they failed.
    first_failures: String,
}

pub fn run(all: bool) -> Result<()> {
    let start = Instant::now();
    tools::install_all();
    if all {
        tools::fetch_for_slow_tests();
    }
    let mut results = Results::default();
    let mut product = workspace::packages()?;
    product.retain(|package| !DEVELOPMENT.contains(&package.name.as_str()));
    unit_tests(&product, all, &mut results)?;
    examples(&product, &mut results)?;
    let unit_tests_done = start.elapsed().as_secs();
    // This comes after the unit tests, because they may leave an unoptimized binary in its place.
    let binary = binary();
    let built = start.elapsed().as_secs();
    end_to_end_tests(binary, all, &mut results)?;
    println!(
        "\nTools, dependencies and unit tests took {unit_tests_done} s, \
        the release binary {} s, and the end-to-end tests {} s.",
        built - unit_tests_done,
        start.elapsed().as_secs() - built
    );

    let skips = skips::check_on_host(&results.stderr);
    if !results.judged_alone.is_empty() {
        println!(
            "\nThese failed beside other tests, and were judged by a run alone:\n{}\n{}",
            results.judged_alone.join("\n"),
            results.first_failures
        );
    }
    // The end of a long log is what people read, and what CI systems keep.
    eprint!("{}", results.failures);
    ensure!(results.failed_steps.is_empty(), "these failed: {}", results.failed_steps.join(", "));
    skips?;
    if all {
        vm::x86_64::run()?;
        vm::arm64::run()?;
        dist::run()?;
    }
    Ok(())
}

/// A Cargo command that builds the product's crates as the dev profile would, unoptimized and with
/// all run-time checks, but on the release build of their dependencies. The end-to-end tests need
/// that build anyway, and a second one would take minutes.
fn cargo_on_release_dependencies(subcommand: &str, product: &[Package]) -> Command {
    let mut command = cargo(&format!("{subcommand} --release --locked"));
    let mut names = NOT_SHARED_WITH_BINARY.to_vec();
    for Package { name, .. } in product {
        command.args(["--package", name]);
        names.push(name);
    }
    for name in names {
        for setting in ["opt-level=0", "debug-assertions=true", "overflow-checks=true"] {
            command.args(["--config", &format!("profile.release.package.{name}.{setting}")]);
        }
    }
    command
}

/// Runs the unit tests and the doctests.
fn unit_tests(product: &[Package], with_slow: bool, results: &mut Results) -> Result<()> {
    let mut tests = cargo_on_release_dependencies("test --no-fail-fast", product);
    // The harness would hide a skip that a test announces with `eprintln`.
    tests.args(["--", "--nocapture"]).env("PALPATINE_DATA", outside_data(""));
    if with_slow {
        tests.env("PALPATINE_SLOW_TESTS", "1");
    }
    results.add("unit tests", run_step(tests)?);
    results.add("xtask's tests", run_step(cargo("test --locked --package xtask"))?);
    Ok(())
}

fn examples(product: &[Package], results: &mut Results) -> Result<()> {
    let library = product.iter().find(|package| package.name == PUBLIC_LIBRARY);
    for example in &library.context("the public library is missing")?.examples {
        let mut build = cargo_on_release_dependencies("build", product);
        let program = build_executable(build.args(["--example", example]))?;
        for source in EXAMPLE_SOURCES {
            let mut command = Command::new(&program);
            command.arg(root().join(source));
            results.add(&format!("the example {example} on {source}"), run_step(command)?);
        }
    }
    Ok(())
}

fn end_to_end_tests(binary: &Path, with_slow: bool, results: &mut Results) -> Result<()> {
    let program = build_end_to_end_tests()?;
    let harness = || {
        let mut command = Command::new(&program);
        command.env("PALPATINE", binary).env("RUST_BACKTRACE", "0");
        if with_slow {
            command.env("PALPATINE_SLOW_TESTS", "1");
        }
        command
    };
    let mut alone = harness();
    alone.args(ALONE).args(["--test-threads", "1"]);
    results.add("end-to-end tests that run alone", run_step(alone)?);

    let mut waiting = harness();
    waiting.args(MOSTLY_WAITING).args(["--test-threads", "1"]);
    let mut busy = harness();
    for name in MOSTLY_WAITING.into_iter().chain(ALONE) {
        busy.args(["--skip", name]);
    }
    // The waiting tests' output is held back, so that it doesn't mix with that of the others.
    let waiting = std::thread::spawn(move || waiting.output());
    let busy = run_step(busy)?;
    let waiting = waiting.join().expect("running a command doesn't panic")?;
    let waiting = Step {
        passed: waiting.status.success(),
        stdout: copy_lines(waiting.stdout.as_slice(), io::stdout())?,
        stderr: copy_lines(waiting.stderr.as_slice(), io::stderr())?,
    };
    for (name, mut step) in [("end-to-end tests", busy), ("end-to-end tests that wait", waiting)] {
        let failed = step.failed_tests();
        if !with_slow && (1..=MOST_JUDGED_ALONE).contains(&failed.len()) {
            let mut again = harness();
            again.args(&failed).args(["--exact", "--test-threads", "1"]);
            results.judged_alone.extend(failed);
            for line in step.failures().lines() {
                results.first_failures += &format!("{line:.300}\n");
            }
            results.stderr += &step.stderr;
            step = run_step(again)?;
        }
        results.add(name, step);
    }
    Ok(())
}

/// Returns the path of the program that holds the end-to-end tests.
pub fn build_end_to_end_tests() -> Result<PathBuf> {
    // With xtask among the packages, the dependencies have the features that they were built with.
    let packages = "--package xtask --package palpatine-tests";
    build_executable(&mut cargo(&format!("test --locked {packages} --test e2e --no-run")))
}

/// Runs a Cargo command that builds one program, and returns that program's path.
fn build_executable(cargo: &mut Command) -> Result<PathBuf> {
    let messages = cargo.args(["--message-format", "json-render-diagnostics"]).read()?;
    for line in messages.lines().rev() {
        let message: Value = serde_json::from_str(line)?;
        if let Some(path) = message["executable"].as_str() {
            return Ok(path.into());
        }
    }
    anyhow::bail!("{cargo:?} built no program")
}

struct Step {
    passed: bool,
    stdout: String,
    stderr: String,
}

impl Step {
    /// What the failed tests said, which the harness puts between two headings.
    fn failures(&self) -> &str {
        self.stdout.split("\nfailures:\n").nth(1).unwrap_or_default()
    }

    /// The names in the list that the harness ends with. It is empty if the harness crashed.
    fn failed_tests(&self) -> Vec<String> {
        let Some((_, end)) = self.stdout.rsplit_once("\nfailures:\n") else { return Vec::new() };
        end.lines().map_while(|line| line.strip_prefix("    ")).map(String::from).collect()
    }
}

/// Runs a command, and keeps a copy of its output while showing it.
fn run_step(mut command: Command) -> Result<Step> {
    let mut child = command.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn()?;
    let stdout = child.stdout.take().expect("it was piped");
    let stdout = std::thread::spawn(|| copy_lines(stdout, io::stdout()));
    let stderr = copy_lines(child.stderr.take().expect("it was piped"), io::stderr())?;
    let stdout = stdout.join().expect("copying doesn't panic")?;
    Ok(Step { passed: child.wait()?.success(), stdout, stderr })
}

/// Passes each line on as it comes, and returns them all.
fn copy_lines(from: impl Read, mut to: impl Write) -> io::Result<String> {
    let mut text = String::new();
    for line in BufReader::new(from).split(b'\n') {
        let line = String::from_utf8_lossy(&line?).into_owned() + "\n";
        to.write_all(line.as_bytes())?;
        text += &line;
    }
    Ok(text)
}

impl Results {
    fn add(&mut self, name: &str, step: Step) {
        if !step.passed {
            self.failed_steps.push(name.to_owned());
            self.failures += step.failures();
        }
        self.stderr += &step.stderr;
    }
}

#[cfg(test)]
mod tests {
    use super::Step;

    #[test]
    fn failed_tests_come_from_the_last_list() {
        let stdout = "test a::b ... FAILED\n\nfailures:\n\n---- a::b stdout ----\n    why\n\nfailures:\n    a::b\n    c\n\ntest result: FAILED.\n";
        let step =
            |stdout: &str| Step { passed: false, stdout: stdout.into(), stderr: String::new() };
        assert_eq!(step(stdout).failed_tests(), ["a::b", "c"]);
        assert!(step("test a::b ... ").failed_tests().is_empty());
    }
}
