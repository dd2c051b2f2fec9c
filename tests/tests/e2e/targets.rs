//! `-p`, `-G` and `-a`, and namespaces.

use std::process::Stdio;

use nix::sys::signal::Signal;
use palpatine_tests::{Bench, assert_near, by_cpu, needs, stop, unstalled};

const OWN_PIDS: &str = "unshare --pid --fork --mount-proc";

crate::in_both_modes!(
    a_running_process_brings_its_children,
    a_sleep_that_began_before_is_no_cpu_time,
    a_container_keeps_its_names
);

fn a_running_process_brings_its_children(mode: &str) {
    let bench = Bench::new();
    bench.build("lifecycle", "");
    unstalled(|| {
        let mut program = bench
            .command("rm -f palpatine.plp; exec ./lifecycle family")
            .stdin(Stdio::piped())
            .spawn()
            .unwrap();
        bench.wait_for(&format!("grep -q lifecycle /proc/{}/comm", program.id()));
        let mut recording = bench
            .command(&format!("palpatine record -q {mode} -p {}", program.id()))
            .spawn()
            .unwrap();
        bench.wait_for("test -s palpatine.plp");
        assert!(program.wait().unwrap().success() && recording.wait().unwrap().success());
    });
    let report = bench.report("");
    assert_near(report.share("in_child"), 0.25, 0.06);
    assert_near(report.figure("counters>task-clock"), 8e8, 4e7);
    report.assert_complete(0.98);
}

/// One thread wakes to compute for 500 ms, and the other only to end.
fn a_sleep_that_began_before_is_no_cpu_time(mode: &str) {
    let bench = Bench::new();
    let seconds = by_cpu(3, 8);
    bench.build("waits", "").timed(&format!("./waits {seconds} & palpatine record {mode} -p $!"));
    bench.report("").assert_counted("task-clock", 5e8, 0.05);
}

fn a_container_keeps_its_names(mode: &str) {
    needs!("root");
    let bench = Bench::new();
    // The program exists only in the inner mount namespace, and runs two PID namespaces down.
    let inner = "mkdir box; mount -t tmpfs none box; cp split box/hidden; box/hidden 500";
    let script = format!("{OWN_PIDS} palpatine record {mode} -- {OWN_PIDS} sh -c '{inner}'");
    bench.build("split", "").run(&script);
    bench.report("").assert_complete(0.98);
    bench.folded("").assert_holds(&["hidden;", "main;sixty"], 0.5);
}

#[test]
fn all_means_this_pid_namespace() {
    needs!("BPF", "root");
    let bench = Bench::new();
    bench.build("split", "").run("for name in outside early nested; do cp split $name; done");
    let outside = bench.command("exec ./outside 60000").spawn().unwrap();
    let inside = format!(
        "./early 60000 & palpatine record -a & while ! test -s palpatine.plp; do sleep 0.05; done
        {OWN_PIDS} ./nested 500; kill $!; wait $!"
    );
    let ran = bench.attempt(&format!("{OWN_PIDS} sh -c '{inside}'"));
    stop(outside, Signal::SIGKILL);
    assert!(ran.status.success(), "{}", ran.err);
    let processes = bench.report("--by process");
    assert_near(processes.ms("nested"), 500.0, 100.0);
    assert!(processes.ms("early") > 100.0 && !processes.names().contains(&"outside"));
    assert_eq!(processes.figure("reached"), processes.figure("samples"));
    assert!(bench.report("--where process=early").share("sixty") > 0.95);
}

#[test]
fn a_cgroup_holds_its_descendants_only() {
    needs!("BPF", "root", "cgroups");
    let bench = Bench::new();
    bench.build("split", "").run("for name in outside below; do cp split $name; done");
    bench.run(
        r#"group=$(findmnt -nft cgroup2 -o TARGET)$(sed -n 's/^0:://p' /proc/self/cgroup)/palpatine-test-$$
        mkdir -p $group/below; trap 'rmdir $group/below $group' EXIT
        palpatine record -G $group & while ! test -s palpatine.plp; do sleep 0.05; done
        sh -c "echo 0 > $group/below/cgroup.procs; exec ./below 500"; ./outside 200
        kill $!; wait $!"#,
    );
    let processes = bench.report("--by process");
    assert_near(processes.ms("below"), 500.0, 100.0);
    assert_near(processes.figure("counters>task-clock"), 5e8, 1e7);
    assert!(!processes.names().contains(&"outside") && bench.report("").share("sixty") > 0.5);
}
