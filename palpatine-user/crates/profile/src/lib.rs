//! Reads, merges and writes the recordings and stores of palpatine, an eBPF profiler.
//!
//! [`open`] loads the part of a recording or a store that a [`Query`] selects. It needs no
//! privileges and none of the profiled binaries, since a recording carries its own symbols.
//!
//! ```
//! use std::collections::BTreeMap;
//!
//! # let path = concat!(env!("CARGO_MANIFEST_DIR"), "/../../../tests/fixtures/format-1.plp");
//! let query = "event=cpu-clock&process=split".parse()?;
//! let profile = palpatine_profile::open(path, &query)?;
//!
//! // Self time: each sample's weight goes to the innermost call of its stack.
//! let mut self_time = BTreeMap::<&str, u64>::new();
//! for sample in &profile.data.samples {
//!     if let Some(leaf) = profile.code.calls(sample.stack).next() {
//!         *self_time.entry(&profile.code.names[leaf.function]).or_default() += sample.weight;
//!     }
//! }
//! assert_eq!(self_time["sixty"], 596_596_596);
//!
//! // Counters: one column for each, with a reading in every row.
//! let totals = profile.data.totals(0..profile.data.row_count());
//! assert_eq!(profile.meta.counters[0].name, "task-clock");
//! assert_eq!(totals[0].value(), Some(1_001_319_747.0));
//! # anyhow::Ok(())
//! ```
//!
//! `examples/summary.rs` is a whole program that prints stacks and counters.
//!
//! # The model
//!
//! Every source loads into a [`Profile`]. It holds measurements, and tables that they refer to by
//! typed ids such as [`StackId`] and [`ThreadId`]. An id means nothing in another profile.
//!
//! | Part | What it holds |
//! |---|---|
//! | [`Meta`] | The events, the host's labels, and the wall-clock time of time 0 |
//! | [`Data`] | [`Sample`]s and rows of counter [`Reading`]s, each in an [`Interval`] and with an [`Owner`] |
//! | [`Code`] | Stacks as a tree of [`Node`]s, down to their [`Frame`]s, [`Line`]s and [`Function`]s |
//! | [`Process`], [`Thread`] | Names, ids and labels, which [`Profile::label`] looks up |
//! | [`Measurement`] | Trip counts, strides and rates of a hot function's loops, on a [`Machine`] |
//! | [`StepWindow`] | The count and the lengths of an outer loop's iterations |
//! | [`Residence`] | What a process had resident in a stretch of time |
//! | [`Accounts`] | What the collector lost, by cause |
//!
//! - **Time** is in nanoseconds since the profile's time 0. Intervals differ in length once they
//!   have been merged, and a source without times has a [`Meta::interval_ns`] of 0. Time in which
//!   nothing recorded is one of the [`Gaps`].
//! - **Sampled events** have stacks. A sample's `weight` is in its event's unit and is what to add
//!   up. Its `count` only says how sure that sum is, since the rate can change during a run.
//! - **Counted events** are exact but have no stacks. A reading belongs to an interval and a
//!   thread, and not to whichever function was sampled then.
//! - **Labels** come from a sample's attributes, its thread, its process and its host. The
//!   narrowest of them decides.
//!
//! # Beyond `open`
//!
//! - [`query`] merges several files, and has the trait that other kinds of source implement.
//! - [`Profile::keep_labels`], [`Profile::keep_window`] and [`Profile::keep_events`] narrow a
//!   profile that is in memory, and [`Merge`] puts profiles together.
//! - [`ProfileBuilder`] makes a profile from other data, and [`store::write_whole`] saves one.

#![warn(missing_docs)]

mod batch;
mod binary;
mod builder;
mod code;
mod counts;
mod data;
pub mod dates;
mod demangle;
mod describe;
mod event;
mod gaps;
mod ids;
mod intern;
mod interval;
mod known_steps;
mod labels;
mod language;
pub mod limits;
mod live;
mod measurement;
mod merge;
pub mod origin;
mod overlap;
mod pauses;
pub mod pmu;
pub mod query;
pub mod recent;
mod relabel;
mod resident;
mod select;
pub mod statistics;
mod steps;
pub mod store;
pub mod text;
pub mod units;
mod waited;

