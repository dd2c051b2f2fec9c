//! The recording file, as `docs/format.md` describes it.

mod chunk;
mod columns;
mod output;
mod read;
mod schema;
#[cfg(test)]
mod tests;
mod write;

pub use chunk::is_recording;
pub use output::Output;
pub use read::read;
pub use write::{Writer, write_whole};
