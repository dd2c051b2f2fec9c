//! Event names, as perf spells them. [`EventSpec::parse`](super::spec::EventSpec::parse) looks a
//! name up among Linux's generic events, the CPU's own, tracepoints, and those of the PMUs in
//! sysfs.

mod generic;
mod list;
mod parse;
mod presets;
pub(super) mod terms;
mod usable;
mod vendor;

pub use list::EventList;
pub use usable::{EventOrigin, UsableEvent, usable_events};
pub use vendor::{CPU, add_vendor_events};
