//! Why a binary has fewer names, lines or inlined calls than it was built with.

use std::path::{Path, PathBuf};

/// A file that debug information points to, and that wasn't found.
#[derive(Clone)]
pub struct Absent {
    pub path: PathBuf,
    /// Whether a file of that name is there, but of another build.
    pub is_stale: bool,
}

/// Debug information that exists, and can't be read.
#[derive(Clone)]
pub enum Loss {
    /// The file of `.gnu_debuglink`.
    DebugFile(Absent),
    /// The file that `dwz` made of what several binaries have in common.
    SharedFile(Absent),
    /// The `.dwo` file of a unit that was compiled with `-gsplit-dwarf`.
    SplitFile(Absent),
    /// Its DWARF is damaged, too large or of an unknown form.
    Dwarf,
    /// Not even its symbols can be read.
    Symbols,
}

impl Loss {
    /// The warning for `binary`, which starts with its path.
    pub fn warning(&self, binary: &Path) -> String {
        let binary = binary.display();
        let (lack, file, remedy) = match self {
            Self::DebugFile(file) => ("has no lines or inlined calls", file, "it"),
            Self::SharedFile(file) => ("lacks inlined calls", file, "it"),
            Self::SplitFile(file) => ("lacks inlined calls", file, "its .dwo files or their .dwp"),
            Self::Dwarf => {
                return format!(
                    "{binary} lacks lines and inlined calls, since its debug information is damaged, \
                     too large or of an unknown form; its functions come from its symbol table"
                );
            }
            Self::Symbols => {
                return format!(
                    "{binary} lacks names, since its symbols are damaged; build it again"
                );
            }
        };
        let state = if file.is_stale { "is of another build or damaged" } else { "is missing" };
        format!(
            "{binary} {lack}, since {} {state}; put {remedy} beside the binary and record again, or \
             in the folder of --debug-dir",
            file.path.display()
        )
    }
}
