//! The model that every source loads into. It does no I/O and knows nothing of the kernel.
//!
//! Small descriptive records derive [`prost::Message`] and are stored as they are, so their field
//! tags are part of the recording format (`docs/format.md`). Bulk data is encoded in `store`.

mod code;
mod counts;
mod data;
mod demangle;
mod describe;
mod growing;
mod intern;
mod merge;
mod select;

pub use code::{Binary, BinaryKind, Body, Code, Frame, Function, Line, Node, Segment};
pub use counts::{Column, Reading, Total};
pub use data::{Data, Interval, Sample};
pub use demangle::demangle;
pub use describe::{
    Accounts, Event, Meta, OFF_CPU, Process, RUN_QUEUE, Thread, VISITS, WALL_CLOCK,
    canonical_event, find_event, split_events,
};
pub use growing::Growing;
pub use intern::Interner;
pub use merge::Merge;
pub use select::{MOST_VALUES, Window};

/// An index that refers to nothing.
pub const NONE: u32 = u32::MAX;
/// Stands for the frames that an unfinished stack lacks.
pub const TRUNCATED: &str = "[truncated]";

/// The first of [`Meta::endings`].
pub const COMPLETE: &str = "complete";

pub type Labels = std::collections::BTreeMap<String, String>;

/// The index of the first entry that `is_it`. If there is none, `make` gives one to append.
pub fn position_or_push<T>(
    list: &mut Vec<T>,
    is_it: impl Fn(&T) -> bool,
    make: impl FnOnce() -> T,
) -> usize {
    list.iter().position(is_it).unwrap_or_else(|| {
        list.push(make());
        list.len() - 1
    })
}

#[derive(Default)]
pub struct Profile {
    pub meta: Meta,
    pub code: Code,
    pub processes: Vec<Process>,
    pub threads: Vec<Thread>,
    pub data: Data,
    /// The time that `data` covers, which is all of the source unless it was narrowed.
    pub span: Interval,
    /// Nanoseconds of `span` that a choice of phases left out.
    pub left_out: u64,
    /// Always of the whole source.
    pub accounts: Accounts,
    /// What the reader has to tell the user, such as damage that it skipped.
    pub warnings: Vec<String>,
}

impl Profile {
    /// The nanoseconds that `data` covers.
    pub fn duration(&self) -> u64 {
        self.span.length() - self.left_out
    }

    pub fn process_of(&self, thread: u32) -> Option<&Process> {
        self.processes.get(self.threads.get(thread as usize)?.process as usize)
    }
}

/// New entries for a profile's tables. Each list continues its table.
#[derive(Default)]
pub struct Definitions {
    pub binaries: Vec<Binary>,
    pub frames: Vec<Frame>,
    pub nodes: Vec<Node>,
    pub processes: Vec<Process>,
    pub threads: Vec<Thread>,
}

impl Definitions {
    pub fn append(&mut self, more: Self) {
        self.binaries.extend(more.binaries);
        self.frames.extend(more.frames);
        self.nodes.extend(more.nodes);
        self.processes.extend(more.processes);
        self.threads.extend(more.threads);
    }
}

/// What a collector has seen since its last batch.
pub struct Batch {
    pub definitions: Definitions,
    pub data: Data,
    /// Totals since the start.
    pub accounts: Accounts,
}

/// Names for frames that were defined earlier. Each list continues its table.
#[derive(Clone, Default)]
pub struct Symbols {
    pub functions: Vec<Function>,
    pub sources: Vec<String>,
    /// Frames with their lines, innermost first.
    pub lines: Vec<(u32, Vec<Line>)>,
    /// Functions with their machine code.
    pub bodies: Vec<(u32, Body)>,
}

impl Symbols {
    pub fn append(&mut self, more: Self) {
        self.functions.extend(more.functions);
        self.sources.extend(more.sources);
        self.lines.extend(more.lines);
        self.bodies.extend(more.bodies);
    }

    pub fn is_empty(&self) -> bool {
        self.lines.is_empty() && self.bodies.is_empty()
    }
}
