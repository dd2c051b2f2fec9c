//! The protobuf messages of format 1. Tags are never reused; new fields take new ones.
//!
//! Bulk data is kept in columns, most of them as differences from the entry before, which
//! compresses several times better than a message for each entry. An optional index is stored plus
//! one, with 0 for none.

use std::collections::BTreeMap;

use prost::Message;

use crate::{Accounts, Binary, Id, Machine, Measurement, Process, Residence, StepWindow};

/// New table entries. Each `first_` field is the index of the first one, so that the entries of
/// later chunks keep their numbers when this one is lost.
#[derive(Message)]
pub struct Definitions {
    #[prost(uint32, tag = "1")]
    pub first_binary: u32,
    #[prost(message, repeated, tag = "2")]
    pub binaries: Vec<Binary>,
    #[prost(uint32, tag = "3")]
    pub first_frame: u32,
    /// Optional.
    #[prost(uint32, repeated, tag = "4")]
    pub frame_binaries: Vec<u32>,
    /// Differences.
    #[prost(sint64, repeated, tag = "5")]
    pub frame_offsets: Vec<i64>,
    #[prost(uint32, tag = "6")]
    pub first_node: u32,
    /// Differences of an optional index.
    #[prost(sint64, repeated, tag = "7")]
    pub node_parents: Vec<i64>,
    /// Differences. A root has its ending in place of a frame.
    #[prost(sint64, repeated, tag = "8")]
    pub node_frames: Vec<i64>,
    #[prost(uint32, tag = "9")]
    pub first_process: u32,
    #[prost(message, repeated, tag = "10")]
    pub processes: Vec<Process>,
    #[prost(uint32, tag = "11")]
    pub first_thread: u32,
    #[prost(message, repeated, tag = "12")]
    pub threads: Vec<Thread>,
    /// Replaces the accounts of earlier chunks.
    #[prost(message, optional, tag = "13")]
    pub accounts: Option<Accounts>,
    #[prost(message, repeated, tag = "14")]
    pub steps: Vec<StepWindow>,
    #[prost(message, repeated, tag = "15")]
    pub residences: Vec<Residence>,
}

/// Stands for no entry in [`Thread::process`] and [`Function::binary`].
const NO_ENTRY: u32 = u32::MAX;

fn index_or_no_entry(id: Option<impl Id>) -> u32 {
    id.map_or(NO_ENTRY, |id| id.index() as u32)
}

fn id_unless_no_entry<I: Id>(index: u32) -> Option<I> {
    (index != NO_ENTRY).then(|| I::new(index as usize))
}

/// A [`crate::Thread`], whose labels may include sample attributes.
#[derive(Message)]
pub struct Thread {
    #[prost(uint32, tag = "1")]
    process: u32,
    #[prost(uint32, tag = "2")]
    tid: u32,
    #[prost(string, tag = "3")]
    name: String,
    #[prost(btree_map = "string, string", tag = "4")]
    pub labels: BTreeMap<String, String>,
}

impl From<crate::Thread> for Thread {
    fn from(crate::Thread { process, tid, name, labels }: crate::Thread) -> Self {
        Self { process: index_or_no_entry(process), tid, name, labels }
    }
}

impl From<Thread> for crate::Thread {
    fn from(Thread { process, tid, name, labels }: Thread) -> Self {
        Self { process: id_unless_no_entry(process), tid, name, labels }
    }
}

/// A [`crate::Function`].
#[derive(Message)]
pub struct Function {
    #[prost(string, tag = "1")]
    symbol: String,
    #[prost(uint32, tag = "2")]
    binary: u32,
    #[prost(uint64, tag = "3")]
    offset: u64,
    #[prost(uint64, tag = "4")]
    size: u64,
    #[prost(uint32, tag = "5")]
    start_line: u32,
}

impl From<crate::Function> for Function {
    fn from(crate::Function { symbol, binary, offset, size, start_line }: crate::Function) -> Self {
        Self { symbol, binary: index_or_no_entry(binary), offset, size, start_line }
    }
}

impl From<Function> for crate::Function {
    fn from(Function { symbol, binary, offset, size, start_line }: Function) -> Self {
        Self { symbol, binary: id_unless_no_entry(binary), offset, size, start_line }
    }
}

