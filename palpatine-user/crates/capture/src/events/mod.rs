//! Perf events: their names, how they are opened, and the records that they deliver.

pub mod groups;
pub mod hybrid;
pub mod names;
pub mod perf;
pub mod records;
pub mod registry;
pub mod ring_budget;
pub mod rings;
pub mod sockets;
pub mod spec;
mod sysfs;
pub mod totals;
pub mod trees;
