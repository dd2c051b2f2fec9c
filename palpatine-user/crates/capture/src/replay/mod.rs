//! Replays what a real kernel once delivered, through the real collector and pipeline, without root.
//!
//! The fixtures are in `replays/`, with the script that makes them. Tests edit a transcript to get
//! the orders of events that are hard to provoke live.

mod player;
mod record;
mod system;
mod tests;
mod transcript;

pub use self::system::{FakeSystem, fixture, region, symbol_address};
pub use self::transcript::Recorder;
