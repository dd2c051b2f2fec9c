//! Current Go: its build modes, and its switches between stacks.

use palpatine_tests::paths::{NEW_GO, new_go};
use palpatine_tests::{Workdir, assert_near, needs, numbers};

use crate::Mode;

fn build(dir: &Workdir, flags: &str) {
    dir.run(&format!(
        "CC=cc CGO_ENABLED=1 {} build {flags} $W/switches.go $W/switches_cgo.go",
        new_go()
    ));
}

#[test]
fn each_build_mode_has_its_names_and_its_calls_through_c() {
    needs!(Bpf, Program(NEW_GO));
    let dir = Workdir::new();
    dir.write("host.c", "void runFromC(void); int main(void) { runFromC(); }");
    for (mode, link) in [
        ("-o program", ""),
        ("-buildmode=pie -o program", ""),
        ("-buildmode=c-shared -o go.so", "cc host.c ./go.so -o program"),
        ("-buildmode=c-archive -o go.a", "cc host.c go.a -fuse-ld=lld -o program"),
    ] {
        for strip in ["", "strip program; ! test -e go.so || strip go.so"] {
            build(&dir, mode);
            dir.run(&format!("{link}\n{strip}"));
            dir.record("-- ./program call");
            let pieces =
                ["main.repeat;main.callC;", "runtime.asmcgocall", "main.backInGo;main.hot"];
            // The first stacks are unwound from copies, which end at the first switch.
            dir.folded("--from 200ms --focus main.hot").assert_holds(&pieces, 0.9);
            let lines = dir.report("--by line --focus main.hot");
            assert!(
                ["switches.go:26", "switches.go:27"]
                    .iter()
                    .any(|hot| lines.names()[0].ends_with(hot)),
                "{mode} {strip}"
            );
            assert!(dir.report("--from 200ms").figure("complete_stacks") > 0.95, "{mode} {strip}");
        }
    }
}

#[test]
fn growing_a_stack_is_charged_as_in_gos_own_profile() {
    needs!(Bpf, RealCpu, Program(NEW_GO));
    let dir = Workdir::new();
    build(&dir, "-ldflags=-s -o program");
    dir.record("-- ./program grow own.pprof");
    let top = dir
        .run(&format!("{} tool pprof -top -cum own.pprof | grep ' main.deep$'", new_go()))
        .stdout;
    let own_share = numbers(&top.split_whitespace().nth(4).unwrap().replace('%', ""))[0] / 100.0;
    let folded = dir.folded("--from 200ms");
    assert_near(folded.share(|stack| stack.contains(";main.deep;")), own_share, 0.15);
    dir.folded("--from 200ms --focus runtime.newstack")
        .assert_holds(&["main.deep;runtime.morestack"], 0.8);
}

#[test]
fn a_stack_that_ends_at_a_switch_is_not_complete() {
    needs!(PerfEvents, Program(NEW_GO));
    let dir = Workdir::new();
    build(&dir, "-o program");
    let report = dir.record(&format!("{} -- ./program grow", Mode::User));
    assert!(
        report.figure("truncated_by_cause>caller on another stack")
            > 0.3 * report.figure("samples")
    );
    let starts_at_switch = |stack: &str| {
        ["morestack", "systemstack", "mcall"]
            .iter()
            .any(|name| stack.starts_with(&format!("program;runtime.{name}")))
    };
    assert_eq!(dir.folded("").share(starts_at_switch), 0.0);
}
