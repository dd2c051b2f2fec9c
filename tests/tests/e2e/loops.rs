//! What is measured of loops, against what the planted programs say of themselves.

use palpatine_tests::{Json, Report, Workdir, check_planted_loop, needs};
use serde_json::Value;

use crate::{Mode, in_both_modes};

in_both_modes!(loops_are_measured_in_each_cache, shared_lines_are_told_from_shared_words);

/// Records a planted program, and checks the loop in `function` against what the program printed.
#[track_caller]
fn check(dir: &Workdir, flags: &str, command: &str, function: &str) -> Report {
    let truth = dir.run_unstalled(&format!("palpatine record -q {flags} -- {command}")).json();
    let report = dir.report("");
    let found = report.json["loops"].entry("function", function);
    assert_eq!(check_planted_loop(found, &truth), Ok(()), "in `{command}`");
    report
}

/// The finding of the loop in `function`, which must be of this kind, as that loop's limit must.
#[track_caller]
fn finding<'a>(report: &'a Report, function: &str, kind: &str) -> &'a Value {
    let finding = report.findings().entry("function", function);
    assert_eq!(finding["kind"], kind, "{finding}");
    assert_eq!(report.json["loops"].entry("function", function)["limit"], kind);
    if let Some(range) = finding.get("expected_speedup") {
        let [low, high] = [&range["low"], &range["high"]].map(Json::number);
        assert!(1.0 <= low && low <= high && high <= 3.0 * low, "{finding}");
        assert!(high <= finding["max_speedup"].number(), "{finding}");
    }
    finding
}

fn loops_are_measured_in_each_cache(mode: Mode) {
    needs!(RealCpu);
    let dir = Workdir::new();
    dir.compile_with("loops", "-g");
    for elements in [1000, 20_000, 400_000, 8_000_000] {
        check(&dir, &mode.to_string(), &format!("./loops triad {elements}"), "triad");
    }
    let report = check(&dir, &mode.to_string(), "./loops columns 1000", "columns");
    assert!(finding(&report, "columns", "strided_access")["remedy"].text().contains("interchange"));
}

/// Checks each kind of loop as one compiler builds it.
fn check_each_kind(compiler: &str) {
    let dir = Workdir::new();
    dir.run(&format!("{compiler} -g -pthread $W/loops.c -o loops"));
    // Clang takes up to 256 values a turn, and a remainder would be a loop with a rate of its own.
    check(&dir, "", "./loops triad 1024", "triad");
    for (kernel, size, kind, has_remedy) in [
        ("columns", 700, "strided_access", true),
        ("reduction", 3000, "dependency_chain", true),
        ("recurrence", 2000, "recurrence", false),
        ("division", 2000, "division", true),
        ("chase", 4_000_000, "memory_latency", false),
    ] {
        let report = check(&dir, "", &format!("./loops {kernel} {size}"), kernel);
        let finding = finding(&report, kernel, kind);
        assert_eq!(finding.get("expected_speedup").is_some(), has_remedy, "{finding}");
        assert_eq!(finding["remedy"].text().contains("no simple remedy"), !has_remedy, "{finding}");
    }
}

#[test]
fn each_kind_of_loop_from_gcc() {
    needs!(PerfEvents, RealCpu);
    check_each_kind("cc -O2");
    check_each_kind("cc -O3 -march=native -funroll-loops");
}

#[test]
fn each_kind_of_loop_from_clang() {
    needs!(PerfEvents, RealCpu, Program("clang"));
    check_each_kind("clang -O2");
    check_each_kind("clang -O3 -march=native");
}

