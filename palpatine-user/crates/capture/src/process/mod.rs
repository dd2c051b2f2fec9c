//! The target's processes over time, with their files and unwind tables.
//!
//! Nothing here opens a perf event or a BPF map. It learns of processes from the records that it
//! is given, and asks a [`system::System`] for the rest.

pub mod arenas;
pub mod copies;
pub mod data;
pub mod exec;
pub mod files;
pub mod generated;
pub mod image;
mod locate;
mod moved_text;
pub mod pool;
pub mod processes;
pub mod system;
pub mod tables;
