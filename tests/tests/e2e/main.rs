//! The release binary on the real kernel. Each truth comes from the workload or from another tool.

mod agent;
mod bounds;
mod broken_bpf;
mod changes;
mod containers;
mod counting;
mod debug_forms;
mod efficiency;
mod faults;
mod files;
mod fleet;
mod fleet_page;
mod formats;
mod go;
mod hostile;
mod languages;
mod large_nodes;
mod lifecycle;
mod locks;
mod loops;
mod manual;
mod memory;
mod merging;
mod own_code;
mod page;
mod parallel;
mod perf_habits;
mod phases;
mod pmus;
mod readers;
mod reading;
mod refusals;
mod released;
mod replicas;
mod resources;
mod rollups;
mod runtimes;
mod scales;
mod self_test;
mod shares;
mod simulations;
mod slurm;
mod starved;
mod stat;
mod steps;
mod symbols;
mod systemd;
mod targets;
mod unprivileged;
mod unwinding;
mod waiting;

use std::fmt;

/// Where stacks are unwound. It displays as the flag of `record` that chooses it.
#[derive(Clone, Copy, PartialEq)]
enum Mode {
    Kernel,
    User,
}

impl fmt::Display for Mode {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        out.write_str(match self {
            Self::Kernel => "--unwind kernel",
            Self::User => "--unwind user",
        })
    }
}

/// Makes two tests of each function that takes a [`Mode`]: `NAME::kernel` and `NAME::user`.
#[macro_export]
macro_rules! in_both_modes {
    ($($name:ident),+) => {$(
        mod $name {
            #[test]
            fn kernel() {
                palpatine_tests::needs!(Bpf);
                super::$name($crate::Mode::Kernel);
            }

            #[test]
            fn user() {
                palpatine_tests::needs!(PerfEvents);
                super::$name($crate::Mode::User);
            }
        }
    )+};
}
