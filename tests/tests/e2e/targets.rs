//! `-p`, `-G` and `-a`, and namespaces.

use std::process::Stdio;

use palpatine_tests::{
    Daemon, NEW_PID_NAMESPACE, OWN_CGROUP, Workdir, assert_near, needs, real_or_emulated, unstalled,
};

use crate::Mode;

/// Shell code that waits for the `record` just started in the background to begin, or to fail.
pub const AWAIT_RECORDING: &str =
    "until test -s palpatine.plp; do kill -0 $! || exit; sleep 0.05; done";

crate::in_both_modes!(
    a_running_process_brings_its_children,
    a_sleep_that_began_before_is_no_cpu_time,
    a_container_keeps_its_names
);

fn a_running_process_brings_its_children(mode: Mode) {
    let dir = Workdir::new();
    dir.compile("lifecycle");
    unstalled(|| {
        // The workload starts to work when its standard input closes, which `wait` does.
        let mut command = dir.command("rm -f palpatine.plp; exec ./lifecycle family");
        let program = Daemon::from(command.stdin(Stdio::piped()).spawn().unwrap());
        dir.wait_for(&format!("grep -q lifecycle /proc/{}/comm", program.pid()));
        let recorder = dir.spawn(&format!("palpatine record -q {mode} -p {}", program.pid()));
        dir.wait_for("test -s palpatine.plp");
        assert!(program.wait().success());
        assert!(recorder.wait().success());
    });
    let report = dir.report("");
    assert_near(report.share("in_child"), 0.25, 0.06);
    assert_near(report.figure("counters>task-clock"), 8e8, 4e7);
    report.assert_complete(0.98);
}

/// One thread wakes to compute for 500 ms, and the other only to end.
fn a_sleep_that_began_before_is_no_cpu_time(mode: Mode) {
    let dir = Workdir::new();
    dir.compile("waits");
    let seconds = real_or_emulated(3, 8);
    dir.run_unstalled(&format!("./waits {seconds} & palpatine record {mode} -p $!"));
    dir.report("").assert_counted("task-clock", 5e8, 0.05);
}

fn a_container_keeps_its_names(mode: Mode) {
    needs!(Namespaces);
    let dir = Workdir::new();
    dir.compile("split");
    // The program exists only in the inner mount namespace, and runs two PID namespaces down.
    let script = "mkdir box; mount -t tmpfs none box; cp split box/hidden; box/hidden 500";
    let container = format!("{NEW_PID_NAMESPACE} sh -c '{script}'");
    dir.run(&format!("{NEW_PID_NAMESPACE} palpatine record {mode} -- {container}"));
    dir.report("").assert_complete(0.98);
    dir.folded("").assert_holds(&["hidden;", "main;sixty"], 0.5);
}

#[test]
fn all_means_this_pid_namespace() {
    needs!(Bpf, Namespaces);
    let dir = Workdir::new();
    dir.compile("split");
    dir.run("for name in outside early nested; do cp split $name; done");
    let outside = dir.spawn("./outside 60000");
    let inside = format!(
        "./early 60000 &
        palpatine record -a &
        {AWAIT_RECORDING}
        {NEW_PID_NAMESPACE} ./nested 500
        kill $!; wait $!"
    );
    dir.run(&format!("{NEW_PID_NAMESPACE} sh -c '{inside}'"));
    drop(outside);
    let processes = dir.report("--by process");
    assert_near(processes.ms("nested"), 500.0, 100.0);
    assert!(processes.ms("early") > 100.0);
    assert!(!processes.names().contains(&"outside"));
    assert_eq!(processes.figure("reached"), processes.figure("samples"));
    assert!(dir.report("--where process=early").share("sixty") > 0.95);
}

#[test]
fn a_cgroup_holds_its_descendants_only() {
    needs!(Bpf, Root, Cgroups);
    let dir = Workdir::new();
    dir.compile("split");
    dir.run("for name in outside below; do cp split $name; done");
    dir.run(&format!(
        r#"group={OWN_CGROUP}/palpatine-test-$$
        mkdir -p $group/below
        trap 'rmdir $group/below $group' EXIT
        palpatine record -G $group &
        {AWAIT_RECORDING}
        sh -c "echo 0 > $group/below/cgroup.procs; exec ./below 500"
        ./outside 200
        kill $!; wait $!"#
    ));
    let processes = dir.report("--by process");
    assert_near(processes.ms("below"), 500.0, 100.0);
    assert_near(processes.figure("counters>task-clock"), 5e8, 1e7);
    assert!(!processes.names().contains(&"outside"));
    assert!(dir.report("").share("sixty") > 0.5);
}
