//! Threads, `exec`, signals, and what becomes of the file.

use std::os::unix::process::ExitStatusExt;
use std::time::{Duration, Instant};

use nix::sys::signal::Signal;
use palpatine_tests::{Bench, assert_near, needs, stop};

crate::in_both_modes!(
    threads_and_children_are_followed,
    threads_outlive_the_main_one,
    exec_starts_a_new_image
);

fn threads_and_children_are_followed(mode: &str) {
    let bench = Bench::new();
    let report = bench.build("lifecycle", "").record(&format!("{mode} -- ./lifecycle family"));
    for (name, share) in [("in_main", 0.25), ("in_child", 0.25), ("in_thread", 0.5)] {
        assert_near(report.share(name), share, 0.06);
    }
    assert_eq!(bench.report("--by process").names(), ["lifecycle", "lifecycle"]);
    assert_eq!(bench.report("--by thread").names()[0], "worker");
    assert!(bench.report("--where thread=worker").share("in_thread") > 0.98);
}

fn threads_outlive_the_main_one(mode: &str) {
    let bench = Bench::new();
    let report = bench.build("lifecycle", "").record(&format!("{mode} -- ./lifecycle main-leaves"));
    assert_near(report.ms("in_thread"), 400.0, 80.0);
    report.assert_complete(0.98);
}

fn exec_starts_a_new_image(mode: &str) {
    let bench = Bench::new();
    // Without PIE, both programs are at the same addresses.
    bench.build("lifecycle", "-no-pie").build("split", "-no-pie");
    for how in ["exec", "exec-in-thread"] {
        let report = bench.record(&format!("{mode} -- ./lifecycle {how}"));
        assert_near(report.share("in_main"), 0.5, 0.1);
        assert_near(report.share("after_exec"), 0.5, 0.1);
    }
    bench
        .record(&format!("{mode} -- sh -c './lifecycle second; exec ./split 200'"))
        .assert_complete(0.98);
    bench.folded("").assert_holds(&["split;", "main;sixty"], 0.2);
}

#[test]
fn the_command_keeps_its_streams_and_its_status() {
    needs!("perf events");
    let bench = Bench::new();
    let ran = bench.attempt("echo in | palpatine record -- sh -c 'cat; exit 7'");
    assert_eq!((ran.status.code(), ran.out.as_str()), (Some(7), "in\n"));
    assert_eq!(
        bench.attempt("exec palpatine record -- sh -c 'kill -SEGV $$'").status.signal(),
        Some(11)
    );
    let state = "sh -c 'ls /proc/$$/fd; ulimit -n; exec grep -E Sig[BI] /proc/self/status'";
    assert_eq!(bench.run(&format!("palpatine record -- {state}")).out, bench.run(state).out);
}

#[test]
fn signals_pass_through_and_the_file_is_finished() {
    needs!("perf events");
    let bench = Bench::new();
    bench.build("lifecycle", "");
    for (signal, code) in
        [(Signal::SIGUSR1, Some(42)), (Signal::SIGTERM, None), (Signal::SIGINT, None)]
    {
        let script =
            "exec env --default-signal palpatine record -q -- ./lifecycle await-signal > ready";
        let recording = bench.command(script).spawn().unwrap();
        bench.wait_for("test -s ready && rm ready");
        let status = stop(recording, signal);
        assert_eq!(
            (status.code(), status.signal()),
            (code, code.is_none().then_some(signal as i32))
        );
        let report = bench.report("");
        assert!(report.0["summary"]["finished"] == true && report.ms("in_main") > 150.0);
    }
}

#[test]
fn kill_9_loses_at_most_the_last_second() {
    needs!("perf events");
    let bench = Bench::new();
    let program = bench.build("split", "").command("exec ./split 60000").spawn().unwrap();
    let recording =
        bench.command(&format!("exec palpatine record -q -p {}", program.id())).spawn().unwrap();
    bench.wait_for("test -s palpatine.plp");
    let start = Instant::now();
    std::thread::sleep(Duration::from_millis(2500));
    let growing = bench.report("");
    let lived = start.elapsed().as_secs_f64();
    stop(recording, Signal::SIGKILL);
    assert_eq!(stop(program, Signal::SIGTERM).signal(), Some(15));
    let report = bench.report("");
    assert!(
        report.figure("duration_s") >= lived - 1.0
            && report.share("sixty") > 0.7
            && growing.share("sixty") > 0.5
    );
    assert!(bench.run("palpatine report").err.contains("unfinished"));
}

#[test]
fn an_earlier_recording_moves_to_old() {
    needs!("perf events");
    let bench = Bench::new();
    bench.run(
        "echo first > 7-3.plp; SLURM_JOB_ID=7 PMI_RANK=3 palpatine record -o %j-%r.plp -- true",
    );
    assert_eq!(bench.run("cat 7-3.plp.old").out, "first\n");
    bench.refuses("palpatine record -o 7-3.plp -- ./absent", 127, "can't run `./absent`");
    assert_eq!(bench.run("ls; cat 7-3.plp.old").out, "7-3.plp\n7-3.plp.old\nfirst\n");
}

#[test]
fn a_full_disk_spares_the_command() {
    needs!("perf events");
    let bench = Bench::new();
    let script = "ulimit -f 1; palpatine record -- sh -c './split 1500; echo done'";
    let ran = bench.build("split", "").attempt(script);
    assert!(
        ran.out == "done\n"
            && ran.status.code() == Some(1)
            && ran.err.contains("can't write palpatine.plp"),
        "{}",
        ran.err
    );
}

#[test]
fn a_terminal_shows_progress() {
    needs!("perf events", "script");
    let bench = Bench::new();
    let ran = bench
        .build("split", "")
        .run("TERM=xterm script -qec 'palpatine record -- ./split 1000' /dev/null");
    assert!(
        ran.out.contains("recording: ")
            && ran.out.contains("complete stacks")
            && ran.out.contains("sixty"),
        "{}",
        ran.out
    );
}
