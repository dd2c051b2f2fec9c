//! Folded stacks, the input of flame graph tools: `process;root;...;leaf WEIGHT` on each line.

mod read;
mod write;

pub(crate) use self::read::{read, recognises};
pub use self::write::write;

/// Ends the name of a kernel function, by the convention of the FlameGraph scripts.
const KERNEL_SUFFIX: &str = "_[k]";
