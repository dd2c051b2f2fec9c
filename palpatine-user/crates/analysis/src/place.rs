//! Where in the source a finding, a loop, a wait or an allocation is.

use palpatine_profile::{Code, Line};

/// Where to make a change, as exactly as it is known.
#[derive(Clone)]
pub struct Place {
    /// The function's name for people.
    pub function: String,
    /// The path of the source file.
    pub file: Option<String>,
    /// The line in `file`. It is never given without the file.
    pub line: Option<u32>,
    /// The instruction's address, as `annotate` shows it.
    pub address: Option<u64>,
}

impl Place {
    /// Somewhere in the function with this name.
    pub(crate) fn in_function(function: String) -> Self {
        Self { function, file: None, line: None, address: None }
    }

    pub(crate) fn at_line(code: &Code, line: Line) -> Self {
        let file = code.source_path(line.source);
        Self {
            function: code.names[line.function].clone(),
            file: file.map(str::to_owned),
            line: (file.is_some() && line.number != 0).then_some(line.number),
            address: None,
        }
    }
}
