//! Python, and the code that Node.js and the JVM generate.

use palpatine_tests::{Bench, Folded, assert_near, floor, needs};

/// Each of `callers.py`'s five stacks has a fifth of its time. `name` gives a method's.
fn assert_callers(folded: &Folded, method: &str) {
    let main = "<module> (callers.py:42);main (callers.py:";
    let spin = ";spin (callers.py:";
    let share =
        |pieces: &[&str]| folded.share(|stack| pieces.iter().all(|piece| stack.contains(piece)));
    let shares = [
        share(&[
            "__libc_start",
            &format!("{main}35);"),
            &format!("<lambda> (callers.py:35){spin}"),
        ]),
        share(&[&format!("{main}36);générateur (callers.py:20){spin}")]),
        share(&[&format!("{main}37);{method} (callers.py:25){spin}")]),
        share(&[&format!("{main}38);{}{}", "deep (callers.py:29);".repeat(201), &spin[1..])]),
        // The GIL is released in there.
        share(&["start_thread", "run (threading.py:", ";digest (callers.py:16);"]),
    ];
    let all: f64 = shares.iter().sum();
    shares.iter().for_each(|share| assert_near(share / all, 0.2, 0.03));
    let astray = folded.share(|stack| stack.contains(spin) || stack.contains("digest (")) - all;
    assert!(
        all > floor(0.85) && astray < 0.01 && share(&["_PyEval_EvalFrameDefault"]) < 0.02,
        "{all} {astray}: {folded:?}"
    );
}

macro_rules! versions {
    ($($test:ident $version:literal)*) => {$(
        #[test]
        fn $test() {
            let python = concat!("conda-python", $version);
            needs!("BPF", python);
            let bench = Bench::new();
            bench.record(&format!("-F 999 -- {python} $W/callers.py")).assert_complete(0.98);
            assert_callers(&bench.folded(""), if $version == "3.10" { "__init__" } else { "Solver.__init__" });
            let deep = "import sys; sys.setrecursionlimit(999); f = lambda n: f(n - 1) if n else sum(range(2 * 10**7)); f(700)";
            bench.record(&format!("-F 999 -- {python} -c '{deep}'"));
            let beyond = if $version == "3.10" { "_PyEval_EvalFrameDefault" } else { "[more Python frames]" };
            let kept = "<lambda> (<string>:1);".repeat(440);
            assert!(bench.folded("").share(|stack| stack.split_once(&kept).is_some_and(|(outer, inner)| outer.contains(beyond) && !inner.contains("<lambda>") && !inner.contains("_start"))) > 0.6);
        }
    )*};
}
versions!(python_3_10 "3.10" python_3_11 "3.11" python_3_12 "3.12" python_3_13 "3.13" python_3_14 "3.14");

#[test]
fn a_stripped_shared_python_in_a_container() {
    needs!("BPF", "root", "conda-python3.12");
    let bench = Bench::new();
    bench.run(
        "export PYTHONHOME=$(dirname $(dirname $(readlink -f $(which conda-python3.12))))
        echo 'int Py_BytesMain(int, char **); int main(int c, char **v) { return Py_BytesMain(c, v); }' > app.c
        strip $PYTHONHOME/lib/libpython3.12.so.1.0 -o libpython3.12.so.1.0; cc -s app.c ./libpython3.12.so.1.0 -o app -Wl,-rpath,'$ORIGIN'
        palpatine record -- unshare --pid --fork --mount-proc sh -c 'mkdir box; mount -t tmpfs none box; cp app lib* box; box/app $W/callers.py'",
    );
    assert_callers(&bench.folded("--where process=app"), "Solver.__init__");
}

#[test]
fn numpy_in_a_virtual_environment_has_its_python_callers() {
    needs!("BPF", "/usr/lib/python3/dist-packages/numpy");
    let bench = Bench::new();
    bench.run("/usr/bin/python3 -m venv --without-pip --system-site-packages venv; palpatine record -- venv/bin/python $W/cg.py");
    let right = palpatine_tests::simulations::python_callers(&bench.folded(""));
    assert!(right > 0.99, "{right}");
    assert!(bench.report("--by line").names()[..].iter().any(|name| name.contains("cg.py:")));
}

#[test]
fn what_python_lacks_is_said() {
    needs!("BPF", "conda-python3.9", "conda-python3.11", "conda-python3.12", "conda-python3.14");
    let bench = Bench::new();
    for (flags, warning) in [
        ("-- conda-python3.9", "older than 3.10"),
        ("--unwind user -- conda-python3.11", "need BPF"),
    ] {
        let report = bench.record(&format!("{flags} -c 'sum(range(10**7))'"));
        assert!(
            report.0["summary"]["warnings"].to_string().contains(warning)
                && report.share("_PyEval_EvalFrameDefault") > 0.5
        );
    }
    for version in ["3.12", "3.14"] {
        let pid = bench.run(&format!("palpatine record -q -F 199 --unwind user -- sh -c 'echo $$; exec conda-python{version} $W/callers.py'")).out;
        bench
            .folded("")
            .assert_holds(&["__libc_start", ";main;", ";Solver.__init__;", ";spin;"], 0.12);
        assert!(bench.report("").0["summary"]["warnings"].to_string().contains("without lines"));
        bench.run(&format!("test ! -e /tmp/perf-{}.map", pid.trim()));
    }
}

/// With a `/tmp` and pids of its own, which are gone when the command is.
pub fn contained(command: &str) -> String {
    format!(
        "unshare --pid --fork --mount-proc sh -c 'mount --bind . /mnt; cd /mnt; mount -t tmpfs none /tmp; {command}'"
    )
}

crate::in_both_modes!(node_has_names_from_either_list);

fn node_has_names_from_either_list(mode: &str) {
    needs!("root", "node");
    let bench = Bench::new();
    bench.run("cp $W/hot.js .");
    for flag in ["--perf-basic-prof", "--perf-prof"] {
        bench.record(&format!(
            "-F 499 {mode} -- {}",
            contained(&format!(
                "node {flag} --no-turbo-inlining --interpreted-frames-native-stack hot.js"
            ))
        ));
        bench
            .folded("--where process=node")
            .assert_holds(&["__libc_start", "uv_run", "outer ", "inner "], 0.75);
    }
}

#[test]
fn the_jvm_gives_its_names_at_its_exit() {
    needs!("BPF", "root", "javac");
    let bench = Bench::new();
    let java = "java -XX:+PreserveFramePointer -XX:+UnlockDiagnosticVMOptions -XX:+DumpPerfMapAtExit -XX:-Inline Hot";
    bench.run("javac -d . $W/Hot.java");
    bench.record(&format!("-- {}", contained(java)));
    bench
        .folded("--where thread=java")
        .assert_holds(&["start_thread", "JavaCalls::call_helper", "Hot.inner"], 0.7);
}
