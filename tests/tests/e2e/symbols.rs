//! Names, inlined calls and lines.

use std::net::TcpListener;

use nix::sys::signal::Signal;
use palpatine_tests::{Bench, assert_near, needs, stop};

use crate::reading::pprof;

/// The function is the hottest, and so is the line of `source` that is marked HOT.
fn check(bench: &Bench, source: &str, function: &str, callers: &str) {
    assert_eq!(bench.record("-- ./program").names()[0], function);
    bench.folded("").assert_holds(&[&format!("{callers};{function}")], 0.7);
    needs!(crate::reading::GO);
    let line = bench.run(&format!("grep -n HOT $W/{source} | cut -d: -f1")).out;
    let top = pprof(bench, "-top -lines -nodecount=1");
    assert!(top.contains(&format!("{source}:{}", line.trim())), "{top}");
}

#[test]
fn cpp_with_each_linker_and_layout() {
    needs!("perf events", "c++", "ld.lld", "mold");
    let bench = Bench::new();
    for linker in ["bfd", "lld", "mold"] {
        for layout in ["-pie", "-no-pie"] {
            bench.run(&format!("c++ -O2 -g {layout} -fuse-ld={linker} $W/inlined.cpp -o program"));
            check(&bench, "inlined.cpp", "mesh::relax<400000>", "main;mesh::Solver::step");
        }
    }
    assert_eq!(bench.report("--no-inline").names()[0], "mesh::Solver::step");
}

#[test]
fn rust() {
    needs!("perf events", "rustc");
    let bench = Bench::new();
    bench.run("rustc -O -g $W/inlined.rs -o program");
    check(&bench, "inlined.rs", "inlined::mesh::relax", "inlined::main;inlined::mesh::step");
    bench.run("rustc -O -C debuginfo=line-tables-only $W/inlined.rs -o program; palpatine record -- ./program");
    assert_eq!(bench.report("--no-inline").names()[0], "inlined::mesh::step");
}

#[test]
fn fortran() {
    needs!("perf events", "gfortran");
    let bench = Bench::new();
    bench.run("gfortran -O2 -g -fno-inline $W/module.f90 -o program");
    check(&bench, "module.f90", "mesh::relax", "");
}

#[test]
fn stripped_code_is_grouped_by_function_and_takes_no_neighbours_name() {
    needs!("perf events");
    let bench = Bench::new();
    let symbols = bench.build("split", "").run("nm split; strip -K thirty split").out;
    let name = |symbol: &str| {
        let line = symbols.lines().find(|line| line.ends_with(symbol)).unwrap();
        format!("split+{:#x}", u64::from_str_radix(&line[..16], 16).unwrap())
    };
    let report = bench.record("-- ./split 1000");
    for (name, share) in [(name(" sixty"), 0.6), ("thirty".into(), 0.3), (name(" ten"), 0.1)] {
        assert_near(report.share(&name), share, 0.05);
    }
}

const SPLIT_DEBUG: &str =
    "mkdir debug; objcopy --only-keep-debug split debug/split.debug; strip split";

#[test]
fn a_separate_debug_file_must_match() {
    needs!("perf events");
    let bench = Bench::new();
    bench.build("split", "-g -Wl,--build-id=none").run(SPLIT_DEBUG);
    bench.run("mv debug .debug; objcopy --add-gnu-debuglink=.debug/split.debug split");
    assert_eq!(bench.record("-- ./split 200").names()[0], "sixty");
    bench.run("cc -O2 -g -Dsixty=wrong $W/split.c -o .debug/split.debug");
    assert!(bench.record("-- ./split 200").names()[0].starts_with("split+0x"));
}

#[test]
fn debuginfod_supplies_names() {
    needs!("perf events", "debuginfod", "root", "ip");
    let bench = Bench::new();
    bench.build("split", "-g").run(SPLIT_DEBUG);
    // debuginfod listens on every interface, so it gets a network that has only loopback.
    bench.run(
        "unshare --net bash -ec 'ip link set lo up
        debuginfod -F -d index.sqlite -p 8002 debug 2> log & trap \"kill $!\" EXIT
        export DEBUGINFOD_URLS=http://127.0.0.1:8002
        for try in $(seq 200); do DEBUGINFOD_CACHE_PATH=$PWD/probe$try debuginfod-find debuginfo ./split && break; sleep 0.1; done
        DEBUGINFOD_CACHE_PATH=$PWD/cache palpatine record -- ./split 200'",
    );
    assert_eq!(bench.report("").names()[0], "sixty");
}

#[test]
fn a_silent_debuginfod_costs_only_the_names() {
    needs!("perf events");
    let bench = Bench::new();
    let silent = TcpListener::bind("127.0.0.1:0").unwrap();
    let settings = format!(
        "DEBUGINFOD_TIMEOUT=1 DEBUGINFOD_CACHE_PATH=$PWD/cache DEBUGINFOD_URLS=http://{}",
        silent.local_addr().unwrap()
    );
    let ran =
        bench.build("split", "-s").run(&format!("{settings} palpatine record -- ./split 200"));
    assert_eq!(ran.err.matches("no debug files from").count(), 1);
    bench.report("").assert_complete(0.98);
}

#[test]
fn names_survive_deletion_and_replacement() {
    needs!("perf events");
    let bench = Bench::new();
    bench.build("split", "").run("cc -O2 -Dsixty=renamed $W/split.c -o other; cp split program");
    let script = "./program 300; cp other program; ./program 300 & sleep 0.1; rm program; wait";
    let report = bench.record(&format!("-- sh -c '{script}'"));
    assert_near(report.share("sixty"), 0.3, 0.06);
    assert_near(report.share("renamed"), 0.3, 0.06);

    let deleted = bench.command("exec ./split 60000").spawn().unwrap();
    bench.wait_for(&format!("grep -q split /proc/{}/comm && rm split", deleted.id()));
    let ran = bench.attempt(&format!("palpatine record -d 300ms -p {}", deleted.id()));
    stop(deleted, Signal::SIGKILL);
    assert!(ran.status.success() && bench.report("").share("sixty") > 0.9, "{}", ran.err);
}
