//! A process's executable mappings, and the unwinding of stack copies through them.
//!
//! The collector and the reader of `perf.data` both use these. Each has its own type for the file
//! behind a mapping, and its own way to get that file's unwind rules.

mod address;
mod mappings;
mod unwinder;

pub use self::address::{Address, FileOffset};
pub use self::mappings::{AddressSpace, Mapping};
pub use self::unwinder::{Frame, Rules, StackCopy, Unwinder, UnwoundStack};
