//! Python, and the code that Node.js and the JVM generate.

use palpatine_tests::simulations::right_python_callers;
use palpatine_tests::{
    Folded, NEW_PID_NAMESPACE, Report, Workdir, assert_near, least_share, needs,
};

use crate::Mode;

/// Asserts that each of `callers.py`'s five stacks has a fifth of its time. `constructor` is this
/// Python's name for `Solver.__init__`.
fn assert_callers(folded: &Folded, constructor: &str) {
    let main = "<module> (callers.py:42);main (callers.py:";
    let spin = "spin (callers.py:";
    let recursion = "deep (callers.py:29);".repeat(201);
    let share =
        |pieces: &[&str]| folded.share(|stack| pieces.iter().all(|piece| stack.contains(piece)));
    let shares = [
        share(&[
            "__libc_start",
            &format!("{main}35);"),
            &format!("<lambda> (callers.py:35);{spin}"),
        ]),
        share(&[&format!("{main}36);générateur (callers.py:20);{spin}")]),
        share(&[&format!("{main}37);{constructor} (callers.py:25);{spin}")]),
        share(&[&format!("{main}38);{recursion}{spin}")]),
        // `digest` releases the GIL.
        share(&["start_thread", "run (threading.py:", ";digest (callers.py:16);"]),
    ];
    let right: f64 = shares.iter().sum();
    for share in shares {
        assert_near(share / right, 0.2, 0.03);
    }
    assert!(right > least_share(0.85), "{right}: {folded:?}");
    let in_spin = format!(";{spin}");
    let in_leaves = folded.share(|stack| stack.contains(&in_spin) || stack.contains("digest ("));
    assert!(in_leaves - right < 0.01, "{right} of {in_leaves}: {folded:?}");
    assert!(share(&["_PyEval_EvalFrameDefault"]) < 0.02, "{folded:?}");
}

/// `beyond_limit` is the frame that stands for the outer calls of a stack that is too deep.
fn check_python(python: &'static str, constructor: &str, beyond_limit: &str) {
    needs!(Bpf, Program(python));
    let dir = Workdir::new();
    dir.record(&format!("-F 999 -- {python} $W/callers.py")).assert_complete(0.98);
    assert_callers(&dir.folded(""), constructor);

    let deep = "import sys; sys.setrecursionlimit(999); \
        f = lambda n: f(n - 1) if n else sum(range(2 * 10**7)); f(700)";
    dir.record(&format!("-F 999 -- {python} -c '{deep}'"));
    let innermost_calls = "<lambda> (<string>:1);".repeat(440);
    let is_cut_at_the_limit = |stack: &str| {
        let Some((outer, inner)) = stack.split_once(&innermost_calls) else { return false };
        outer.contains(beyond_limit) && !inner.contains("<lambda>") && !inner.contains("_start")
    };
    assert!(dir.folded("").share(is_cut_at_the_limit) > 0.6);
}

/// Python 3.10 has no qualified names, and has a native frame for each Python call.
#[test]
fn python_3_10() {
    check_python("conda-python3.10", "__init__", "_PyEval_EvalFrameDefault");
}

#[test]
fn python_3_11() {
    check_python("conda-python3.11", "Solver.__init__", "[more Python frames]");
}

#[test]
fn python_3_12() {
    check_python("conda-python3.12", "Solver.__init__", "[more Python frames]");
}

#[test]
fn python_3_13() {
    check_python("conda-python3.13", "Solver.__init__", "[more Python frames]");
}

#[test]
fn python_3_14() {
    check_python("conda-python3.14", "Solver.__init__", "[more Python frames]");
}

#[test]
fn a_stripped_shared_python_in_a_container() {
    needs!(Bpf, Namespaces, Program("conda-python3.12"));
    let dir = Workdir::new();
    dir.write(
        "app.c",
        "int Py_BytesMain(int, char **);
        int main(int argc, char **argv) { return Py_BytesMain(argc, argv); }",
    );
    let inside = "mkdir box; mount -t tmpfs none box; cp app lib* box; box/app $W/callers.py";
    dir.run(&format!(
        "export PYTHONHOME=$(dirname $(dirname $(readlink -f $(which conda-python3.12))))
        strip $PYTHONHOME/lib/libpython3.12.so.1.0 -o libpython3.12.so.1.0
        cc -s app.c ./libpython3.12.so.1.0 -o app -Wl,-rpath,'$ORIGIN'
        palpatine record -- {NEW_PID_NAMESPACE} sh -c '{inside}'"
    ));
    assert_callers(&dir.folded("--where process=app"), "Solver.__init__");
}

