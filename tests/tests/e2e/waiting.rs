//! `--off-cpu`.

use palpatine_tests::{Workdir, assert_near, needs, numbers, unstalled};

use crate::Mode;

crate::in_both_modes!(
    a_threads_parts_sum_to_its_life,
    a_wait_that_began_before_has_its_stack,
    many_short_waits_keep_their_total
);

fn a_threads_parts_sum_to_its_life(mode: Mode) {
    let dir = Workdir::new();
    dir.compile("waits");
    dir.compile("split");
    // With a rival on its CPU, the workload also spends time in the run queue.
    let _rival = dir.spawn("taskset -c 0 ./split 60000");
    let script = format!("palpatine record -q {mode} --off-cpu -- taskset -c 0 ./waits");
    let printed = dir.run_unstalled(&script).stdout;
    let [lifetime, queued] = numbers(&printed)[..] else { panic!("{printed}") };
    assert!(queued > 2e8, "the rival took only {queued} ns");

    let main = dir.report("--where thread=waits");
    for function in ["doze", "await_input"] {
        assert_near(main.total_cost(function, "off-cpu"), 5e8, 0.1 * 5e8);
    }
    assert_near(main.figure("events>run-queue"), queued, 0.05 * lifetime);
    assert!(main.total_cost("compute", "run-queue") > 0.8 * queued);
    let wall_clock = dir.report("--where thread=waits -e wall-clock");
    assert_near(wall_clock.figure("events>wall-clock"), lifetime, 0.05 * lifetime);

    let sleeper = dir.report("--where thread=sleeper");
    assert_near(sleeper.total_cost("never_wakes", "off-cpu"), lifetime, 0.05 * lifetime);
    let mid_sleep = dir.report("--where thread=sleeper --from 0.5s --to 1.3s");
    assert_near(mid_sleep.figure("events>off-cpu"), 8e8, 2e7);

    dir.report("").assert_complete(0.95);
    let phases = dir.run("palpatine phases --format csv").stdout;
    for name in ["doze (waiting)", "compute", "await_input (waiting)"] {
        assert!(phases.contains(name), "no `{name}` in {phases}");
    }
}

fn a_wait_that_began_before_has_its_stack(mode: Mode) {
    let dir = Workdir::new();
    dir.compile("waits");
    let program = dir.spawn("./waits 60");
    let pid = program.pid();
    dir.wait_for(&format!("grep -q sleeper /proc/{pid}/task/*/comm"));
    let report = unstalled(|| dir.record(&format!("{mode} --off-cpu -d 1500ms -p {pid}")));
    for function in ["main", "never_wakes"] {
        let waited_seconds = report.total_cost(function, "off-cpu") / 1e9;
        assert_near(waited_seconds, report.figure("duration_s"), 0.075);
    }
    report.assert_complete(1.0);
}

fn many_short_waits_keep_their_total(mode: Mode) {
    let dir = Workdir::new();
    dir.compile("ping_pong");
    // On one CPU, since no clock of a guest has the time that the host takes to wake an idle one.
    let arguments = format!("{mode} -F 1999 --off-cpu -- taskset -c 0 ./ping_pong 1000");
    let report = unstalled(|| dir.record(&arguments));
    let seconds = |event: &str| report.figure(&format!("events>{event}")) / 1e9;
    let sum = seconds("cpu-clock") + seconds("off-cpu") + seconds("run-queue");
    let both_lifetimes = 2.0 * report.figure("duration_s");
    let mut least = both_lifetimes;
    let mut most = both_lifetimes;
    if mode == Mode::User {
        // A thread's clock runs while the kernel stops and starts its perf events, and the records
        // of its wait lie around that. So that part of each switch counts twice.
        most += seconds("cpu-clock") * 0.7;
        // A starved collector loses some of those records, and says so.
        if report.figure("lost") != 0.0 {
            least = 0.0;
        }
    }
    assert_near(sum, sum.clamp(least, most), 0.05 * both_lifetimes);
    report.assert_accounted();
    dir.folded("-e run-queue").assert_holds(&["ping_pong;", ";main"], 0.9);
}

#[test]
fn a_wait_that_ends_on_another_cpu_has_its_stack() {
    needs!(Bpf, TwoCpus);
    let dir = Workdir::new();
    dir.compile("migrant");
    let report = dir.record("--off-cpu -- ./migrant");
    // It sleeps 100 times for 8 ms.
    assert!(report.total_cost("sleep_and_move", "off-cpu") > 0.9 * 8e8);
}

#[test]
fn a_new_thread_waits_for_its_first_cpu() {
    needs!(Bpf);
    let dir = Workdir::new();
    dir.compile("newborns");
    // The workload never ends, so the recorded command is a shell that waits for its output.
    let script = "taskset -c 0 ./newborns > queued & echo $! > pid
        until test -s queued; do sleep 0.1; done";
    dir.run_unstalled(&format!(
        "rm -f queued
        trap 'kill $(cat pid)' EXIT
        palpatine record --off-cpu -- sh -c '{script}'"
    ));
    let queued: f64 = dir.read("queued").trim().parse().unwrap();
    let report = dir.report("--where thread=newborn");
    assert_near(report.figure("events>run-queue") / queued, 1.0, 0.05);
    report.assert_counted("task-clock", 1.1e8, 0.2);
}
