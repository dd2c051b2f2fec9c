//! What can't work is refused before the command starts.

use palpatine_tests::{Bench, lack, needs};

#[test]
fn mistakes_are_named_before_the_command_starts() {
    needs!("perf events");
    let bench = Bench::new();
    for (arguments, code, message) in [
        ("-e cpu-clok", 1, "did you mean `cpu-clock`"),
        ("--count nonsense-event", 1, "unknown event `nonsense-event`"),
        ("-o absent/x.plp", 1, "can't write absent/x.plp"),
        ("-o .", 1, "it is a folder"),
        ("-o %x", 1, "unknown placeholder"),
        ("-I 10", 2, "a number and a unit"),
        ("-I 500us", 2, "the shortest interval is 1ms"),
        ("-F 0", 2, "--freq"),
        ("-a", 2, "cannot be used with"),
    ] {
        bench.refuses(&format!("palpatine record {arguments} -- touch started"), code, message);
    }
    bench.refuses("palpatine record -p 4194304", 1, "no running process 4194304");
    bench.refuses("palpatine record -G /no/such/group", 1, "/no/such/group");
    bench.refuses("palpatine record", 2, "required");
    assert_eq!(bench.run("ls").out, "");
}

#[test]
fn hardware_counters_are_counted_or_their_lack_is_explained() {
    needs!("perf events");
    let bench = Bench::new();
    let ran = bench.build("split", "").run("palpatine record -- ./split 200");
    let report = bench.report("");
    if lack("hardware PMU").is_none() {
        return assert!(report.figure("metrics>ipc") > 0.0);
    }
    assert_eq!(ran.err.matches("no hardware PMU").count(), 1);
    assert!(report.0["summary"]["metrics"].get("ipc").is_none());
    bench.refuses("palpatine record -e cycles -- true", 1, "no hardware PMU");
}

#[test]
fn a_file_that_is_no_recording_is_refused() {
    let bench = Bench::new();
    bench.refuses("palpatine report", 1, "palpatine record");
    bench.refuses(": > empty; palpatine report empty", 1, "empty");
    bench.refuses("palpatine report /bin/sh", 1, "its format is unknown");
    bench.refuses(
        r"printf '\x89PLP\r\n\x1a\n\x63\0\0\0' > new; palpatine report new",
        1,
        "upgrade palpatine",
    );
}
