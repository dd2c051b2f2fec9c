//! Samples and counters against planted amounts and the kernel's own.

use palpatine_tests::{Report, Workdir, assert_near, needs, numbers, unstalled};

use crate::Mode;

/// How many page faults `many_stacks` plants, each in a stack of its own.
pub const MANY_STACKS: f64 = 131_072.0;

/// What the `faults` workload printed about itself, from the kernel's own accounts.
pub struct OwnUsage {
    cpu_ns: f64,
    page_faults: f64,
    context_switches: f64,
    tsc_ticks_per_ns: f64,
}

impl OwnUsage {
    pub fn parse(printed: &str) -> Self {
        let [cpu_ns, page_faults, context_switches, tsc_ticks_per_ns] = numbers(printed)[..] else {
            panic!("`faults` printed {printed}")
        };
        Self { cpu_ns, page_faults, context_switches, tsc_ticks_per_ns }
    }

    /// Asserts that the counters of every recording agree with it.
    #[track_caller]
    pub fn assert_counted_in(&self, report: &Report) {
        report.assert_counted("task-clock", self.cpu_ns, 0.02);
        report.assert_counted("page-faults", self.page_faults, 0.02);
        report.assert_counted("context-switches", self.context_switches, 0.02);
    }
}

crate::in_both_modes!(
    a_planted_split_comes_back,
    counters_match_the_kernels,
    page_faults_land_in_their_function,
    delay_and_duration_cut_the_run
);

fn a_planted_split_comes_back(mode: Mode) {
    let dir = Workdir::new();
    dir.compile("split");
    let report = dir.record(&format!("{mode} -- ./split 3000"));
    for (function, share) in [("sixty", 0.6), ("thirty", 0.3), ("ten", 0.1)] {
        assert_near(report.share(function), share, 0.03);
    }
    assert_near(report.ms("main"), 3000.0, 300.0);
    report.assert_complete(0.995);
}

fn counters_match_the_kernels(mode: Mode) {
    needs!(Root, EventSource("msr"));
    let dir = Workdir::new();
    dir.compile("faults");
    dir.compile("split");
    let _rival = dir.spawn("taskset -c 0 ./split 60000");
    // The collector is on CPU 0 too, because an emulator may run another busy CPU in the middle of
    // a context switch.
    let script = format!("taskset -c 0 palpatine record {mode} --count msr/tsc/ -- ./faults");
    let truth = OwnUsage::parse(&dir.run_unstalled(&script).stdout);
    let report = dir.report("");
    truth.assert_counted_in(&report);
    report.assert_counted("msr/tsc/", truth.cpu_ns * truth.tsc_ticks_per_ns, 0.02);
}

fn page_faults_land_in_their_function(mode: Mode) {
    let dir = Workdir::new();
    dir.compile("faults");
    let report = dir.record(&format!("{mode} -e page-faults,cpu-clock -- ./faults"));
    let sampled = report.figure("events>page-faults");
    assert!(report.self_cost("faulting", "page-faults") >= 0.95 * sampled);
    assert_near(sampled / report.figure("counters>page-faults"), 1.0, 0.1);
    assert!(report.share("computing") > 0.25);
}

fn delay_and_duration_cut_the_run(mode: Mode) {
    let dir = Workdir::new();
    dir.compile("split");
    let arguments = format!("{mode} --delay 300ms -d 500ms -- ./split 1200");
    let report = unstalled(|| dir.record(&arguments));
    assert_near(report.figure("duration_s"), 0.5, 0.1);
    assert!(report.figure("counters>task-clock") <= 1.02e9 * report.figure("duration_s"));
    assert!(report.ms("sixty") > 50.0);
    assert_eq!(report.ms("ten"), 0.0);
}

#[test]
fn a_hundred_thousand_stacks_stay_distinct() {
    needs!(Bpf);
    let dir = Workdir::new();
    dir.compile_with("many_stacks", "-fno-omit-frame-pointer");
    let report = dir.record("-e page-faults -c 1 -- ./many_stacks");
    report.assert_accounted();
    let faults = report.self_cost("touch", "page-faults");
    // Where the stack starts is random, so `touch` may also be the first on a new page of it.
    assert!(faults <= MANY_STACKS + 1.0, "{faults}");
    assert!(faults + report.figure("lost") >= MANY_STACKS, "{faults}");
    let stacks = dir.folded("").stacks;
    let distinct = stacks
        .iter()
        .filter(|stack| stack.frames.ends_with(";touch") && stack.weight == 1.0)
        .count();
    assert!(distinct > 100_000, "{distinct}");
}

#[test]
fn full_maps_are_counted() {
    needs!(Bpf);
    let dir = Workdir::new();
    dir.compile_with("many_stacks", "-fno-omit-frame-pointer");
    // The command stops the collector for as long as it runs, so nothing drains the maps.
    let script = "kill -STOP $PPID; ./many_stacks; kill -CONT $PPID";
    let output =
        dir.run(&format!("palpatine record --unwind fp -e page-faults -c 1 -- sh -c '{script}'"));
    assert!(output.stderr.contains("stack map full"), "{}", output.stderr);
    let report = dir.report("");
    assert!(report.figure("lost_by_cause>stack map full") > 100_000.0);
    report.assert_accounted();
    assert_near(report.figure("reached") / report.figure("counters>page-faults"), 1.0, 0.001);
}

#[test]
fn millisecond_intervals_hold_their_own_cpu_time() {
    needs!(Bpf);
    let dir = Workdir::new();
    dir.compile("split");
    let whole = dir.record("-I 1ms -- ./split 600");
    let start = dir.report("--to 200ms");
    let middle = dir.report("--from 200ms --to 403ms");
    let end = dir.report("--from 403ms");
    for figure in ["counters>task-clock", "samples", "duration_s"] {
        let sum = start.figure(figure) + middle.figure(figure) + end.figure(figure);
        assert_near(sum / whole.figure(figure), 1.0, 1e-6);
    }
    assert!(middle.figure("metrics>cpus_utilized") < 1.05);
}
