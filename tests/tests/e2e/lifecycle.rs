//! Threads, `exec`, signals, and what becomes of the file.

use std::os::unix::process::ExitStatusExt;
use std::time::{Duration, Instant};

use nix::sys::signal::Signal;
use palpatine_tests::{Workdir, assert_near, needs};

use crate::Mode;

crate::in_both_modes!(
    threads_and_children_are_followed,
    threads_outlive_the_main_one,
    exec_starts_a_new_image
);

fn threads_and_children_are_followed(mode: Mode) {
    let dir = Workdir::new();
    dir.compile("lifecycle");
    let report = dir.record(&format!("{mode} -- ./lifecycle family"));
    for (function, share) in [("in_main", 0.25), ("in_child", 0.25), ("in_thread", 0.5)] {
        assert_near(report.share(function), share, 0.06);
    }
    assert_eq!(dir.report("--by process").names(), ["lifecycle", "lifecycle"]);
    assert_eq!(dir.report("--by thread").names()[0], "worker");
    assert!(dir.report("--where thread=worker").share("in_thread") > 0.98);
}

fn threads_outlive_the_main_one(mode: Mode) {
    let dir = Workdir::new();
    dir.compile("lifecycle");
    let report = dir.record(&format!("{mode} -- ./lifecycle main-leaves"));
    assert_near(report.ms("in_thread"), 400.0, 80.0);
    report.assert_complete(0.98);
}

fn exec_starts_a_new_image(mode: Mode) {
    let dir = Workdir::new();
    // Without PIE, both programs are at the same addresses.
    dir.compile_with("lifecycle", "-no-pie");
    dir.compile_with("split", "-no-pie");
    for how in ["exec", "exec-in-thread"] {
        let report = dir.record(&format!("{mode} -- ./lifecycle {how}"));
        assert_near(report.share("in_main"), 0.5, 0.1);
        assert_near(report.share("after_exec"), 0.5, 0.1);
    }
    let report = dir.record(&format!("{mode} -- sh -c './lifecycle second; exec ./split 200'"));
    report.assert_complete(0.98);
    dir.folded("").assert_holds(&["split;", "main;sixty"], 0.2);
}

#[test]
fn the_command_keeps_its_streams_and_its_status() {
    needs!(PerfEvents);
    let dir = Workdir::new();
    let exited = dir.try_run("echo in | palpatine record -- sh -c 'cat; exit 7'");
    assert_eq!(exited.status.code(), Some(7));
    assert_eq!(exited.stdout, "in\n");
    let crashed = dir.try_run("exec palpatine record -- sh -c 'kill -SEGV $$'");
    assert_eq!(crashed.status.signal(), Some(Signal::SIGSEGV as i32));

    let print_state = "sh -c 'ls /proc/$$/fd; ulimit -n; exec grep -E Sig[BI] /proc/self/status'";
    let recorded = dir.run(&format!("palpatine record -- {print_state}"));
    assert_eq!(recorded.stdout, dir.run(print_state).stdout);
}

#[test]
fn signals_pass_through_and_the_file_is_finished() {
    needs!(PerfEvents);
    let dir = Workdir::new();
    dir.compile("lifecycle");
    for signal in [Signal::SIGUSR1, Signal::SIGTERM, Signal::SIGINT] {
        let recorder = dir
            .spawn("env --default-signal palpatine record -q -- ./lifecycle await-signal > ready");
        dir.wait_for("test -s ready && rm ready");
        let status = recorder.stop(signal);
        // The workload handles only SIGUSR1.
        if signal == Signal::SIGUSR1 {
            assert_eq!(status.code(), Some(42));
        } else {
            assert_eq!(status.signal(), Some(signal as i32));
        }
        let report = dir.report("");
        assert_eq!(report.summary()["finished"], true);
        assert!(report.ms("in_main") > 150.0);
    }
}

#[test]
fn kill_9_loses_at_most_the_last_second() {
    needs!(PerfEvents);
    let dir = Workdir::new();
    dir.compile("split");
    let program = dir.spawn("./split 60000");
    let recorder = dir.spawn(&format!("palpatine record -q -p {}", program.pid()));
    dir.wait_for("test -s palpatine.plp");
    let start = Instant::now();
    std::thread::sleep(Duration::from_millis(2500));
    let growing = dir.report("");
    let recorded_seconds = start.elapsed().as_secs_f64();
    recorder.stop(Signal::SIGKILL);
    // That the program dies of this signal shows that it outlived palpatine.
    assert_eq!(program.stop(Signal::SIGTERM).signal(), Some(Signal::SIGTERM as i32));
    assert!(growing.share("sixty") > 0.5);
    let report = dir.report("");
    assert!(report.figure("duration_s") >= recorded_seconds - 1.0);
    assert!(report.share("sixty") > 0.7);
    assert!(dir.run("palpatine report").stderr.contains("unfinished"));
}

#[test]
fn an_earlier_recording_moves_to_old() {
    needs!(PerfEvents);
    let dir = Workdir::new();
    dir.write("7-3.plp", "first\n");
    dir.run("SLURM_JOB_ID=7 PMI_RANK=3 palpatine record -o %j-%r.plp -- true");
    assert_eq!(dir.read("7-3.plp.old"), "first\n");
    dir.assert_fails("palpatine record -o 7-3.plp -- ./absent", 127, "can't run `./absent`");
    assert_eq!(dir.run("ls").stdout, "7-3.plp\n7-3.plp.old\n");
    assert_eq!(dir.read("7-3.plp.old"), "first\n");
}

#[test]
fn a_full_disk_spares_the_command() {
    needs!(PerfEvents);
    let dir = Workdir::new();
    dir.compile("split");
    let output = dir.try_run("ulimit -f 1; palpatine record -- sh -c './split 1500; echo done'");
    assert_eq!(output.stdout, "done\n", "{}", output.stderr);
    assert_eq!(output.status.code(), Some(1), "{}", output.stderr);
    assert!(output.stderr.contains("can't write palpatine.plp"), "{}", output.stderr);
}

#[test]
fn a_terminal_shows_progress() {
    needs!(PerfEvents, Program("script"));
    let dir = Workdir::new();
    dir.compile("split");
    let screen =
        dir.run("TERM=xterm script -qec 'palpatine record -- ./split 1000' /dev/null").stdout;
    for words in ["recording: ", "complete stacks", "sixty"] {
        assert!(screen.contains(words), "no `{words}` in {screen}");
    }
}
