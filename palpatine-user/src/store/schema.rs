//! The protobuf messages of format 1. Tags are never reused; new fields take new ones.
//!
//! Bulk data is kept in columns, most of them as differences from the entry before, which
//! compresses several times better than a message for each entry. An optional index is stored plus
//! one, with 0 for none.

use prost::Message;

use crate::profile::{Accounts, Binary, Function, Process, Thread};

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
    /// Differences.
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
}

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
