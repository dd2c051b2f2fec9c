//! MPI calls, the POP efficiencies and `scaling`, on programs whose times are planted.

use palpatine_tests::simulations::{MPIRUN, lammps, lammps_timer};
use palpatine_tests::{Json, Report, Workdir, assert_near, needs};
use serde_json::Value;

/// Each MPI's suffix of Debian's commands, and how it starts two ranks.
const MPIS: [(&str, &str); 2] =
    [("openmpi", MPIRUN), ("mpich", "mpirun.mpich -launcher fork -n 2")];
/// Planted efficiencies must come back within this.
const POINTS: f64 = 0.03;

#[track_caller]
fn assert_efficiency(found: &Value, load_balance: f64, communication: f64) {
    assert_near(found["load_balance"].number(), load_balance, POINTS);
    assert_near(found["communication_efficiency"].number(), communication, POINTS);
    assert_near(found["parallel_efficiency"].number(), load_balance * communication, POINTS);
}

/// Asserts that rank 0 waits for rank 1 in this call, at a site that ends like this.
#[track_caller]
fn assert_waits_in(report: &Report, call: &str, site: &str) {
    let row = report.row(call);
    assert!(row["site"].text().contains(site), "{row}");
    let of_rank = |rank: &str| row["ranks"][rank].as_f64().unwrap_or(0.0);
    assert!(of_rank("0") > 5.0 * of_rank("1"), "{row}");
    let late = &report.json["balance"]["waited_for"];
    assert!(late["name"] == "1" && late["function"].text().starts_with("relax"), "{late}");
}

#[test]
fn each_mpi_gives_its_calls_and_the_planted_efficiencies() {
    needs!(PerfEvents, TwoCpus, RealCpu, Program("mpicc.openmpi"), Program("mpicc.mpich"));
    let dir = Workdir::new();
    for (mpi, launcher) in MPIS {
        dir.run(&format!("mpicc.{mpi} -O2 -g $W/efficiency.c -o efficiency"));
        dir.run_unstalled(&format!("palpatine record -- {launcher} ./efficiency 60 0 20 40"));
        let report = dir.report("--by mpi-call");
        assert_waits_in(&report, "MPI_Allreduce", "efficiency.c:35");
        assert_efficiency(&report.summary()["efficiency"], 0.75, 1.0);
    }
}

#[test]
fn fortran_bindings_have_the_names_and_sites_of_their_calls() {
    needs!(PerfEvents, TwoCpus, RealCpu, Program("mpif90.openmpi"), Program("mpif90.mpich"));
    let dir = Workdir::new();
    for (mpi, launcher) in MPIS {
        for binding in ["", "-DMODERN"] {
            dir.run(&format!("mpif90.{mpi} -O2 -g -cpp {binding} $W/ranks.f90 -o ranks"));
            dir.run_unstalled(&format!("palpatine record -- {launcher} ./ranks"));
            assert_waits_in(&dir.report("--by mpi-call"), "MPI_Barrier", "ranks.f90:14");
        }
    }
}

#[test]
fn lammps_spends_no_more_in_mpi_than_its_own_table_says() {
    needs!(PerfEvents, TwoCpus, RealCpu, Program("mpirun"), Program("lmp"));
    let dir = Workdir::new();
    // With a third of the box for one rank, that one waits for much of the time.
    let command = lammps(&dir, 150);
    dir.run(
        "sed -i 's/^run/balance 1.0 x 0.33\\nrun/; s/^units/processors 2 1 1\\nunits/' in.melt150",
    );
    let log = dir.run_unstalled(&format!("palpatine record -- {MPIRUN} {command}")).stdout;
    let sections = ["Pair", "Neigh", "Comm", "Output", "Modify", "Other"];
    let all: f64 = sections.iter().map(|section| lammps_timer(&log, section)).sum();
    let timed = (lammps_timer(&log, "Comm") + lammps_timer(&log, "Output")) / all;

    let report = dir.report("--by mpi-call --focus Verlet::run");
    let sampled = 1.0 - report.share("[not in MPI]");
    // Its table also counts the packing of buffers as communication.
    assert!(timed > 0.15 && (timed - 0.05..timed + 0.01).contains(&sampled), "{sampled}, {timed}");
}

#[test]
fn openmp_has_its_serial_share_and_its_regions_names() {
    needs!(PerfEvents, TwoCpus, RealCpu);
    let dir = Workdir::new();
    dir.compile_with("efficiency", "-g -fopenmp -fno-optimize-sibling-calls");
    dir.run_unstalled("OMP_NUM_THREADS=2 palpatine record -- ./efficiency 60 10 20 30");
    let report = dir.report("");
    // Of each step's 40 ms, both threads work for 30.
    let efficiency = &report.summary()["efficiency"];
    assert_efficiency(efficiency, 1.0, 0.75);
    assert_near(efficiency["serial_share"].number(), 0.25, POINTS);

    let body = report.row("sweep._omp_fn.0");
    assert_eq!(body["display_name"], "sweep (parallel region at efficiency.c:26)");
    let below_caller =
        |arguments: &str| dir.report(&format!("--focus relax {arguments}")).share("main");
    assert!(below_caller("") > 0.99);
    assert_near(below_caller("--raw-stacks"), 0.4, 0.05);
}

#[test]
fn scaling_finds_the_serial_function_and_refuses_strangers() {
    needs!(PerfEvents, TwoCpus, RealCpu);
    let dir = Workdir::new();
    dir.compile_with("efficiency", "-g -fopenmp");
    dir.compile("split");
    for threads in [1, 2] {
        dir.run_unstalled(&format!(
            "OMP_NUM_THREADS={threads} palpatine record -o {threads}.plp -- ./efficiency 15 30 60 60"
        ));
    }
    let scaling =
        |arguments: &str| dir.run(&format!("palpatine scaling --format json {arguments}")).json();
    // A step takes 150 ms on one thread, and 90 on two.
    let strong = scaling("2.plp 1.plp");
    assert_eq!(strong["runs"][1]["workers"], 2);
    assert_near(strong["runs"][1]["speedup"].number(), 5.0 / 3.0, 2.0 * POINTS);
    assert_near(strong["runs"][1]["efficiency"].number(), 5.0 / 6.0, POINTS);
    assert_eq!(strong["functions"][0]["name"], "prepare");
    assert_eq!(strong["functions"].named("relax")["stops_scaling"], false);
    let weak = scaling("--weak 1.plp 2.plp");
    assert_near(weak["runs"][1]["efficiency"].number(), 5.0 / 3.0, 2.0 * POINTS);

    let page =
        dir.run("cp 2.plp '<b>.plp'; palpatine scaling 1.plp '<b>.plp' --format html").stdout;
    assert!(page.contains("<svg") && page.contains("&lt;b&gt;.plp") && !page.contains("<b>"));

    dir.run("palpatine record -o other.plp -- ./split 200; palpatine export 1.plp --format folded -o 1.folded");
    dir.assert_fails("palpatine scaling other.plp 2.plp", 1, "aren't runs of one program");
    dir.assert_fails("palpatine scaling 2.plp 2.plp", 1, "--workers");
    dir.assert_fails("palpatine scaling 1.folded 2.plp", 1, "has no times");
}
