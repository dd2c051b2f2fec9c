//! Several sources as one, and parts of two side by side.

use palpatine_tests::{Json, Workdir, assert_near, needs};

#[test]
fn merged_tables_keep_their_ratio_and_state_its_coverage() {
    let dir = Workdir::new();
    dir.write("plain", "time,cycles,instructions\n1,100,200\n2,100,200\n");
    dir.write("alias", "time,cpu-cycles,inst_retired.any\n1,100,200\n2,100,200\n");
    dir.write("lacking", "time,cycles,branches\n1,700,20\n2,700,20\n");
    dir.write("gap", "time,cycles,instructions\n1,100,200\n2,,9000\n");
    dir.write(
        "stat",
        "1.0,100,,cycles,5,100.00\n1.0,200,,instructions,5,100.00\n2.0,900,,cycles,5,100.00\n",
    );
    dir.write("level", "time,IPC\n1,2\n2,2\n");
    for (sources, coverage) in [
        ("plain alias", None),
        ("plain lacking", Some(0.5)),
        ("lacking alias", Some(0.5)),
        ("gap", Some(0.5)),
        ("gap plain", Some(0.75)),
        ("stat", Some(0.5)),
        ("level ./level", None),
    ] {
        let report = dir.report(sources);
        assert_near(report.figure("metrics>ipc"), 2.0, 1e-9);
        assert_eq!(report.summary()["metric_coverage"]["ipc"].as_f64(), coverage, "{sources}");
    }
    let output = dir.run("palpatine report plain lacking");
    assert!(output.stdout.contains("from 50.0% of the time"), "{}", output.stdout);
    assert!(output.stderr.contains("has no branches"), "{}", output.stderr);
}

#[test]
fn true_zeros_keep_their_weight_beside_a_counter_that_takes_turns() {
    let dir = Workdir::new();
    dir.write("halved", "1.0,100,,cycles,5,50.00\n2.0,100,,cycles,5,50.00\n");
    dir.write("zeros", "time,cycles\n1,0\n2,0\n3,0\n4,0\n5,0\n6,100\n");
    dir.write("lacking", "time,branches\n1,20\n2,20\n");
    for sources in ["halved zeros lacking", "zeros lacking halved", "lacking zeros halved"] {
        // 300 cycles in 8 s are scaled to 10 s, of which 7 were counted.
        let report = dir.report(sources);
        assert_near(report.figure("counters>cycles"), 375.0, 1e-6);
        assert_near(report.figure("coverage>cycles"), 0.7, 1e-6);
    }
}

#[test]
fn gaps_are_estimated_once_when_a_merge_lengthens_intervals() {
    let dir = Workdir::new();
    let rows =
        (1..=300_000).map(|row| format!("{row},{},30\n", if row % 4 == 0 { "" } else { "10" }));
    let table = format!("time,cycles,instructions\n{}", rows.collect::<String>());
    dir.write("a", &table);
    dir.write("b", &table);
    let report = dir.report("a b");
    assert_near(report.figure("counters>cycles"), 6e6, 1.0);
    assert_near(report.figure("metrics>ipc"), 3.0, 1e-6);
    assert_near(report.figure("coverage>cycles"), 0.75, 1e-6);
}

#[test]
fn a_phase_is_compared_with_its_match_by_function() {
    needs!(PerfEvents, RealCpu);
    let dir = Workdir::new();
    dir.compile("schedule");
    dir.run_unstalled("palpatine record -o before.plp -- ./schedule a300 b400");
    dir.run_unstalled("palpatine record -o after.plp -- ./schedule b800 c300 a300");
    let diff = dir.diff("--all --phase 2 before.plp after.plp");
    let leaf = diff["rows"].named("leaf");
    for (side, selection) in [("before", "--phase 2 before.plp"), ("after", "--phase 1 after.plp")]
    {
        assert_eq!(
            leaf[side].number(),
            dir.report(selection).self_cost("leaf", "cpu-clock"),
            "{diff}"
        );
    }
    dir.assert_fails(
        "palpatine diff --phase 2 after.plp before.plp",
        1,
        "no phase of before.plp is like",
    );
}
