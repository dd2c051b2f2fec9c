//! `--own`, names as people wrote them, and the findings about what own code calls.

use palpatine_tests::paths::python;
use palpatine_tests::{Json, Report, Workdir, needs};

fn has_finding(report: &Report, kind: &str) -> bool {
    report.findings().list().iter().any(|finding| finding["kind"] == kind)
}

/// The share of the run that a row spends in something.
fn spent_in(report: &Report, row: &str, what: &str) -> f64 {
    let row = report.rows().iter().find(|found| found["name"].text().ends_with(row));
    let weight = row.and_then(|row| row["spent_in"][what].as_f64());
    weight.unwrap_or(0.0) / report.figure("events>cpu-clock")
}

#[test]
fn a_fortran_write_is_charged_to_its_line() {
    needs!(PerfEvents, Program("gfortran"));
    let dir = Workdir::new();
    dir.run("gfortran -O1 -fno-inline -g $W/output.f90 -o output");
    let plain = dir.record("-- ./output");
    let finding = plain.findings().entry("kind", "formatting");
    assert!(finding["function"] == "dump_" && finding["line"] == 14, "{finding}");

    let own = dir.report("--own");
    assert_eq!(own.rows()[0]["name"], "dump_");
    assert_eq!(own.rows()[0]["display_name"], "dump");
    assert_eq!(own.figure("events>cpu-clock"), plain.figure("events>cpu-clock"));
    assert!(spent_in(&dir.report("--own --by line"), "output.f90:14", "formatted output") > 0.6);
    let text = dir.run("palpatine report --own").stdout;
    assert!(
        text.contains("dump (output.f90:14), ") && text.contains("%, in formatted output"),
        "{text}"
    );

    let folded = dir.folded("--own");
    assert!(folded.share(|stack| stack.contains("gfortran") || stack.contains("_[k]")) == 0.0);
    folded.assert_holds(&["dump_"], 0.8);
    assert_eq!(
        dir.diff("palpatine.plp palpatine.plp --own")["rows"].named("dump_")["improvement"],
        0.0
    );
}

#[test]
fn text_conversion_is_told_from_binary_output() {
    needs!(PerfEvents, Program("g++"));
    let dir = Workdir::new();
    dir.run("g++ -O2 -g $W/output.cpp -o output");
    for (way, line) in [("stdio", 11), ("stream", 16)] {
        let report = dir.record(&format!("-- ./output {way}"));
        assert_eq!(report.findings().entry("kind", "formatting")["line"], line);
    }
    assert!(!has_finding(&dir.record("-- ./output binary"), "formatting"));
}

#[test]
fn a_pattern_says_what_is_ones_own() {
    needs!(PerfEvents, Program("g++"));
    let dir = Workdir::new();
    dir.run("g++ -O2 -g $W/output.cpp -o output; palpatine record -- ./output stdio");
    for (pattern, hottest) in
        [("^main$", "main"), ("'*.cpp'", "with_stdio"), ("with_", "with_stdio")]
    {
        assert_eq!(dir.report(&format!("--own={pattern}")).names()[0], hottest);
    }
    dir.assert_fails("palpatine report --own=absent", 1, "--by library");
    dir.run("palpatine record -- sh -c 'head -c 20M /dev/zero | sha256sum'");
    dir.assert_fails("palpatine report --own", 1, "--own=PATTERN names yours");
}

#[test]
fn python_lines_are_charged_with_the_packages_that_they_call() {
    needs!(Bpf, PythonPackages, RealCpu);
    let dir = Workdir::new();
    let report = dir.record(&format!("-- {} $W/packages.py", python()));
    let compiled = report.rows().iter().find(|row| row["display_name"] == "compiled");
    assert!(compiled.is_some(), "Numba's function has no name: {:?}", report.names());

    let lines = dir.report("--own --by line");
    let seconds =
        |line, what| spent_in(&lines, line, what) * lines.figure("events>cpu-clock") / 1e9;
    for (line, what) in [
        ("packages.py:30", "numpy"),
        ("packages.py:31", "pandas"),
        ("packages.py:32", "the compiled `compiled`"),
    ] {
        assert!(seconds(line, what) > 0.2, "{line} in {what}: {}", lines.json["rows"]);
    }
}

#[test]
fn the_interpreter_is_blamed_only_for_its_own_loop() {
    needs!(Bpf, Program("python3"));
    let dir = Workdir::new();
    let report = dir.record("-- python3 $W/steps.py for 10 50");
    let finding = report.findings().entry("kind", "interpreter");
    assert!(finding["function"] == "advance", "{finding}");
    let hashing = "import hashlib; hashlib.pbkdf2_hmac('sha256', b'a', b'b', 2 * 10**6)";
    assert!(!has_finding(&dir.record(&format!("-- python3 -c \"{hashing}\"")), "interpreter"));
}

#[test]
fn julia_names_its_functions() {
    needs!(SlowTests, PerfEvents, Program("julia"));
    let dir = Workdir::new();
    dir.run("palpatine record -- julia --startup-file=no $W/kernel.jl");
    assert_eq!(dir.report("--own").rows()[0]["display_name"], "kernel");
}
