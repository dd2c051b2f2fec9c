//! The fields of `profile.proto` that palpatine uses.
//!
//! A field that holds text is an index of [`Profile::string_table`]. Ids count from 1, and 0 means
//! none.

use prost::Message;

/// A whole file.
#[derive(Clone, Message)]
pub struct Profile {
    /// What each of a sample's values measures.
    #[prost(message, repeated, tag = "1")]
    pub sample_type: Vec<ValueType>,
    #[prost(message, repeated, tag = "2")]
    pub sample: Vec<Sample>,
    /// The first one is the program.
    #[prost(message, repeated, tag = "3")]
    pub mapping: Vec<Mapping>,
    #[prost(message, repeated, tag = "4")]
    pub location: Vec<Location>,
    #[prost(message, repeated, tag = "5")]
    pub function: Vec<Function>,
    /// Starts with the empty string. The entries are bytes so that invalid UTF-8 costs one name,
    /// and not the file.
    #[prost(bytes = "vec", repeated, tag = "6")]
    pub string_table: Vec<Vec<u8>>,
    /// When recording began, in nanoseconds since 1970, or 0 if that is unknown.
    #[prost(int64, tag = "9")]
    pub time_nanos: i64,
    #[prost(int64, tag = "10")]
    pub duration_nanos: i64,
    /// What `period` measures.
    #[prost(message, optional, tag = "11")]
    pub period_type: Option<ValueType>,
    /// How much of the event passes from one sample to the next.
    #[prost(int64, tag = "12")]
    pub period: i64,
    /// The `kind` of the sample type to show first, or 0 for the last one.
    #[prost(int64, tag = "14")]
    pub default_sample_type: i64,
}

/// The name and the unit of a value, such as `cpu` and `nanoseconds`.
#[derive(Clone, Message)]
pub struct ValueType {
    /// The name, which `profile.proto` calls `type`.
    #[prost(int64, tag = "1")]
    pub kind: i64,
    #[prost(int64, tag = "2")]
    pub unit: i64,
}

/// A stack with a set of labels, and its totals.
#[derive(Clone, Message)]
pub struct Sample {
    /// The stack, innermost first.
    #[prost(uint64, repeated, tag = "1")]
    pub location_id: Vec<u64>,
    /// One for each sample type.
    #[prost(int64, repeated, tag = "2")]
    pub value: Vec<i64>,
    #[prost(message, repeated, tag = "3")]
    pub label: Vec<Label>,
}

/// A name with either a text or a number.
#[derive(Clone, Message)]
pub struct Label {
    #[prost(int64, tag = "1")]
    pub key: i64,
    /// 0 if the value is `number`.
    #[prost(int64, tag = "2")]
    pub text: i64,
    #[prost(int64, tag = "3")]
    pub number: i64,
}

/// A part of a binary that is mapped into memory.
#[derive(Clone, PartialEq, Message)]
pub struct Mapping {
    #[prost(uint64, tag = "1")]
    pub id: u64,
    #[prost(uint64, tag = "2")]
    pub memory_start: u64,
    /// The first address after it.
    #[prost(uint64, tag = "3")]
    pub memory_limit: u64,
    /// The file offset that is mapped at `memory_start`.
    #[prost(uint64, tag = "4")]
    pub file_offset: u64,
    #[prost(int64, tag = "5")]
    pub filename: i64,
    /// In hexadecimal.
    #[prost(int64, tag = "6")]
    pub build_id: i64,
    #[prost(bool, tag = "7")]
    pub has_functions: bool,
    #[prost(bool, tag = "8")]
    pub has_filenames: bool,
    #[prost(bool, tag = "9")]
    pub has_line_numbers: bool,
    #[prost(bool, tag = "10")]
    pub has_inline_frames: bool,
}

impl Mapping {
    /// The file offset of an address in the mapping.
    pub fn offset_of(&self, address: u64) -> u64 {
        address.wrapping_sub(self.memory_start).wrapping_add(self.file_offset)
    }
}

/// A frame.
#[derive(Clone, PartialEq, Message)]
pub struct Location {
    #[prost(uint64, tag = "1")]
    pub id: u64,
    #[prost(uint64, tag = "2")]
    pub mapping_id: u64,
    /// An address in the process, and so within the mapping if there is one.
    #[prost(uint64, tag = "3")]
    pub address: u64,
    /// The calls at this address. All but the last are inlined.
    #[prost(message, repeated, tag = "4")]
    pub line: Vec<Line>,
}

/// One call of a location.
#[derive(Clone, PartialEq, Message)]
pub struct Line {
    #[prost(uint64, tag = "1")]
    pub function_id: u64,
    /// Counts from 1, and is 0 if it is unknown.
    #[prost(int64, tag = "2")]
    pub line: i64,
}

/// A function and its source file.
#[derive(Clone, PartialEq, Message)]
pub struct Function {
    #[prost(uint64, tag = "1")]
    pub id: u64,
    /// The name for people.
    #[prost(int64, tag = "2")]
    pub name: i64,
    /// The linker's name.
    #[prost(int64, tag = "3")]
    pub system_name: i64,
    #[prost(int64, tag = "4")]
    pub filename: i64,
    #[prost(int64, tag = "5")]
    pub start_line: i64,
}
