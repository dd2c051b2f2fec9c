//! Recording as a user with no privileges and an ordinary limit on locked memory.

use palpatine_tests::{AS_NOBODY, Need, Workdir, needs};

use crate::counting::OwnUsage;

/// A folder with a copy of palpatine that `nobody` may run. Where the machine gives ordinary users
/// no perf events, this checks that palpatine says so, and returns `None`.
fn with_own_copy() -> Option<Workdir> {
    let dir = Workdir::allowing_fallback();
    dir.run("cp $(command -v palpatine) .");
    if Need::UnprivilegedPerfEvents.is_met_or_skip() {
        return Some(dir);
    }
    let record = format!("{AS_NOBODY} ./palpatine record -- true");
    dir.assert_fails(&record, 1, "kernel.perf_event_paranoid=2");
    None
}

#[test]
fn own_processes_are_recorded_with_counters() {
    needs!(Root, Program("setpriv"));
    let Some(dir) = with_own_copy() else { return };
    dir.compile("faults");
    let output = dir.run_unstalled(&format!("{AS_NOBODY} ./palpatine record -- ./faults"));
    assert_eq!(output.stderr.matches("recording without BPF").count(), 1, "{}", output.stderr);
    let report = dir.report("");
    report.assert_complete(0.99);
    OwnUsage::parse(&output.stdout).assert_counted_in(&report);
    assert!(report.share("computing") > 0.3);
    assert!(dir.report("--from 500ms --to 1s").figure("counters>page-faults") > 0.0);
}

#[test]
fn each_lack_comes_with_its_remedy() {
    needs!(Root, Program("setpriv"));
    let Some(dir) = with_own_copy() else { return };
    let palpatine = format!("{AS_NOBODY} ./palpatine");
    let remedy = "sudo setcap cap_bpf";
    dir.assert_fails(&format!("{palpatine} record --unwind kernel -- true"), 1, remedy);
    // Without a command after it, Bash would replace itself, and `$$` would not be root's process.
    dir.assert_fails(&format!("{palpatine} record -p $$; true"), 1, "with sudo");
    assert!(dir.run(&format!("{palpatine} doctor")).stdout.contains(remedy));
}

#[test]
fn the_setcap_line_is_enough() {
    needs!(Root, Program("setpriv"), Program("setcap"), Bpf);
    let Some(dir) = with_own_copy() else { return };
    dir.compile("split");
    dir.run(&format!("$({AS_NOBODY} ./palpatine doctor | grep -o 'setcap .*' | tail -1)"));
    dir.run(&format!("{AS_NOBODY} ./palpatine record --unwind kernel -- ./split 300"));
    dir.report("").assert_complete(0.98);
}