#[test]
fn irregular_loops_get_a_right_figure_or_none() {
    needs!(PerfEvents, RealCpu);
    let dir = Workdir::new();
    for flags in ["-g", "-g -O3 -march=native"] {
        dir.compile_with("loops", flags);
        for (kernel, size) in [("sparse", 600_000), ("some_rows", 2000), ("points", 4096)] {
            let mut truth = dir
                .run_unstalled(&format!("palpatine record -q -- ./loops {kernel} {size}"))
                .json();
            let report = dir.report("");
            let found = report.json["loops"].entry("function", kernel);
            let figures = truth.as_object_mut().unwrap();
            figures.retain(|figure, planted| {
                *planted != 0 && (found.get(figure).is_some() || figure == "trip_count")
            });
            assert_eq!(check_planted_loop(found, &truth), Ok(()), "{kernel} with {flags}");
        }
        // Neither can be vectorized, however much it looks like a loop that can.
        for kernel in ["kahan", "search"] {
            let report = dir.record(&format!("-- ./loops {kernel} 2000"));
            let finding = report.findings().entry("function", kernel);
            assert!(finding.get("expected_speedup").is_none(), "{finding}");
        }
    }
}

#[test]
fn the_copies_of_a_loop_are_one_row_with_one_finding() {
    needs!(PerfEvents, RealCpu);
    let dir = Workdir::new();
    dir.compile_with("loops", "-g");
    let report = check(&dir, "", "./loops copies 1400", "copies");
    assert_eq!(report.json["loops"].list().len(), 1, "{}", report.json["loops"]);
    assert!(report.json["loops"][0]["share"].number() > 0.85, "{}", report.json["loops"]);
    finding(&report, "copies", "strided_access");
}

#[test]
fn no_gain_is_promised_past_a_rare_branch_or_from_sums_that_overlap() {
    needs!(PerfEvents, RealCpu);
    let dir = Workdir::new();
    dir.compile_with("loops", "-g");
    let report = dir.record("-- ./loops guarded 2000");
    let guarded = report.findings().entry("function", "guarded");
    assert!(guarded.get("expected_speedup").is_none(), "{guarded}");

    finding(&dir.record("-- ./loops products 1000"), "products", "dependency_chain");
    let report = dir.record("-- ./loops products 20");
    assert_ne!(report.json["loops"].entry("function", "products")["limit"], "dependency_chain");
}

#[test]
fn remedies_speak_the_language_of_the_loop() {
    needs!(PerfEvents, RealCpu, Program("gfortran"), Program("rustc"));
    let dir = Workdir::new();
    dir.run("gfortran -O2 -g -fno-inline $W/rows.f90 -o rows; rustc -O -g $W/dot.rs");
    let report = check(&dir, "", "./rows 900", "kernels::along_rows");
    let strided = finding(&report, "kernels::along_rows", "strided_access");
    assert!(strided["remedy"].text().contains("the first index"), "{strided}");
    assert_eq!(strided["line"], 10);

    // The loop itself is in the standard library, and is inlined here.
    let report = check(&dir, "", "./dot 4001", "dot::dot");
    let chain = finding(&report, "dot::dot", "dependency_chain");
    assert!(chain["remedy"].text().contains("chunks_exact"), "{chain}");
    assert!(chain["remedy"].text().contains("rounding"), "{chain}");
    assert_eq!(chain["line"], 7);
}

#[test]
fn the_size_of_its_data_decides_what_limits_a_loop() {
    needs!(PerfEvents, RealCpu);
    let dir = Workdir::new();
    dir.compile_with("loops", "-g");
    let report = dir.record("-- ./loops triad 1000");
    let scalar = finding(&report, "triad", "scalar_floating_point");
    assert!(scalar["evidence"].text().contains("`-O2"), "{scalar}");
    finding(&dir.record("-- ./loops short_rows 3"), "short_rows", "short_trip_count");

    dir.compile_with("loops", "-g -O3 -march=native");
    let report = dir.record("-- ./loops triad 10000000");
    assert_eq!(finding(&report, "triad", "memory_bandwidth")["max_speedup"], 1.0);
}

