//! The events that are counted and not sampled.

mod by_thread;
mod totals;

pub use self::by_thread::plan as plan_by_thread;
pub use self::totals::plan as plan_totals;
