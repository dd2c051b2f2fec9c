//! The target's processes over time, with their files and unwind tables.

pub mod copies;
pub mod files;
pub mod image;
pub mod jit;
pub mod pool;
pub mod processes;
pub mod tables;
