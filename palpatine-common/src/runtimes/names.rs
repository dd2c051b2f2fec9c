//! The note of runtimes whose names are plain strings, which the kernel programs copy at once.

use bytemuck::{Pod, Zeroable};

use crate::notes::NoteHeader;

/// The bytes that are kept of a name. Of a longer one the end is kept, which says more of a path.
pub const NAME_BYTES: u64 = 255;

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Name {
    /// How many of `bytes` are used.
    pub length: u64,
    pub bytes: [u8; NAME_BYTES as usize + 1],
}

impl Name {
    /// The bytes that are used.
    pub fn used(&self) -> &[u8] {
        &self.bytes[..self.length.min(NAME_BYTES) as usize]
    }
}

/// A function's names. A frame's position is its line.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct NamesNote {
    pub header: NoteHeader,
    /// What kind of code it is, as its runtime defines that.
    pub role: u64,
    /// Its class or package.
    pub scope: Name,
    pub function: Name,
    pub file: Name,
}
