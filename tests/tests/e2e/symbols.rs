//! Names, inlined calls and lines.

use std::net::TcpListener;

use palpatine_tests::paths::GO;
use palpatine_tests::{Json, Workdir, assert_near, needs};

use crate::page::served_url;
use crate::reading::pprof;

/// Moves `split`'s names and lines to `debug/split.debug`.
const SEPARATE_DEBUG_FILE: &str =
    "mkdir debug; objcopy --only-keep-debug split debug/split.debug; strip split";

/// Records `./program`. `function` must be the hottest, below `callers`, and the hottest line must
/// be the one that is marked HOT in the workload `source`.
fn assert_hottest(dir: &Workdir, source: &str, function: &str, callers: &str) {
    assert_eq!(dir.record("-- ./program").names()[0], function);
    dir.folded("").assert_holds(&[&format!("{callers};{function}")], 0.7);
    needs!(File(GO));
    let line = dir.run(&format!("grep -n HOT $W/{source} | cut -d: -f1")).stdout;
    let top = pprof(dir, "-top -lines -nodecount=1");
    assert!(top.contains(&format!("{source}:{}", line.trim())), "{top}");
}

#[test]
fn cpp_with_each_linker_and_layout() {
    needs!(PerfEvents, Program("c++"), Program("ld.lld"), Program("mold"));
    let dir = Workdir::new();
    for linker in ["bfd", "lld", "mold"] {
        for layout in ["-pie", "-no-pie"] {
            dir.run(&format!("c++ -O2 -g {layout} -fuse-ld={linker} $W/inlined.cpp -o program"));
            assert_hottest(&dir, "inlined.cpp", "mesh::relax<400000>", "main;mesh::Solver::step");
        }
    }
    assert_eq!(dir.report("--no-inline").names()[0], "mesh::Solver::step");
}

