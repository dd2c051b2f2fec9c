//! Functions, instructions, advice and differences.

use palpatine_tests::{Bench, Report, assert_near, by_cpu, needs, root, say_skipped};
use serde_json::Value;

fn kinds(report: &Report) -> Vec<&str> {
    report.0["findings"]
        .as_array()
        .unwrap()
        .iter()
        .map(|finding| finding["kind"].as_str().unwrap())
        .collect()
}

fn row<'a>(rows: &'a Value, name: &str) -> &'a Value {
    rows["rows"]
        .as_array()
        .unwrap()
        .iter()
        .find(|row| row["name"] == name)
        .unwrap_or_else(|| panic!("no {name} in {rows}"))
}

#[test]
fn the_tutorial_holds() {
    needs!("perf events");
    let bench = Bench::new();
    let folder = root().join("docs/tutorial");
    let steps = [
        ("naive", "-O2", Some("strided_access")),
        ("interchanged", "-O2", Some("scalar_floating_point")),
        ("vectorized", "-O3 -march=native", None),
    ];
    for (name, flags, kind) in steps {
        bench.run(&format!("cp {}/{name}.c .; cc -g {flags} {name}.c -o {name}; palpatine record -o {name}.plp -- ./{name}; rm {name}", folder.display()));
        let report = bench.report(&format!("{name}.plp"));
        let own: Vec<_> = report.0["findings"]
            .as_array()
            .unwrap()
            .iter()
            .filter(|finding| finding["function"] == "dgemm")
            .collect();
        assert_eq!(
            own.iter().map(|finding| finding["kind"].as_str().unwrap()).collect::<Vec<_>>(),
            Vec::from_iter(kind),
            "{name}"
        );
        assert!(own.iter().all(|finding| finding["line"] == 10 && finding["max_speedup"].as_f64() > Some(4.0)));
        assert_near(
            report.figure("estimated_vectorization"),
            if kind.is_some() { 0.0 } else { 1.0 },
            0.05,
        );
    }
    let diff = bench.run("palpatine diff --format json naive.plp vectorized.plp").json();
    assert!(
        row(&diff, "dgemm")["significant"] == true
            && row(&diff, "dgemm")["improvement"].as_f64() > Some(0.3),
        "{diff}"
    );
    assert!(bench.run("palpatine annotate naive.plp").out.contains("naive.c:10  c[i * n + j] +="));
}

#[test]
fn annotate_agrees_with_objdump_and_addr2line() {
    needs!("perf events", "objdump");
    let bench = Bench::new();
    let report = bench.build("pitfalls", "-g -lm").record("-- ./pitfalls division");
    let listing = bench.run("objdump -d --no-show-raw-insn --disassemble=division pitfalls | grep -P '^ +[0-9a-f]+:' > listing; cut -d: -f1 listing | addr2line -e pitfalls | paste listing -; rm pitfalls").out;
    let annotated = bench.run("palpatine annotate --function division --format json").json();
    let instructions = annotated["functions"][0]["instructions"].as_array().unwrap();
    assert_eq!(instructions.len(), listing.lines().count());
    for (ours, theirs) in instructions.iter().zip(listing.lines()) {
        let (address, place) = (
            ours["address"].as_str().unwrap(),
            format!("{}:{}", ours["file"].as_str().unwrap(), ours["line"]),
        );
        assert!(
            theirs.trim().starts_with(&address[2..]) && theirs.contains(&place),
            "{ours} is not {theirs}"
        );
        assert_eq!(ours["class"] == "division", theirs.contains("divsd"));
    }
    let sum: f64 = instructions
        .iter()
        .map(|instruction| instruction["self"]["cpu-clock"].as_f64().unwrap())
        .sum();
    assert_eq!(sum, report.cost("division", "self", "cpu-clock"));
    bench.refuses("palpatine annotate --function absent", 1, "no sampled function");
}

#[test]
fn each_pitfall_gets_its_advice_and_sound_code_none() {
    needs!("perf events", "kernel names", "kernel samples");
    let bench = Bench::new();
    bench.build("pitfalls", "-g -lm");
    for pitfall in [
        "division",
        "x87",
        "libm",
        "page_faults",
        "system_calls",
        "allocation",
        "spinning",
        "small_function",
    ] {
        if by_cpu(false, ["division", "spinning"].contains(&pitfall)) {
            say_skipped(&format!("in part: an emulator has no slow instruction for {pitfall}"));
            continue;
        }
        let report = bench.record(&format!("-- ./pitfalls {pitfall}"));
        let found = report.0["findings"]
            .as_array()
            .unwrap()
            .iter()
            .find(|finding| finding["kind"] == pitfall);
        let found = found.unwrap_or_else(|| panic!("{pitfall}: {}", report.0["findings"]));
        assert!(
            found["function"] == if pitfall == "small_function" { "tiny" } else { pitfall }
                && found["line"].is_u64(),
            "{found}"
        );
    }
    assert_eq!(kinds(&bench.record("-- ./pitfalls nothing")), [""; 0]);
}

