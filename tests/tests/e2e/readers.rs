//! The exports in the programs that they are made for.

use palpatine_tests::paths::{NEW_GO, new_go, root, tools};
use palpatine_tests::{Cluster, Json, Report, Workdir, assert_near, needs, numbers};

use crate::page::PUPPETEER;

const EVENTS: [&str; 9] = [
    "cpu-clock",
    "off-cpu",
    "run-queue",
    "memory-growth",
    "memory-peak",
    "memory-kept",
    "io-read",
    "io-write",
    "io-time",
];

fn with_every_event() -> (Workdir, Report) {
    let dir = Workdir::new();
    for workload in ["transfers", "hoard", "split"] {
        dir.compile(workload);
    }
    let script = "./transfers; ./hoard malloc; ./split 500; sleep 0.3";
    let report = dir.record(&format!("--off-cpu --io --memory -- sh -c '{script}'"));
    (dir, report)
}

fn go(arguments: &str) -> String {
    format!("{} {arguments}", new_go())
}

#[test]
fn pprof_has_the_total_of_each_event() {
    needs!(SlowTests, Bpf, Program(NEW_GO));
    let (dir, report) = with_every_event();
    dir.run("palpatine export --format pprof -o all.pprof");
    for (index, event) in EVENTS.iter().enumerate() {
        let unit = if event.contains("memory") || ["io-read", "io-write"].contains(event) {
            "B"
        } else {
            "ns"
        };
        let top = go(&format!("tool pprof -top -sample_index {index} -unit {unit} all.pprof"));
        let total = dir.run(&format!("{top} | grep -oP 'of \\K[0-9]+(?={unit} total)'")).stdout;
        assert_eq!(numbers(&total), [report.figure(&format!("events>{event}"))], "{event}");
    }
}

#[test]
fn the_firefox_profiler_has_the_total_of_each_event() {
    needs!(SlowTests, Bpf, Program("readers"), Program("conda-node24"));
    let (dir, report) = with_every_event();
    let cli = format!(
        "PROFILER_CLI_SESSION_DIR=$PWD PROFILER_CLI_NO_SYMBOLICATE=1 \
            conda-node24 '{}/readers/node_modules/.bin/profiler-cli'",
        tools().display()
    );
    for event in EVENTS {
        let file = dir
            .run(&format!("palpatine export --format firefox -e {event} | tee firefox.json"))
            .json();
        let threads = file["threads"].list().len();
        let script = format!(
            "cli() {{ {cli} \"$@\"; }}
            cli load firefox.json >&2; trap 'cli stop >&2' EXIT
            for thread in $(seq 0 {}); do cli thread samples --json --thread t-$thread; done",
            threads - 1
        );
        let mut total = 0.0;
        for thread in serde_json::Deserializer::from_str(&dir.run(&script).stdout).into_iter() {
            let thread: serde_json::Value = thread.unwrap();
            let is_bytes = thread["weightType"] == "bytes";
            let unit = if is_bytes { 1.0 } else { 1e6 * file["meta"]["interval"].number() };
            total += unit * thread["categoryBreakdown"]["totalSamples"].number();
        }
        let expected = report.figure(&format!("events>{event}"));
        assert!((total / expected - 1.0).abs() < 0.02, "{event}: {total} for {expected}");
    }
}

#[test]
fn speedscope_has_the_total_of_each_event() {
    needs!(SlowTests, Bpf, Program("readers"), Program("chromium"), File(PUPPETEER));
    let (dir, _) = with_every_event();
    let page = tools().join("readers/node_modules/speedscope/dist/release/index.html");
    let driver = root().join("tests/browser/speedscope.mjs");
    for (event, format) in
        EVENTS.map(|event| (event, "pprof")).into_iter().chain([("io-write", "folded")])
    {
        dir.run(&format!("palpatine export --format {format} -e {event} -o export.{format}"));
        let rows = dir
            .run(&format!(
                "node '{}' total 'file://{}' export.{format}",
                driver.display(),
                page.display()
            ))
            .stdout;
        // The table has the functions that cost most by themselves.
        let row: Vec<&str> = rows.lines().nth(1).unwrap().split('\t').collect();
        let function = row[2].trim_end_matches("_[k]");
        let expected = dir.report(&format!("-e {event}")).total_cost(function, event);
        assert_near(speedscopes_amount(row[0]) / expected, 1.0, 0.01);
    }
}

/// The nanoseconds or the bytes in a text that starts as `1.48s (99%)` does.
fn speedscopes_amount(text: &str) -> f64 {
    let amount = text.split('(').next().unwrap().replace([',', ' '], "");
    let (number, unit) = amount.split_at(amount.find(char::is_alphabetic).unwrap_or(amount.len()));
    let units =
        [("", 1.0), ("µs", 1e3), ("ms", 1e6), ("s", 1e9), ("KB", 1024.0), ("MB", 1_048_576.0)];
    numbers(number)[0] * units.iter().find(|(name, _)| *name == unit).unwrap().1
}

#[test]
fn gos_compiler_optimizes_with_a_recording_and_with_a_fleets_profile() {
    needs!(SlowTests, Bpf, Namespaces, Program(NEW_GO), Program("clickhouse-server"));
    let dir = Workdir::new();
    let cluster = Cluster::new(&dir, 1);
    let fleet = cluster.url(0);
    dir.run(&format!(
        "cp $W/shapes.go .; {}; {}",
        go("build shapes.go"),
        go("build -ldflags=-s -o stripped shapes.go")
    ));
    dir.run("palpatine record -q -- ./shapes");
    dir.run(&format!("palpatine migrate {fleet}"));
    dir.run_agent("store", &format!("-F 499 --clickhouse {fleet}"), "./stripped");
    for source in ["palpatine.plp", &format!("{fleet} --where process=stripped")] {
        dir.run(&format!("palpatine export {source} --format pprof -o default.pgo"));
        let remarks =
            dir.run(&go("build -pgo default.pgo -gcflags=-m -o optimized shapes.go")).stderr;
        assert!(
            remarks.contains("PGO devirtualizing interface call one.area to (*square).area"),
            "{remarks}"
        );
        dir.run("./optimized");
    }
}
