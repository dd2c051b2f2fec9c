//! Event names, as perf spells them. [`EventSpec::parse`](super::spec::EventSpec::parse) looks a
//! name up among Linux's generic events, the CPU's own, tracepoints, and those of the PMUs in
//! sysfs.

mod generic;
mod parse;
mod terms;
mod usable;
mod vendor;

pub use usable::{EventOrigin, UsableEvent, usable_events};
pub use vendor::add_vendor_events;
