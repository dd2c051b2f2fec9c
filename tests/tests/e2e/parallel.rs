//! MPI, OpenMP and regions.

use palpatine_tests::simulations::{MPIRUN, lammps};
use palpatine_tests::{Bench, Report, assert_near, by_cpu, needs};
use serde_json::Value;

fn entry<'a>(list: &'a Value, name: &str) -> &'a Value {
    list.as_array()
        .unwrap()
        .iter()
        .find(|entry| entry["name"] == name)
        .unwrap_or_else(|| panic!("no {name} in {list}"))
}

/// One of two members computes twice as much, so an even split would save a quarter.
fn assert_two_to_one(report: &Report, waits_in: &str) -> String {
    let balance = &report.0["balance"];
    let relax = entry(&balance["functions"], "relax");
    assert_near(relax["imbalance"].as_f64().unwrap(), 0.25, 0.05);
    assert_near(
        entry(&balance["activities"], "computing")["imbalance"].as_f64().unwrap(),
        0.25,
        0.05,
    );
    assert!(
        entry(&balance["activities"], waits_in)["max"].as_f64().unwrap() > 5e7
            && balance["phases"][0]["max"].is_number(),
        "{balance}"
    );
    let finding = report.0["findings"]
        .as_array()
        .unwrap()
        .iter()
        .find(|finding| finding["kind"] == "imbalance")
        .unwrap();
    let slowest = relax["most"].as_str().unwrap();
    assert!(
        finding["function"] == "relax"
            && finding["evidence"].as_str().unwrap().contains(&format!(" {slowest} computes")),
        "{finding}"
    );
    slowest.to_owned()
}

#[test]
fn an_imbalance_comes_back_from_outside_mpirun_and_from_inside() {
    needs!("perf events", "mpirun");
    let bench = Bench::new();
    bench.build("ranks", "-l:libmpi.so.40").run(&format!(
        "palpatine record -o whole.plp -- {MPIRUN} ./ranks; {MPIRUN} palpatine record -- ./ranks"
    ));
    bench.run("test -e palpatine-0.plp -a -e palpatine-1.plp -a ! -e palpatine.plp");
    for source in ["whole.plp", "", "palpatine-0.plp palpatine-1.plp"] {
        assert_eq!(assert_two_to_one(&bench.report(&format!("{source} --by rank")), "mpi"), "1");
    }
    let samples = |source: &str| bench.report(source).figure("samples");
    assert_eq!(
        samples("'palpatine-*.plp'"),
        samples("palpatine-0.plp") + samples("palpatine-1.plp")
    );
    let is_warned = || bench.run("palpatine report").err.contains("different runs");
    assert!(!is_warned());
    bench.build("split", "").run("PMI_RANK=2 palpatine record -- ./split 100");
    assert!(is_warned());
}

#[test]
fn lammps_runs_on_two_ranks() {
    needs!("BPF", "mpirun", "lmp");
    let bench = Bench::new();
    bench.run(&format!("{MPIRUN} palpatine record -F 499 -- {}", lammps(&bench, by_cpu(60, 20))));
    let report = bench.report("--by rank");
    let pair = entry(&report.0["balance"]["functions"], "LAMMPS_NS::PairLJCut::compute");
    assert!(report.names().len() == 2 && pair["imbalance"].as_f64().unwrap() < 0.2, "{pair}");
    report.assert_complete(0.98);
}

#[test]
fn openmp_threads_are_compared() {
    needs!("perf events");
    let bench = Bench::new();
    bench.build("ranks", "-fopenmp").run("palpatine record --off-cpu -- ./ranks");
    assert_two_to_one(&bench.report("--by thread"), "openmp");
}

#[test]
fn each_launcher_gives_a_file_a_rank() {
    needs!("perf events");
    let bench = Bench::new();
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
        bench.run(&format!("{variables} palpatine record --unwind user -- true; test -e {file}"));
    }
}

#[test]
fn regions_have_their_own_counters_and_profiles() {
    needs!("BPF", "root", "g++");
    let bench = Bench::new();
    bench.run("g++ -O2 -w -I $W/../../include $W/regions.cpp -o regions");
    let report = bench.record("--region attempt -- ./regions");
    for (name, visits, milliseconds) in
        [("step", 10, 600.0), ("step/solve", 10, 200.0), ("attempt", 3, 300.0)]
    {
        let region = entry(&report.0["regions"], name);
        assert_eq!(region["visits"], visits);
        assert_near(
            region["counters"]["task-clock"].as_f64().unwrap() / 1e6,
            milliseconds,
            0.1 * milliseconds,
        );
    }
    assert_near(bench.report("--region solve").figure("counters>page-faults"), 1000.0, 3.0);
    assert!(
        bench.report("--region attempt").share("work") > 0.97
            && bench.report("--region step").ms("outside") == 0.0
    );
    report.assert_complete(0.99);
    // Some kernels ask for more than this to attach a probe.
    let limited = "setpriv --bounding-set -sys_admin palpatine record -- ./regions";
    assert!(
        bench.run(limited).err.contains("left out") || bench.report("").0["regions"][0].is_object()
    );
    bench.refuses("palpatine record --region absent -- ./regions", 1, "--region 'absent@PATH'");
}