#[test]
fn a_build_without_debug_information_compares_with_one_that_has_it() {
    needs!(PerfEvents, Program("c++"), Program("curl"));
    let dir = Workdir::new();
    // Under the shell, the program is one binary among others, as it is in an agent's store.
    dir.run(
        "for level in g0 g; do
            c++ -O2 -$level $W/inlined.cpp -o program-$level
            palpatine record -o $level.plp -- sh -c ./program-$level
        done",
    );
    assert_eq!(dir.report("g.plp").names()[0], "mesh::relax<400000>");
    for pair in ["g0.plp g.plp", "g.plp g0.plp"] {
        let step = dir.diff(pair)["rows"].named("mesh::Solver::step").clone();
        assert!(
            step["share_before"].number() > 0.8 && step["share_after"].number() > 0.8,
            "{step}"
        );
    }

    let _server = dir.spawn("palpatine serve g0.plp g.plp --listen :0 > address");
    let url = served_url(&dir, "address");
    let page = dir.run(&format!(
        "curl -sf --noproxy '*' '{url}compare?before=source%3Dg0.plp&after=source%3Dg.plp'"
    ));
    assert!(page.stdout.contains(r#"{"name":"mesh::Solver::step","before":"#));
    assert!(!page.stdout.contains(r#"{"name":"mesh::relax"#));
}

#[test]
fn rust() {
    needs!(PerfEvents, Program("rustc"));
    let dir = Workdir::new();
    dir.run("rustc -O -g $W/inlined.rs -o program");
    assert_hottest(&dir, "inlined.rs", "inlined::mesh::relax", "inlined::main;inlined::mesh::step");
    dir.run("rustc -O -C debuginfo=line-tables-only $W/inlined.rs -o program");
    dir.run("palpatine record -- ./program");
    assert_eq!(dir.report("--no-inline").names()[0], "inlined::mesh::step");
}

#[test]
fn fortran() {
    needs!(PerfEvents, Program("gfortran"));
    let dir = Workdir::new();
    dir.run("gfortran -O2 -g -fno-inline $W/module.f90 -o program");
    assert_hottest(&dir, "module.f90", "mesh::relax", "");
}

#[test]
fn stripped_code_is_grouped_by_function_and_takes_no_neighbours_name() {
    needs!(PerfEvents);
    let dir = Workdir::new();
    dir.compile("split");
    let symbols = dir.run("nm split").stdout;
    dir.run("strip -K thirty split");
    let stripped_name = |function: &str| {
        let line = symbols.lines().find(|line| line.ends_with(&format!(" {function}"))).unwrap();
        let (address, _) = line.split_once(' ').unwrap();
        format!("split+{:#x}", u64::from_str_radix(address, 16).unwrap())
    };
    let report = dir.record("-- ./split 1000");
    assert_near(report.share(&stripped_name("sixty")), 0.6, 0.05);
    assert_near(report.share("thirty"), 0.3, 0.05);
    assert_near(report.share(&stripped_name("ten")), 0.1, 0.05);
}

#[test]
fn a_separate_debug_file_must_match() {
    needs!(PerfEvents);
    let dir = Workdir::new();
    dir.compile_with("split", "-g -Wl,--build-id=none");
    dir.run(SEPARATE_DEBUG_FILE);
    dir.run("mv debug .debug; objcopy --add-gnu-debuglink=.debug/split.debug split");
    assert_eq!(dir.record("-- ./split 200").names()[0], "sixty");
    dir.run("cc -O2 -g -Dsixty=wrong $W/split.c -o .debug/split.debug");
    assert!(dir.record("-- ./split 200").names()[0].starts_with("split+0x"));
}

#[test]
fn debuginfod_supplies_names() {
    needs!(PerfEvents, Namespaces, Program("debuginfod"), Program("ip"));
    let dir = Workdir::new();
    dir.compile_with("split", "-g");
    dir.run(SEPARATE_DEBUG_FILE);
    // debuginfod listens on every interface, so it gets a network that has only loopback. Its
    // client caches a miss, so each try has a cache of its own.
    dir.run(
        r#"unshare --net bash -ec '
            ip link set lo up
            debuginfod -F -d index.sqlite -p 8002 debug 2> log &
            trap "kill $!" EXIT
            export DEBUGINFOD_URLS=http://127.0.0.1:8002
            for try in $(seq 200); do
                DEBUGINFOD_CACHE_PATH=$PWD/probe$try debuginfod-find debuginfo ./split && break
                sleep 0.1
            done
            DEBUGINFOD_CACHE_PATH=$PWD/cache palpatine record -- ./split 200'"#,
    );
    assert_eq!(dir.report("").names()[0], "sixty");
}

#[test]
fn a_silent_debuginfod_costs_only_the_names() {
    needs!(PerfEvents);
    let dir = Workdir::new();
    dir.compile_with("split", "-s");
    let silent = TcpListener::bind("127.0.0.1:0").unwrap();
    let variables = format!(
        "DEBUGINFOD_TIMEOUT=1 DEBUGINFOD_CACHE_PATH=$PWD/cache DEBUGINFOD_URLS=http://{}",
        silent.local_addr().unwrap()
    );
    let output = dir.run(&format!("{variables} palpatine record -- ./split 200"));
    assert_eq!(output.stderr.matches("no debug files from").count(), 1);
    dir.report("").assert_complete(0.98);
}

#[test]
fn names_survive_deletion_and_replacement() {
    needs!(PerfEvents);
    let dir = Workdir::new();
    dir.compile("split");
    dir.run("cc -O2 -Dsixty=renamed $W/split.c -o other; cp split program");
    let script = "./program 300; cp other program; ./program 300 & sleep 0.1; rm program; wait";
    let report = dir.record(&format!("-- sh -c '{script}'"));
    assert_near(report.share("sixty"), 0.3, 0.06);
    assert_near(report.share("renamed"), 0.3, 0.06);

    let deleted = dir.spawn("./split 60000");
    dir.wait_for(&format!("grep -q split /proc/{}/comm && rm split", deleted.pid()));
    let report = dir.record(&format!("-d 300ms -p {}", deleted.pid()));
    assert!(report.share("sixty") > 0.9);
}
