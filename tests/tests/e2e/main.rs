//! The release binary on the real kernel. Each truth comes from the workload or from another tool.

mod agent;
mod counting;
mod faults;
mod fleet;
mod formats;
mod hostile;
mod languages;
mod lifecycle;
mod page;
mod parallel;
mod phases;
mod reading;
mod refusals;
mod scales;
mod simulations;
mod stat;
mod symbols;
mod targets;
mod unprivileged;
mod unwinding;
mod waiting;

/// Runs a test once with each unwinder, as `NAME::kernel` and `NAME::user`.
#[macro_export]
macro_rules! in_both_modes {
    ($($name:ident),+) => {$(
        mod $name {
            #[test]
            fn kernel() {
                palpatine_tests::needs!("BPF");
                super::$name("--unwind kernel");
            }

            #[test]
            fn user() {
                palpatine_tests::needs!("perf events");
                super::$name("--unwind user");
            }
        }
    )+};
}
