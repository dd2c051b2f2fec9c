//! Functions, instructions, advice and differences.

use palpatine_tests::paths::root;
use palpatine_tests::{Json, Need, Workdir, assert_near, needs};
use serde_json::json;

#[test]
fn the_tutorial_holds() {
    needs!(PerfEvents);
    let dir = Workdir::new();
    let tutorial = root().join("docs/examples");
    for (step, flags, expected_kinds) in [
        ("naive", "-O2", &["strided_access"][..]),
        ("interchanged", "-O2", &["scalar_floating_point"]),
        ("vectorized", "-O3 -march=native", &[]),
    ] {
        // The binary goes at once, since a recording must stand alone.
        dir.run(&format!(
            "cp {}/{step}.c .
            cc -g {flags} {step}.c -o {step}
            palpatine record -o {step}.plp -- ./{step}
            rm {step}",
            tutorial.display()
        ));
        let report = dir.report(&format!("{step}.plp"));
        let mut kinds = Vec::new();
        for finding in report.findings().list() {
            if finding["function"] == "dgemm" && finding.get("expected_speedup").is_some() {
                assert_eq!(finding["line"], 10, "{finding}");
                assert!(finding["max_speedup"].number() > 4.0, "{finding}");
                kinds.push(finding["kind"].text());
            }
        }
        assert_eq!(kinds, expected_kinds, "{step}");
        let vectorization = if step == "vectorized" { 1.0 } else { 0.0 };
        assert_near(report.figure("estimated_vectorization"), vectorization, 0.05);
    }
    let diff = dir.diff("naive.plp vectorized.plp");
    let dgemm = diff["rows"].named("dgemm");
    assert_eq!(dgemm["significant"], true, "{diff}");
    assert!(dgemm["improvement"].number() > 0.3, "{diff}");
    let annotated = dir.run("palpatine annotate naive.plp").stdout;
    assert!(annotated.contains("naive.c:10  c[i * n + j] +="), "{annotated}");
}

#[test]
fn annotate_agrees_with_objdump_and_addr2line() {
    needs!(PerfEvents, Program("objdump"));
    let dir = Workdir::new();
    dir.compile_with("pitfalls", "-g -lm");
    let report = dir.record("-- ./pitfalls division");
    // Each line has an instruction's address, text, file and line.
    let listing = dir.run(
        "objdump -d --no-show-raw-insn --disassemble=division pitfalls |
            grep -P '^ +[0-9a-f]+:' > listing
        cut -d: -f1 listing | addr2line -e pitfalls | paste listing -
        rm pitfalls",
    );
    let annotated = dir.run("palpatine annotate --function division --format json").json();
    let instructions = annotated["functions"][0]["instructions"].list();
    assert_eq!(instructions.len(), listing.stdout.lines().count());
    let mut cost = 0.0;
    for (ours, theirs) in instructions.iter().zip(listing.stdout.lines()) {
        let address = ours["address"].text().strip_prefix("0x").unwrap();
        let place = format!("{}:{}", ours["file"].text(), ours["line"]);
        assert!(theirs.trim().starts_with(address), "{ours} is not {theirs}");
        assert!(theirs.contains(&place), "{ours} is not {theirs}");
        assert_eq!(ours["class"] == "division", theirs.contains("divsd"));
        cost += ours["self"]["cpu-clock"].number();
    }
    assert_eq!(cost, report.self_cost("division", "cpu-clock"));
    dir.assert_fails("palpatine annotate --function absent", 1, "no sampled function");
}

#[test]
fn each_pitfall_gets_its_advice_and_sound_code_none() {
    needs!(PerfEvents, KernelAddresses, KernelSamples);
    let dir = Workdir::new();
    dir.compile_with("pitfalls", "-g -lm");
    let mut pitfalls =
        vec!["x87", "libm", "page_faults", "system_calls", "allocation", "small_function"];
    // In an emulator, a division or a pause takes no longer than any other instruction.
    if Need::RealCpu.is_met_or_skip() {
        pitfalls.extend(["division", "spinning"]);
    }
    for pitfall in pitfalls {
        let report = dir.record(&format!("-- ./pitfalls {pitfall}"));
        let finding = report.findings().entry("kind", pitfall);
        let culprit = if pitfall == "small_function" { "tiny" } else { pitfall };
        assert_eq!(finding["function"], culprit, "{finding}");
        assert!(finding["line"].is_u64(), "{finding}");
    }
    assert_eq!(*dir.record("-- ./pitfalls nothing").findings(), json!([]));
}

