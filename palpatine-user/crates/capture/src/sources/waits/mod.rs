//! `--off-cpu`: the time in which threads are blocked, or ready but without a CPU.

mod peek;
mod switched;
mod timed;

pub use self::switched::plan as plan_switched;
pub use self::timed::plan as plan_timed;
