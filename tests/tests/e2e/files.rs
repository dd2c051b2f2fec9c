//! Bytes read and written, and `--io`.

use std::collections::BTreeMap;

use palpatine_tests::simulations::{MPIRUN, lammps};
use palpatine_tests::{Json, Need, Report, Workdir, assert_near, needs};

use crate::Mode;

const BLOCK: f64 = 65_536.0;

crate::in_both_modes!(bytes_are_always_counted, an_orphans_bytes_are_kept);

fn an_orphans_bytes_are_kept(mode: Mode) {
    let dir = Workdir::new();
    let write = "head -c 10000000 /dev/zero > /dev/null";
    dir.write("job", format!("(({write}; sleep 1; :) & sleep 0.5); sleep 1; {write}; sleep 0.5"));
    dir.record(&format!("{mode} -- sh job")).assert_counted("bytes-written", 2e7, 0.01);
}

fn bytes_are_always_counted(mode: Mode) {
    let dir = Workdir::new();
    dir.compile("transfers");
    let report = dir.record(&format!("{mode} -- ./transfers"));
    // The kernel's count has the pipe, but not `send` and `recv`.
    report.assert_counted("bytes-read", 220.0 * BLOCK + 409_600.0, 0.01);
    report.assert_counted("bytes-written", 1221.0 * BLOCK + 409_600.0, 0.01);
    assert!(!report.summary()["events"].to_string().contains("io-"));
}

/// The bytes that were read from a row's file, and written to it.
fn moved(report: &Report, name: &str) -> [f64; 2] {
    ["io-read", "io-write"].map(|event| report.self_cost(name, event))
}

#[test]
fn the_whole_family_of_calls_is_exact_by_file_and_function() {
    needs!(Bpf);
    let dir = Workdir::new();
    dir.compile("transfers");
    let functions = dir.record("--io -- ./transfers");
    assert_eq!(functions.total_cost("load", "io-read"), 200.0 * BLOCK);
    assert_eq!(functions.total_cost("store", "io-write"), 1200.0 * BLOCK);

    let paths = dir.report("--by path");
    let path = |name: &str| dir.path(name).display().to_string();
    for (name, read, written) in [
        ("data", 220.0, 400.0),
        ("deleted", 0.0, 400.0),
        ("draft", 0.0, 400.0),
        ("final", 0.0, 1.0),
        ("<b>copy\x1b[31m", 0.0, 20.0),
    ] {
        assert_eq!(moved(&paths, &path(name)), [read * BLOCK, written * BLOCK], "{name}");
    }
    assert_eq!(moved(&paths, "[pipe]"), [409_600.0; 2]);
    assert_eq!(moved(&paths, "[socket UNIX-STREAM]"), [819_200.0; 2]);
    assert_eq!(paths.row(&path("data"))["calls"], 620);
    assert_eq!(paths.row(&path("data"))["mean_size_bytes"].number(), BLOCK);

    let text = dir.run("palpatine report -n 0; palpatine report -n 0 --by path").stdout;
    assert!(text.contains("<b>copy") && !text.contains('\x1b'), "{text}");
}

#[test]
fn callers_of_one_wrapper_keep_their_bytes_at_any_rate() {
    needs!(Bpf);
    let dir = Workdir::new();
    dir.compile("transfers");
    let report = dir.record("--io -- ./transfers mixed");
    for (function, bytes) in [("put_page", 50_000.0 * 4096.0), ("put_word", 100_000.0 * 8.0)] {
        assert_near(report.total_cost(function, "io-write"), bytes, 0.1 * bytes);
    }
    assert_eq!(moved(&dir.report("--by path"), "[memfd:part_two]"), [0.0, 50_000.0 * 8.0]);
}

#[test]
fn many_places_of_one_loop_keep_their_stacks() {
    needs!(Bpf);
    let dir = Workdir::new();
    dir.compile("transfers");
    let named = || dir.record("--io -- ./transfers places").total_cost("descend", "io-write");
    // Addresses differ from run to run, and now and then too many places share a set of the cache.
    let runs = [(); 7].map(|()| named());
    let whole = runs.iter().filter(|bytes| **bytes >= 0.99 * 240_001.0).count();
    assert!(whole >= 5, "{runs:?}");
}

