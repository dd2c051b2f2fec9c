//! What the rows of a table stand for.

use std::convert::Infallible;
use std::str::FromStr;

use palpatine_profile::{DATA, OFF_CPU, io, wait};

// No recording stores these labels. Samples get them when a table needs them.
/// The name of the phase. An agent's store does have this one, as a label of its threads.
pub const PHASE: &str = "phase";
/// The start of a stretch of time, in seconds.
pub const TIME: &str = "time";
/// The MPI function that a sample is in.
pub const MPI_CALL: &str = "mpi-call";
/// The place from which that function was called.
pub const MPI_SITE: &str = "site";
/// What a sample outside the user's code was spent in.
pub const SPENT_IN: &str = "spent-in";

/// The key that samples are grouped by, as `--by` names it.
#[derive(Clone, Debug, PartialEq)]
pub enum By {
    /// A function, told from its namesakes by its library.
    Function,
    /// The class, type, namespace or module that a function is in.
    Class,
    /// A function without its template arguments, so that all instantiations share a row.
    Template,
    /// The file name of the binary that holds the code.
    Library,
    /// The language of a script's function, or `native` or `kernel`.
    Language,
    /// The path of a source file.
    File,
    /// A source line, apart for each function that it was compiled into.
    Line,
    /// A thread's name, told from its namesakes by its tid.
    Thread,
    /// A process's name, told from its namesakes by its pid.
    Process,
    /// The value of the label with this name.
    Label(String),
}

impl By {
    const BUILT_IN: [Self; 9] = [
        Self::Function,
        Self::Class,
        Self::Template,
        Self::Library,
        Self::Language,
        Self::File,
        Self::Line,
        Self::Thread,
        Self::Process,
    ];

    /// The key as the user writes it, which is also the title of its column.
    pub fn name(&self) -> &str {
        match self {
            Self::Function => "function",
            Self::Class => "class",
            Self::Template => "template",
            Self::Library => "library",
            Self::Language => "language",
            Self::File => "file",
            Self::Line => "line",
            Self::Thread => "thread",
            Self::Process => "process",
            Self::Label(name) => name,
        }
    }

    /// The title of the second column, for keys whose rows can share a name.
    pub fn detail(&self) -> Option<&'static str> {
        match self {
            Self::Function => Some("library"),
            Self::Thread => Some("tid"),
            Self::Process => Some("pid"),
            Self::Line => Some("function"),
            Self::Label(name) if name == MPI_CALL => Some(MPI_SITE),
            Self::Label(name) if name == wait::WAKER => Some(wait::KIND),
            Self::Class
            | Self::Template
            | Self::Library
            | Self::Language
            | Self::File
            | Self::Label(_) => None,
        }
    }

    /// Whether rows are parts of stacks. Otherwise they are values of a label.
    pub fn is_code(&self) -> bool {
        !matches!(self, Self::Thread | Self::Process | Self::Label(_))
    }

    /// Whether rows have counters. Many functions run, and much data is used, between two readings.
    pub fn has_counters(&self) -> bool {
        !self.is_code()
            && ![DATA, MPI_CALL, MPI_SITE, SPENT_IN].iter().any(|name| self.is_label(name))
    }

    /// The sampled events that alone have this key, the one to sort by first. It is empty for a key
    /// that all have.
    pub fn events(&self) -> &'static [&'static str] {
        match self.name() {
            wait::LOCK | wait::WAKER | wait::KIND => &[OFF_CPU],
            io::PATH | io::CALL => &[io::TIME, io::READ, io::WRITE],
            _ => &[],
        }
    }

    /// Whether the key is the label with this name.
    pub fn is_label(&self, name: &str) -> bool {
        matches!(self, Self::Label(label) if label == name)
    }
}

/// Built-in keys match in any letter case. Every other word names a label, and only the source can
/// say whether that label exists.
impl FromStr for By {
    type Err = Infallible;

    fn from_str(name: &str) -> Result<Self, Infallible> {
        let derived = [PHASE, TIME, MPI_CALL].map(|label| Self::Label(label.into()));
        let built_in = Self::BUILT_IN
            .into_iter()
            .chain(derived)
            .find(|key| key.name().eq_ignore_ascii_case(name));
        Ok(built_in.unwrap_or_else(|| Self::Label(name.to_owned())))
    }
}
