//! perf's flags, call trees, and tables by several keys.

use palpatine_tests::paths::python;
use palpatine_tests::{Json, Workdir, assert_near, needs};

/// Three stages of 300 ms of wall time each, after 50 ms in `setup`.
fn three_stages() -> Workdir {
    let dir = Workdir::new();
    dir.compile_with("steps", "-g");
    dir.run("palpatine record -g -o run.plp -- ./steps none 90 10");
    dir
}

#[test]
fn perfs_flags_do_what_ours_do() {
    needs!(PerfEvents);
    let dir = three_stages();
    let report = |flags: &str| dir.run(&format!("palpatine report {flags}")).stdout;
    for (perfs, ours) in [
        ("-i run.plp --stdio --no-children", "run.plp"),
        ("-i run.plp --children", "run.plp --inclusive"),
        ("-i run.plp --sort comm,dso,sym", "run.plp --by process,library,function"),
        ("-i run.plp -g callee", "run.plp --tree=inverted"),
    ] {
        assert_eq!(report(perfs), report(ours), "{perfs}");
    }
    assert_ne!(report("run.plp"), report("run.plp --inclusive"));
    assert!(dir.record("--call-graph dwarf,8192 -- ./steps none 10 10").share("main") > 0.8);

    dir.assert_fails("palpatine record -C 0 -- true", 2, "taskset");
    dir.assert_fails("palpatine report run.plp --dsos libc.so.6", 2, "--by library,function");
    dir.assert_fails("palpatine report run.plp --sort cpu", 2, "sort by symbol");
    dir.assert_fails("palpatine script", 2, "export --format folded");
}

#[test]
fn trees_add_up_to_the_table() {
    needs!(PerfEvents);
    let dir = three_stages();
    let table = dir.report("run.plp");
    let top_down = dir.report("run.plp --tree");
    let nodes = &top_down.json["tree"];
    let force = nodes.named("force");
    assert_eq!(force["total"]["cpu-clock"].number(), table.total_cost("force", "cpu-clock"));
    assert_eq!(nodes[force["parent"].number() as usize]["name"], "main");
    let all: f64 = nodes.list().iter().map(|node| node["self"]["cpu-clock"].number()).sum();
    assert_eq!(all, table.figure("events>cpu-clock"));

    let inverted = dir.report("run.plp --tree=inverted");
    let mut tops = inverted.json["tree"].list().iter().filter(|node| node["depth"] == 0);
    let force = tops.find(|node| node["name"] == "force").unwrap();
    assert_eq!(force["total"]["cpu-clock"].number(), table.self_cost("force", "cpu-clock"));
}

#[test]
fn pandas_reads_several_keys_as_a_tidy_table() {
    needs!(PerfEvents, PythonPackages);
    let dir = three_stages();
    dir.run(
        "palpatine report run.plp --own --by time=100ms,phase,function --format csv > tidy.csv",
    );
    dir.write(
        "read.py",
        "import pandas
table = pandas.read_csv('tidy.csv')
assert not table.duplicated(['time', 'phase', 'function']).any()
cost = table['self cpu-clock']
print(cost.sum())
for name in 'force', 'integrate', 'relax':
    rows = table[table.function == name]
    print((rows.time * cost).sum() / cost[rows.index].sum())",
    );
    let printed = dir.run(&format!("{} read.py", python())).stdout;
    let [total, force, integrate, relax] = palpatine_tests::numbers(&printed)[..] else {
        panic!("{printed}")
    };
    assert_eq!(total, dir.report("run.plp").figure("events>cpu-clock"));
    assert_near(integrate - force, 0.3, 0.15);
    assert_near(relax - integrate, 0.3, 0.15);
}