#[test]
fn a_call_that_seccomp_answers_takes_no_time() {
    needs!(Bpf);
    let dir = Workdir::new();
    dir.compile("transfers");
    for script in [
        "palpatine record --io -- ./transfers filtered",
        "./transfers filtered 3 & palpatine record --io -p $!",
    ] {
        dir.run(script);
        let report = dir.report("");
        assert_eq!(report.figure("counters>io-syncs"), 100.0);
        assert!(report.figure("events>io-time") < 4e8, "{}", report.summary());
    }
}

#[test]
fn a_containers_files_have_its_own_names() {
    needs!(Bpf, Namespaces);
    let dir = Workdir::new();
    dir.compile_with("transfers", "-static");
    dir.run("mkdir root; cp transfers root");
    let container =
        "mount --bind root root; cd root; mkdir old; pivot_root . old; exec ./transfers";
    dir.run(&format!("palpatine record --io -- unshare --mount sh -ec '{container}'"));
    assert_eq!(moved(&dir.report("--by path"), "/data"), [220.0 * BLOCK, 400.0 * BLOCK]);
}

#[test]
fn bytes_by_file_agree_with_strace_on_lammps() {
    needs!(Bpf, Program("lmp"), Program("strace"));
    let dir = Workdir::new();
    let command = lammps(&dir, 20);
    dir.run(
        "sed -i 's/^run/dump 1 all atom 5 melt.*.dump\\nrestart 10 melt.restart\\n&/' in.melt20",
    );
    dir.run(&format!(
        "strace -y -e trace=write,writev,pwrite64 -o trace {command}
        palpatine record --io -- {command}"
    ));
    let trace = dir.read("trace");
    let mut traced: BTreeMap<&str, f64> = BTreeMap::new();
    for line in trace.lines().filter(|line| line.contains("/melt.")) {
        let path = line.split(['<', '>']).nth(1).unwrap();
        *traced.entry(path).or_default() +=
            line.rsplit(' ').next().unwrap().parse::<f64>().unwrap();
    }
    assert_eq!(traced.len(), 7, "{traced:?}");
    let paths = dir.report("--by path");
    for (path, bytes) in traced {
        assert_near(paths.self_cost(path, "io-write"), bytes, 0.02 * bytes);
    }
}

#[test]
fn tiny_calls_and_frequent_syncs_are_found() {
    needs!(Bpf);
    let dir = Workdir::new();
    dir.compile("transfers");
    for (mode, kind, evidence) in [
        ("tiny", "small_io", "log is written in 300,000 calls of 10 B"),
        ("sync", "frequent_sync", "journal has 300 syncs for 300 writes"),
    ] {
        let report = dir.record(&format!("--io -- ./transfers {mode}"));
        let finding = report.findings().entry("kind", kind);
        assert!(finding["evidence"].text().contains(evidence), "{finding}");
    }
    let findings = dir.record("--io -- ./transfers").findings().to_string();
    assert!(!findings.contains("small_io") && !findings.contains("frequent_sync"), "{findings}");
}

#[test]
fn a_rank_that_writes_for_all_is_found() {
    needs!(Bpf, TwoCpus, RealCpu, Program("mpicc.openmpi"));
    let dir = Workdir::new();
    dir.run("mpicc.openmpi -O2 $W/scribe.c -o scribe");
    let alone = dir.record(&format!("--io -- {MPIRUN} ./scribe alone"));
    let evidence = alone.findings().entry("kind", "serial_io")["evidence"].text();
    assert!(evidence.starts_with("rank 0 writes") && evidence.contains("state.0"), "{evidence}");
    let together = dir.record(&format!("--io -- {MPIRUN} ./scribe"));
    assert!(!together.findings().to_string().contains("serial_io"));
}

#[test]
fn what_is_not_covered_is_said() {
    needs!(Bpf);
    let dir = Workdir::new();
    dir.compile("transfers");
    let mapped = dir.run("palpatine record --io -- ./transfers mapped").stderr;
    assert!(mapped.contains("mapped into memory"), "{mapped}");
    assert!(!dir.run("palpatine record --io -- ./transfers").stderr.contains("Warning"));
    if Need::IoUring.is_met_or_skip() {
        let ring = dir.run("palpatine record --io -- ./transfers ring").stderr;
        assert!(ring.contains("io_uring"), "{ring}");
    }
}
