//! pprof's `profile.proto`, which Go and many other profilers write.
//!
//! A file has one table of strings, and each sample has a value for every sample type. It has no
//! times, no threads and no sample counts: palpatine puts the last two in labels and in a sample
//! type of its own, and looks for them there.

mod ids;
mod read;
pub(crate) mod schema;
mod units;
mod write;

pub(crate) use self::read::read;
pub use self::write::{build, sample_type, write};
