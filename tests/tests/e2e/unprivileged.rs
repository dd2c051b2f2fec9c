//! Recording as a user with no privileges and an ordinary limit on locked memory.

use palpatine_tests::{Bench, needs};

const NOBODY: &str =
    "prlimit --memlock=8388608 setpriv --reuid 65534 --regid 65534 --clear-groups --inh-caps -all";

fn bench() -> Option<Bench> {
    let bench = Bench::new();
    bench.run("cp $(command -v palpatine) .");
    let level: i32 =
        bench.run("cat /proc/sys/kernel/perf_event_paranoid").out.trim().parse().unwrap();
    if level > 2 {
        bench.refuses(
            &format!("{NOBODY} ./palpatine record -- true"),
            1,
            "kernel.perf_event_paranoid=2",
        );
        return None;
    }
    Some(bench)
}

#[test]
fn own_processes_are_recorded_with_counters() {
    needs!("root", "setpriv");
    let Some(bench) = bench() else { return };
    let ran = bench.build("faults", "").timed(&format!("{NOBODY} ./palpatine record -- ./faults"));
    assert_eq!(ran.err.matches("recording without BPF").count(), 1, "{}", ran.err);
    let report = bench.report("");
    report.assert_complete(0.99);
    let truth: Vec<f64> = ran.out.split_whitespace().map(|word| word.parse().unwrap()).collect();
    for (counter, value) in ["task-clock", "page-faults", "context-switches"].iter().zip(truth) {
        report.assert_counted(counter, value, 0.02);
    }
    assert!(
        report.share("computing") > 0.3
            && bench.report("--from 500ms --to 1s").figure("counters>page-faults") > 0.0
    );
}

#[test]
fn each_lack_comes_with_its_remedy() {
    needs!("root", "setpriv");
    let Some(bench) = bench() else { return };
    bench.refuses(
        &format!("{NOBODY} ./palpatine record --unwind kernel -- true"),
        1,
        "sudo setcap cap_bpf",
    );
    bench.refuses(&format!("{NOBODY} ./palpatine record -p $$; true"), 1, "with sudo");
    assert!(bench.run(&format!("{NOBODY} ./palpatine doctor")).out.contains("sudo setcap cap_bpf"));
}

#[test]
fn the_setcap_line_is_enough() {
    needs!("root", "setpriv", "setcap", "BPF");
    let Some(bench) = bench() else { return };
    bench
        .build("split", "")
        .run(&format!("$({NOBODY} ./palpatine doctor | grep -o 'setcap .*' | tail -1)"));
    bench.run(&format!("{NOBODY} ./palpatine record --unwind kernel -- ./split 300"));
    bench.report("").assert_complete(0.98);
}
