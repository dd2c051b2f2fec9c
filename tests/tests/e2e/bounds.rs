//! Many threads and many distinct stacks, and what is said when a fixed limit is reached.

use nix::sys::signal::Signal;
use palpatine_tests::{Json, Workdir, assert_near, needs, real_or_emulated};

#[test]
fn the_one_thread_that_works_is_found_among_many() {
    needs!(Bpf);
    let dir = Workdir::new();
    dir.compile("idlers");
    let report = dir.record(&format!("-- ./idlers {} 500", real_or_emulated(12_000, 2000)));
    assert_near(report.ms("work"), 500.0, 60.0);
    assert!(report.summary()["missed"].get("threads (thread map full)").is_none());
    report.assert_accounted();
    // Most of the rest is in `clone`, whose last instructions have no unwind information.
    report.assert_complete(0.9);
}

#[test]
fn a_limit_is_in_the_first_line_and_holds_findings_back() {
    needs!(Bpf);
    let dir = Workdir::new();
    dir.compile("idlers");
    let copy = "dd if=/dev/zero of=/dev/null bs=1 count=1000000 status=none";
    let workload = format!("-- sh -c '{copy}; ./idlers 150 10'");
    assert_ne!(dir.record(&workload).findings(), &serde_json::json!([]));

    let report = dir.record(&format!("--max-threads 100 {workload}"));
    assert_eq!(report.findings(), &serde_json::json!([]));
    let limit = &report.summary()["limits"][0];
    assert_eq!(limit["name"], "threads");
    // The shell, the main thread and the worker need room too, and `dd` may not be freed yet.
    assert!((52..=54).contains(&limit["count"].as_u64().unwrap()), "{limit}");
    let text = dir.run("palpatine report").stdout;
    assert!(text.lines().next().unwrap().contains("threads not followed (raise --max-threads)"));
    assert!(text.contains("Held back:"), "{text}");
}

#[test]
fn a_running_thread_that_finds_no_room_is_counted_once() {
    needs!(Bpf);
    let dir = Workdir::new();
    dir.compile("idlers");
    let idlers = dir.spawn("./idlers 300 60000 > ready");
    dir.wait_for("test -s ready && sleep 0.2");
    for waits in ["", "--off-cpu"] {
        let report = dir.record(&format!("--max-threads 100 {waits} -d 0.3s -p {}", idlers.pid()));
        // The main thread and the worker come on top.
        assert_eq!(report.summary()["limits"][0]["count"], 202);
    }
}

#[test]
fn threads_that_wait_more_often_than_stacks_are_walked_keep_theirs() {
    needs!(Bpf);
    let dir = Workdir::new();
    dir.compile("nappers");
    let nappers = dir.spawn(&format!("./nappers {} > ready", real_or_emulated(1000, 50)));
    dir.wait_for("test -s ready");
    // They begin 10,000 waits a second, and a CPU walks 2,000 stacks.
    dir.run(&format!("palpatine record --off-cpu -d 3s -p {}", nappers.pid()));
    let report = dir.report("--from 2s");
    assert!(report.figure("complete_stacks") > 0.99, "{}", report.summary());
}

#[test]
fn every_waiting_thread_has_its_stack() {
    needs!(Bpf);
    let dir = Workdir::new();
    dir.compile("idlers");
    let idlers = dir.spawn("./idlers 1000 60000 > ready");
    dir.wait_for("test -s ready && sleep 0.2");
    dir.run(&format!("palpatine record --off-cpu -p {} -d 1s", idlers.pid()));
    let blocked = dir.folded("-e off-cpu");
    let is_idle =
        |stack: &str| !stack.contains("[truncated]") && stack.contains("start_thread;idle;");
    // The main thread waits as well.
    assert_near(blocked.share(is_idle), 1000.0 / 1001.0, 0.001);
}

