//! The output of `annotate`: hot functions instruction by instruction.

mod json;
mod sources;
mod text;
mod view;

pub use self::json::{AnnotationJson, InstructionCosts};
pub use self::text::Extent;
pub use self::view::View;
