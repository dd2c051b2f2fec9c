//! The programs that collect data. The collector loads only those that a recording needs.

mod calls;
mod regions;
mod samples;
mod snapshots;
pub mod waits;