pub use batch::{Batch, Definitions, Symbols};
pub use binary::{Binary, BinaryContents, BinaryKind, FunctionExtent, Segment};
pub use builder::ProfileBuilder;
pub use code::{
    Body, BodyLine, Code, Frame, Function, Line, Node, OTHER_FUNCTIONS, RARE_STACKS, TRUNCATED,
};
pub use counts::{Column, Gap, Reading, Total};
pub use data::{Data, Owner, Row, Sample};
pub use demangle::demangle;
pub use describe::{Accounts, COMPLETE, Labels, Meta, Process, Scheduling, Thread};
pub use event::{
    Event, OFF_CPU, RUN_DELAY, RUN_QUEUE, VISITS, WALL_CLOCK, canonical_event, find_event, io,
    memory, socket, split_events,
};
pub use gaps::{Gaps, Unrecorded};
pub use ids::{
    AttributesId, BinaryId, CounterId, EndingId, EventId, FrameId, FunctionId, Id, IdVec,
    IntervalId, ProcessId, SourceId, StackId, ThreadId,
};
pub use intern::{Interner, position_or_push};
pub use interval::{Interval, Intervals};
pub use labels::{ATTRIBUTES, MOST_VALUES, REGION, THREAD_ROLE, wait};
pub use language::Language;
pub use live::LiveProfile;
pub use measurement::{
    Bandwidth, CoreCeilings, Machine, MeasuredAccess, MeasuredLoop, Measurement, SharedStore,
    Sharing, Wait,
};
pub use merge::Merge;
pub use overlap::{Overlap, Overlaps};
pub use pauses::Pauses;
pub use query::{Query, open};
pub use resident::{BYTE_SECONDS, Kill, Residence, ResidentCurve};
pub use select::Window;
pub use steps::{Step, StepWindow};
pub use waited::{DATA, MeasuredPlace};

/// Samples and counter readings over time, with the code and the threads that they refer to.
#[derive(Clone, Default)]
pub struct Profile {
    /// What was measured, and where.
    pub meta: Meta,
    /// The stacks, down to their functions and lines.
    pub code: Code,
    /// The processes that the threads belong to.
    pub processes: IdVec<ProcessId, Process>,
    /// The threads that samples and rows belong to.
    pub threads: IdVec<ThreadId, Thread>,
    /// The distinct sets of sample attributes. An attribute is a label that changes from one sample
    /// of a thread to the next, such as the [`REGION`] that the thread was in.
    pub attributes: IdVec<AttributesId, Labels>,
    /// The samples and the counter readings.
    pub data: Data,
    /// The counted iterations of outer loops. A selection doesn't narrow these.
    pub steps: Vec<StepWindow>,
    /// The resident memory of the processes over time.
    pub residences: Vec<Residence>,
    /// The time that `data` covers, which is all of the source unless it was narrowed.
    pub span: Interval,
    /// Recorded nanoseconds of `span` that a choice of phases left out.
    pub left_out: u64,
    /// What the collector kept and lost. A selection doesn't narrow these.
    pub accounts: Accounts,
    /// What the reader has to tell the user, such as damage that it skipped.
    pub warnings: Vec<String>,
}

impl Profile {
    /// The nanoseconds that `data` covers. [Gaps](Self::gaps) don't count.
    pub fn duration(&self) -> u64 {
        self.gaps().recorded_time(self.span).saturating_sub(self.left_out)
    }

    /// A thread's process, if the source knows it.
    pub fn process_of(&self, thread: ThreadId) -> Option<&Process> {
        self.processes.get(self.threads.get(thread)?.process?)
    }
}

/// A random number, for an id that must differ from those of other runs and hosts, such as a store's.
pub fn random_id() -> u64 {
    use std::hash::BuildHasher;
    // The standard library seeds its hash keys from the kernel's generator.
    std::hash::RandomState::new().hash_one(0)
}
