//! What the checks of instructions look at.

use palpatine_profile::Line;

use crate::advice::run::Run;
use crate::instructions::{Annotated, Class};
use crate::place::Place;

/// One hot function of a run. Its instructions are referred to by their indexes.
#[derive(Clone, Copy)]
pub(super) struct Listing<'a> {
    pub run: &'a Run<'a>,
    pub function: &'a Annotated,
}

/// The time that some instructions are to blame for.
pub(super) struct Blame {
    /// In the first event's unit.
    pub weight: f64,
    /// The instruction that has the most of it.
    pub worst: usize,
}

impl Listing<'_> {
    /// The function's share of the run's time.
    pub fn share(&self) -> f64 {
        self.run.share(self.function.weight())
    }

    /// The blame of the instructions of one class among some, unless none is of that class.
    pub fn blame(&self, class: Class, range: impl Iterator<Item = usize> + Clone) -> Option<Blame> {
        let function = self.function;
        let members = range.filter(|at| function.instructions[*at].class == class);
        let worst =
            members.clone().max_by(|a, b| function.blame(*a).total_cmp(&function.blame(*b)))?;
        Some(Blame { weight: members.map(|at| function.blame(at)).sum(), worst })
    }

    /// The blame of one class in the whole function, if it has `min_share` of the function's time.
    pub fn dominant(&self, class: Class, min_share: f64) -> Option<Blame> {
        let blame = self.blame(class, 0..self.function.instructions.len())?;
        (blame.weight >= min_share * self.function.weight()).then_some(blame)
    }

    /// Where an instruction is. Its line may be that of a function that was inlined into this one.
    pub fn place(&self, at: usize) -> Place {
        let instruction = &self.function.instructions[at];
        let line = Line {
            function: self.function.function,
            source: instruction.source,
            number: instruction.line,
        };
        Place { address: Some(instruction.address), ..Place::at_line(&self.run.profile.code, line) }
    }
}
