//! The few native functions of an interpreter that matter in a stack.

use std::ops::Range;

/// Ranges of the interpreter's own addresses.
pub struct Landmarks {
    /// The function that runs a group of the language's frames.
    pub run_loop: Option<Range<u64>>,
    /// Those that keep their frames, such as the garbage collector's. They are work that a program's
    /// author would want to know of, and has no call of.
    pub kept: Vec<Range<u64>>,
}

impl Landmarks {
    pub fn is_loop(&self, address: u64) -> bool {
        self.run_loop.as_ref().is_some_and(|function| function.contains(&address))
    }

    pub fn is_kept(&self, address: u64) -> bool {
        self.kept.iter().any(|function| function.contains(&address))
    }
}
