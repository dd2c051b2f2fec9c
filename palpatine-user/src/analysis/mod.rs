//! What a profile says. Nothing here does I/O or knows of the kernel.

pub mod formula;
pub mod metrics;
pub mod phases;
pub mod summary;
pub mod table;
