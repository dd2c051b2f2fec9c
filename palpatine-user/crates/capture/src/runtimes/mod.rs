//! Language runtimes, whose frames are not on the native stack.
//!
//! The kernel programs walk a runtime's frames and send a note for each function that they meet.
//! A [`Runtime`] is the collector's half of that. Nothing outside its folder knows of the language.

mod interleave;
mod python;

use std::fs::File;
use std::ops::RangeInclusive;
use std::path::Path;

use palpatine_common::runtimes::{RuntimeKind, RuntimeLayout};
use palpatine_common::unwind::Rule;
use palpatine_objects::address_space::Frame;
use palpatine_objects::elf::Elf;
use palpatine_objects::symbols::Call;

pub use self::interleave::{Step, has_runtime_frames, interleave, runtime_words_for};

/// Every runtime that palpatine knows.
pub static RUNTIMES: &[&dyn Runtime] = &[&python::Python];

/// One language's runtime, in all its versions.
pub trait Runtime: Sync {
    /// The kind of its frames and notes.
    fn kind(&self) -> RuntimeKind;

    /// Its language's name, as in `[more Python frames]`.
    fn language(&self) -> &'static str;

    /// Whether a file's name says that it holds the runtime and nothing else. Between the
    /// language's frames, those of such a file only pass the call on, and are left out.
    fn is_own_file(&self, path: &Path) -> bool;

    /// The build of the runtime that a file holds, if it holds one.
    fn recognise(&self, elf: &Elf) -> Option<Box<dyn Build>>;

    /// The function that a note of this runtime's kind describes.
    fn parse_note(&self, note: &[u8]) -> Option<Box<dyn Code>>;

    /// An environment variable, with its value, that makes the runtime list its functions in
    /// `/tmp/perf-PID.map`. A command that is recorded without BPF gets it.
    fn perf_map_variable(&self) -> Option<(&'static str, &'static str)> {
        None
    }

    /// The rule for a frame in code that the runtime generated, in an anonymous mapping of `size`
    /// bytes. With `None`, the frame pointer is followed.
    fn generated_code_rule(&self, _size: u64, _frame: Frame) -> Option<Rule> {
        None
    }
}

/// One version of a runtime, as a file holds it.
pub trait Build {
    /// What the kernel programs need to walk its frames, if they can. `load_bias` turns the file's
    /// own addresses into the process's.
    fn layout(&self, load_bias: u64) -> Option<RuntimeLayout>;

    /// What a recording lacks of its frames, if anything, given whether the kernel programs walk them.
    fn shortfall(&self, is_walked: bool) -> Option<String>;
}

/// A function of a runtime's language.
pub trait Code {
    /// The function and the line at a position in it. `None` hides the frame, for code of the
    /// runtime's own making.
    fn call_at(&self, position: u64) -> Option<Call>;

    /// Its loops, each before those inside it. `memory` is that of a process which runs it.
    fn loops(&self, _memory: &File) -> Vec<InterpretedLoop> {
        Vec::new()
    }

    /// About how many bytes of memory it takes.
    fn size(&self) -> usize;
}

/// A loop in a function that an interpreter runs.
#[derive(Debug, PartialEq)]
pub struct InterpretedLoop {
    /// The positions of its first and its last instruction.
    pub positions: RangeInclusive<u64>,
    /// The position of an instruction that each iteration runs once.
    pub head: u64,
    /// The address that the interpreter reads that instruction from.
    pub address: u64,
}

/// The runtime whose frames and notes have this kind.
pub fn of_kind(kind: RuntimeKind) -> Option<&'static dyn Runtime> {
    RUNTIMES.iter().copied().find(|runtime| runtime.kind() == kind)
}

/// The runtime whose own file has this name.
pub fn of_file_name(path: &Path) -> Option<&'static dyn Runtime> {
    RUNTIMES.iter().copied().find(|runtime| runtime.is_own_file(path))
}

/// The build of any runtime that a file holds.
pub fn recognise(elf: &Elf) -> Option<Box<dyn Build>> {
    RUNTIMES.iter().find_map(|runtime| runtime.recognise(elf))
}
