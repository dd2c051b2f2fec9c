//! What a collector asks of the symbolizer.

use std::fs::File;
use std::path::PathBuf;
use std::sync::Arc;

use palpatine_profile::{BinaryId, Frame, FrameId};
use rustc_hash::FxHashMap;

use super::jit::JitFiles;
use super::symbol::Call;
use crate::elf::Elf;

/// The binaries, frames and samples that a collector has met since its last request.
#[derive(Default)]
pub struct Request {
    /// Whether binaries, frames and stacks are numbered from 0 again. Such a request has to go to
    /// a new [`Symbolizer`](super::Symbolizer).
    pub starts_anew: bool,
    /// Whether the collector has forgotten all earlier frames, and so won't count samples in them.
    pub forgets_earlier: bool,
    /// The binaries whose frames can be named from this request on.
    pub opened: Vec<(BinaryId, SymbolSource)>,
    /// The new frames. Their ids count on from the frames of earlier requests.
    pub frames: Vec<Frame>,
    /// The names of new frames that a language runtime has already named.
    pub named: FxHashMap<Frame, Call>,
    /// Where the new samples fell, which decides whose machine code is kept.
    pub leaves: Vec<Leaf>,
    /// The binaries that no process maps any more. They are closed after `frames` are named.
    pub closed: Vec<BinaryId>,
}

/// Samples whose innermost frame is the same.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Leaf {
    /// A frame of this request or of an earlier one.
    pub frame: FrameId,
    /// How many samples fell into the frame.
    pub samples: u32,
}

/// Where a binary's names come from.
#[derive(Clone)]
pub enum SymbolSource {
    /// An ELF file and its debug file. Frames hold file offsets.
    File(OpenBinary),
    /// A process's lists of the code that it generated. Frames hold addresses.
    Jit(Arc<JitFiles>),
    /// The running kernel's symbol list.
    Kernel {
        /// The address that frames' offsets count from: see [`kernel_base`](super::kernel_base).
        base: u64,
    },
}

/// A binary that was opened while its process had it mapped, and so outlives deletion and upgrades.
#[derive(Clone)]
pub struct OpenBinary {
    /// The open file.
    pub elf: Arc<Elf>,
    /// The path as the process saw it. A debug link is looked up beside it.
    pub path: PathBuf,
    /// The process's root folder, if that differs from palpatine's, as in a container.
    pub root: Option<Arc<File>>,
}
