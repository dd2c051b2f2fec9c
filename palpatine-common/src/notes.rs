//! Notes, by which the kernel programs tell the collector what an id stands for.
//!
//! A note is sent once, when its id is first used, because the process or its memory may be gone
//! before the collector could read the names by itself.

use bytemuck::{Pod, Zeroable};

use crate::runtimes::RuntimeKind;

/// The start of every note. What follows depends on the kind.
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub struct NoteHeader {
    kind: u32,
    /// The process whose memory the note points into, or 0 if it holds all that it tells.
    pub pid: u32,
    /// The id that the note explains.
    pub id: u64,
}

/// What a note describes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum NoteKind {
    /// A [`RegionNote`](crate::regions::RegionNote).
    Region,
    /// A [`FileNote`](crate::subjects::FileNote).
    File,
    /// A [`WaitNote`](crate::subjects::WaitNote).
    Wait,
    /// A function of a language runtime, in that runtime's own layout.
    Code(RuntimeKind),
}

/// The numbers of the kinds. Notes of code have the number of their runtime, from 2 to 15.
const REGION: u32 = 1;
const FILE: u32 = 16;
const WAIT: u32 = 17;

impl NoteHeader {
    /// The header of a note of this kind.
    #[inline(always)]
    pub const fn new(kind: NoteKind, id: u64) -> Self {
        let kind = match kind {
            NoteKind::Region => REGION,
            NoteKind::File => FILE,
            NoteKind::Wait => WAIT,
            NoteKind::Code(runtime) => runtime as u32,
        };
        Self { kind, pid: 0, id }
    }

    /// The same header, for a note that points into a process's memory.
    #[inline(always)]
    pub const fn of_process(self, pid: u32) -> Self {
        Self { pid, ..self }
    }

    /// `None` for a number that is no kind's.
    pub fn kind(self) -> Option<NoteKind> {
        match self.kind {
            REGION => Some(NoteKind::Region),
            FILE => Some(NoteKind::File),
            WAIT => Some(NoteKind::Wait),
            other => RuntimeKind::from_number(other).map(NoteKind::Code),
        }
    }
}
