//! `stat`, against perf and the kernel's own counts.

use palpatine_tests::{Bench, Report, assert_near, lack, needs, outside_data};

fn stat(bench: &Bench, arguments: &str) -> Report {
    bench.timed(&format!("rm -f runs; palpatine stat --format json -o counts {arguments}"));
    Report(bench.run("cat counts").json())
}

#[test]
fn totals_agree_with_perf_stat() {
    needs!("perf events", "perf");
    let bench = Bench::new();
    // perf runs inside, so it counts the same run less itself.
    let ours = stat(
        bench.build("faults", ""),
        "-- perf stat -x, -o theirs -e task-clock,page-faults ./faults",
    );
    let theirs = bench.run("cut -d, -f1 theirs | tail -2").out;
    for (counter, (value, scale)) in
        ["task-clock", "page-faults"].into_iter().zip(theirs.lines().zip([1e6, 1.0]))
    {
        assert_near(
            ours.figure(&format!("counters>{counter}")) / (value.parse::<f64>().unwrap() * scale),
            1.01,
            0.02,
        );
    }
}

#[test]
fn an_event_in_two_groups_is_not_added_up() {
    needs!("perf events");
    let bench = Bench::new();
    let events = "-e '{task-clock,page-faults},{page-faults,cs}' --metric 'per_ms=1e6 * page-faults / task-clock'";
    let counts =
        stat(bench.build("many_stacks", ""), &format!("{events} --passes -- ./many_stacks"));
    assert_near(counts.figure("counters>page-faults"), 131_072.0 + 100.0, 100.0);
    assert_near(
        counts.figure("metrics>per_ms"),
        1e6 * counts.figure("counters>page-faults") / counts.figure("counters>task-clock"),
        1e-6,
    );
    bench.refuses(
        "palpatine stat --metric x=page-faults-1 -- touch started",
        1,
        "a minus sign needs spaces",
    );
}

#[test]
fn repeated_runs_give_a_mean_and_a_spread() {
    needs!("perf events");
    let bench = Bench::new();
    // The runs take 100, 200 and 300 ms.
    let counts = stat(
        bench.build("split", ""),
        "-r 3 -- sh -c 'echo >> runs; exec ./split $(wc -l < runs)00'",
    );
    assert_near(counts.figure("counters>task-clock"), 2.05e8, 1.5e7);
    assert_near(counts.figure("stddev>counters>task-clock"), 1e8, 1e7);
    let ran = bench.attempt("palpatine stat -r 2 -- sh -c 'echo out; exit 5'");
    assert!(
        ran.status.code() == Some(5) && ran.out == "out\nout\n" && ran.err.contains("2 runs"),
        "{}",
        ran.err
    );
}

#[test]
fn intervals_go_down_to_a_millisecond_and_can_be_read_again() {
    needs!("perf events");
    let bench = Bench::new();
    let counts = stat(bench.build("split", ""), "-I 1ms -- ./split 500");
    let intervals = counts.0["intervals"].as_array().unwrap();
    let sum: f64 =
        intervals.iter().map(|interval| interval["counters"]["task-clock"].as_f64().unwrap()).sum();
    assert!(
        intervals.len() > 200 && sum == counts.figure("counters>task-clock"),
        "{}",
        intervals.len()
    );
    for file in ["saved.plp", "saved.csv"] {
        bench.timed(&format!(
            "palpatine stat -I 20ms -e task-clock -o {file} -- sh -c 'sleep 0.6; ./split 600'"
        ));
        assert_near(bench.report(file).figure("counters>task-clock"), 6e8, 4e7);
        assert!(bench.phases(file).segments().iter().any(|segment| (segment.0 - 0.6).abs() < 0.1));
    }
    assert!(bench.run("palpatine stat -I 100ms -- sleep 0.45").err.contains("time s"));
}

#[test]
fn a_running_process_and_a_whole_namespace_are_counted() {
    needs!("BPF", "root");
    let bench = Bench::new();
    bench.build("split", "").timed("./split 900 & palpatine stat -o counts.json -p $!");
    let counts = Report(bench.run("cat counts.json").json());
    assert_near(counts.figure("counters>task-clock"), 8e8, 1.2e8);
    let inside = "palpatine stat -a -I 100ms -e page-faults -o all.plp &
        until ls -l /proc/$!/fd | grep -q perf_event; do sleep 0.3; done; sleep 1; ./many_stacks; kill $!; wait $!";
    bench
        .build("many_stacks", "")
        .run(&format!("unshare --pid --fork --mount-proc sh -c '{inside}'"));
    assert_near(bench.report("all.plp").figure("counters>page-faults"), 131_072.0 + 1500.0, 1500.0);
}

#[test]
fn the_list_and_a_vendors_file_name_events() {
    let file = outside_data("pmu-events/intel/SKX/events/skylakex_core.json");
    needs!("perf events", file.as_str());
    let bench = Bench::new();
    assert!(bench.run("palpatine stat --list").out.contains("page-faults"));
    bench.refuses("palpatine stat -e baclears.any -- true", 1, "unknown event");
    let known =
        bench.run(&format!("palpatine stat --event-file {file} -e cs,BACLEARS.ANY -- true"));
    assert!(known.err.contains("BACLEARS.ANY"));
    bench.refuses(
        "echo [] > none; palpatine stat --event-file none -- true",
        1,
        "lists no core events",
    );
    if lack("hardware PMU").is_some() {
        bench.refuses("palpatine stat --topdown -- true", 1, "needs a hardware PMU");
    }
}

#[test]
fn top_down_is_given_for_each_phase_of_a_trace_and_leads_to_advice() {
    let bench = Bench::new();
    let interval = |second: u32| {
        let counts = if second <= 20 {
            [1000, 2000, 700, 50, 50, 200, 100]
        } else {
            [1000, 400, 100, 50, 50, 800, 700]
        };
        let names = [
            "cycles",
            "instructions",
            "topdown-retiring",
            "topdown-bad-spec",
            "topdown-fe-bound",
            "topdown-be-bound",
            "topdown-mem-bound",
        ];
        counts
            .into_iter()
            .zip(names)
            .map(move |(count, name)| format!("{second}.000000000,{count},,{name},1000,100.00,,\n"))
    };
    std::fs::write(bench.path("trace"), (1..=60).flat_map(interval).collect::<String>()).unwrap();
    let shares: Vec<_> = bench
        .phases("trace")
        .list("phases")
        .iter()
        .map(|phase| phase["metrics"]["memory_bound"].as_f64().unwrap())
        .collect();
    assert_eq!(shares, [0.1, 0.7]);
    assert_eq!(bench.report("trace --phase 2").0["findings"][0]["kind"], "memory_bound");
    assert_eq!(bench.report("'trace?phase=1'").0["findings"], serde_json::json!([]));
    assert!(bench.run("palpatine report trace").out.contains("20-40%"));
}
