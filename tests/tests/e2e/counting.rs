//! Samples and counters against planted amounts and the kernel's own.

use palpatine_tests::{Bench, assert_near, needs, unstalled};

crate::in_both_modes!(
    a_planted_split_comes_back,
    counters_match_the_kernels,
    page_faults_land_in_their_function,
    delay_and_duration_cut_the_run
);

fn a_planted_split_comes_back(mode: &str) {
    let bench = Bench::new();
    let report = bench.build("split", "").record(&format!("{mode} -- ./split 3000"));
    for (name, share) in [("sixty", 0.6), ("thirty", 0.3), ("ten", 0.1)] {
        assert_near(report.share(name), share, 0.03);
    }
    assert_near(report.ms("main"), 3000.0, 300.0);
    report.assert_complete(0.995);
}

fn counters_match_the_kernels(mode: &str) {
    needs!("root", "/sys/bus/event_source/devices/msr");
    let bench = Bench::new();
    bench.build("faults", "").build("split", "");
    let _rival = bench.daemon("taskset -c 0 ./split 60000");
    // The collector is there too: an emulator runs another busy CPU in the middle of a context switch.
    let ran =
        bench.timed(&format!("taskset -c 0 palpatine record {mode} --count msr/tsc/ -- ./faults"));
    let truth: Vec<f64> = ran.out.split_whitespace().map(|word| word.parse().unwrap()).collect();
    let report = bench.report("");
    let expected = [
        ("task-clock", truth[0]),
        ("page-faults", truth[1]),
        ("context-switches", truth[2]),
        ("msr/tsc/", truth[0] * truth[3]),
    ];
    for (counter, value) in expected {
        report.assert_counted(counter, value, 0.02);
    }
}

fn page_faults_land_in_their_function(mode: &str) {
    let bench = Bench::new();
    let report =
        bench.build("faults", "").record(&format!("{mode} -e page-faults,cpu-clock -- ./faults"));
    assert!(
        report.cost("faulting", "self", "page-faults")
            >= 0.95 * report.figure("events>page-faults")
    );
    assert_near(
        report.figure("events>page-faults") / report.figure("counters>page-faults"),
        1.0,
        0.1,
    );
    assert!(report.share("computing") > 0.25);
}

fn delay_and_duration_cut_the_run(mode: &str) {
    let bench = Bench::new();
    bench.build("split", "");
    let report =
        unstalled(|| bench.record(&format!("{mode} --delay 300ms -d 500ms -- ./split 1200")));
    assert_near(report.figure("duration_s"), 0.5, 0.1);
    assert!(report.figure("counters>task-clock") <= 1.02e9 * report.figure("duration_s"));
    assert!(report.ms("sixty") > 50.0 && report.ms("ten") == 0.0);
}

#[test]
fn a_hundred_thousand_stacks_stay_distinct() {
    needs!("BPF");
    let bench = Bench::new();
    let report = bench
        .build("many_stacks", "-fno-omit-frame-pointer")
        .record("-e page-faults -c 1 -- ./many_stacks");
    assert_eq!(report.figure("reached"), report.figure("samples") + report.figure("lost"));
    // Where the stack starts is random, so `touch` may also be the first on a new page of it.
    let faults = report.cost("touch", "self", "page-faults");
    assert!(faults <= 131_073.0 && faults + report.figure("lost") >= 131_072.0, "{faults}");
    let stacks = bench.folded("").0;
    let distinct =
        stacks.iter().filter(|(stack, weight)| stack.ends_with(";touch") && *weight == 1.0).count();
    assert!(distinct > 100_000, "{distinct}");
}

#[test]
fn full_maps_are_counted() {
    needs!("BPF");
    let bench = Bench::new();
    // The command stops the collector for as long as it runs.
    let script = "kill -STOP $PPID; ./many_stacks; kill -CONT $PPID";
    let ran = bench
        .build("many_stacks", "-fno-omit-frame-pointer")
        .run(&format!("palpatine record --unwind fp -e page-faults -c 1 -- sh -c '{script}'"));
    let report = bench.report("");
    assert!(
        report.figure("lost_by_cause>stack map full") > 100_000.0
            && ran.err.contains("stack map full")
    );
    assert_eq!(report.figure("reached"), report.figure("samples") + report.figure("lost"));
    assert_near(report.figure("reached") / report.figure("counters>page-faults"), 1.0, 0.001);
}

#[test]
fn millisecond_intervals_hold_their_own_cpu_time() {
    needs!("BPF");
    let bench = Bench::new();
    let whole = bench.build("split", "").record("-I 1ms -- ./split 600");
    let parts = ["--to 200ms", "--from 200ms --to 403ms", "--from 403ms"]
        .map(|window| bench.report(window));
    for figure in ["counters>task-clock", "samples", "duration_s"] {
        assert_near(
            parts.iter().map(|part| part.figure(figure)).sum::<f64>() / whole.figure(figure),
            1.0,
            1e-6,
        );
    }
    assert!(parts[1].figure("metrics>cpus_utilized") < 1.05);
}