/// Samples and counter readings. Each `sample_` list has an entry for each sample, and each `row_`
/// list and each column one for each row.
#[derive(Message)]
pub struct Data {
    /// Differences.
    #[prost(sint64, repeated, tag = "1")]
    pub interval_starts: Vec<i64>,
    #[prost(uint64, repeated, tag = "2")]
    pub interval_lengths: Vec<u64>,
    /// Differences of an index of this chunk's intervals.
    #[prost(sint64, repeated, tag = "3")]
    pub sample_intervals: Vec<i64>,
    #[prost(uint32, repeated, tag = "4")]
    pub sample_threads: Vec<u32>,
    #[prost(uint32, repeated, tag = "5")]
    pub sample_events: Vec<u32>,
    /// Differences.
    #[prost(sint64, repeated, tag = "6")]
    pub sample_stacks: Vec<i64>,
    #[prost(uint64, repeated, tag = "7")]
    pub sample_counts: Vec<u64>,
    /// The weight less the count times the event's entry in `periods`.
    #[prost(sint64, repeated, tag = "8")]
    pub sample_weights: Vec<i64>,
    #[prost(uint64, repeated, tag = "9")]
    pub periods: Vec<u64>,
    /// Differences of an index of this chunk's intervals.
    #[prost(sint64, repeated, tag = "10")]
    pub row_intervals: Vec<i64>,
    /// Optional.
    #[prost(uint32, repeated, tag = "11")]
    pub row_threads: Vec<u32>,
    #[prost(message, repeated, tag = "12")]
    pub columns: Vec<Column>,
}

/// One counter's readings by row, in `whole` if they all are whole numbers, or else in `real`.
#[derive(Message)]
pub struct Column {
    /// Differences.
    #[prost(sint64, repeated, tag = "1")]
    pub whole: Vec<i64>,
    #[prost(double, repeated, tag = "2")]
    pub real: Vec<f64>,
    /// Differences.
    #[prost(sint64, repeated, tag = "3")]
    pub enabled: Vec<i64>,
    /// The enabled time less the running time.
    #[prost(uint64, repeated, tag = "4")]
    pub waiting: Vec<u64>,
}

/// Functions and lines for frames of earlier chunks.
#[derive(Message)]
pub struct Symbols {
    #[prost(uint32, tag = "1")]
    pub first_function: u32,
    #[prost(message, repeated, tag = "2")]
    pub functions: Vec<Function>,
    #[prost(uint32, tag = "3")]
    pub first_source: u32,
    #[prost(string, repeated, tag = "4")]
    pub sources: Vec<String>,
    /// Differences. A frame has an entry for each of its lines, innermost first.
    #[prost(sint64, repeated, tag = "5")]
    pub line_frames: Vec<i64>,
    /// Differences.
    #[prost(sint64, repeated, tag = "6")]
    pub line_functions: Vec<i64>,
    /// Optional.
    #[prost(uint32, repeated, tag = "7")]
    pub line_sources: Vec<u32>,
    #[prost(uint32, repeated, tag = "8")]
    pub line_numbers: Vec<u32>,
    #[prost(message, repeated, tag = "9")]
    pub bodies: Vec<Body>,
    /// The function of each of `measurements`.
    #[prost(uint32, repeated, tag = "10")]
    pub measured_functions: Vec<u32>,
    #[prost(message, repeated, tag = "11")]
    pub measurements: Vec<Measurement>,
    /// Replaces the machine of earlier chunks.
    #[prost(message, optional, tag = "12")]
    pub machine: Option<Machine>,
    /// They add to those of the accounts.
    #[prost(string, repeated, tag = "13")]
    pub warnings: Vec<String>,
}

/// A function's machine code.
#[derive(Message)]
pub struct Body {
    #[prost(uint32, tag = "1")]
    pub function: u32,
    #[prost(bytes = "vec", tag = "2")]
    pub bytes: Vec<u8>,
    /// Differences of the offsets in `bytes` where the source line changes.
    #[prost(sint64, repeated, tag = "3")]
    pub line_offsets: Vec<i64>,
    /// Optional.
    #[prost(uint32, repeated, tag = "4")]
    pub line_sources: Vec<u32>,
    /// Differences.
    #[prost(sint64, repeated, tag = "5")]
    pub line_numbers: Vec<i64>,
}
