//! The recording file and the agent's folder of them, as `docs/format.md` describes them.

mod attributes;
mod chunk;
mod columns;
pub mod folder;
mod needed;
mod outline;
mod read;
mod schema;
#[cfg(test)]
mod tests;
mod write;

pub use chunk::is_recording;
#[cfg(feature = "fuzz")]
pub use chunk::reframe;
pub use outline::Outline;
pub use read::read;
pub use write::{Writer, write_whole};
