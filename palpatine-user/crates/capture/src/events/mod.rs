//! Perf events: their names, how they are opened, and the records that they deliver.

pub mod hybrid;
pub mod perf;
pub mod records;
pub mod rings;
pub mod spec;
pub mod totals;
pub mod vendor;