#[test]
fn numpy_in_a_virtual_environment_has_its_python_callers() {
    needs!(Bpf, File("/usr/lib/python3/dist-packages/numpy"));
    let dir = Workdir::new();
    dir.run("/usr/bin/python3 -m venv --without-pip --system-site-packages venv");
    dir.run("palpatine record -- venv/bin/python $W/cg.py");
    let right = right_python_callers(&dir.folded(""));
    assert!(right > 0.99, "{right}");
    assert!(dir.report("--by line").names().iter().any(|name| name.contains("cg.py:")));
}

#[track_caller]
fn assert_warns(report: &Report, warning: &str) {
    let warnings = report.summary()["warnings"].to_string();
    assert!(warnings.contains(warning), "{warnings}");
}

#[test]
fn what_python_lacks_is_said() {
    needs!(
        Bpf,
        Program("conda-python3.9"),
        Program("conda-python3.11"),
        Program("conda-python3.12"),
        Program("conda-python3.14")
    );
    let dir = Workdir::new();
    for (arguments, warning) in [
        ("-- conda-python3.9", "older than 3.10"),
        ("--unwind user -- conda-python3.11", "need BPF"),
    ] {
        let report = dir.record(&format!("{arguments} -c 'sum(range(10**7))'"));
        assert_warns(&report, warning);
        assert!(report.share("_PyEval_EvalFrameDefault") > 0.5);
    }
    // From 3.12 on, Python can write a perf map, which gives names without BPF.
    for version in ["3.12", "3.14"] {
        let script = format!("echo $$; exec conda-python{version} $W/callers.py");
        let output =
            dir.run(&format!("palpatine record -q -F 199 --unwind user -- sh -c '{script}'"));
        let callers = ["__libc_start", ";main;", ";Solver.__init__;", ";spin;"];
        dir.folded("").assert_holds(&callers, 0.12);
        assert_warns(&dir.report(""), "without lines");
        let pid = output.stdout.trim();
        dir.run(&format!("test ! -e /tmp/perf-{pid}.map"));
    }
}

/// A command that runs a script with a `/tmp` and pids of its own, so that its perf maps go when it
/// ends. The test's folder is at `/mnt`.
pub fn contained(script: &str) -> String {
    let set_up = "mount --bind . /mnt; cd /mnt; mount -t tmpfs none /tmp";
    format!("{NEW_PID_NAMESPACE} sh -c '{set_up}; {script}'")
}

crate::in_both_modes!(node_has_names_from_either_list);

fn node_has_names_from_either_list(mode: Mode) {
    needs!(Namespaces, Program("node"));
    let dir = Workdir::new();
    dir.run("cp $W/hot.js .");
    for flag in ["--perf-basic-prof", "--perf-prof"] {
        let node =
            format!("node {flag} --no-turbo-inlining --interpreted-frames-native-stack hot.js");
        dir.record(&format!("-F 499 {mode} -- {}", contained(&node)));
        let callers = ["__libc_start", "uv_run", "outer ", "inner "];
        dir.folded("--where process=node").assert_holds(&callers, 0.75);
    }
}

#[test]
fn the_jvm_gives_its_names_at_its_exit() {
    needs!(Bpf, Namespaces, Program("javac"));
    let dir = Workdir::new();
    dir.run("javac -d . $W/Hot.java");
    let java = "java -XX:+PreserveFramePointer -XX:+UnlockDiagnosticVMOptions \
        -XX:+DumpPerfMapAtExit -XX:-Inline Hot";
    dir.record(&format!("-- {}", contained(java)));
    let callers = ["start_thread", "JavaCalls::call_helper", "Hot.inner"];
    dir.folded("--where thread=java").assert_holds(&callers, 0.7);
}
