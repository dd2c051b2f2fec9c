//! The model that every source of palpatine loads into, and the recordings and stores that keep it.

#![warn(missing_docs)]

mod batch;
mod builder;
mod code;
mod counts;
mod data;
pub mod dates;
mod demangle;
mod describe;
mod event;
mod ids;
mod intern;
mod interval;
mod labels;
mod live;
mod merge;
pub mod pmu;
mod select;
pub mod store;
pub mod text;
pub mod units;

pub use batch::{Batch, Definitions, Symbols};
pub use builder::ProfileBuilder;
pub use code::{
    Binary, BinaryContents, BinaryKind, Body, BodyLine, Code, Frame, Function, FunctionExtent,
    Line, Node, Segment, TRUNCATED,
};
pub use counts::{Column, Reading, Total};
pub use data::{Data, Owner, Row, Sample};
pub use demangle::demangle;
pub use describe::{Accounts, COMPLETE, Meta, Process, Thread};
pub use event::{
    Event, OFF_CPU, RUN_QUEUE, VISITS, WALL_CLOCK, canonical_event, find_event, split_events,
};
pub use ids::{
    AttributesId, BinaryId, CounterId, EndingId, EventId, FrameId, FunctionId, Id, IdVec,
    IntervalId, ProcessId, SourceId, StackId, ThreadId,
};
pub use intern::{Interner, position_or_push};
pub use interval::{Interval, Intervals};
pub use labels::{Labels, MOST_VALUES, REGION};
pub use live::LiveProfile;
pub use merge::Merge;
pub use select::Window;

/// Samples and counter readings over time, with the code and the threads that they refer to.
#[derive(Default)]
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
    /// The time that `data` covers, which is all of the source unless it was narrowed.
    pub span: Interval,
    /// Nanoseconds of `span` that a choice of phases left out.
    pub left_out: u64,
    /// What the collector kept and lost. A selection doesn't narrow these.
    pub accounts: Accounts,
    /// What the reader has to tell the user, such as damage that it skipped.
    pub warnings: Vec<String>,
}

impl Profile {
    /// The nanoseconds that `data` covers.
    pub fn duration(&self) -> u64 {
        self.span.length() - self.left_out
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
