//! What is known of each CPU's performance counters. Nothing here does I/O.
//!
//! A [`Core`] has built-in events, a [`Preset`] names a set of them, and [`vendor_file`] reads the
//! full lists that vendors publish. To add a core, describe it in its vendor's file here, and list
//! it in `cores.rs`.

mod amd;
mod arm;
mod cores;
mod cpu;
mod design;
mod encoding;
mod intel;
mod presets;
pub mod vendor_file;

pub use cores::Core;
pub use cpu::{CORE_KINDS, Cpu, EFFICIENCY_CORES, PERFORMANCE_CORES};
pub use design::Group;
pub use encoding::{Encoding, x86};
pub use presets::Preset;
