//! Time steps, against the counts and lengths that the programs were told to have.

use palpatine_tests::simulations::{MPIRUN, gromacs, lammps};
use palpatine_tests::{Json, Workdir, assert_near, needs};
use serde_json::Value;

use crate::Mode;

crate::in_both_modes!(planted_steps_are_counted_and_timed);

/// Records a command, and returns its loops with the main one first.
fn iterations(dir: &Workdir, arguments: &str) -> Vec<Value> {
    dir.run_unstalled(&format!("palpatine record {arguments}"));
    dir.phases("").json["iterations"].list().to_vec()
}

/// Like [`iterations`], for a program that never blocks. A run in which it lost its CPU is repeated
/// up to twice, since the unwatched steps are estimated from the mean of the watched ones.
/// `run_unstalled` sees only what the hypervisor takes, so this also goes by the slow steps' causes.
fn undisturbed_iterations(dir: &Workdir, arguments: &str) -> Vec<Value> {
    let lost_its_cpu = |steps: &Value| {
        steps["estimated"] != 0
            && steps["slowest"]
                .list()
                .iter()
                .any(|step| step["cause"] == "blocked, or without a CPU")
    };
    let mut attempts = (0..2).map(|_| iterations(dir, arguments));
    attempts
        .find(|found| !found.iter().any(lost_its_cpu))
        .unwrap_or_else(|| iterations(dir, arguments))
}

#[track_caller]
fn assert_count(steps: &Value, truth: f64, relative_error: f64) {
    let error = (steps["count"].number() - truth).abs();
    assert!(error <= relative_error * truth, "there are {truth} steps: {steps}");
}

fn planted() -> Workdir {
    let dir = Workdir::new();
    dir.compile_with("steps", "-g");
    dir
}

fn planted_steps_are_counted_and_timed(mode: Mode) {
    needs!(Breakpoints, RealCpu);
    let dir = planted();
    for (count, ms) in [(2000.0, 1.0), (60.0, 30.0), (4.0, 1000.0)] {
        let found = undisturbed_iterations(&dir, &format!("{mode} -- ./steps even {count} {ms}"));
        let [steps] = &found[..] else { panic!("{found:?}") };
        assert_count(steps, count, 0.02);
        assert_eq!(steps["function"], "step");
        assert_eq!(steps["method"], "breakpoint");
        assert_eq!(steps["loop"]["line"], 61);
        assert_near(1e3 * steps["median_s"].number() / ms, 1.0, 0.05);
        assert!(steps["growing"].is_null(), "{steps}");
    }
    assert!(dir.run("palpatine report").stdout.contains("Steps: 4"));
}

#[test]
#[cfg(target_arch = "x86_64")]
fn a_breakpoint_stays_out_of_the_cache_line_of_hot_code() {
    needs!(PerfEvents, Breakpoints, RealCpu);
    let dir = Workdir::new();
    dir.compile("neighbours");
    let slowdown = dir.run_unstalled("palpatine record -q -- ./neighbours").stdout;
    // A neighbour on the core can double a step's length, and the breakpoint would do far more.
    let slowdown: f64 = slowdown.trim().parse().unwrap();
    assert!(slowdown < 3.0, "{slowdown}");
    // The early steps are estimated from the length of the later ones, so such a change shows in them.
    let steps = &dir.phases("").json["iterations"][0];
    assert_count(steps, 600.0, 0.1 + (slowdown - 1.0).abs() * steps["estimated"].number() / 600.0);
}

#[test]
fn steps_that_are_too_many_to_count_are_watched_in_turns() {
    needs!(PerfEvents, Breakpoints, RealCpu);
    let steps = &iterations(&planted(), "-- ./steps even 6000 0.5")[0];
    assert_count(steps, 6000.0, 0.05);
    let counted = steps["count"].number() - steps["estimated"].number();
    assert!((200.0..5900.0).contains(&counted), "{steps}");
}

#[test]
fn a_threefold_drift_names_the_function_that_grows() {
    needs!(PerfEvents, Breakpoints, RealCpu);
    let dir = planted();
    let steps = &iterations(&dir, "-- ./steps drift 100 10")[0];
    assert_near(steps["last_s"].number() / steps["first_s"].number(), 3.0, 0.15 * 3.0);
    assert_eq!(dir.report("").findings().entry("kind", "drift")["function"], "force");
}

#[test]
fn a_drift_that_is_watched_in_turns_keeps_its_count() {
    needs!(PerfEvents, Breakpoints, RealCpu);
    let steps = &undisturbed_iterations(&planted(), "-- ./steps drift 3000 0.6")[0];
    assert_count(steps, 3000.0, 0.04);
    assert_near(steps["last_s"].number() / steps["first_s"].number(), 3.0, 0.15 * 3.0);
}

