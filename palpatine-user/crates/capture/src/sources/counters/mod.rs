//! The events that are counted and not sampled.

mod by_thread;
mod estimated;
mod exact;
mod run_delay;
mod sockets;
mod spreading;
mod totals;
mod transfers;
mod turns;

pub use self::by_thread::plan as plan_by_thread;
pub use self::run_delay::{
    plan_by_thread as plan_run_delay_by_thread, plan_of_target as plan_run_delay_of_target,
};
pub use self::sockets::plan as plan_sockets;
pub use self::totals::plan as plan_totals;
pub use self::transfers::{
    plan_by_thread as plan_transfers_by_thread, plan_of_target as plan_transfers_of_target,
};
