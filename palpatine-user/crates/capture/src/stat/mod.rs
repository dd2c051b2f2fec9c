//! Counting without keeping samples, for `palpatine stat`.
//!
//! A [`Plan`] says which events are counted in which run. [`count_tree`] then counts a command or
//! running processes, [`count_by_thread`] a cgroup or the whole machine, and [`count_call`] a
//! function of our own.

mod by_thread;
mod call;
mod packing;
mod plan;
mod reader;
mod schedule;
mod tree;

pub use by_thread::count_by_thread;
pub use call::count_call;
pub(crate) use call::trial_cpu;
pub use plan::{Overflow, Plan};
pub use schedule::Schedule;
pub use tree::count_tree;
