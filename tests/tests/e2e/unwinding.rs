//! Whole stacks from code without frame pointers.

use palpatine_tests::{Bench, assert_near, needs};

crate::in_both_modes!(
    awkward_frames,
    a_thousand_frames,
    static_binaries,
    debug_frame_serves_without_eh_frame,
    frame_pointers_serve_without_tables,
    openmp_workers,
    go_programs,
    a_thousand_libraries,
    a_library_in_anothers_place,
    short_processes
);

/// Nearly all stacks are complete, and most hold these pieces.
#[track_caller]
fn check(bench: &Bench, arguments: &str, pieces: &[&str]) {
    bench.record(arguments).assert_complete(0.98);
    bench.folded("").assert_holds(pieces, 0.9);
}

fn awkward_frames(mode: &str) {
    let bench = Bench::new();
    bench.build("frames", "");
    for (arguments, pieces) in [
        ("with_alloca 5000", &["frames;_start;", ";main;with_alloca;leaf"][..]),
        ("realigned 5000", &["frames;_start;", ";main;realigned;leaf"]),
        ("interrupted 0", &["frames;_start;", ";main;interrupted;", "handler;leaf"]),
        ("through_plt", &["frames;_start;", ";main;through_plt"]),
        ("through_vdso", &["frames;_start;", ";main;through_vdso"]),
    ] {
        check(&bench, &format!("{mode} -- ./frames {arguments}"), pieces);
        if arguments == "through_plt" {
            bench.folded("").assert_holds(&["main;through_plt;sched_getcpu@plt"], 0.002);
        }
    }
    assert!(bench.report("--by library").share("[vdso]") > 0.3);
}

fn a_thousand_frames(mode: &str) {
    let bench = Bench::new();
    bench.build("frames", "");
    check(
        &bench,
        &format!("{mode} -- ./frames recurse 1000"),
        &[&format!(";main;{}leaf", "recurse;".repeat(1000))],
    );
    let report = bench.record(&format!("{mode} -- ./frames recurse 1500"));
    assert!(
        report.figure("truncated_by_cause>deeper than 1024 frames")
            > 0.9 * report.figure("samples")
    );
    bench.folded("").assert_holds(&["frames;[truncated];recurse;", ";leaf"], 0.9);
}

#[test]
fn the_kernel_reads_what_no_copy_holds() {
    needs!("BPF");
    let bench = Bench::new();
    bench.build("frames", "");
    // Only the first samples, taken while the tables load, depend on a copy.
    for (arguments, path) in
        [("huge_frame", ";main;huge_frame;"), ("interrupted 1", ";main;interrupted;")]
    {
        bench.record(&format!("-- ./frames {arguments}"));
        bench.folded("--from 200ms").assert_holds(&["frames;_start;", path, "leaf"], 0.98);
    }
    let copied = bench.record("--unwind user -- ./frames huge_frame");
    assert!(
        copied.figure("truncated_by_cause>deeper than the 64 KB copy")
            > 0.9 * copied.figure("samples")
    );
}

#[test]
fn kernel_samples_have_both_stacks() {
    needs!("BPF", "kernel names");
    let bench = Bench::new();
    for mode in ["kernel", "user"] {
        bench
            .build("frames", "")
            .record(&format!("--unwind {mode} -- ./frames through_kernel"))
            .assert_complete(0.98);
        bench.folded("").assert_holds(
            &["frames;_start;", ";main;through_kernel;", "getppid;", "do_syscall_64_[k]"],
            0.05,
        );
    }
}

fn static_binaries(mode: &str) {
    let bench = Bench::new();
    for flags in ["-static", "-static-pie"] {
        check(
            bench.build("frames", flags),
            &format!("{mode} -- ./frames interrupted 0"),
            &["frames;_start;", ";main;interrupted;", "handler;leaf"],
        );
    }
}

fn debug_frame_serves_without_eh_frame(mode: &str) {
    let bench = Bench::new();
    bench.build("frames", "-g -fno-asynchronous-unwind-tables");
    check(
        &bench,
        &format!("{mode} -- ./frames recurse 3"),
        &["frames;_start;", ";main;recurse;recurse;recurse;leaf"],
    );
}

fn frame_pointers_serve_without_tables(mode: &str) {
    let bench = Bench::new();
    bench.build("frames", "-fno-asynchronous-unwind-tables -fno-omit-frame-pointer -O0");
    check(
        &bench,
        &format!("{mode} -- ./frames recurse 3"),
        &["frames;_start;", ";main;recurse;recurse;recurse;leaf"],
    );
    bench.record("--unwind fp -- ./frames recurse 3");
    bench.folded("").assert_holds(&[";main;recurse;recurse;recurse;leaf"], 0.9);
}

