//! `report` and `export`, on the fixture of each format version and on odd names.

use palpatine_tests::paths::GO;
use palpatine_tests::{Workdir, assert_near, check_planted_loop, needs};
use serde_json::json;

/// What Go's pprof prints for the default recording.
pub fn pprof(dir: &Workdir, flags: &str) -> String {
    dir.run("palpatine export --format pprof -o out.pb.gz");
    dir.run(&format!("{GO} tool pprof {flags} out.pb.gz")).stdout
}

/// A folder whose default recording has format 1. It is of `split 1000`, with
/// `-e cpu-clock,page-faults`.
pub fn with_fixture() -> Workdir {
    let dir = Workdir::new();
    dir.run("cp $FIXTURES/format-1.plp palpatine.plp");
    dir
}

#[test]
fn format_1_opens_whole() {
    let dir = with_fixture();
    let report = dir.report("");
    report.assert_complete(0.99);
    assert_near(report.share("sixty"), 0.6, 0.01);
    assert_near(report.figure("counters>task-clock"), 1e9, 1e7);
    assert_eq!(dir.run("palpatine report").stderr, "");
    let piped = dir.run("cat palpatine.plp | palpatine report --format json -");
    assert_eq!(piped.json(), report.json);
}

/// The fixture is of `loops columns 700`, which printed a rate of 6.362e8 iterations a second.
#[test]
fn format_1_keeps_its_loops() {
    let dir = Workdir::new();
    dir.run("cp $FIXTURES/format-1-loops.plp palpatine.plp");
    let report = dir.report("");
    let planted = json!({
        "trip_count": 700,
        "stride_bytes": 5600,
        "footprint_bytes": 3_920_000,
        "iterations_per_s": 6.362e8,
    });
    assert_eq!(check_planted_loop(&report.json["loops"][0], &planted), Ok(()));
    assert_eq!(report.findings()[0]["kind"], "strided_access");
    assert!(dir.report("--by data").names().iter().any(|name| name.starts_with("anonymous, 3.9")));
    // A merge with itself has the same loop, for twice the time.
    dir.run("cp palpatine.plp again.plp");
    assert_eq!(dir.report("palpatine.plp again.plp").json["loops"], report.json["loops"]);
}

#[test]
fn a_time_window_selects_its_part() {
    let dir = with_fixture();
    assert!(dir.report("--from 50ms --to 0.55s").share("sixty") > 0.99);
    assert!(dir.report("--from 950ms").share("ten") > 0.95);
    dir.assert_fails("palpatine report --from 1h", 1, "the source runs from");
    dir.assert_fails("palpatine report --by colour", 1, "no label `colour`");
    dir.assert_fails("palpatine report -e cycles", 1, "was not sampled");
}

#[test]
fn every_format_gives_the_same_totals() {
    needs!(File(GO));
    let dir = with_fixture();
    let report = dir.report("");
    let sixty = report.self_cost("sixty", "cpu-clock");
    let csv = dir.run("palpatine report --format csv").stdout;
    assert!(csv.contains(&format!("\nsixty,split,{sixty},")), "{csv}");
    for event in ["cpu-clock", "page-faults"] {
        let folded = dir.folded(&format!("-e {event}"));
        assert_eq!(folded.total(), report.figure(&format!("events>{event}")));
    }
    let top = pprof(&dir, "-top -unit=ns");
    assert!(top.contains(&format!("of {}ns total", report.figure("events>cpu-clock"))), "{top}");
    let is_sixtys_row =
        |line: &str| line.trim().starts_with(&format!("{sixty}ns")) && line.ends_with(" sixty");
    assert!(top.lines().any(is_sixtys_row), "{top}");
}

#[test]
fn text_fits_the_screen_and_a_closed_pipe_is_quiet() {
    let dir = with_fixture();
    let text = dir.run("COLUMNS=50 palpatine report").stdout;
    assert!(text.contains("sixty"), "{text}");
    assert!(text.lines().all(|line| line.chars().count() <= 50), "{text}");
    assert_eq!(dir.run("(sleep 0.2; palpatine report --format json) | true").stderr, "");
}

#[test]
fn names_stay_text() {
    needs!(PerfEvents);
    let dir = Workdir::new();
    dir.compile("split");
    // This name has something for a spreadsheet, folded stacks, a terminal, UTF-8 and CSV to trip
    // on.
    let recorded = dir.run(
        r#"name=$'=a;b\e[2J\n\xff,'
        cp split "./$name"
        palpatine record -- "./$name" 100"#,
    );
    let functions = dir.run("palpatine report").stdout;
    let processes = dir.run("palpatine report --by process").stdout;
    let csv = dir.run("palpatine report --by thread --format csv").stdout;
    let folded = dir.run("palpatine export --format folded").stdout;
    for text in [&recorded.stderr, &functions, &processes, &csv, &folded] {
        assert!(!text.contains('\x1b'), "{text:?}");
        assert!(text.contains("[2J"), "{text:?}");
    }
    assert!(csv.contains("\n\"'=a;b"), "{csv:?}");
    assert!(folded.lines().all(|line| line.starts_with("=a:b")), "{folded:?}");
}

#[test]
fn a_standard_stream_is_written_through_and_a_users_link_is_replaced() {
    let dir = with_fixture();
    let export = "palpatine export --format folded";
    let folded = dir.run(export).stdout;
    dir.run(&format!("{export} -o /proc/self/fd/1 > redirected"));
    assert_eq!(dir.read("redirected"), folded);
    dir.run(&format!("ln -s log link; {export} -o link > log"));
    assert_eq!(dir.read("link"), folded);
    assert_eq!(dir.read("log"), "");
}

#[test]
fn a_label_called_language_comes_before_the_language_of_frames() {
    needs!(Bpf, Namespaces);
    let dir = Workdir::new();
    dir.compile("split");
    dir.run_agent("store", "-F 499 --label language=cobol", "./split 300");
    assert_eq!(dir.report("store --by language").names(), ["cobol"]);
    assert_eq!(dir.diff("store store --by language")["rows"][0]["name"], "cobol");
    dir.run("palpatine record -- ./split 100");
    assert_eq!(dir.diff("store palpatine.plp --by language")["rows"][0]["name"], "native");
}
