//! From what the kernel delivers to a named profile.
//!
//! A [`Collector`] takes each source's [`Delivery`] and makes batches of samples, in which a frame
//! is a binary and an offset. A [`Pipeline`] then gives the frames their names on a thread of its own.
//! Neither opens anything of the kernel's, so tests can replay deliveries without privileges.

mod aging;
mod batch;
mod binaries;
mod catalog;
mod collector;
mod delivery;
mod deltas;
mod files;
mod join;
mod loops;
mod memory;
mod naming;
mod open_waits;
mod regions;
mod residency;
mod runtime_code;
mod samples;
mod sightings;
mod stacks;
mod subjects;
mod switches;
mod unwinding;

pub use self::batch::{BatchBuilder, wait_pieces};
pub use self::collector::Collector;
pub use self::delivery::{CopyId, Delivery, Drained, SideBand};
pub use self::loops::Observations;
pub use self::naming::{DebugInfo, Named, NamedBatches, Pipeline, Unnamed};
pub use self::sightings::{Sightings, ThreadSightings};
pub use self::stacks::ending_name;
pub use self::unwinding::{KernelUnwinder, Unwinding, Update};
