//! What can't work is refused before the command starts.

use palpatine_tests::{Json, Need, Workdir, needs};

#[test]
fn mistakes_are_named_before_the_command_starts() {
    needs!(PerfEvents);
    let dir = Workdir::new();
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
        dir.assert_fails(&format!("palpatine record {arguments} -- touch started"), code, message);
    }
    dir.assert_fails("palpatine record -p 4194304", 1, "no running process 4194304");
    dir.assert_fails("palpatine record -G /no/such/group", 1, "/no/such/group");
    dir.assert_fails("palpatine record", 2, "required");
    assert_eq!(dir.run("ls").stdout, "");
}

#[test]
fn hardware_counters_are_counted_or_their_lack_is_explained() {
    needs!(PerfEvents);
    let dir = Workdir::new();
    dir.compile("split");
    let output = dir.run("palpatine record -- ./split 200");
    let report = dir.report("");
    if Need::HardwarePmu.is_met_or_skip() {
        assert!(report.figure("metrics>ipc") > 0.0);
    } else {
        assert_eq!(output.stderr.matches("no hardware PMU").count(), 1);
        assert!(report.summary()["metrics"].get("ipc").is_none());
        dir.assert_fails("palpatine record -e cycles -- true", 1, "no hardware PMU");
    }
}

/// `doctor` tells users what their machine allows, so it must agree with the tests' own probes.
#[test]
fn the_doctor_agrees_with_the_kernel() {
    let doctor = Workdir::new().run("palpatine doctor --format json").json();
    for (name, need) in [
        ("perf events", Need::PerfEvents),
        ("kernel samples", Need::KernelSamples),
        ("kernel names", Need::KernelAddresses),
        ("BPF", Need::Bpf),
        ("hardware PMU", Need::HardwarePmu),
    ] {
        let check = doctor["checks"].named(name);
        let probed = need.probe();
        assert_eq!(check["ok"], probed.is_ok(), "{check}, but the probe gave {probed:?}");
    }
}

#[test]
fn a_file_that_is_no_recording_is_refused() {
    let dir = Workdir::new();
    dir.assert_fails("palpatine report", 1, "palpatine record");
    dir.write("empty", "");
    dir.assert_fails("palpatine report empty", 1, "empty");
    dir.assert_fails("palpatine report /bin/sh", 1, "its format is unknown");
    dir.write("format-99", b"\x89PLP\r\n\x1a\n\x63\0\0\0");
    dir.assert_fails("palpatine report format-99", 1, "upgrade palpatine");
}
