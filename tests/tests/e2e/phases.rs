//! Phases of real recordings and of real counter traces.

use std::time::Duration;

use nix::sys::signal::Signal;
use palpatine_tests::paths::outside_data;
use palpatine_tests::simulations::hpcc;
use palpatine_tests::{
    Json, NEW_PID_NAMESPACE, Phases, Workdir, assert_near, needs, real_or_emulated, variance,
};
use serde_json::json;

use crate::Mode;
use crate::counting::MANY_STACKS;
use crate::targets::AWAIT_RECORDING;

/// Asserts that the phases match what `schedule` printed, for more than this share of the time.
#[track_caller]
fn assert_schedule_found(phases: &Phases, planted: &str, least_correct: f64) {
    let score = phases.score(planted);
    assert!(score.correct > least_correct, "{score:?}: {}", phases.json);
    assert!(score.worst_boundary < 0.05, "{score:?}: {}", phases.json);
    assert_eq!(score.extra_phases, 0, "{}", phases.json);
}

crate::in_both_modes!(a_planted_schedule_comes_back, the_rate_follows_the_phases);

fn a_planted_schedule_comes_back(mode: Mode) {
    let dir = Workdir::new();
    dir.compile("schedule");
    let output = dir.run_unstalled(&format!(
        "palpatine record {mode} -- ./schedule a600 b150 a900 c400 b700 a150 c500"
    ));
    let phases = dir.phases("");
    assert_schedule_found(&phases, &output.stdout, 0.95);
    assert!(output.stderr.contains("phase_b"));
    assert!(dir.run("palpatine report").stdout.contains("phase_b"));

    let second = dir.report("--phase 2");
    assert!(second.share("phase_b") > 0.95);
    assert_near(second.figure("duration_s"), 0.85, 0.06);
    assert_eq!(
        second.figure("counters>task-clock"),
        phases.phases()[1]["counters"]["task-clock"].number()
    );
    dir.folded("--phase 3 --from 2s").assert_holds(&["main;phase_c;leaf"], 0.95);
    dir.assert_fails("palpatine report --phase 4", 1, "there is no phase 4");
    dir.assert_fails("palpatine phases --signal nonsense", 1, "choose --signal from: task-clock");
}

/// The rate falls in a long phase and rises at the next, and weights stay right through both
/// changes.
fn the_rate_follows_the_phases(mode: Mode) {
    let dir = Workdir::new();
    dir.compile("schedule");
    // The second program is a new `exec` while the rate is low.
    dir.record(&format!("{mode} -- sh -c './schedule a21000; exec ./schedule b4000'"));
    // The tolerances are how far a rate is varied.
    for (window, hertz, tolerance) in [
        ("--to 14s", 999.0, 13.0),
        ("--from 17s --to 21s", 99.9, 7.5),
        ("--from 23.5s", 999.0, 13.0),
        ("", 750.0, 150.0),
    ] {
        let report = dir.report(window);
        let sampled_ns = report.figure("events>cpu-clock");
        assert_near(sampled_ns / report.figure("counters>task-clock"), 1.0, 0.15);
        assert_near(report.figure("samples") / sampled_ns * 1e9, hertz, tolerance);
    }
    assert_eq!(dir.phases("").names(), ["phase_a", "phase_b"]);
}

#[test]
fn a_long_recording_is_merged_and_keeps_its_totals_and_boundaries() {
    const MOST_BYTES_AN_HOUR: u64 = 2_000_000;
    needs!(PerfEvents);
    let dir = Workdir::new();
    dir.compile("schedule");
    let output = dir.run("palpatine record -F 999 -- ./schedule a20000 b150 a15000 c300 b26000");
    let report = dir.report("");
    report.assert_complete(0.99);
    let sampled_ns = report.figure("events>cpu-clock");
    assert_near(sampled_ns / report.figure("counters>task-clock"), 1.0, 0.05);
    assert_schedule_found(&dir.phases(""), &output.stdout, 0.99);
    assert!(dir.path("palpatine.plp").metadata().unwrap().len() < MOST_BYTES_AN_HOUR / 60);
    assert_eq!(dir.run("ls").stdout, "palpatine.plp\nschedule\n");
    dir.run("palpatine report");
}

#[test]
fn a_merged_recording_survives_kill_9() {
    needs!(PerfEvents, SlowTests);
    let dir = Workdir::new();
    dir.compile("steady");
    let program = dir.spawn("./steady 400");
    let recorder = dir.spawn(&format!("palpatine record -q -F 9999 -p {}", program.pid()));
    dir.wait_for("stat -c %i palpatine.plp > first-inode");
    std::thread::sleep(Duration::from_secs(150));
    recorder.stop(Signal::SIGKILL);
    program.stop(Signal::SIGKILL);
    // Merging writes a new file and renames it over the old one.
    dir.run("test $(stat -c %i palpatine.plp) != $(cat first-inode)");
    let report = dir.report("");
    assert!(report.figure("duration_s") > 149.0);
    assert_eq!(report.figure("lost"), 0.0);
    // The kernel's count is read just after its buffers are flipped, so the last one has a few samples that
    // only the next drain would have brought.
    let undrained = report.figure("reached") - report.figure("samples");
    assert!((0.0..500.0).contains(&undrained), "{}", report.summary());
    // On a busy machine the kernel has a share too, and only the parts' split is planted.
    let parts: f64 = (1..=10).map(|part| report.share(&format!("part{part}"))).sum();
    assert!(parts > 0.8, "{parts}");
    assert_near(report.share("part10") / parts, 10.0 / 55.0, 0.01);
}

