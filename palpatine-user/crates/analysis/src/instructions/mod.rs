//! Hot functions instruction by instruction, from the machine code that a recording holds.
//!
//! [`hot_functions`] ranks the functions, and [`HotFunction::annotate`] disassembles one, and gives
//! its instructions and loops their samples and measurements.

mod annotated;
mod hot;
mod instruction;
mod loops;

pub use palpatine_loops::instruction::Class;
pub use palpatine_loops::routine::Pattern;

pub use self::annotated::{Annotated, ClassShare, vectorization};
pub use self::hot::{HotFunction, hot_functions};
pub use self::instruction::{AccessNote, Instruction};
pub use self::loops::Loop;
