//! Debian's LAMMPS, GROMACS and HPCC.

use palpatine_tests::simulations::{gromacs, hpcc, lammps, lammps_timer};
use palpatine_tests::{Workdir, assert_near, needs, real_or_emulated};

use crate::Mode;

crate::in_both_modes!(lammps_agrees_with_its_own_timers, gromacs_and_hpcc_have_whole_stacks);

fn least_complete(mode: Mode) -> f64 {
    match mode {
        Mode::Kernel => 0.995,
        Mode::User => 0.99,
    }
}

fn lammps_agrees_with_its_own_timers(mode: Mode) {
    needs!(Program("lmp"));
    let dir = Workdir::new();
    let command = lammps(&dir, real_or_emulated(300, 40));
    let log = dir.run(&format!("palpatine record {mode} -- {command}")).stdout;
    dir.report("").assert_complete(least_complete(mode));
    let folded = dir.folded("");
    // The timers cover only `Verlet::run`, and not the set-up, which builds the neighbour lists
    // too.
    let share_in_run = |function: &str| {
        folded.share(|stack| stack.contains(&format!("Verlet::run;LAMMPS_NS::{function}")))
    };
    let sampled_ratio = share_in_run("Neighbor::build") / share_in_run("PairLJCut::compute");
    let timed_ratio = lammps_timer(&log, "Neigh") / lammps_timer(&log, "Pair");
    assert_near(sampled_ratio / timed_ratio, 1.0, 0.15);
}

fn gromacs_and_hpcc_have_whole_stacks(mode: Mode) {
    needs!(Program("gmx"), Program("hpcc"));
    let dir = Workdir::new();
    let commands =
        [gromacs(&dir, real_or_emulated(400, 10)), hpcc(&dir, real_or_emulated(1000, 300))];
    for command in commands {
        dir.record(&format!("{mode} -- {command}")).assert_complete(least_complete(mode));
        dir.folded("").assert_holds(&["__libc_start_main"], 0.9);
    }
}
