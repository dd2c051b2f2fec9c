//! MPI, OpenMP and regions.

use palpatine_tests::simulations::{MPIRUN, lammps};
use palpatine_tests::{Json, Report, Workdir, assert_near, needs, real_or_emulated};

/// Asserts what `ranks` plants: one of two ranks or threads computes twice as much, so an even
/// split would save a quarter. The other waits in the activity `waits_in`. Returns the busy one's
/// name.
fn assert_two_to_one<'a>(report: &'a Report, waits_in: &str) -> &'a str {
    let balance = &report.json["balance"];
    let relax = balance["functions"].named("relax");
    assert_near(relax["imbalance"].number(), 0.25, 0.05);
    assert_near(balance["activities"].named("computing")["imbalance"].number(), 0.25, 0.05);
    assert!(balance["activities"].named(waits_in)["max"].number() > 5e7, "{balance}");
    assert!(balance["phases"][0]["max"].is_number(), "{balance}");

    let busiest = relax["most"].text();
    let finding = report.findings().entry("kind", "imbalance");
    assert_eq!(finding["function"], "relax");
    assert!(finding["evidence"].text().contains(&format!(" {busiest} computes")), "{finding}");
    busiest
}

#[test]
fn an_imbalance_comes_back_from_outside_mpirun_and_from_inside() {
    needs!(PerfEvents, Program("mpirun"));
    let dir = Workdir::new();
    dir.compile_with("ranks", "-l:libmpi.so.40");
    dir.run(&format!("palpatine record -o whole.plp -- {MPIRUN} ./ranks"));
    dir.run(&format!("{MPIRUN} palpatine record -- ./ranks"));
    dir.run("test -e palpatine-0.plp -a -e palpatine-1.plp -a ! -e palpatine.plp");
    for source in ["whole.plp", "", "palpatine-0.plp palpatine-1.plp"] {
        let report = dir.report(&format!("{source} --by rank"));
        assert_eq!(assert_two_to_one(&report, "mpi"), "1");
    }
    let samples = |source: &str| dir.report(source).figure("samples");
    assert_eq!(
        samples("'palpatine-*.plp'"),
        samples("palpatine-0.plp") + samples("palpatine-1.plp")
    );

    let warns_of_mixed_runs = || dir.run("palpatine report").stderr.contains("different runs");
    assert!(!warns_of_mixed_runs());
    dir.compile("split");
    dir.run("PMI_RANK=2 palpatine record -- ./split 100");
    assert!(warns_of_mixed_runs());
}

#[test]
fn lammps_runs_on_two_ranks() {
    needs!(Bpf, Program("mpirun"), Program("lmp"));
    let dir = Workdir::new();
    let command = lammps(&dir, real_or_emulated(60, 20));
    dir.run(&format!("{MPIRUN} palpatine record -F 499 -- {command}"));
    let report = dir.report("--by rank");
    assert_eq!(report.names().len(), 2);
    let pair = report.json["balance"]["functions"].named("LAMMPS_NS::PairLJCut::compute");
    assert!(pair["imbalance"].number() < 0.2, "{pair}");
    report.assert_complete(0.98);
}

#[test]
fn openmp_threads_are_compared() {
    needs!(PerfEvents);
    let dir = Workdir::new();
    dir.compile_with("ranks", "-fopenmp");
    dir.run("palpatine record --off-cpu -- ./ranks");
    assert_two_to_one(&dir.report("--by thread"), "openmp");
}

#[test]
fn each_launcher_gives_a_file_a_rank() {
    needs!(PerfEvents);
    let dir = Workdir::new();
    for (variables, file) in [
        ("PMI_RANK=3", "palpatine-3.plp"),
        ("PMIX_RANK=4 SLURM_PROCID=0 SLURM_JOB_ID=7", "palpatine-7-4.plp"),
        ("SLURM_PROCID=5 SLURM_JOB_ID=7 SLURM_STEP_ID=0 ENVIRONMENT=BATCH", "palpatine-7-5.plp"),
        (
            "SLURM_PROCID=0 SLURM_JOB_ID=7 SLURM_ARRAY_TASK_ID=2 ENVIRONMENT=BATCH",
            "palpatine-7-2.plp",
        ),
        ("SLURM_PROCID=0 SLURM_JOB_ID=7 ENVIRONMENT=BATCH", "palpatine.plp"),
    ] {
        dir.run(&format!("{variables} palpatine record --unwind user -- true"));
        assert!(dir.path(file).exists(), "{variables} gave no {file}");
    }
}

#[test]
fn regions_have_their_own_counters_and_profiles() {
    needs!(Bpf, Root, Program("g++"));
    let dir = Workdir::new();
    dir.run("g++ -O2 -w -I $W/../../include $W/regions.cpp -o regions");
    let report = dir.record("--region attempt -- ./regions");
    for (name, visits, ms) in
        [("step", 10, 600.0), ("step/solve", 10, 200.0), ("attempt", 3, 300.0)]
    {
        let region = report.json["regions"].named(name);
        assert_eq!(region["visits"], visits);
        assert_near(region["counters"]["task-clock"].number() / 1e6, ms, 0.1 * ms);
    }
    assert_near(dir.report("--region solve").figure("counters>page-faults"), 1000.0, 3.0);
    assert!(dir.report("--region attempt").share("work") > 0.97);
    assert_eq!(dir.report("--region step").ms("outside"), 0.0);
    report.assert_complete(0.99);

    // Some kernels want CAP_SYS_ADMIN to attach a probe. There the regions are left out, with a
    // note.
    let limited = dir.run("setpriv --bounding-set -sys_admin palpatine record -- ./regions");
    assert!(limited.stderr.contains("left out") || dir.report("").json["regions"][0].is_object());
    dir.assert_fails("palpatine record --region absent -- ./regions", 1, "--region 'absent@PATH'");
}
