//! Resident memory, and `--memory`. `cargo xtask vm` has the process that is killed for memory.

use palpatine_tests::{AS_NOBODY, Json, Report, Workdir, assert_near, needs, numbers};

use crate::Mode;

const MIB: f64 = 1_048_576.0;
const JEMALLOC: &str = "/usr/lib/x86_64-linux-gnu/libjemalloc.so.2";

crate::in_both_modes!(the_peak_is_the_kernels_own, steady_growth_is_found_with_its_rate);

fn the_peak_is_the_kernels_own(mode: Mode) {
    let dir = Workdir::new();
    dir.compile("hoard");
    for workload in ["malloc", "brief"] {
        let printed = dir.run(&format!("palpatine record -q {mode} -- ./hoard {workload}")).stdout;
        let peak = numbers(&printed)[0];
        assert_near(dir.report("").figure("peak_rss_bytes"), peak, 0.02 * peak);
        let phases = dir.phases("").json;
        let peaks =
            phases["phases"].list().iter().filter_map(|phase| phase["peak_rss_bytes"].as_f64());
        assert_near(peaks.fold(0.0, f64::max), peak, 0.02 * peak);
    }
    // A script's last command and that of `cargo run` take over a process that has had other children.
    dir.run(&format!("./hoard malloc; exec palpatine record {mode} -- sleep 0.1"));
    assert!(dir.report("").figure("peak_rss_bytes") < 20.0 * MIB);
}

#[test]
fn a_command_that_ends_as_a_batch_is_due_has_its_peak_once() {
    needs!(Bpf);
    let dir = Workdir::new();
    dir.compile("hoard");
    // When the collector wakes, a batch is due and the command has ended.
    let script = "echo $$ > pid; kill -STOP $PPID; exec ./hoard malloc";
    for _ in 0..2 {
        let printed = dir.run(&format!(
            "rm -f pid; palpatine record -q -- sh -c '{script}' &
            until test -s pid && grep -q zombie /proc/$(cat pid)/status; do sleep 0.05; done
            sleep 0.6; kill -CONT $!; wait $!"
        ));
        let peak = numbers(&printed.stdout)[0];
        assert_near(dir.report("").figure("peak_rss_bytes"), peak, 0.02 * peak);
    }
}

fn steady_growth_is_found_with_its_rate(mode: Mode) {
    let dir = Workdir::new();
    dir.compile("hoard");
    dir.compile("steps");
    dir.run_unstalled(&format!("palpatine record {mode} -- ./hoard steps"));
    let report = dir.report("");
    let evidence = report.findings().entry("kind", "memory_growth")["evidence"].text();
    let kilobytes = evidence.strip_prefix("it grows by ").and_then(|rest| rest.split_once(" KB"));
    assert_near(kilobytes.unwrap().0.parse().unwrap(), 524.0, 52.0);
    assert!(evidence.contains("with each step") && evidence.contains("reaches the limit"));

    let level = dir.record(&format!("{mode} -- ./steps even 100 10"));
    assert!(!level.findings().to_string().contains("memory_growth"));
}

#[test]
fn a_leak_is_not_blamed_on_the_runtime_of_another_process() {
    needs!(PerfEvents, Program("node"));
    let dir = Workdir::new();
    dir.compile("hoard");
    dir.run_unstalled("palpatine record -- sh -c 'node -e 1; ./hoard steps'");
    let report = dir.report("--where process=hoard");
    let evidence = report.findings().entry("kind", "memory_growth")["evidence"].text();
    assert!(!evidence.contains("heap"), "{evidence}");
}

#[track_caller]
fn assert_held(report: &Report, name: &str, [peak, kept, growth]: [f64; 3]) {
    for (event, truth) in [("memory-peak", peak), ("memory-kept", kept), ("memory-growth", growth)]
    {
        let found = report.total_cost(name, event) / MIB;
        assert!(
            (found - truth).abs() <= 0.1 * truth.max(20.0),
            "{name} has {found} MiB of {event}"
        );
    }
}

