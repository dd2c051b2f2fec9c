//! Whole stacks from code without frame pointers.

use palpatine_tests::paths::GO;
use palpatine_tests::{Workdir, assert_near, needs};

use crate::Mode;

/// Pieces of the stacks of `frames interrupted`, which works in a signal handler.
const IN_HANDLER: &[&str] = &["frames;_start;", ";main;interrupted;", "handler;leaf"];
/// Pieces of the stacks of `frames recurse 3`.
const THREE_DEEP: &[&str] = &["frames;_start;", ";main;recurse;recurse;recurse;leaf"];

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

/// Records `frames` with these arguments. Nearly all stacks must be complete, and most must hold
/// the pieces.
#[track_caller]
fn assert_unwinds(dir: &Workdir, mode: Mode, arguments: &str, pieces: &[&str]) {
    dir.record(&format!("{mode} -- ./frames {arguments}")).assert_complete(0.98);
    dir.folded("").assert_holds(pieces, 0.9);
}

fn awkward_frames(mode: Mode) {
    let dir = Workdir::new();
    dir.compile("frames");
    assert_unwinds(&dir, mode, "with_alloca 5000", &["frames;_start;", ";main;with_alloca;leaf"]);
    assert_unwinds(&dir, mode, "realigned 5000", &["frames;_start;", ";main;realigned;leaf"]);
    assert_unwinds(&dir, mode, "interrupted 0", IN_HANDLER);

    // A PLT entry is one jump, which on some cores gets only one sample in 500, and in some runs none.
    for _ in 0..5 {
        dir.record(&format!("{mode} -F 3999 -- ./frames through_plt")).assert_complete(0.98);
        if dir.folded("").share(|stack| stack.contains("getcpu@plt")) > 0.0 {
            break;
        }
    }
    dir.folded("").assert_holds(&["frames;_start;", ";main;through_plt"], 0.9);
    dir.folded("--focus getcpu@plt").assert_holds(&["main;through_plt;sched_getcpu@plt"], 0.3);

    assert_unwinds(&dir, mode, "through_vdso", &["frames;_start;", ";main;through_vdso"]);
    assert!(dir.report("--by library").share("[vdso]") > 0.3);
}

fn a_thousand_frames(mode: Mode) {
    let dir = Workdir::new();
    dir.compile("frames");
    let calls = format!(";main;{}leaf", "recurse;".repeat(1000));
    assert_unwinds(&dir, mode, "recurse 1000", &[&calls]);

    let report = dir.record(&format!("{mode} -- ./frames recurse 1500"));
    let truncated = report.figure("truncated_by_cause>deeper than 1024 frames");
    assert!(truncated > 0.9 * report.figure("samples"));
    dir.folded("").assert_holds(&["frames;[truncated];recurse;", ";leaf"], 0.9);
}

#[test]
fn the_kernel_reads_what_no_copy_holds() {
    needs!(Bpf);
    let dir = Workdir::new();
    dir.compile("frames");
    for (arguments, calls) in
        [("huge_frame", ";main;huge_frame;"), ("interrupted 1", ";main;interrupted;")]
    {
        dir.record(&format!("-- ./frames {arguments}"));
        // The first samples, taken while the tables load, still depend on a copy of the stack.
        dir.folded("--from 200ms").assert_holds(&["frames;_start;", calls, "leaf"], 0.98);
    }
    let copied = dir.record("--unwind user -- ./frames huge_frame");
    let truncated = copied.figure("truncated_by_cause>deeper than the 64 KB copy");
    assert!(truncated > 0.9 * copied.figure("samples"));
}

#[test]
fn kernel_samples_have_both_stacks() {
    needs!(Bpf, KernelAddresses);
    let dir = Workdir::new();
    dir.compile("frames");
    for mode in [Mode::Kernel, Mode::User] {
        dir.record(&format!("{mode} -- ./frames through_kernel")).assert_complete(0.98);
        let pieces = ["frames;_start;", ";main;through_kernel;", "getppid;", "do_syscall_64_[k]"];
        dir.folded("").assert_holds(&pieces, 0.05);
    }
}

fn static_binaries(mode: Mode) {
    let dir = Workdir::new();
    for flags in ["-static", "-static-pie"] {
        dir.compile_with("frames", flags);
        assert_unwinds(&dir, mode, "interrupted 0", IN_HANDLER);
    }
}

fn debug_frame_serves_without_eh_frame(mode: Mode) {
    let dir = Workdir::new();
    dir.compile_with("frames", "-g -fno-asynchronous-unwind-tables");
    assert_unwinds(&dir, mode, "recurse 3", THREE_DEEP);
}

fn frame_pointers_serve_without_tables(mode: Mode) {
    let dir = Workdir::new();
    dir.compile_with("frames", "-fno-asynchronous-unwind-tables -fno-omit-frame-pointer -O0");
    assert_unwinds(&dir, mode, "recurse 3", THREE_DEEP);
    dir.record("--unwind fp -- ./frames recurse 3");
    dir.folded("").assert_holds(&[";main;recurse;recurse;recurse;leaf"], 0.9);
}

