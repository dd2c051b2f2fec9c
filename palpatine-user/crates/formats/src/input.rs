//! A file whose format is yet to be told.

use std::io::{Read, Seek};

use anyhow::{Result, ensure};
use palpatine_profile::Window;

/// The size of the buffer that a file is read through.
pub const BUFFER_BYTES: usize = 1 << 16;
/// The bytes that a binary format is told from.
const START_BYTES: u64 = 512;
/// The most bytes of a file that has to be in memory whole: a gzipped one, or pprof.
const LARGEST_IN_MEMORY: u64 = 2 << 30;

/// A file or a buffer. As a trait object it lets each reader be compiled only once.
pub trait ReadSeek: Read + Seek {}

impl<T: Read + Seek> ReadSeek for T {}

/// What a reader of a binary format is given.
pub struct Input<'a> {
    /// The whole file, positioned at its start.
    pub file: &'a mut dyn ReadSeek,
    /// The file's first bytes. There is at least one.
    pub start: Vec<u8>,
    /// The time that the user selected, which a reader is free to ignore.
    pub window: Window,
}

impl<'a> Input<'a> {
    /// Reads the start of `file`, and fails if it is empty.
    pub fn new(file: &'a mut dyn ReadSeek, window: Window) -> Result<Self> {
        let mut start = Vec::new();
        file.take(START_BYTES).read_to_end(&mut start)?;
        ensure!(!start.is_empty(), "the file is empty; make it again");
        file.rewind()?;
        Ok(Self { file, start, window })
    }
}

/// All bytes of `input`, unless there are too many to hold in memory.
pub fn read_whole(input: impl Read) -> Result<Vec<u8>> {
    let mut bytes = Vec::new();
    input.take(LARGEST_IN_MEMORY + 1).read_to_end(&mut bytes)?;
    ensure!(bytes.len() as u64 <= LARGEST_IN_MEMORY, "it has more than 2 GiB");
    Ok(bytes)
}
