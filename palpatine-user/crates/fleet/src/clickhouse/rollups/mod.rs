//! Sums of the facts by minute, by ten minutes, by hour and by day.
//!
//! A materialized view can't make them: it would count a window twice that an agent sends twice. So
//! `making` sums each *bucket* of time once it is over, with statements that run on the server. A view
//! only keeps a digest of the windows that have arrived for each minute. A bucket's sums hold while that
//! digest is what it was when they were made, and otherwise the `ledger` sends a reader to shorter
//! buckets and to the facts. So a late window counts at once, and an old agent needs to know nothing.

mod keeper;
mod ledger;
mod making;
pub mod tables;

pub use self::keeper::keep_rolling;
pub use self::ledger::{Cover, Ledger};

/// The seconds of a bucket at each level. Each is a multiple of the one before, and they start at
/// multiples of their length since 1970.
pub const LEVELS: [u64; 4] = [MINUTE, 600, HOUR, DAY];
pub const MINUTE: u64 = 60;
pub const HOUR: u64 = 3600;
pub const DAY: u64 = 86_400;

/// The expression for the start of the bucket that a row's `time` is in.
pub fn bucket_start(level: u64) -> String {
    format!("toDateTime(intDiv(toUInt32(time), {level}) * {level})")
}