fn openmp_workers(mode: Mode) {
    let dir = Workdir::new();
    dir.compile_with("openmp", "-fopenmp");
    dir.record(&format!("{mode} -- ./openmp")).assert_complete(0.98);
    // Of the four threads, one is the main one.
    let is_worker = |stack: &str| stack.contains("clone") && stack.contains(";leaf");
    assert_near(dir.folded("").share(is_worker), 0.75, 0.1);
}

fn go_programs(mode: Mode) {
    needs!(File(GO));
    let dir = Workdir::new();
    for flags in ["", "-ldflags='-s -w'"] {
        dir.run(&format!("GOCACHE=$PWD/cache {GO} build {flags} -o goroutines $W/goroutines.go"));
        dir.record(&format!("{mode} -- ./goroutines")).assert_complete(0.95);
        dir.folded("").assert_holds(&["goroutines;runtime.goexit", ";main.worker;main.leaf"], 0.6);
    }
}

/// Builds `host`, and the libraries `small.so` and `large.so`, whose frames differ in size.
fn compile_plugins(dir: &Workdir) {
    dir.compile("host");
    for (name, frame_bytes) in [("small", 200), ("large", 9000)] {
        dir.run(&format!(
            "cc -O2 -shared -fPIC -DNAME={name} -DFRAME={frame_bytes} $W/plugin.c -o {name}.so"
        ));
    }
}

fn a_thousand_libraries(mode: Mode) {
    let dir = Workdir::new();
    compile_plugins(&dir);
    // Two `tee`s, so that each stays below the usual limit of 1,024 descriptors.
    dir.run("tee copy{1..500}.so < small.so | tee copy{501..999}.so > copy1000.so");
    dir.record(&format!("{mode} -- ./host keep 2 ./copy*.so")).assert_complete(0.98);
    dir.folded("").assert_holds(&["host;_start;", ";main;run;small"], 0.7);
    assert!(dir.report("--by library").rows().len() > 700);
}

fn a_library_in_anothers_place(mode: Mode) {
    let dir = Workdir::new();
    compile_plugins(&dir);
    let libraries = "./small.so ./large.so ".repeat(8);
    let output = dir.run(&format!("palpatine record {mode} -- ./host close 60 {libraries}"));
    let addresses: Vec<&str> = output.stdout.lines().collect();
    assert_eq!(addresses[0], addresses[1], "the loader chose another address");
    let report = dir.report("");
    report.assert_complete(0.95);
    assert_near(report.share("small"), 0.5, 0.06);
    assert_near(report.share("large"), 0.5, 0.06);
    // The other library's stale table would give a wrong caller.
    let has_wrong_caller = |stack: &str| {
        stack.ends_with("large")
            && !stack.ends_with("main;run;large")
            && !stack.contains("[truncated]")
    };
    assert_eq!(dir.folded("").share(has_wrong_caller), 0.0);
}

fn short_processes(mode: Mode) {
    let dir = Workdir::new();
    dir.compile("split");
    let report = dir.record(&format!("{mode} -- sh -c 'for i in $(seq 200); do ./split 15; done'"));
    report.assert_complete(0.98);
    assert_near(report.ms("main"), 3100.0, 400.0);
}

#[test]
fn unmapped_tables_make_way_under_the_cap() {
    needs!(Bpf);
    let dir = Workdir::new();
    // Each copy has a table of its own, as large as a static libc makes it.
    dir.compile_with("split", "-static");
    dir.run("for i in $(seq 8); do cp split copy$i; done");
    let report =
        dir.record("--table-memory 256K -- sh -c 'for i in $(seq 8); do ./copy$i 150; done'");
    assert!(report.figure("collector>table_evictions") >= 4.0);
    report.assert_complete(0.9);

    let starved = dir.record("--table-memory 4K -- ./split 300");
    let truncated = starved.figure("truncated_by_cause>table memory full");
    assert!(truncated > 0.9 * starved.figure("samples"));
    assert!(starved.share("sixty") > 0.5);
}

#[test]
fn one_short_compile_has_whole_stacks() {
    needs!(Bpf, Program("rustc"));
    let dir = Workdir::new();
    dir.write(
        "short.rs",
        "pub fn sort(words: &mut [String]) { words.sort(); words.sort_unstable() }",
    );
    // The benchmark has the exact figure, which depends on how busy the machine is.
    dir.record("-- rustc -O --crate-type lib --emit=obj short.rs").assert_complete(0.7);
}

#[test]
fn a_huge_library_does_not_stall_the_draining() {
    needs!(Bpf, Program("rustc"));
    let dir = Workdir::new();
    let script = "for i in $(seq 60); do rustc -O --emit=obj $W/inlined.rs; done";
    let report = dir.record(&format!("-- sh -c '{script}'"));
    report.assert_complete(0.8);
    let second_half = dir.report(&format!("--from {}s", report.figure("duration_s") / 2.0));
    assert!(second_half.figure("complete_stacks") > 0.95, "{}", second_half.summary());
    assert!(dir.report("--by library").names().iter().any(|name| name.starts_with("libLLVM")));
}