fn openmp_workers(mode: &str) {
    let bench = Bench::new();
    bench.build("openmp", "-fopenmp").record(&format!("{mode} -- ./openmp")).assert_complete(0.98);
    assert_near(
        bench.folded("").share(|stack| stack.contains("clone") && stack.contains(";leaf")),
        0.75,
        0.1,
    );
}

fn go_programs(mode: &str) {
    needs!(crate::reading::GO);
    let bench = Bench::new();
    for flags in ["", "-ldflags='-s -w'"] {
        bench.run(&format!(
            "GOCACHE=$PWD/cache {} build {flags} -o goroutines $W/goroutines.go",
            crate::reading::GO
        ));
        bench.record(&format!("{mode} -- ./goroutines")).assert_complete(0.95);
        bench
            .folded("")
            .assert_holds(&["goroutines;runtime.goexit", ";main.worker;main.leaf"], 0.6);
    }
}

fn plugins(bench: &Bench) {
    bench.build("host", "");
    for (name, frame) in [("small", 200), ("large", 9000)] {
        bench.run(&format!(
            "cc -O2 -shared -fPIC -DNAME={name} -DFRAME={frame} $W/plugin.c -o {name}.so"
        ));
    }
}

fn a_thousand_libraries(mode: &str) {
    let bench = Bench::new();
    plugins(&bench);
    bench.run("tee copy{1..500}.so < small.so | tee copy{501..999}.so > copy1000.so");
    bench.record(&format!("{mode} -- ./host keep 2 ./copy*.so")).assert_complete(0.98);
    bench.folded("").assert_holds(&["host;_start;", ";main;run;small"], 0.7);
    assert!(bench.report("--by library").rows().len() > 700);
}

fn a_library_in_anothers_place(mode: &str) {
    let bench = Bench::new();
    plugins(&bench);
    let ran = bench.run(&format!(
        "palpatine record {mode} -- ./host close 60 {}",
        "./small.so ./large.so ".repeat(8)
    ));
    let pages: Vec<&str> = ran.out.lines().collect();
    assert_eq!(pages[0], pages[1], "the loader chose another address");
    let report = bench.report("");
    report.assert_complete(0.95);
    assert_near(report.share("small"), 0.5, 0.06);
    assert_near(report.share("large"), 0.5, 0.06);
    let is_wrong = |stack: &str| {
        stack.ends_with("large")
            && !stack.ends_with("main;run;large")
            && !stack.contains("[truncated]")
    };
    assert_eq!(bench.folded("").share(is_wrong), 0.0);
}

fn short_processes(mode: &str) {
    let bench = Bench::new();
    let report = bench
        .build("split", "")
        .record(&format!("{mode} -- sh -c 'for i in $(seq 200); do ./split 15; done'"));
    report.assert_complete(0.98);
    assert_near(report.ms("main"), 3100.0, 400.0);
}

#[test]
fn unmapped_tables_make_way_under_the_cap() {
    needs!("BPF");
    let bench = Bench::new();
    // Each copy has a table of its own, as large as a static libc makes it.
    bench.build("split", "-static").run("for i in $(seq 8); do cp split copy$i; done");
    let report =
        bench.record("--table-memory 256K -- sh -c 'for i in $(seq 8); do ./copy$i 150; done'");
    assert!(report.figure("collector>table_evictions") >= 4.0);
    report.assert_complete(0.9);
    let starved = bench.record("--table-memory 4K -- ./split 300");
    assert!(
        starved.figure("truncated_by_cause>table memory full") > 0.9 * starved.figure("samples")
            && starved.share("sixty") > 0.5
    );
}

#[test]
fn a_huge_library_does_not_stall_the_draining() {
    needs!("BPF", "rustc");
    let bench = Bench::new();
    let compile = "rustc -O --emit=obj $W/inlined.rs";
    bench
        .record(&format!("-- sh -c 'for i in $(seq 60); do {compile}; done'"))
        .assert_complete(0.8);
    let late = bench.report(&format!("--from {}s", bench.report("").figure("duration_s") / 2.0));
    assert!(late.figure("complete_stacks") > 0.95, "{}", late.0["summary"]);
    assert!(bench.report("--by library").names().iter().any(|name| name.starts_with("libLLVM")));
}
