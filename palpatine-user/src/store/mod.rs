//! The recording file, as `docs/format.md` describes it.

mod chunk;
mod columns;
mod read;
mod schema;
#[cfg(test)]
mod tests;
mod write;

pub use chunk::is_recording;
pub use read::read;
pub use write::{Output, Writer};
