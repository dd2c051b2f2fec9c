//! `stat`, against perf and the kernel's own counts.

use palpatine_tests::paths::outside_data;
use palpatine_tests::{
    Json, NEW_PID_NAMESPACE, Need, Report, Workdir, assert_near, needs, numbers, unstalled,
};
use serde_json::json;

use crate::counting::MANY_STACKS;

/// Runs `stat` once, and returns its JSON.
fn stat(dir: &Workdir, arguments: &str) -> Report {
    dir.run(&format!("palpatine stat --format json -o counts {arguments}"));
    read_report(dir, "counts")
}

fn read_report(dir: &Workdir, file: &str) -> Report {
    Report { json: serde_json::from_str(&dir.read(file)).unwrap() }
}

#[test]
fn totals_agree_with_perf_stat() {
    needs!(PerfEvents, Program("perf"));
    let dir = Workdir::new();
    dir.compile("faults");
    // perf runs inside palpatine, so it counts the same run less itself.
    let perf = "perf stat -x, -o theirs -e task-clock,page-faults ./faults";
    let ours = unstalled(|| stat(&dir, &format!("-- {perf}")));
    let theirs = dir.run("cut -d, -f1 theirs | tail -2").stdout;
    let [cpu_ms, faults] = numbers(&theirs)[..] else { panic!("{theirs}") };
    assert_near(ours.figure("counters>task-clock") / (cpu_ms * 1e6), 1.01, 0.02);
    assert_near(ours.figure("counters>page-faults") / faults, 1.01, 0.02);
}

#[test]
fn an_event_in_two_groups_is_not_added_up() {
    needs!(PerfEvents);
    let dir = Workdir::new();
    dir.compile("many_stacks");
    let arguments = "-e '{task-clock,page-faults},{page-faults,cs}' --passes \
        --metric 'per_ms=1e6 * page-faults / task-clock' -- ./many_stacks";
    let counts = unstalled(|| stat(&dir, arguments));
    let faults = counts.figure("counters>page-faults");
    assert_near(faults, MANY_STACKS + 100.0, 100.0);
    let per_ms = 1e6 * faults / counts.figure("counters>task-clock");
    assert_near(counts.figure("metrics>per_ms"), per_ms, 1e-6);
    dir.assert_fails(
        "palpatine stat --metric x=page-faults-1 -- touch started",
        1,
        "a minus sign needs spaces",
    );
    assert!(!dir.path("started").exists());
}

#[test]
fn repeated_runs_give_a_mean_and_a_spread() {
    needs!(PerfEvents);
    let dir = Workdir::new();
    dir.compile("split");
    let counts = unstalled(|| {
        // Each run adds a line to this file, so the runs take 100, 200 and 300 ms.
        dir.write("runs", "");
        stat(&dir, "-r 3 -- sh -c 'echo >> runs; exec ./split $(wc -l < runs)00'")
    });
    assert_near(counts.figure("counters>task-clock"), 2.05e8, 1.5e7);
    assert_near(counts.figure("stddev>counters>task-clock"), 1e8, 1e7);

    let failing = dir.try_run("palpatine stat -r 2 -- sh -c 'echo out; exit 5'");
    assert_eq!(failing.status.code(), Some(5), "{}", failing.stderr);
    assert_eq!(failing.stdout, "out\nout\n");
    assert!(failing.stderr.contains("2 runs"), "{}", failing.stderr);
}

#[test]
fn intervals_go_down_to_a_millisecond_and_can_be_read_again() {
    needs!(PerfEvents);
    let dir = Workdir::new();
    dir.compile("split");
    let counts = unstalled(|| stat(&dir, "-I 1ms -- ./split 500"));
    let intervals = counts.json["intervals"].list();
    assert!(intervals.len() > 200, "{}", intervals.len());
    let sum: f64 =
        intervals.iter().map(|interval| interval["counters"]["task-clock"].number()).sum();
    assert_eq!(sum, counts.figure("counters>task-clock"));
    for file in ["saved.plp", "saved.csv"] {
        dir.run_unstalled(&format!(
            "palpatine stat -I 20ms -e task-clock -o {file} -- sh -c 'sleep 0.6; ./split 600'"
        ));
        assert_near(dir.report(file).figure("counters>task-clock"), 6e8, 4e7);
        let phases = dir.phases(file);
        assert!(phases.segments().iter().any(|segment| (segment.start - 0.6).abs() < 0.1));
    }
    assert!(dir.run("palpatine stat -I 100ms -- sleep 0.45").stderr.contains("time s"));
}

#[test]
fn a_running_process_and_a_whole_namespace_are_counted() {
    needs!(Bpf, Namespaces);
    let dir = Workdir::new();
    dir.compile("split");
    dir.run_unstalled("./split 900 & palpatine stat -o counts.json -p $!");
    assert_near(read_report(&dir, "counts.json").figure("counters>task-clock"), 8e8, 1.2e8);

    dir.compile("many_stacks");
    let inside = "palpatine stat -a -I 100ms -e page-faults -o all.plp &
        until ls -l /proc/$!/fd | grep -q perf_event; do kill -0 $! || exit; sleep 0.3; done
        sleep 1; ./many_stacks
        kill $!; wait $!";
    dir.run(&format!("{NEW_PID_NAMESPACE} sh -c '{inside}'"));
    assert_near(dir.report("all.plp").figure("counters>page-faults"), MANY_STACKS + 1500.0, 1500.0);
}

#[test]
fn the_list_and_a_vendors_file_name_events() {
    const SKYLAKE: &str = "pmu-events/intel/SKX/events/skylakex_core.json";
    needs!(PerfEvents, OutsideData(SKYLAKE));
    let dir = Workdir::new();
    assert!(dir.run("palpatine stat --list").stdout.contains("page-faults"));
    dir.assert_fails("palpatine stat -e baclears.any -- true", 1, "unknown event");
    let file = outside_data(SKYLAKE);
    let known = dir.run(&format!("palpatine stat --event-file {file} -e cs,BACLEARS.ANY -- true"));
    assert!(known.stderr.contains("BACLEARS.ANY"));
    dir.write("none", "[]\n");
    dir.assert_fails("palpatine stat --event-file none -- true", 1, "lists no core events");
    if Need::HardwarePmu.probe().is_err() {
        dir.assert_fails("palpatine stat --topdown -- true", 1, "needs a hardware PMU");
    }
}

#[test]
fn top_down_is_given_for_each_phase_of_a_trace_and_leads_to_advice() {
    let dir = Workdir::new();
    let mut trace = String::new();
    for second in 1..=60 {
        for (event, while_computing, while_stalled) in [
            ("cycles", 1000, 1000),
            ("instructions", 2000, 400),
            ("topdown-retiring", 700, 100),
            ("topdown-bad-spec", 50, 50),
            ("topdown-fe-bound", 50, 50),
            ("topdown-be-bound", 200, 800),
            ("topdown-mem-bound", 100, 700),
        ] {
            let count = if second <= 20 { while_computing } else { while_stalled };
            trace += &format!("{second}.000000000,{count},,{event},1000,100.00,,\n");
        }
    }
    dir.write("trace", trace);
    let phases = dir.phases("trace");
    let memory_bound: Vec<f64> =
        phases.phases().iter().map(|phase| phase["metrics"]["memory_bound"].number()).collect();
    assert_eq!(memory_bound, [0.1, 0.7]);
    assert_eq!(dir.report("trace --phase 2").findings()[0]["kind"], "memory_bound");
    assert_eq!(*dir.report("'trace?phase=1'").findings(), json!([]));
    assert!(dir.run("palpatine report trace").stdout.contains("20-40%"));
}
