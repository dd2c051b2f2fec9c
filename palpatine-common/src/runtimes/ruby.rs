//! Where CRuby keeps its frames.
//!
//! A frame's [`Sighting`](super::generated::Sighting) has its instruction sequence as the subject,
//! the class or module of its method as the detail, and the index of its next instruction as the
//! position. A method in C has the `ID` of its name as the subject, and 0 as the check.

use bytemuck::{Pod, Zeroable};

use super::Reader;
use crate::{low_bits, mix};

/// Where one version of Ruby keeps things. Offsets are in bytes.
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub struct Layout {
    /// The size of a control frame.
    pub frame_size: u32,
    /// The execution context of a thread.
    pub thread_context: u32,
    /// The bytes of native stack that YJIT's code takes, with its return address, or 0 without YJIT.
    pub generated_frame_size: u64,
}

/// The position of a frame that doesn't keep its instruction up to date, as in YJIT's code.
pub const NO_POSITION: u64 = crate::chain::RuntimeFrame::LAST_POSITION;

/// The offsets that are the same in all versions: an instruction sequence's body, and in that its
/// number of instruction words, the first of those, its path and its name.
pub const BODY: u64 = 16;
pub const LENGTH: u16 = 4;
pub const START: u16 = 8;
pub const PATH: u16 = 64;
pub const LABEL: u16 = 80;

/// Fetches the body of an instruction sequence, and returns the check of its sighting, or 0.
#[inline(always)]
pub fn fetch_body(sequence: u64, reader: &mut impl Reader) -> u64 {
    let body = reader.word(sequence.wrapping_add(BODY));
    if !reader.fetch(body, LABEL + 8) {
        return 0;
    }
    let code = mix(mix(body, reader.field(START)), low_bits(reader.field(LENGTH), 32));
    mix(mix(code, reader.field(PATH)), reader.field(LABEL)) | 1
}