#[test]
fn forgotten_stacks_are_defined_again_and_a_time_needs_only_its_own() {
    needs!(Bpf);
    let dir = Workdir::new();
    dir.compile("wanderer");
    // Each sample brings about 95 new stacks, so the collector has to forget them twice.
    let output = dir.run("palpatine record -F 2999 -- ./wanderer 4500 100");
    assert!(output.stderr.contains("too many or too deep to sum up"), "{}", output.stderr);
    let whole = dir.report("");
    whole.assert_accounted();
    whole.assert_complete(0.99);
    // What the descent takes depends on the CPU, so only the split at its bottom is known.
    let [major, minor] = ["major", "minor"].map(|function| whole.share(function));
    assert!(major + minor > 0.5, "{major} and {minor}");
    assert_near(major / (major + minor), 0.75, 0.08);
    let depth = |stack: &str| stack.matches(";turn").count();
    assert!(dir.folded("").share(|stack| stack.contains(";major") && depth(stack) != 101) < 0.01);

    // A phase's number needs the whole run, and so all definitions.
    let phases: Vec<_> = (dir.phases("").json["phases"].as_array().unwrap().iter())
        .map(|phase| format!("--phase {}", phase["id"]))
        .collect();
    for time in ["--from 2s --to 2500ms", "--from -500ms"] {
        let alone = dir.run(&format!("palpatine export --format folded {time} | sort")).stdout;
        let of_whole =
            format!("palpatine export --format folded {time} {} | sort", phases.join(" "));
        assert!(alone.len() > 10_000 && alone == dir.run(&of_whole).stdout, "{time}");
    }
    let notes = dir.report("--from 2s --to 2500ms").summary()["notes"].to_string();
    assert!(notes.contains("in the chosen time alone"), "{notes}");
}

#[test]
fn thinning_folds_rare_stacks_and_keeps_every_total() {
    needs!(Bpf, Namespaces);
    let dir = Workdir::new();
    dir.compile("wanderer");
    dir.run_agent("store", "-F 2999", "./wanderer 4000 100");
    let before = dir.report("store --where process=wanderer");

    // A file's name says when it is due. These names put all into one period, long ago.
    dir.run("cd store; for file in *.plp; do mv $file $(cut -d- -f1,2 <<< $file)-0-1-0.plp; done");
    let agent = dir.start_agent("store", "--window 1s --max-age 36000d", "true");
    dir.wait_for("! ls store/*-0-1-0.plp");
    assert!(agent.stop(Signal::SIGTERM).success());

    let after = dir.report("store --where process=wanderer");
    for total in ["samples", "events>cpu-clock", "counters>task-clock"] {
        assert_eq!(after.figure(total), before.figure(total), "{total}");
    }
    for function in ["major", "minor"] {
        let [after, before] =
            [&after, &before].map(|report| report.self_cost(function, "cpu-clock"));
        assert_eq!(after, before, "{function}");
    }
    // The call of `turn0` is kept. `main` also reads the clock, so seldom that this call may be folded.
    let least = before.total_cost("turn0", "cpu-clock");
    let most = before.total_cost("main", "cpu-clock");
    let main = after.total_cost("main", "cpu-clock");
    assert!((least..=most).contains(&main), "{main} is not from {least} to {most}");
    let text = dir.run("palpatine report store").stdout;
    assert!(text.contains("in rare stacks folded"), "{text}");
}

#[test]
fn forgotten_threads_and_frames_are_joined_again() {
    needs!(SlowTests, Bpf, RealCpu);
    let dir = Workdir::new();
    dir.compile("sprawl");
    let printed = dir.run("palpatine record -q -F 19999 -- ./sprawl 130000 7000").stdout;
    let report = dir.report("");
    assert!(report.figure("collector>tables_forgotten") >= 2.0, "{}", report.summary());
    report.assert_accounted();
    assert!(report.figure("metrics>cpus_utilized") < 2.5, "{}", report.summary());
    assert_eq!(report.names().iter().filter(|name| **name == "long_way").count(), 1);
    assert_near(report.ms("long_way"), printed.trim().parse().unwrap(), 700.0);
    let threads = dir.report("--by thread --where thread=sprawler");
    assert_eq!(threads.rows().len(), 1);
    assert_near(threads.figure("counters>task-clock"), 7e9, 2e8);
}

#[test]
fn threads_that_hand_a_cpu_to_each_other_keep_their_counts() {
    needs!(Bpf);
    let dir = Workdir::new();
    dir.compile("ping_pong");
    dir.record("--count cpu-clock -- taskset -c 0 ./ping_pong 500");
    let by_process = dir.report("--by pid --where process=ping_pong");
    assert_eq!(by_process.rows().len(), 2);
    for row in by_process.rows() {
        // The scheduler's own figure leaves out interrupts and stolen time.
        let ratio = row["counters"]["cpu-clock"].number() / row["counters"]["task-clock"].number();
        assert!((0.75..1.5).contains(&ratio), "{row}");
    }
}
