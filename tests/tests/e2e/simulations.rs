//! Debian's LAMMPS, GROMACS and HPCC.

use palpatine_tests::simulations::{gromacs, hpcc, lammps};
use palpatine_tests::{Bench, assert_near, by_cpu, needs};

crate::in_both_modes!(lammps_agrees_with_its_own_timers, gromacs_and_hpcc_have_whole_stacks);

fn least_complete(mode: &str) -> f64 {
    if mode.ends_with("kernel") { 0.995 } else { 0.99 }
}

fn lammps_agrees_with_its_own_timers(mode: &str) {
    needs!("lmp");
    let bench = Bench::new();
    let log =
        bench.run(&format!("palpatine record {mode} -- {}", lammps(&bench, by_cpu(300, 40)))).out;
    let timer = |name: &str| -> f64 {
        let line = log.lines().find(|line| line.starts_with(name) && line.contains('|')).unwrap();
        line.split('|').nth(2).unwrap().trim().parse().unwrap()
    };
    let report = bench.report("");
    report.assert_complete(least_complete(mode));
    // The timers leave out the set-up, which builds the neighbour lists once more.
    let stacks = bench.folded("");
    let time = |name: &str| {
        stacks.share(|stack| stack.contains(&format!("Verlet::run;LAMMPS_NS::{name}")))
    };
    assert_near(
        time("Neighbor::build") / time("PairLJCut::compute") / (timer("Neigh") / timer("Pair")),
        1.0,
        0.15,
    );
}

fn gromacs_and_hpcc_have_whole_stacks(mode: &str) {
    needs!("gmx", "hpcc");
    let bench = Bench::new();
    for command in [gromacs(&bench, by_cpu(400, 10)), hpcc(&bench, by_cpu(1000, 300))] {
        bench.record(&format!("{mode} -- {command}")).assert_complete(least_complete(mode));
        bench.folded("").assert_holds(&["__libc_start_main"], 0.9);
    }
}
