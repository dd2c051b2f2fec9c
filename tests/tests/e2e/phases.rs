//! Phases of real recordings and of real counter traces.

use nix::sys::signal::Signal;
use palpatine_tests::simulations::hpcc;
use palpatine_tests::{Bench, assert_near, by_cpu, needs, outside_data, stop};

crate::in_both_modes!(a_planted_schedule_comes_back, the_rate_follows_the_phases);

fn a_planted_schedule_comes_back(mode: &str) {
    let bench = Bench::new();
    let planted = bench.build("schedule", "").timed(&format!(
        "palpatine record {mode} -- ./schedule a600 b150 a900 c400 b700 a150 c500"
    ));
    let phases = bench.phases("");
    let score = phases.score(&planted.out);
    assert!(
        score.correct > 0.95 && score.worst_boundary < 0.05 && score.extra_phases == 0,
        "{score:?}: {}",
        phases.0
    );
    assert!(
        planted.err.contains("phase_b") && bench.run("palpatine report").out.contains("phase_b")
    );

    let second = bench.report("--phase 2");
    assert!(second.share("phase_b") > 0.95);
    assert_near(second.figure("duration_s"), 0.85, 0.06);
    assert_eq!(
        second.figure("counters>task-clock"),
        phases.list("phases")[1]["counters"]["task-clock"].as_f64().unwrap()
    );
    bench.folded("--phase 3 --from 2s").assert_holds(&["main;phase_c;leaf"], 0.95);
    bench.refuses("palpatine report --phase 4", 1, "there is no phase 4");
    bench.refuses("palpatine phases --signal nonsense", 1, "choose --signal from: task-clock");
}

/// Also that weights stay right when the rate changes.
fn the_rate_follows_the_phases(mode: &str) {
    let bench = Bench::new();
    // The second program is a new `exec` while the rate is low.
    bench
        .build("schedule", "")
        .record(&format!("{mode} -- sh -c './schedule a21000; exec ./schedule b4000'"));
    let rate = |window: &str| {
        let report = bench.report(window);
        assert_near(
            report.figure("events>cpu-clock") / report.figure("counters>task-clock"),
            1.0,
            0.15,
        );
        report.figure("samples") / report.figure("events>cpu-clock") * 1e9
    };
    assert_near(rate("--to 14s"), 999.0, 1.0);
    assert_near(rate("--from 17s --to 21s"), 99.9, 1.0);
    assert_near(rate("--from 23.5s"), 999.0, 1.0);
    assert_near(rate(""), 750.0, 150.0);
    assert_eq!(bench.phases("").names(), ["phase_a", "phase_b"]);
}

#[test]
fn a_long_recording_is_merged_and_keeps_its_totals_and_boundaries() {
    needs!("perf events");
    let bench = Bench::new();
    let planted = bench
        .build("schedule", "")
        .run("palpatine record -F 999 -- ./schedule a20000 b150 a15000 c300 b26000")
        .out;
    let (report, score) = (bench.report(""), bench.phases("").score(&planted));
    report.assert_complete(0.99);
    assert_near(
        report.figure("events>cpu-clock") / report.figure("counters>task-clock"),
        1.0,
        0.05,
    );
    assert!(
        score.correct > 0.99 && score.worst_boundary < 0.05 && score.extra_phases == 0,
        "{score:?}"
    );
    assert!(bench.path("palpatine.plp").metadata().unwrap().len() < 2_000_000 / 60);
    assert_eq!(bench.run("ls; palpatine report > /dev/null").out, "palpatine.plp\nschedule\n");
}

#[test]
fn a_merged_recording_survives_kill_9() {
    needs!("perf events", "time");
    let bench = Bench::new();
    let program = bench.build("steady", "").command("exec ./steady 400").spawn().unwrap();
    let recording = bench
        .command(&format!("exec palpatine record -q -F 9999 -p {}", program.id()))
        .spawn()
        .unwrap();
    bench.wait_for("stat -c %i palpatine.plp > first");
    std::thread::sleep(std::time::Duration::from_secs(150));
    stop(recording, Signal::SIGKILL);
    stop(program, Signal::SIGKILL);
    bench.run("test $(stat -c %i palpatine.plp) != $(cat first)");
    let report = bench.report("");
    assert!(
        report.figure("duration_s") > 149.0 && report.figure("samples") == report.figure("reached")
    );
    assert_near(report.share("part10"), 10.0 / 55.0, 0.01);
}

#[test]
fn a_steady_program_is_one_phase_on_a_busy_machine() {
    needs!("perf events");
    let bench = Bench::new();
    bench.build("steady", "").timed("for i in 1 2 3; do taskset -c 0 ./steady $i & done; palpatine record -- taskset -c 0 ./steady 4; wait");
    assert_eq!(bench.phases("").list("segments").len(), 1);
}

