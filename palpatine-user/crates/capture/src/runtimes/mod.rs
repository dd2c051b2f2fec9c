//! Language runtimes, whose functions have no symbols.
//!
//! The kernel programs walk a runtime's frames and send a note for each function that they meet.
//! A [`Runtime`] is the collector's half of that, and has a folder here. What readers of a recording
//! need to know of a language goes by its [`Language`].

mod attachment;
#[cfg(any(test, feature = "fuzz"))]
mod fuzzing;
mod hotspot;
mod interleave;
mod jumps;
mod landmarks;
mod launch;
mod memory;
mod named;
mod perl;
mod php;
mod python;
mod ruby;
mod v8;
mod warnings;

use std::ops::RangeInclusive;
use std::path::Path;

use palpatine_common::runtimes::generated::{Origin, Outcome, Sighting};
use palpatine_common::runtimes::{RuntimeKind, RuntimeLayout};
use palpatine_common::unwind::{Cursor, Rule};
use palpatine_objects::address_space::Frame;
use palpatine_objects::elf::{Elf, NamedSymbols};
use palpatine_objects::symbols::Call;
use palpatine_profile::Language;

pub use self::attachment::{Attachment, Status};
#[cfg(feature = "fuzz")]
pub use self::fuzzing::decode_anything;
pub use self::interleave::{
    Step, has_runtime_frames, interleave, is_generated_frame, place_by_order, runtime_words_for,
};
pub use self::landmarks::{Landmark, Landmarks};
pub use self::launch::expected_of;
pub use self::memory::{Fetcher, Memory};

/// Every runtime that palpatine knows.
pub static RUNTIMES: &[&dyn Runtime] =
    &[&python::Python, &hotspot::HotSpot, &v8::V8, &ruby::Ruby, &php::Php, &perl::Perl];

/// One language's runtime, in all its versions.
pub trait Runtime: Sync {
    /// The kind of its frames and notes.
    fn kind(&self) -> RuntimeKind;

    fn language(&self) -> Language;

    /// The build of the runtime that a file holds, if it holds one.
    fn recognise(&self, file: &Candidate) -> Option<Recognised>;

    /// The function that a note of this runtime's kind describes, unless that is a [`Sighting`].
    fn parse_note(&self, _note: &[u8]) -> Option<Box<dyn Code>> {
        None
    }

    /// Whether [`Code::loops`] finds any.
    fn finds_loops(&self) -> bool {
        false
    }

    /// What a thread of this name does, if it is one of the runtime's own.
    fn role_of_thread(&self, _name: &str) -> Option<&'static str> {
        None
    }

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

    /// Decoders for any memory, one for each version.
    #[cfg(any(test, feature = "fuzz"))]
    fn decoders(&self, _memory: &dyn Memory) -> Vec<Box<dyn Instance>> {
        Vec::new()
    }
}

/// A file that may hold a runtime.
pub struct Candidate<'a> {
    pub path: &'a Path,
    pub elf: &'a Elf,
    /// Its exported symbols, which survive stripping.
    pub exports: NamedSymbols,
}

/// A build whose frames can be read, or the warning that says which it is and why they can't.
pub type Recognised = Result<Box<dyn Build>, String>;

/// One version of a runtime, as a file holds it.
pub trait Build {
    /// The runtime in one process. `load_bias` turns the file's own addresses into the process's.
    /// Its `memory` is there if [`Self::reads_memory`].
    fn attach(&self, load_bias: u64, memory: &dyn Memory) -> Result<Box<dyn Instance>, Obstacle>;

    /// Whether the collector has to read the process's memory.
    fn reads_memory(&self) -> bool {
        false
    }

    /// What a recording lacks if the kernel programs don't walk its frames, and what helps.
    fn shortfall(&self) -> String;

    /// What its native functions mean for a stack. Without these, all are [`Landmark::Plain`].
    fn landmarks(&self) -> Option<&Landmarks> {
        None
    }
}

/// Why a process's runtime can't be read.
pub enum Obstacle {
    /// It hasn't made its tables yet.
    Starting,
    /// It never can be, for the reason that this warning gives.
    Unsupported(String),
}

/// A runtime in one process.
pub trait Instance {
    /// Its name and version, such as `Ruby 3.4.1`.
    fn title(&self) -> String;

    /// What the kernel programs need to walk its frames.
    fn layout(&self) -> RuntimeLayout;

    /// Reads the names that a sighting points to. `None` if they aren't there, or not at present.
    fn read_code(&mut self, _sighting: &Sighting, _memory: &dyn Memory) -> Option<Box<dyn Code>> {
        None
    }

    /// Whether it is sure to have freed none of its functions and their code so far.
    fn has_freed_nothing(&self, _memory: &dyn Memory) -> bool {
        false
    }

    /// The kernel programs' step out of a frame without an unwind table, for a copy of the stack.
    fn step(&self, _: &mut Cursor, _: Origin, _: &mut Fetcher, _: &mut Sighting) -> Outcome {
        Outcome::Foreign
    }
}

/// A function of a runtime's language, or one place in its generated code.
pub trait Code {
    /// The function and the line at a position in it, and then those that it was inlined into.
    /// An empty list hides the frame, for code of the runtime's own making. A call without a source
    /// file is one of the runtime's built-ins.
    fn calls_at(&self, position: u64) -> Vec<Call>;

    /// The address that stands for it, if it has turned out to be no code of the language.
    fn native_address(&self) -> Option<u64> {
        None
    }

    /// Its loops, each before those inside it. `memory` is that of a process which runs it.
    fn loops(&self, _memory: &dyn Memory) -> Vec<InterpretedLoop> {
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

/// The runtime that a file's name says it holds, with nothing else. Between the language's frames,
/// those of such a file only pass the call on, and are left out.
pub fn of_file_name(path: &Path) -> Option<&'static dyn Runtime> {
    let language = Language::of_runtime_file(path.file_name()?.to_str()?)?;
    RUNTIMES.iter().copied().find(|runtime| runtime.language() == language)
}

/// The runtime in a file, and its build.
pub fn recognise(path: &Path, elf: &Elf) -> Option<(&'static dyn Runtime, Recognised)> {
    let file = Candidate { path, elf, exports: NamedSymbols::exported(elf) };
    RUNTIMES.iter().find_map(|runtime| Some((*runtime, runtime.recognise(&file)?)))
}
