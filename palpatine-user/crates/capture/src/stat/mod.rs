//! Counting without keeping samples, for `palpatine stat`.
//!
//! A [`Plan`] says which events are counted in which run. [`count_tree`] then counts a command or
//! running processes, and [`count_by_thread`] a cgroup or the whole machine.

mod by_thread;
mod packing;
mod plan;
mod schedule;
mod tree;

pub use by_thread::count_by_thread;
pub use plan::{Overflow, Plan};
pub use schedule::Schedule;
pub use tree::count_tree;