#[test]
fn a_loop_is_one_line_and_its_phases_match_another_runs() {
    needs!("perf events");
    let bench = Bench::new();
    bench.build("schedule", "").timed("palpatine record -o other.plp -- ./schedule b300 d300 a300");
    bench.timed(&format!("palpatine record -- ./schedule c300 {}", "a250 b150 ".repeat(8)));
    let phases = bench.phases("--match other.plp");
    let [cycle] = phases.list("cycles") else { panic!("{}", phases.0) };
    assert!(
        cycle["phases"] == serde_json::json!([2, 3])
            && cycle["repeats"] == 8
            && phases.list("segments").len() == 17
    );
    assert_near(cycle["period_s"].as_f64().unwrap(), 0.4, 0.02);
    let twins: Vec<_> =
        phases.list("phases").iter().map(|phase| phase["match"]["id"].as_u64()).collect();
    assert_eq!(twins, [None, Some(3), Some(1)]);
    let text = bench.run("palpatine phases").out;
    assert!(text.contains("cycle 2 > 3, 8 times") && text.lines().count() < 16, "{text}");
}

#[test]
fn each_service_has_its_own_phases() {
    needs!("BPF", "root");
    let bench = Bench::new();
    let inside = "palpatine record -a & P=$!; while ! test -s palpatine.plp; do sleep 0.05; done
        ./steady 2 & ./schedule a700 b700 a600; wait $!; kill $P; wait $P";
    bench
        .build("schedule", "")
        .build("steady", "")
        .timed(&format!("rm -f palpatine.plp; unshare --pid --fork --mount-proc sh -c '{inside}'"));
    let busy = |phases: palpatine_tests::Phases, group: &str| {
        let own = phases
            .segments()
            .into_iter()
            .filter(|segment| segment.2["group"] == group && segment.2["name"] != "idle");
        own.map(|segment| segment.2["name"].as_str().unwrap().to_owned()).collect::<Vec<_>>()
    };
    assert_eq!(busy(bench.phases(""), "steady").len(), 1);
    assert_eq!(
        busy(bench.phases("--where service=schedule"), "schedule"),
        ["phase_a", "phase_b", "phase_a"]
    );
}

#[test]
fn hpccs_sections_are_separate_phases() {
    needs!("perf events", "hpcc");
    let bench = Bench::new();
    bench.run(&format!("palpatine record -- {}", hpcc(&bench, by_cpu(2000, 700))));
    // The two DGEMM sections and HPL have the same leaf.
    let phases = bench.phases("");
    let in_dgemm = phases.list("phases").iter().filter(|phase| {
        phase["top_functions"][0]["name"]
            .as_str()
            .is_some_and(|name| name.contains("gemm") || name.contains("blas"))
    });
    assert!(in_dgemm.count() >= 2 && (6..=30).contains(&phases.names().len()), "{}", phases.0);
}

#[test]
fn perf_stats_own_output_is_read_in_each_style() {
    needs!("perf events", "perf");
    let bench = Bench::new();
    bench.build("many_stacks", "");
    for style in ["", "-x,", "-x';' -I 100", "-j", "-I 100", "-j -I 100", "-x, -r 2"] {
        bench.run(&format!(
            "perf stat {style} -o counts -e task-clock,page-faults,cycles ./many_stacks"
        ));
        let counters = &bench.report("counts").0["summary"]["counters"];
        let faults = counters
            .get("page-faults")
            .or(counters.get("page-faults:u"))
            .unwrap()
            .as_f64()
            .unwrap();
        assert_near(faults, 131_072.0 + 100.0, 100.0);
    }
}

#[test]
fn spec_traces_have_few_phases_that_explain_their_ipc() {
    let folder = outside_data("perf-stat");
    needs!(folder.as_str());
    let bench = Bench::new();
    for (trace, most, least) in [
        ("523.xalancbmk-ref-500ms", 8, 0.8),
        ("531.deepsjeng-train-100ms", 8, 0.8),
        ("508.namd-train-100ms", 8, 0.8),
        ("523.xalancbmk-train-100ms", 3, 0.0),
    ] {
        let path = format!("{folder}/westmere-{trace}.csv");
        let phases = bench.phases(&path);
        let explained = phases.explained(&std::fs::read_to_string(&path).unwrap());
        assert!(
            phases.names().len() <= most && explained >= least,
            "{trace}: {:?} explain {explained}",
            phases.names()
        );
    }
    let whole_run = format!("{folder}/westmere-523.xalancbmk-indian-grouping.txt");
    assert_near(bench.report(&whole_run).figure("metrics>ipc"), 1.48, 0.005);
    bench.refuses(&format!("palpatine phases {whole_run}"), 1, "has no times");
    for other in ["hybrid-java-fp01.csv", "icelake-sp-percpu-tab.tsv"] {
        assert_near(bench.report(&format!("{folder}/{other}")).figure("metrics>ipc"), 1.15, 0.16);
    }
}
