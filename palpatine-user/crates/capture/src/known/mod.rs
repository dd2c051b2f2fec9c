//! Work whose effect on the hardware is known, for `palpatine doctor --self-test` to measure.

mod memory;
mod program;

pub use memory::{Chain, Stream, cache_sizes};
pub use program::{DEPTH, HEAVY_SHARE, Program, STRIDE_BYTES, TRIPS, Truth};

pub use crate::host::sys::kernels::*;
