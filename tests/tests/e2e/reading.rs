//! `report` and `export`, on the fixture of each format version and on odd names.

use palpatine_tests::{Bench, Report, assert_near, needs};

pub const GO: &str = "/usr/lib/go-1.19/bin/go";
/// `split 1000`, with `-e cpu-clock,page-faults`.
const FORMAT_1: &str = "$FIXTURES/format-1.plp";

/// What Go's pprof prints for the default recording.
pub fn pprof(bench: &Bench, flags: &str) -> String {
    bench
        .run(&format!(
            "palpatine export --format pprof -o out.pb.gz; {GO} tool pprof {flags} out.pb.gz"
        ))
        .out
}

fn fixture() -> Bench {
    let bench = Bench::new();
    bench.run(&format!("cp {FORMAT_1} palpatine.plp"));
    bench
}

#[test]
fn format_1_opens_whole() {
    let bench = fixture();
    let report = bench.report("");
    report.assert_complete(0.99);
    assert_near(report.share("sixty"), 0.6, 0.01);
    assert_near(report.figure("counters>task-clock"), 1e9, 1e7);
    assert_eq!(bench.run("palpatine report").err, "");
    assert_eq!(
        Report(bench.run("cat palpatine.plp | palpatine report --format json -").json()).0,
        report.0
    );
}

#[test]
fn a_time_window_selects_its_part() {
    let bench = fixture();
    assert!(bench.report("--from 50ms --to 0.55s").share("sixty") > 0.99);
    assert!(bench.report("--from 950ms").share("ten") > 0.95);
    bench.refuses("palpatine report --from 1h", 1, "the source runs from");
    bench.refuses("palpatine report --by colour", 1, "no label `colour`");
    bench.refuses("palpatine report -e cycles", 1, "was not sampled");
}

#[test]
fn every_format_gives_the_same_totals() {
    needs!(GO);
    let bench = fixture();
    let report = bench.report("");
    let sixty = report.cost("sixty", "self", "cpu-clock");
    assert!(
        bench.run("palpatine report --format csv").out.contains(&format!("\nsixty,split,{sixty},"))
    );
    for event in ["cpu-clock", "page-faults"] {
        let folded: f64 = bench.folded(&format!("-e {event}")).0.iter().map(|line| line.1).sum();
        assert_eq!(folded, report.figure(&format!("events>{event}")));
    }
    let top = pprof(&bench, "-top -unit=ns");
    assert!(top.contains(&format!("of {}ns total", report.figure("events>cpu-clock"))), "{top}");
    assert!(
        top.lines()
            .any(|line| line.trim().starts_with(&format!("{sixty}ns")) && line.ends_with(" sixty")),
        "{top}"
    );
}

#[test]
fn text_fits_the_screen_and_a_closed_pipe_is_quiet() {
    let bench = fixture();
    let text = bench.run("COLUMNS=50 palpatine report").out;
    assert!(
        text.contains("sixty") && text.lines().all(|line| line.chars().count() <= 50),
        "{text}"
    );
    assert_eq!(bench.run("(sleep 0.2; palpatine report --format json) | true").err, "");
}

#[test]
fn names_stay_text() {
    needs!("perf events");
    let bench = Bench::new();
    let ran = bench
        .build("split", "")
        .run(r#"name=$'=a;b\e[2J\n\xff,'; cp split "./$name"; palpatine record -- "./$name" 100"#);
    let outputs = [
        "report",
        "report --by process",
        "report --by thread --format csv",
        "export --format folded",
    ];
    let outputs = outputs.map(|arguments| bench.run(&format!("palpatine {arguments}")).out);
    assert!(
        outputs.iter().chain([&ran.err]).all(|text| !text.contains('\x1b') && text.contains("[2J"))
    );
    assert!(
        outputs[2].contains("\n\"'=a;b") && outputs[3].lines().all(|line| line.starts_with("=a:b"))
    );
}
