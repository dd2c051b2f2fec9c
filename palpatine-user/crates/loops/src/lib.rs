//! The loops of machine code: what the code says of them, and what sampled registers add.
//!
//! Everything here is pure. The collector uses it to turn registers into measurements while it
//! records, and the analyses use it to compare those with what the core could do.
//!
//! Each module uses only those before it in this list:
//!
//! - [`instruction`] and [`decode`]: one form of instruction for all architectures.
//! - [`flow`]: basic blocks, and the nest of loops.
//! - `no_return` and [`outer`]: the loops that could be time steps, and where to count them.
//! - `values`: what each register and stack slot holds, as a sum of simpler values.
//! - [`routine`]: a function with its graph and values, and the counters and exits of its loops.
//!   Further methods of it are in `origins` (where bounds come from), `patterns` (how addresses
//!   move) and `guards` (whether code runs in every iteration).
//! - [`model`] and [`chains`]: the fewest cycles that an iteration can take.
//! - [`measure`]: trip counts, strides, footprints, rates and shared cache lines, from snapshots.

pub mod chains;
pub mod decode;
pub mod flow;
mod guards;
pub mod instruction;
pub mod measure;
pub mod model;
mod no_return;
mod origins;
pub mod outer;
mod patterns;
pub mod routine;
#[cfg(test)]
mod tests;
mod values;

/// The bytes of a cache line, on all the cores that [`model`] knows.
pub const CACHE_LINE: u64 = 64;
