//! What a profile says. Nothing here does I/O or knows of the kernel.

pub mod advice;
pub mod balance;
pub mod bloat;
pub mod diff;
pub mod formula;
pub mod instructions;
pub mod metrics;
pub mod names;
pub mod neighbours;
mod owners;
pub mod peers;
pub mod phases;
pub mod regions;
pub mod repeats;
pub mod statistics;
pub mod summary;
pub mod table;
