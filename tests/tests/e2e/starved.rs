//! Threads that are ready to run, but get no CPU.

use palpatine_tests::{Json, Report, Workdir, assert_near, cpu_cgroup, needs};

use crate::Mode;

crate::in_both_modes!(too_many_threads_are_starved, a_quota_starves_and_is_not_idleness);

/// Each copy spins for 1.2 s of wall time.
const SPIN: &str = "./steps none 100 11";

fn starvation(report: &Report) -> Option<&str> {
    let finding = report.findings().list().iter().find(|finding| finding["kind"] == "starved")?;
    Some(finding["evidence"].text())
}

/// The share of the time in which threads wanted a CPU and had none.
fn share_without_cpu(report: &Report) -> f64 {
    let delay = report.figure("counters>run-delay");
    delay / (delay + report.figure("counters>task-clock"))
}

fn too_many_threads_are_starved(mode: Mode) {
    needs!(TwoCpus, RealCpu);
    let dir = Workdir::new();
    dir.compile("steps");
    let three = format!("sh -c '{SPIN} & {SPIN} & {SPIN}; wait'");
    let first_cpu = r"$(sed -nE 's/^Cpus_allowed_list:\s*([0-9]+).*/\1/p' /proc/self/status)";
    let report = dir.record(&format!("{mode} -- taskset -c {first_cpu} {three}"));
    assert_near(share_without_cpu(&report), 2.0 / 3.0, 0.1);
    let evidence = starvation(&report).unwrap();
    assert!(evidence.contains("3 busy threads are pinned to 1 CPU"), "{evidence}");

    let crowd = format!("sh -c 'for i in $(seq $((3 * $(nproc)))); do {SPIN} & done; wait'");
    let report = dir.record(&format!("{mode} -- {crowd}"));
    assert!(starvation(&report).is_some_and(|evidence| evidence.contains("busy threads are")));

    for command in [SPIN, "sleep 0.5"] {
        assert_eq!(starvation(&dir.record(&format!("{mode} -- {command}"))), None);
    }
}

fn a_quota_starves_and_is_not_idleness(mode: Mode) {
    needs!(Root, CpuQuotas, RealCpu);
    let dir = Workdir::new();
    dir.compile("steps");
    // It gets 50 ms in each 250, so its pauses are long enough to be phases.
    dir.run(&format!(
        r#"group={}/palpatine-test-$$
        mkdir $group
        trap 'rmdir $group' EXIT
        if test -e $group/cpu.max; then echo 50000 250000 > $group/cpu.max
        else echo 250000 > $group/cpu.cfs_period_us; echo 50000 > $group/cpu.cfs_quota_us; fi
        palpatine record {mode} -- sh -c "echo 0 > $group/cgroup.procs; exec ./steps none 100 25""#,
        cpu_cgroup().unwrap()
    ));
    let report = dir.report("");
    let evidence = starvation(&report).unwrap();
    assert!(evidence.contains("quota of 0.2"), "{evidence}");
    assert_near(share_without_cpu(&report), 0.8, 0.1);
    let phases = dir.phases("");
    assert!(phases.names().iter().all(|name| !name.contains("idle")), "{:?}", phases.names());
}