#[test]
fn a_steady_program_is_one_phase_on_a_busy_machine() {
    needs!(PerfEvents);
    let dir = Workdir::new();
    dir.compile("steady");
    dir.run_unstalled(
        "for seconds in 1 2 3; do taskset -c 0 ./steady $seconds & done
        palpatine record -- taskset -c 0 ./steady 4
        wait",
    );
    assert_eq!(dir.phases("").segments().len(), 1);
}

#[test]
fn a_loop_is_one_line_and_its_phases_match_another_runs() {
    needs!(PerfEvents);
    let dir = Workdir::new();
    dir.compile("schedule");
    dir.run_unstalled("palpatine record -o other.plp -- ./schedule b300 d300 a300");
    dir.run_unstalled(&format!("palpatine record -- ./schedule c300 {}", "a250 b150 ".repeat(8)));
    let phases = dir.phases("--match other.plp");
    let [cycle] = phases.json["cycles"].list() else { panic!("{}", phases.json) };
    assert_eq!(cycle["phases"], json!([2, 3]));
    assert_eq!(cycle["repeats"], 8);
    assert_eq!(phases.segments().len(), 17);
    assert_near(cycle["period_s"].number(), 0.4, 0.02);
    let matches: Vec<_> =
        phases.phases().iter().map(|phase| phase["match"]["id"].as_u64()).collect();
    assert_eq!(matches, [None, Some(3), Some(1)]);
    let text = dir.run("palpatine phases").stdout;
    assert!(text.contains("cycle 2 > 3, 8 times"), "{text}");
    let of_phases = text.lines().take_while(|line| *line != "Time steps");
    assert!(of_phases.count() < 16, "{text}");
}

/// The names of the phases that a service went through, in order and without the idle ones.
fn busy_phases<'a>(phases: &'a Phases, service: &str) -> Vec<&'a str> {
    let mut names = Vec::new();
    for segment in phases.segments() {
        if segment.phase["group"] == service && segment.phase["name"] != "idle" {
            names.push(segment.phase["name"].text());
        }
    }
    names
}

#[test]
fn each_service_has_its_own_phases() {
    needs!(Bpf, Namespaces);
    let dir = Workdir::new();
    dir.compile("schedule");
    dir.compile("steady");
    let inside = format!(
        "palpatine record -a & recorder=$!
        {AWAIT_RECORDING}
        ./steady 2 & ./schedule a700 b700 a600; wait $!
        kill $recorder; wait $recorder"
    );
    dir.run_unstalled(&format!("rm -f palpatine.plp; {NEW_PID_NAMESPACE} sh -c '{inside}'"));
    assert_eq!(busy_phases(&dir.phases(""), "steady").len(), 1);
    assert_eq!(
        busy_phases(&dir.phases("--where service=schedule"), "schedule"),
        ["phase_a", "phase_b", "phase_a"]
    );
}

#[test]
fn hpccs_sections_are_separate_phases() {
    needs!(PerfEvents, Program("hpcc"));
    let dir = Workdir::new();
    dir.run(&format!("palpatine record -- {}", hpcc(&dir, real_or_emulated(2000, 700))));
    let phases = dir.phases("");
    // The two DGEMM sections and HPL have the same leaf, so only their callers tell them apart.
    let in_dgemm = phases.phases().iter().filter(|phase| {
        let hottest = phase["top_functions"][0]["name"].as_str().unwrap_or_default();
        hottest.contains("gemm") || hottest.contains("blas")
    });
    assert!(in_dgemm.count() >= 2, "{}", phases.json);
    assert!((6..=30).contains(&phases.names().len()), "{}", phases.json);
}

#[test]
fn perf_stats_own_output_is_read_in_each_style() {
    needs!(PerfEvents, Program("perf"));
    let dir = Workdir::new();
    dir.compile("many_stacks");
    for style in ["", "-x,", "-x';' -I 100", "-j", "-I 100", "-j -I 100", "-x, -r 2"] {
        let events = "task-clock,page-faults,cycles";
        dir.run(&format!("perf stat {style} -o counts -e {events} ./many_stacks"));
        let report = dir.report("counts");
        let counters = &report.summary()["counters"];
        // Without privileges, perf counts only user space and says so in the event's name.
        let faults = counters.get("page-faults").unwrap_or(&counters["page-faults:u"]);
        assert_near(faults.number(), MANY_STACKS + 100.0, 100.0);
    }
}

#[test]
fn spec_traces_have_few_phases_that_explain_their_ipc() {
    needs!(OutsideData("perf-stat"));
    let folder = outside_data("perf-stat");
    let dir = Workdir::new();
    for (trace, most_phases, least_explained) in [
        ("523.xalancbmk-ref-500ms", 8, 0.8),
        ("531.deepsjeng-train-100ms", 8, 0.8),
        ("508.namd-train-100ms", 8, 0.8),
        ("523.xalancbmk-train-100ms", 3, 0.0),
    ] {
        let path = format!("{folder}/westmere-{trace}.csv");
        let phases = dir.phases(&path);
        assert!(phases.names().len() <= most_phases, "{trace}: {:?}", phases.names());
        let intervals = variance::intervals(&std::fs::read_to_string(&path).unwrap());
        let explained = variance::explained_by_phases(&intervals, &phases);
        assert!(explained >= least_explained, "{trace}: {:?} explain {explained}", phases.names());
    }
    let whole_run = format!("{folder}/westmere-523.xalancbmk-indian-grouping.txt");
    assert_near(dir.report(&whole_run).figure("metrics>ipc"), 1.48, 0.005);
    dir.assert_fails(&format!("palpatine phases {whole_run}"), 1, "has no times");
    for other in ["hybrid-java-fp01.csv", "icelake-sp-percpu-tab.tsv"] {
        assert_near(dir.report(&format!("{folder}/{other}")).figure("metrics>ipc"), 1.15, 0.16);
    }
}