fn check_planted_memory(command: &str) {
    let dir = Workdir::new();
    dir.compile("hoard");
    let printed = dir.run(&format!("palpatine record -q --memory -- {command}")).stdout;
    let report = dir.report("");
    assert_held(&report, "archive", [45.0, 60.0, 60.0]);
    assert_held(&report, "surge", [120.0, 0.0, 120.0]);
    assert_held(&report, "scratch", [0.0, 0.0, 432.0]);
    let peak = numbers(&printed)[0];
    assert_near(report.figure("events>memory-peak"), peak, 0.05 * peak);
}

#[test]
fn peaks_and_leaks_come_back_by_function() {
    needs!(Bpf);
    // Where transparent huge pages are off, `huge` still gives its memory back with `madvise`.
    for mode in ["malloc", "huge", "remap", "fork"] {
        check_planted_memory(&format!("./hoard {mode}"));
    }
}

#[test]
fn a_childs_copies_are_its_own() {
    needs!(Bpf, Linux([6, 2]));
    let dir = Workdir::new();
    dir.compile("hoard");
    assert_held(&dir.record("--memory -- ./hoard copy"), "overwrite", [60.0, 60.0, 60.0]);
}

#[test]
fn shared_memory_that_goes_takes_nothing_from_a_leak() {
    needs!(Bpf);
    let dir = Workdir::new();
    dir.compile("hoard");
    let report = dir.record("--memory -- ./hoard truncate");
    assert_held(&report, "archive", [60.0, 60.0, 60.0]);
    assert_held(&report, "overwrite", [60.0, 0.0, 60.0]);
}

#[test]
fn another_allocator_changes_nothing() {
    needs!(Bpf, File(JEMALLOC));
    check_planted_memory(&format!("env LD_PRELOAD={JEMALLOC} ./hoard"));
}

#[test]
fn numpys_arrays_have_their_python_lines() {
    needs!(Bpf, File("/usr/lib/python3/dist-packages/numpy"));
    let dir = Workdir::new();
    dir.run("palpatine record --memory -- /usr/bin/python3 $W/hoard.py");
    let lines = dir.report("--own --by line");
    let line = |end: &str| *lines.names().iter().find(|name| name.ends_with(end)).unwrap();
    for (event, kept, surging) in [("memory-peak", 80.0, 160.0), ("memory-kept", 80.0, 0.0)] {
        assert_near(lines.self_cost(line("hoard.py:8"), event) / MIB, kept, 8.0);
        assert_near(lines.self_cost(line("hoard.py:12"), event) / MIB, surging, 16.0);
    }
}

#[test]
fn memory_that_is_faulted_in_again_and_again_is_found() {
    needs!(Bpf);
    let dir = Workdir::new();
    dir.compile("hoard");
    let report = dir.record("--memory -- ./hoard churn");
    assert_eq!(report.findings()[0]["kind"], "memory_churn", "{}", report.findings());
    assert!(report.findings()[0].to_string().contains("scratch"));
}

#[test]
fn without_privileges_there_is_the_peak_and_an_error_for_the_rest() {
    needs!(Root, Program("setpriv"), UnprivilegedPerfEvents);
    let dir = Workdir::allowing_fallback();
    dir.compile("hoard");
    dir.run("cp $(command -v palpatine) .");
    let printed = dir.run(&format!("{AS_NOBODY} ./palpatine record -q -- ./hoard")).stdout;
    let peak = numbers(&printed)[0];
    assert_near(dir.report("").figure("peak_rss_bytes"), peak, 0.02 * peak);
    for flag in ["--memory", "--io"] {
        let script = format!("{AS_NOBODY} ./palpatine record {flag} -- ./hoard");
        dir.assert_fails(&script, 1, &format!("{flag} needs BPF"));
        dir.assert_fails(&script, 1, "CAP_BPF");
    }
}