#[test]
fn slow_steps_say_what_they_did() {
    needs!(PerfEvents, Breakpoints, RealCpu);
    let found = iterations(&planted(), "-- ./steps checkpoint 90 20");
    let slowest = found[0]["slowest"].list();
    let checkpoints = slowest.iter().filter(|step| step["function"] == "checkpoint");
    let mut numbers: Vec<f64> = checkpoints.map(|step| step["step"].number()).collect();
    numbers.sort_by(f64::total_cmp);
    assert_eq!(numbers.len(), 3, "{slowest:?}");
    for (found, truth) in numbers.into_iter().zip([25.0, 50.0, 75.0]) {
        assert_near(found, truth, 1.0);
    }
}

#[test]
fn a_solver_is_listed_after_the_step_that_holds_it() {
    needs!(PerfEvents, Breakpoints, RealCpu);
    let found = iterations(&planted(), "-- ./steps solver 100 20");
    let [main, nested] = &found[..] else { panic!("{found:?}") };
    assert_count(main, 100.0, 0.02);
    assert_count(nested, 800.0, 0.05);
    assert!(nested["function"] == "relax" && nested["nested"] == true, "{nested}");
}

#[test]
fn a_program_keeps_its_own_debug_registers() {
    needs!(PerfEvents, Breakpoints, RealCpu);
    let dir = planted();
    // The program fails unless it gets all four.
    let steps = &iterations(&dir, "-- ./steps watchful 30 80")[0];
    assert_eq!(steps["method"], "periodicity");
    assert_count(steps, 30.0, 0.1);
    assert!(dir.run("palpatine phases").stdout.contains("periodicity"));
}

#[test]
fn no_main_loop_gives_no_steps() {
    needs!(PerfEvents, Breakpoints);
    let dir = planted();
    dir.compile("hasty");
    for arguments in ["-- ./steps none 100 10", "-- ./hasty", "--no-steps -- ./steps even 50 10"] {
        let found = iterations(&dir, arguments);
        assert!(found.is_empty(), "{found:?}");
    }
}

#[test]
fn regions_are_steps_too() {
    needs!(Bpf, Root, RealCpu);
    let steps = &iterations(&planted(), "--no-steps --region step -- ./steps even 40 30")[0];
    assert!(steps["method"] == "region" && steps["count"] == 40, "{steps}");
    assert_near(steps["median_s"].number(), 0.030, 0.003);
}

#[test]
fn a_running_process_has_its_steps_timed() {
    needs!(PerfEvents, Breakpoints, RealCpu);
    let dir = planted();
    dir.run_unstalled(
        "./steps even 1000 20 & trap 'kill $!' EXIT; palpatine record -p $! -d 1500ms",
    );
    let steps = &dir.phases("").json["iterations"][0];
    assert_near(steps["median_s"].number(), 0.020, 0.001);
    assert_count(steps, 75.0, 0.1);
}

#[test]
fn diff_compares_the_cost_of_a_step() {
    needs!(PerfEvents, Breakpoints, RealCpu);
    let dir = planted();
    dir.run_unstalled("palpatine record -o before.plp -- ./steps even 40 20");
    dir.run_unstalled("palpatine record -o after.plp -- ./steps even 160 10");
    let diff = dir.diff("before.plp after.plp --own");
    assert_near(diff["per_step"]["total"]["improvement"].number(), 0.5, 0.05);
    assert_near(diff["per_step"]["rows"].named("force")["after"].number(), 5e6, 1e6);
    assert!(diff["rows"].named("force")["improvement"].number() < -0.5, "{diff}");
}

#[test]
fn python_loops_are_counted_in_each_version() {
    needs!(Bpf, Breakpoints, RealCpu);
    let dir = Workdir::new();
    for python in
        ["conda-python3.10", "python3", "conda-python3.12", "conda-python3.13", "conda-python3.14"]
    {
        needs!(Program(python));
        for kind in ["for", "while"] {
            let steps = &iterations(&dir, &format!("-- {python} $W/steps.py {kind} 60 20"))[0];
            assert_count(steps, 60.0, 0.05);
            assert_eq!(steps["loop"]["function"], format!("run_{kind}"));
        }
    }
}

#[test]
fn lammps_has_its_own_count_and_its_neighbour_lists() {
    needs!(PerfEvents, Breakpoints, RealCpu, TwoCpus, Program("lmp"), Program("mpirun"));
    let dir = Workdir::new();
    for (launcher, count) in [("", 300), (MPIRUN, 550)] {
        let found = iterations(&dir, &format!("-- {launcher} {}", lammps(&dir, count)));
        assert_count(&found[0], count.into(), 0.05);
        assert_eq!(found[0]["loop"]["function"], "LAMMPS_NS::Verlet::run");
        let mut causes = found[0]["slowest"].list().iter().map(|step| step["cause"].text());
        assert!(causes.any(|cause| cause.contains("build")), "{found:?}");
    }
}

#[test]
fn gromacs_has_its_own_count() {
    needs!(PerfEvents, Breakpoints, RealCpu, TwoCpus, Program("gmx"));
    let dir = Workdir::new();
    let serial = gromacs(&dir, 1500);
    for command in [serial.replace("-nt 1", "-ntmpi 2 -ntomp 1"), serial] {
        assert_count(&iterations(&dir, &format!("-- {command}"))[0], 1501.0, 0.05);
    }
}
