//! Locks, wakers and the kinds of waits.

use palpatine_tests::{Json, Workdir, assert_near, needs, numbers};

fn with_locks() -> Workdir {
    let dir = Workdir::new();
    dir.run("g++ -O2 -g -std=c++17 -fopenmp -pthread $W/locks.cpp -o locks");
    dir
}

/// Checks that the first lock has `lock` in its name and the time that `command` prints, and that
/// `hog` is blamed.
fn check_holder(dir: &Workdir, command: &str, lock: &str) {
    let printed = dir.run_unstalled(&format!("palpatine record -q --off-cpu -- {command}")).stdout;
    let waited = numbers(&printed)[0];
    let locks = dir.report("--by lock");
    let name = locks.names()[0];
    assert!(name.contains(lock), "{:?}", locks.names());
    // The workload's own figure includes the wait for a CPU afterwards.
    let queued = dir.report("").figure("events>run-queue");
    assert_near(locks.self_cost(name, "off-cpu"), waited, 0.1 * waited + queued);
    assert!(dir.report("--by waker").names()[0].ends_with("hog"));

    let report = dir.report("");
    let evidence = report.findings().entry("kind", "lock_contention")["evidence"].text();
    for part in [lock, "visit`, which", "hog` held it"] {
        assert!(evidence.contains(part), "no `{part}` in {evidence}");
    }
}

#[test]
fn the_planted_holder_comes_before_idle_workers_and_joins() {
    needs!(Bpf, TwoCpus, Program("g++"));
    let dir = with_locks();
    check_holder(&dir, "./locks static", "ledger_lock");
    check_holder(&dir, "./locks heap", " in visit (locks.cpp:");
    check_holder(&dir, "./locks shared", "index_lock");
    check_holder(&dir, "env OMP_WAIT_POLICY=passive ./locks openmp", "books");
}

#[test]
fn a_rust_mutex_has_its_name_and_holder() {
    needs!(Bpf, TwoCpus, Program("rustc"));
    let dir = Workdir::new();
    dir.run("rustc -O -g $W/locks.rs");
    check_holder(&dir, "./locks", "LEDGER");
}

#[test]
fn the_gil_is_a_lock_with_a_holder() {
    needs!(Bpf, TwoCpus, File("/usr/bin/python3"));
    let dir = Workdir::new();
    let report = dir.record("--off-cpu -- /usr/bin/python3 $W/gil.py");
    let evidence = report.findings().entry("kind", "lock_contention")["evidence"].text();
    assert!(evidence.contains("GIL, most in `poll`") && evidence.contains("`hog` held it"));
    // After each nap of 1 ms, `poll` waits for the switch interval of 5 ms.
    assert_near(dir.report("--by lock").self_cost("Python's GIL", "off-cpu"), 1.6e9, 4e8);
}

#[test]
fn kinds_of_waits_are_told_apart() {
    needs!(Bpf, Program("g++"));
    let dir = with_locks();
    dir.run_unstalled("palpatine record --off-cpu -- ./locks kinds");
    let kinds = dir.report("--by wait");
    // The child and the sender sleep for as long as they are waited for.
    for (kind, time) in [("timer", 1e9), ("child", 2e8), ("pipe", 3e8), ("network", 4e8)] {
        assert_near(kinds.self_cost(kind, "off-cpu"), time, 0.1 * time);
    }
    assert_near(dir.report("--by waker").self_cost("[timer]", "off-cpu"), 1e9, 1e8);
}
