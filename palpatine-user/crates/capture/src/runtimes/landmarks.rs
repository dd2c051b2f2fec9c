//! What a runtime's own native functions mean for a stack that has its language's frames.
//!
//! Between those frames they only pass the call on, and are left out. Below the innermost one they
//! are shown, unless they are folded into it.

use std::ops::Range;

/// What one native function is.
#[derive(Clone, Copy, PartialEq)]
pub enum Landmark {
    /// It runs a group of the language's frames.
    Loop,
    /// It is shown wherever it is. It does work that a program's author would want to know of, and
    /// has no call of, as the garbage collector does.
    Kept,
    /// Its time is that of the language's function which it works for.
    Folded,
    Plain,
}

/// Ranges of the runtime's own addresses.
#[derive(Default)]
pub struct Landmarks {
    run_loop: Option<Range<u64>>,
    kept: Vec<Range<u64>>,
    folded: Vec<Range<u64>>,
    folds_the_rest: bool,
}

impl Landmarks {
    /// For an interpreter with a function for each operation. Those would take all self time, and
    /// have no names in a stripped file.
    pub fn folding_all_but(run_loop: Option<Range<u64>>, kept: Vec<Range<u64>>) -> Self {
        Self { run_loop, kept, folded: Vec::new(), folds_the_rest: true }
    }

    pub fn folding_only(folded: Vec<Range<u64>>) -> Self {
        Self { folded, ..Self::default() }
    }

    /// `address` is `None` in generated code.
    pub fn at(&self, address: Option<u64>) -> Landmark {
        let holds = |function: &Range<u64>| address.is_some_and(|at| function.contains(&at));
        if self.run_loop.iter().any(holds) {
            Landmark::Loop
        } else if self.kept.iter().any(holds) {
            Landmark::Kept
        } else if self.folds_the_rest || self.folded.iter().any(holds) {
            Landmark::Folded
        } else {
            Landmark::Plain
        }
    }
}
