//! The events that are counted and not sampled.

mod by_thread;
mod run_delay;
mod totals;

pub use self::by_thread::plan as plan_by_thread;
pub use self::run_delay::{
    plan_by_thread as plan_run_delay_by_thread, plan_of_target as plan_run_delay_of_target,
};
pub use self::totals::plan as plan_totals;
