//! The user's own code, and the time that it spends in everyone else's.

mod ownership;
mod rewrite;
mod scripts;
mod spent_in;

pub use self::ownership::Ownership;
pub(crate) use self::ownership::{is_julia, is_runtime};
pub use self::rewrite::keep_own;
