//! The programs that collect data. The collector loads only those that a recording needs.

mod calls;
pub mod io;
mod memory;
mod regions;
mod samples;
mod snapshots;
mod wait_causes;
pub mod waits;
