//! Frames of code that a runtime has generated, which are on the native stack.
//!
//! The unwinder offers a runtime each frame that has no unwind table. Like the native step, that is
//! pure code, which the kernel runs on the live stack and the collector on a copy.

use bytemuck::{Pod, Zeroable};

use super::RuntimeKind;
use crate::chain::RuntimeFrame;
use crate::notes::{NoteHeader, NoteKind};
use crate::{low_bits, mix};

/// Where a frame's code is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(u32)]
pub enum Origin {
    File,
    /// In memory of no file.
    Generated,
    /// In a mapping that the collector hasn't published yet, which may be either.
    Unmapped,
}

/// What a runtime has made of a frame.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(u32)]
pub enum Outcome {
    /// The frame isn't the runtime's, and the cursor is where it was.
    Foreign,
    /// The cursor is at the caller, and the frame keeps its native address.
    Passed,
    /// The cursor is at the caller, and the [`Sighting`] stands for the frame.
    Sighted,
    /// The [`Sighting`] stands for the frame, but its caller couldn't be found.
    Stuck,
    /// The runtime was still starting when its layout was published.
    TooEarly,
}

/// Where the collector finds a frame's names. It is the note for runtimes whose names take too many
/// reads for a sample.
///
/// The memory may be freed or moved before the collector gets to it. So `check` is a hash of what
/// was there, and names count only if it still comes out the same after they were read.
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub struct Sighting {
    pub header: NoteHeader,
    /// The runtime's object for the function or its code.
    pub subject: u64,
    pub check: u64,
    /// The instruction in generated code, or 0 in an interpreter.
    pub address: u64,
    /// What else tells frames apart, as each runtime defines it.
    pub detail: u64,
    /// An object that helps to name the frame, but may differ between its sightings.
    pub hint: u64,
    /// As in [`RuntimeFrame::position`]. One note serves all positions.
    pub position: u64,
}

impl Sighting {
    /// Fills in the header, and returns the frame for the chain. `salt` keeps the ids of different
    /// processes apart.
    #[inline(always)]
    pub fn identify(&mut self, runtime: RuntimeKind, pid: u32, salt: u64) -> RuntimeFrame {
        let hash = mix(mix(mix(mix(salt, self.subject), self.check), self.address), self.detail);
        let code = low_bits(hash, RuntimeFrame::CODE_BITS);
        self.header = NoteHeader::new(NoteKind::Code(runtime), code).of_process(pid);
        RuntimeFrame { runtime, code, position: self.position }
    }
}
