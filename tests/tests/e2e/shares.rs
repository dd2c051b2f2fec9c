//! Shares and times stay right where the program or its surroundings work against the sampler.

use palpatine_tests::{Workdir, assert_near, needs, numbers};

use crate::{Mode, in_both_modes};

in_both_modes!(no_rate_locks_on, a_time_namespace_changes_nothing, moved_text_keeps_its_names);

fn no_rate_locks_on(mode: Mode) {
    needs!(RealCpu);
    let dir = Workdir::new();
    dir.compile("lockstep");
    for (rate, period) in [("-F 100", 10_000_000), ("", 1_001_001), ("-c 2000000", 2_000_000)] {
        let output =
            dir.run_unstalled(&format!("palpatine record {mode} {rate} -- ./lockstep {period}"));
        let [share, ms] = numbers(&output.stdout)[..] else { panic!("{}", output.stdout) };
        let report = dir.report("");
        let whole = report.figure("events>cpu-clock");
        assert_near(report.share("early"), share, 0.1);
        assert_near(whole / 1e6 / ms, 1.0, 0.03);
    }
}

fn a_time_namespace_changes_nothing(mode: Mode) {
    needs!(Namespaces, File("/proc/self/ns/time"));
    let dir = Workdir::new();
    dir.compile("split");
    for offsets in ["--monotonic 100000 --fork", "--monotonic -1 --boottime 5000"] {
        dir.run_unstalled(&format!(
            "unshare --time {offsets} palpatine record {mode} -- ./split 500"
        ));
        let report = dir.report("");
        report.assert_complete(0.95);
        assert_near(report.ms("sixty"), 300.0, 20.0);
        assert!((0.5..20.0).contains(&report.figure("duration_s")), "{}", report.json);
        assert_near(report.figure("counters>task-clock") / 5e8, 1.0, 0.1);
    }
}

fn moved_text_keeps_its_names(mode: Mode) {
    let dir = Workdir::new();
    dir.compile("moved_text");
    for how in ["anonymous", "memfd"] {
        let attach = format!(
            "./moved_text {how} > {how} & until test -s {how}; do sleep 0.01; done
            kill -STOP $!; (sleep 1; kill -CONT $!) & palpatine record {mode} -p $(jobs -p | head -1)"
        );
        for script in [format!("palpatine record {mode} -- ./moved_text {how}"), attach] {
            dir.run(&script);
            dir.folded("").assert_holds(&["moved_text;_start;", ";main;middle;leaf"], 0.9);
        }
    }
}

#[test]
fn subinterpreters_show_their_functions_below_their_callers() {
    let pythons = [
        "conda-python3.10",
        "conda-python3.11",
        "conda-python3.12",
        "conda-python3.13",
        "conda-python3.14",
    ];
    for python in pythons {
        needs!(Bpf, RealCpu, Program(python));
        let dir = Workdir::new();
        dir.record(&format!("-- {python} $W/subinterpreters.py"));
        let folded = dir.folded("--focus in_main --focus in_first --focus in_second");
        for pieces in [
            ["_start;", "<module> (subinterpreters.py", "in_main (<s"],
            ["_start;", "enter (subinterpreters.py", "in_first (<s"],
            ["start_thread;", "enter (subinterpreters.py", "in_second (<s"],
        ] {
            assert_near(folded.share_holding(&pieces), 1.0 / 3.0, 0.07);
        }
    }
}
