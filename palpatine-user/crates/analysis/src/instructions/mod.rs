//! Hot functions instruction by instruction, from the machine code that a recording holds.
//!
//! [`hot_functions`] ranks the functions, and [`HotFunction::annotate`] disassembles one, gives its
//! instructions their samples and finds its loops. Each architecture has one file, which decodes
//! into the same [`Instruction`]; all that comes after is independent of the architecture.

mod annotated;
mod arm64;
mod hot;
mod instruction;
mod loops;
mod strides;
#[cfg(test)]
mod tests;
mod x86_64;

pub use self::annotated::{Annotated, ClassShare, vectorization};
pub use self::hot::{HotFunction, hot_functions};
pub use self::instruction::{Class, Instruction};
pub use self::loops::Loop;
pub(crate) use self::strides::{Stride, StridedAccess};