#[test]
fn data_is_named_by_its_symbol_or_its_mapping() {
    needs!(PerfEvents, RealCpu);
    let dir = Workdir::new();
    dir.compile_with("loops", "-g");
    let report = check(&dir, "", "./loops gather 1000000", "gather");
    finding(&report, "gather", "memory_latency");
    let by_data = dir.report("--by data --focus '^gather$'");
    assert!(by_data.share("table") > 0.6, "{}", by_data.json["rows"]);
    let total: f64 =
        dir.report("--by data").rows().iter().map(|row| row["self"]["cpu-clock"].number()).sum();
    assert_eq!(total, report.figure("events>cpu-clock"));
    assert_eq!(dir.report("--where data=table").names()[0], "gather");

    let annotated = dir.run("palpatine annotate --function gather --format json").json();
    let instructions = &annotated["functions"][0]["instructions"];
    assert_eq!(instructions.entry("access", "indexed")["object"], "table");
    let index = instructions.entry("access", "constant");
    assert_eq!(index["stride_bytes"], 4);
    assert!(index["object"].text().starts_with("anonymous, 4.0"), "{index}");

    // Copying a recording keeps all of it.
    dir.run("palpatine export --format plp -o copy.plp");
    assert_eq!(dir.report("copy.plp").json["loops"], report.json["loops"]);
}

fn shared_lines_are_told_from_shared_words(mode: Mode) {
    needs!(RealCpu, TwoCpus);
    let dir = Workdir::new();
    dir.compile_with("loops", "-g");
    let findings = |distance: u32| {
        dir.record(&format!("{mode} -- ./loops share {distance}")).findings().clone()
    };
    let beside = findings(8);
    assert!(
        beside.entry("kind", "false_sharing")["evidence"].text().contains("`counters`"),
        "{beside}"
    );
    let on_top = findings(0);
    assert!(on_top[0]["title"].text().contains("contend"), "{on_top}");
    assert!(!on_top.to_string().contains("false_sharing"), "{on_top}");
    let apart = findings(64).to_string();
    assert!(!apart.contains("false_sharing") && !apart.contains("contend"), "{apart}");
}

#[test]
fn without_measurements_only_what_the_samples_show_is_said() {
    needs!(PerfEvents, RealCpu);
    let dir = Workdir::new();
    dir.compile_with("loops", "-g");
    let report = dir.record("--no-loops -- ./loops triad 1000");
    let triad = report.json["loops"].entry("function", "triad");
    assert!(
        ["trip_count", "stride_bytes", "gflops"].iter().all(|figure| triad.get(figure).is_none()),
        "{triad}"
    );
    // Other work on the machine is a true finding, and none about the loop.
    let has_no_advice = report.findings().list().iter().all(|found| found["kind"] == "starved");
    assert!(triad.get("limit").is_none() && has_no_advice, "{triad}: {}", report.findings());
    dir.assert_fails("palpatine report --by data", 1, "--no-loops");
    finding(&dir.record("--no-loops -- ./loops recurrence 2000"), "recurrence", "recurrence");
}

#[test]
fn the_ceilings_are_measured_once_and_only_after_a_command() {
    needs!(PerfEvents, RealCpu);
    let dir = Workdir::new();
    dir.compile_with("loops", "-g");
    let record =
        |target: &str| dir.run(&format!("XDG_CACHE_HOME=$PWD/cache palpatine record -q {target}"));
    record("-d 200ms -- ./loops reduction 3000");
    assert!(!dir.path("cache").exists());
    assert!(dir.report("").findings()[0]["evidence"].text().contains(" ns"));

    record("-- ./loops reduction 3000");
    let first = dir.run("stat -c '%i %y' cache/palpatine/*").stdout;
    record("-- ./loops reduction 3000");
    assert_eq!(dir.run("stat -c '%i %y' cache/palpatine/*").stdout, first);
    dir.run("echo damaged | tee cache/palpatine/*");
    record("-- ./loops reduction 3000");
    assert!(dir.report("").findings()[0]["evidence"].text().contains("takes"));
    assert_ne!(dir.run("cat cache/palpatine/*").stdout, "damaged\n");
}
