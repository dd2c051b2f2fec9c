//! How the kernel programs find CPython's frames, and how they pass them on.
//!
//! Python's frames travel in a chain as tagged words, among the native addresses. They come in
//! groups, one for each call of the interpreter's loop, and a mark ends each. Every such call keeps
//! a record on the native stack, so that record's address tells which native frame the group is in.

use bytemuck::{Pod, Zeroable};

/// Where one version keeps things. Offsets are in bytes.
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub struct Layout {
    /// The address of the pointer to the first interpreter, or 0 in a process without Python.
    pub interpreters: u64,
    /// 10 for 3.10.
    pub version: u32,
    pub interpreter_next: u32,
    pub interpreter_threads: u32,
    pub thread_id: u32,
    /// The innermost frame: in the thread's state, but in 3.11 and 3.12 in its `cframe`.
    pub current_frame: u32,
    /// Up to 3.12: the thread's chain of records on the native stack.
    pub thread_cframe: u32,
    pub cframe_previous: u32,
    pub frame_size: u32,
    pub frame_previous: u32,
    pub frame_code: u32,
    pub frame_instruction: u32,
    /// `is_entry` in 3.11, and `owner` after it.
    pub frame_entry: u32,
    pub code_name: u32,
    pub code_file: u32,
    pub code_first_line: u32,
    pub code_lines: u32,
    pub code_start: u32,
    /// The size of an ASCII string's header, and that of other strings'.
    pub ascii_size: u32,
    pub compact_size: u32,
    pub reserved: u32,
}

/// A word of a chain that isn't an address.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Word {
    /// The id of a code object, and the instruction in it, in units of two bytes.
    Frame { code: u64, instruction: u64 },
    /// The address of a group's record, and which native user frame holds it, from 1; 0 if none does.
    Mark { address: u64, depth: u64 },
}

impl Word {
    /// Stands for the outer frames of a group that is too deep.
    pub const LEFT_OUT: Self = Self::Frame { code: 0, instruction: 0 };
    const FRAME: u64 = 1 << 62;
    const MARK: u64 = 1 << 61;
    pub const CODE_BITS: u32 = 40;
    const INSTRUCTION_BITS: u32 = 22;
    pub const ADDRESS_BITS: u32 = 48;

    #[inline(always)]
    pub const fn pack(self) -> u64 {
        match self {
            Self::Frame { code, instruction } => {
                Self::FRAME
                    | code << Self::INSTRUCTION_BITS
                    | low(instruction, Self::INSTRUCTION_BITS)
            }
            Self::Mark { address, depth } => {
                Self::MARK | depth << Self::ADDRESS_BITS | low(address, Self::ADDRESS_BITS)
            }
        }
    }

    pub const fn unpack(word: u64) -> Option<Self> {
        match word >> 61 {
            1 => Some(Self::Mark {
                address: low(word, Self::ADDRESS_BITS),
                depth: low(word, 61) >> Self::ADDRESS_BITS,
            }),
            2 | 3 => Some(Self::Frame {
                code: low(word, 62) >> Self::INSTRUCTION_BITS,
                instruction: low(word, Self::INSTRUCTION_BITS),
            }),
            _ => None,
        }
    }
}

#[inline(always)]
pub const fn low(word: u64, bits: u32) -> u64 {
    word & ((1 << bits) - 1)
}

/// The end of a string, as CPython stores it.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Text {
    /// Bytes a character: 1, 2 or 4.
    pub width: u32,
    pub length: u32,
    pub bytes: [u8; 256],
}

/// A code object's names. The kernel sends them when it first meets it, followed by the start of
/// its line table: the process or the object may be gone before the collector could read them.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct CodeNote {
    pub id: u64,
    pub version: u32,
    pub first_line: u32,
    pub name: Text,
    pub file: Text,
}
