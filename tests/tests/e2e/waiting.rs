//! `--off-cpu`.

use palpatine_tests::{Bench, assert_near, slack, unstalled};

crate::in_both_modes!(
    a_threads_parts_sum_to_its_life,
    a_wait_that_began_before_has_its_stack,
    many_short_waits_keep_their_total
);

fn a_threads_parts_sum_to_its_life(mode: &str) {
    let bench = Bench::new();
    // It has to share its CPU.
    let _rival = bench.build("waits", "").build("split", "").daemon("taskset -c 0 ./split 60000");
    let said =
        bench.timed(&format!("palpatine record -q {mode} --off-cpu -- taskset -c 0 ./waits")).out;
    let [life, queued] =
        said.split_whitespace().map(|word| word.parse().unwrap()).collect::<Vec<f64>>()[..]
    else {
        panic!("{said}")
    };
    let report = bench.report("--where thread=waits");
    for function in ["doze", "await_input"] {
        assert_near(report.cost(function, "total", "off-cpu"), 5e8, 0.1 * 5e8);
    }
    assert_near(report.figure("events>run-queue"), queued, 0.05 * life);
    assert!(report.cost("compute", "total", "run-queue") > 0.8 * queued && queued > 2e8);
    assert_near(
        bench.report("--where thread=waits -e wall-clock").figure("events>wall-clock"),
        life,
        0.05 * life,
    );
    assert_near(
        bench.report("--where thread=sleeper").cost("never_wakes", "total", "off-cpu"),
        life,
        0.05 * life,
    );
    assert_near(
        bench.report("--where thread=sleeper --from 0.5s --to 1.3s").figure("events>off-cpu"),
        8e8,
        2e7,
    );
    bench.report("").assert_complete(0.95);
    let phases = bench.run("palpatine phases --format csv").out;
    assert!(
        ["doze (waiting)", "compute", "await_input (waiting)"]
            .iter()
            .all(|name| phases.contains(name)),
        "{phases}"
    );
}

fn a_wait_that_began_before_has_its_stack(mode: &str) {
    let bench = Bench::new();
    let program = bench.build("waits", "").daemon("./waits 60");
    bench.wait_for(&format!("grep -q sleeper /proc/{}/task/*/comm", program.0.id()));
    let report =
        unstalled(|| bench.record(&format!("{mode} --off-cpu -d 1500ms -p {}", program.0.id())));
    for function in ["main", "never_wakes"] {
        assert_near(
            report.cost(function, "total", "off-cpu") / 1e9,
            report.figure("duration_s"),
            0.075,
        );
    }
    report.assert_complete(1.0);
}

fn many_short_waits_keep_their_total(mode: &str) {
    let bench = Bench::new();
    bench.build("ping_pong", "");
    let report =
        unstalled(|| bench.record(&format!("{mode} -F 1999 --off-cpu -- ./ping_pong 1000")));
    let parts = ["cpu-clock", "off-cpu", "run-queue"]
        .map(|name| report.figure(&format!("events>{name}")) / 1e9);
    // Without BPF, the kernel starts a thread's clock before it writes the record that ends its wait.
    // A starved collector loses some records, and says so.
    let twice = if mode.ends_with("user") {
        report.figure("counters>context-switches") * 4e-6
    } else {
        0.0
    };
    let (sum, lives) = (parts.iter().sum::<f64>(), 2.0 * report.figure("duration_s"));
    let tolerance = 0.05 * lives * f64::from(slack());
    assert!(
        sum < lives + tolerance + twice
            && (sum > lives - tolerance || twice != 0.0 && report.figure("lost") != 0.0),
        "{parts:?} of {lives}"
    );
    assert_eq!(report.figure("reached"), report.figure("samples") + report.figure("lost"));
    assert!(report.cost("main", "total", "run-queue") > 0.9 * report.figure("events>run-queue"));
}

#[test]
fn a_new_thread_waits_for_its_first_cpu() {
    palpatine_tests::needs!("BPF");
    let bench = Bench::new();
    let script =
        "taskset -c 0 ./newborns > said & echo $! > pid; until test -s said; do sleep 0.1; done";
    bench.build("newborns", "").timed(&format!(
        "rm -f said; trap 'kill $(cat pid)' EXIT; palpatine record --off-cpu -- sh -c '{script}'"
    ));
    let queued: f64 = bench.text("said").trim().parse().unwrap();
    let report = bench.report("--where thread=newborn");
    assert_near(report.figure("events>run-queue") / queued, 1.0, 0.05);
    report.assert_counted("task-clock", 1.1e8, 0.2);
}
