//! Where CPython keeps its frames, and how the kernel programs pass on the names of its code.

use bytemuck::{Pod, Zeroable};

use crate::notes::NoteHeader;

/// Where a string, a `bytes` object or another of variable size has its length.
pub const LENGTH: u64 = 16;
/// Where a `bytes` object has its first byte.
pub const BYTES_CONTENTS: u64 = 32;

/// Where one version of CPython keeps things. Offsets are in bytes.
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub struct Layout {
    /// The address of the pointer to the first interpreter.
    pub interpreters: u64,
    /// The minor version: 10 for 3.10.
    pub version: u32,
    /// `PyInterpreterState.next`.
    pub interpreter_next: u32,
    /// The head of an interpreter's list of thread states.
    pub interpreter_threads: u32,
    /// `PyThreadState.thread_id`, which is a `pthread_t`.
    pub thread_id: u32,
    /// The innermost frame: in the thread's state, but in 3.11 and 3.12 in its `cframe`.
    pub current_frame: u32,
    /// Up to 3.12: the thread's chain of records on the native stack.
    pub thread_cframe: u32,
    /// The link in that chain.
    pub cframe_previous: u32,
    /// How much of a frame holds the four fields below.
    pub frame_size: u32,
    /// The caller's frame.
    pub frame_previous: u32,
    /// The frame's code object.
    pub frame_code: u32,
    /// The index of the present instruction in 3.10, and its address after that.
    pub frame_instruction: u32,
    /// `is_entry` in 3.11, and `owner` after it.
    pub frame_entry: u32,
    /// The function's name, qualified from 3.11 on.
    pub code_name: u32,
    /// `co_filename`.
    pub code_file: u32,
    /// `co_firstlineno`.
    pub code_first_line: u32,
    /// `co_linetable`.
    pub code_lines: u32,
    /// From 3.11 on: the first instruction, inside the code object.
    pub code_start: u32,
    /// The size of an ASCII string's header.
    pub ascii_size: u32,
    /// The size of any other string's header.
    pub compact_size: u32,
    /// How far `_PyRuntime._finalizing` is before `interpreters`.
    pub finalizing_before: u32,
}

/// A string as CPython stores it. Of a long one it holds the end, which says more of a path.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Text {
    /// Bytes a character: 1, 2 or 4.
    pub width: u32,
    /// How many of `bytes` are used.
    pub length: u32,
    pub bytes: [u8; 256],
}

/// A code object's names. The start of its line table follows.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct CodeNote {
    pub header: NoteHeader,
    /// Where the code object is in its process.
    pub address: u64,
    /// As in [`Layout::version`]. It decides the format of the line table.
    pub version: u32,
    /// The line that the table's changes count from.
    pub first_line: u32,
    pub name: Text,
    pub file: Text,
}