#[test]
fn functions_group_and_filter() {
    needs!(PerfEvents, Program("c++"));
    let dir = Workdir::new();
    dir.run("c++ -O2 -g -falign-loops=32 $W/templates.cpp -o templates");
    let report = dir.record("-- ./templates");
    let one = report.share("Kernel<1>::run");
    let two = report.share("Kernel<2>::run");
    assert_near(two + one, 0.75, 0.1);
    assert_near(dir.report("--by template").share("Kernel<>::run"), two + one, 1e-9);
    assert_near(dir.report("--by class").share("Kernel<2>"), two, 1e-9);
    assert!(dir.report("--by line").names()[0].ends_with("templates.cpp:6"));
    assert!(dir.report("--by file").names()[0].ends_with("templates.cpp"));
    assert_eq!(
        dir.report("--focus '^Kernel' --ignore '<1>'").figure("events>cpu-clock"),
        report.total_cost("Kernel<2>::run", "cpu-clock")
    );
    let main = dir.report("--function main").json;
    assert_eq!(main["callees"][0]["name"], "Kernel<2>::run");
    assert_eq!(main["callers"].list().len(), 1);
    assert_eq!(report.figure("rows_for_share>0.95"), 3.0);
    let binomial_error = (two * (1.0 - two) / report.figure("samples")).sqrt();
    let share_error = report.row("Kernel<2>::run")["share_error"]["cpu-clock"].number();
    assert_near(share_error, binomial_error, 1e-3);

    let size = dir.run("nm -C -S -t d templates | awk '/Kernel</ {sum += $2} END {print sum}'");
    let bloat = dir.run("palpatine report --bloat --format json").json();
    let kernel = bloat["templates"].named("Kernel<>");
    assert_eq!(kernel["bytes"].to_string(), size.stdout.trim());
    assert_eq!(kernel["functions"], 3);
    assert_near(kernel["sampled_share"].number(), 2.0 / 3.0, 0.05);
    let replaced = dir.try_run("cp /bin/true templates; palpatine report --bloat");
    assert!(replaced.stderr.contains("another build"), "{}", replaced.stderr);
}

#[test]
fn a_rebuild_without_a_build_id_is_another_build() {
    needs!(PerfEvents);
    let dir = Workdir::new();
    dir.compile_with("split", "-Wl,--build-id=none");
    dir.run("palpatine record -- ./split 100");
    assert!(!dir.run("palpatine report --bloat").stderr.contains("another build"));
    dir.compile_with("split", "-Wl,--build-id=none -Dsixty=fifty");
    let rebuilt = dir.try_run("palpatine report --bloat");
    assert!(rebuilt.stderr.contains("another build"), "{}", rebuilt.stderr);
}

#[test]
fn calls_are_counted_exactly() {
    needs!(Bpf, Root, EventSource("uprobe"));
    let dir = Workdir::new();
    dir.compile("calls");
    let report = dir.record("--calls 'step_*' --calls getppid -- ./calls 100000");
    assert_eq!(report.row("step_often")["calls"], 200_000);
    assert_eq!(report.row("step_seldom")["calls"], 6);
    assert_eq!(report.row("step_never")["calls"], 0);
    // Other processes use libc too, so its probe is in the first process only.
    assert_eq!(report.row("getppid")["calls"], 77);
    assert_near(report.row("step_seldom")["cost_per_call"]["cpu-clock"].number(), 5e7, 1e7);
    assert!(dir.run("palpatine report").stdout.contains("distort"));
    let few_calls = dir.run("palpatine record --calls step_seldom -- ./calls 10");
    assert!(!few_calls.stderr.contains("distort"));
    dir.assert_fails("palpatine record --calls absent -- ./calls 1", 1, "matches `absent`");
}

#[test]
fn the_gate_passes_a_second_run_and_trips_on_a_doubling() {
    needs!(PerfEvents);
    let dir = Workdir::new();
    // `a` splits its time 60:20:20. `b` is another build, in which `ten` takes twice as long.
    dir.run(
        r"sed 's/0.3 \* ms/0.2 * ms/; s/0.1 \* ms/0.2 * ms/' $W/split.c > a.c
        sed 's/ten(ms);/ten(2 * ms);/' a.c > b.c
        cc -O2 -I$W a.c -o a
        cc -O1 -I$W b.c -o b
        palpatine record -o first -- ./a 1500
        palpatine record -o second -- ./a 1500
        palpatine record -o slower -- ./b 1500",
    );
    let same = dir.run("palpatine diff first second --fail-above 5%").stdout;
    assert!(same.contains("within sampling noise"), "{same}");
    dir.assert_fails("palpatine diff first slower --fail-above 5%", 3, "ten rose");
    dir.run("palpatine diff slower first --fail-above 5% --gate cost");
    let functions = &dir.diff("first slower")["rows"];
    assert_near(functions.named("ten")["improvement"].number(), -1.0, 0.3);
    assert_eq!(functions.named("ten")["significant"], true);
    assert_eq!(functions.named("sixty")["significant"], false);

    dir.compile("schedule");
    dir.run("cc -O1 $W/schedule.c -o rebuilt");
    dir.run_unstalled(
        "palpatine record -o one -- ./schedule a400 b400
        palpatine record -o two -- ./rebuilt b800 c300 a400",
    );
    let phases = &dir.diff("one two --by phase")["rows"];
    assert_eq!(phases.named("phase_c")["before"], 0);
    assert_ne!(phases.named("phase_a")["before"], 0);
    assert_ne!(phases.named("phase_b")["after"], 0);

    let start_and_end = &dir.diff("'first?to=300ms' 'first?phase=3'")["rows"];
    assert!(start_and_end.named("sixty")["after"].number() < 2e7);
    assert_eq!(start_and_end.named("ten")["before"], 0);
}
