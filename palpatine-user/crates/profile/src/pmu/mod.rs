//! What is known of each CPU's performance counters. Nothing here does I/O.
//!
//! A [`Core`] has built-in events, a [`Preset`] names a set of them, and [`vendor_file`] reads the
//! full lists that vendors publish.

mod cores;
mod encoding;
mod presets;
mod tables;
pub mod vendor_file;

pub use cores::Core;
pub use encoding::{Encoding, x86};
pub use presets::Preset;
