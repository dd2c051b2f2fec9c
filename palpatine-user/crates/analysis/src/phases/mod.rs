//! Phases, which are kinds of behaviour, and segments, which are the stays in them.
//! `docs/phases.md` explains the methods to users.
//!
//! The automatic method takes each group of threads through these stages:
//!
//! 1. `timeline` lays the group's intervals out as an unbroken series of *steps*.
//! 2. `reader` sums steps into *pieces*, and says how far two pieces differ given the noise.
//! 3. `bottom_up` joins neighbouring pieces until all that remain differ, and `bursts` cuts out
//!    what is too short for that but comes at a steady beat.
//! 4. `cluster` gives pieces that are alike the same phase. The result is a [`Segmentation`].
//! 5. [`Phases`] adds up, names and matches the phases, and finds their cycles.
//!
//! `published` can take the place of stages 3 and 4. Three users of the same stages work on a
//! session that is still running: [`Pacer`], [`Merger`] and [`Recogniser`].
//!
//! Times are in nanoseconds throughout.

mod activity;
mod bottom_up;
mod bursts;
mod channel;
mod cluster;
mod cycles;
mod describe;
mod features;
mod groups;
mod ids;
mod matching;
mod merging;
mod naming;
mod online;
mod pacing;
mod piece;
mod prototype;
mod published;
mod reader;
mod segmentation;
mod settings;
mod signals;
mod signature;
mod slight;
#[cfg(test)]
mod tests;
mod timeline;

pub use self::cycles::{Cycle, Drift};
pub use self::describe::{Phase, Phases, TopFunction};
pub use self::features::Features;
pub use self::groups::{Groups, has_services, service_of_threads};
pub use self::ids::{GroupId, PhaseId};
pub use self::matching::Counterpart;
pub use self::merging::Merger;
pub use self::online::Recogniser;
pub use self::pacing::Pacer;
pub use self::segmentation::{Group, Locator, Segment, Segmentation};
pub use self::settings::{Limits, Rule, Settings};
pub use self::timeline::Timeline;
