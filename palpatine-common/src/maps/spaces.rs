//! What the collector publishes of each process, for the kernel's unwinder.

use bytemuck::{Pod, Zeroable};

use crate::runtimes::RuntimeLayout;

/// A process's executable mappings, as the collector last published them. The key is its pid.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Space {
    /// The collector had seen every `exec` before this time, so a later image must not use this.
    pub as_of: u64,
    /// Unique among all spaces ever published; it keys the rule cache.
    pub generation: u32,
    /// The index of its first entry in `MAPPINGS`. They are sorted by address.
    pub first: u32,
    /// How many entries it has there.
    pub count: u32,
    /// Not 0 if a failed walk is worth a stack copy. It is 0 once copies have stopped helping.
    pub wants_copies: u32,
    /// The language runtime that the process runs, if any.
    pub runtime: RuntimeLayout,
}

/// An executable mapping.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Mapping {
    /// The first address.
    pub start: u64,
    /// The first address after it.
    pub end: u64,
    /// The file offset of `start`.
    pub offset: u64,
    /// Where the file's table starts in its arena, in 32-bit words, or one of this type's constants.
    pub table: u32,
    /// The arena's key in `TABLES`. No key is used twice.
    pub arena: u32,
}

impl Mapping {
    /// The table isn't loaded yet.
    pub const LOADING: u32 = u32::MAX;
    /// The code has no table: follow frame pointers.
    pub const NO_TABLE: u32 = u32::MAX - 1;
    /// The table didn't fit under the memory cap.
    pub const NO_ROOM: u32 = u32::MAX - 2;
    /// The code is in no file.
    pub const GENERATED: u32 = u32::MAX - 3;
}

/// Words in an entry of an arena. Entries of one word would each be padded to 8 bytes.
pub const TABLE_BLOCK: usize = 1024;