#[test]
fn functions_group_and_filter() {
    needs!("perf events", "c++");
    let bench = Bench::new();
    bench.run("c++ -O2 -g -falign-loops=32 $W/templates.cpp -o templates");
    let report = bench.record("-- ./templates");
    let (two, one) = (report.share("Kernel<2>::run"), report.share("Kernel<1>::run"));
    assert_near(two + one, 0.75, 0.1);
    assert_near(bench.report("--by template").share("Kernel<>::run"), two + one, 1e-9);
    assert_near(bench.report("--by class").share("Kernel<2>"), two, 1e-9);
    assert!(
        bench.report("--by line").names()[0].ends_with("templates.cpp:6")
            && bench.report("--by file").names()[0].ends_with("templates.cpp")
    );
    assert_eq!(
        bench.report("--focus '^Kernel' --ignore '<1>'").figure("events>cpu-clock"),
        report.cost("Kernel<2>::run", "total", "cpu-clock")
    );
    let around = bench.report("--function main").0;
    assert!(
        around["callees"][0]["name"] == "Kernel<2>::run"
            && around["callers"].as_array().unwrap().len() == 1
    );
    assert_eq!(report.figure("rows_for_share>0.95"), 3.0);
    let binomial = (two * (1.0 - two) / report.figure("samples")).sqrt();
    assert_near(
        row(&report.0, "Kernel<2>::run")["share_error"]["cpu-clock"].as_f64().unwrap(),
        binomial,
        1e-3,
    );

    let sizes =
        bench.run("nm -C -S -t d templates | awk '/Kernel</ {sum += $2} END {print sum}'").out;
    let bloat = bench.run("palpatine report --bloat --format json").json();
    let kernel = bloat["templates"]
        .as_array()
        .unwrap()
        .iter()
        .find(|template| template["name"] == "Kernel<>")
        .unwrap();
    assert_eq!(
        (kernel["bytes"].to_string().as_str(), &kernel["functions"]),
        (sizes.trim(), &3.into())
    );
    assert_near(kernel["sampled_share"].as_f64().unwrap(), 2.0 / 3.0, 0.05);
    assert!(
        bench
            .attempt("cp /bin/true templates; palpatine report --bloat")
            .err
            .contains("another build")
    );
}

#[test]
fn calls_are_counted_exactly() {
    needs!("BPF", "root", "/sys/bus/event_source/devices/uprobe");
    let bench = Bench::new();
    let report =
        bench.build("calls", "").record("--calls 'step_*' --calls getppid -- ./calls 100000");
    // Other processes use libc too, so its probe is in the first process only.
    let calls = ["step_often", "step_seldom", "step_never", "getppid"]
        .map(|name| row(&report.0, name)["calls"].as_u64().unwrap());
    assert_eq!(calls, [200_000, 6, 0, 77]);
    assert_near(
        row(&report.0, "step_seldom")["cost_per_call"]["cpu-clock"].as_f64().unwrap(),
        5e7,
        1e7,
    );
    assert!(bench.run("palpatine report").out.contains("distort"));
    assert!(
        !bench.run("palpatine record --calls step_seldom -- ./calls 10").err.contains("distort")
    );
    bench.refuses("palpatine record --calls absent -- ./calls 1", 1, "matches `absent`");
}

#[test]
fn the_gate_passes_a_second_run_and_trips_on_a_doubling() {
    needs!("perf events");
    let bench = Bench::new();
    bench.build("schedule", "").run("cc -O1 $W/schedule.c -o rebuilt");
    bench.run(r"sed 's/0.3 \* ms/0.2 * ms/; s/0.1 \* ms/0.2 * ms/' $W/split.c > a.c; sed 's/ten(ms);/ten(2 * ms);/' a.c > b.c; cc -O2 -I$W a.c -o a; cc -O1 -I$W b.c -o b");
    bench.run("palpatine record -o first -- ./a 1500; palpatine record -o second -- ./a 1500; palpatine record -o slower -- ./b 1500");
    assert!(
        bench
            .run("palpatine diff first second --fail-above 5%")
            .out
            .contains("within sampling noise")
    );
    bench.refuses("palpatine diff first slower --fail-above 5%", 3, "ten rose");
    bench.run("palpatine diff slower first --fail-above 5% --gate cost");
    let diff = bench.run("palpatine diff first slower --format json").json();
    assert_near(row(&diff, "ten")["improvement"].as_f64().unwrap(), -1.0, 0.3);
    assert!(
        row(&diff, "ten")["significant"] == true && row(&diff, "sixty")["significant"] == false
    );

    bench.timed("palpatine record -o one -- ./schedule a400 b400; palpatine record -o two -- ./rebuilt b800 c300 a400");
    let phases = bench.run("palpatine diff one two --by phase --format json").json();
    assert!(
        row(&phases, "phase_c")["before"] == 0
            && row(&phases, "phase_a")["before"] != 0
            && row(&phases, "phase_b")["after"] != 0
    );
    let halves = bench.run("palpatine diff 'first?to=300ms' 'first?phase=3' --format json").json();
    assert!(
        row(&halves, "sixty")["after"].as_f64() < Some(2e7) && row(&halves, "ten")["before"] == 0
    );
}
