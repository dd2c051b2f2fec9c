//! An agent's store: a folder of recordings, one for each window until they are thinned.
//!
//! One agent writes it, through a [`Store`]. Any number of processes may [`read`] it meanwhile
//! without a lock, since files appear whole by renaming and never change afterwards.

mod attempts;
mod entry;
mod marker;
mod reader;
#[cfg(test)]
mod tests;
mod thinning;
mod writer;

pub use self::entry::{Entry, is_transient};
pub use self::marker::is_store;
pub use self::reader::read;
pub use self::writer::{Limits, Store};
