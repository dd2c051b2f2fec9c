//! Finds the machine loops that are copies of one loop of the source. A compiler makes them when it
//! unrolls the loop around it, and a user wants them as one row with one finding.

use crate::instructions::{Annotated, Loop};

/// One loop of the source, as its machine loops. The hottest is first.
pub(super) struct Copies<'a>(Vec<&'a Loop>);

impl<'a> Copies<'a> {
    /// All of a function's loops that have samples.
    pub fn of(function: &'a Annotated) -> Vec<Self> {
        let mut all: Vec<Self> = Vec::new();
        for sampled in &function.loops {
            match all.iter_mut().find(|known| are_copies(function, known.hottest(), sampled)) {
                Some(known) => known.0.push(sampled),
                None => all.push(Self(vec![sampled])),
            }
        }
        all
    }

    pub fn hottest(&self) -> &'a Loop {
        self.0[0]
    }

    pub fn weight(&self) -> f64 {
        self.0.iter().map(|copy| copy.weight).sum()
    }

    /// The iterations in a second of their time. The first copy may wait for cache lines that the others
    /// then find, but each does as many iterations, so those with a rate speak for the rest.
    pub fn rate(&self) -> Option<f64> {
        let iterations: Vec<f64> = self
            .0
            .iter()
            .filter_map(|copy| Some(copy.measured.as_ref()?.rate? * copy.weight))
            .collect();
        let of_each = iterations.iter().sum::<f64>() / iterations.len() as f64;
        (!iterations.is_empty()).then(|| of_each * self.0.len() as f64 / self.weight())
    }
}

/// Whether two innermost loops follow each other in a turn of the same loop, for as many trips, and do the
/// same work for the same lines.
fn are_copies(function: &Annotated, first: &Loop, second: &Loop) -> bool {
    let routine = &function.routine;
    let shape = |sampled: &Loop| {
        let trips = sampled.measured.as_ref()?.trip_count?;
        let parent = routine.graph.loops[sampled.id].parent.filter(|_| sampled.is_innermost)?;
        Some((parent, trips))
    };
    let work = |sampled: &Loop| -> Option<Vec<_>> {
        let own = routine.graph.own_instructions(sampled.id);
        own.filter(|at| function.instructions[*at].access.is_some())
            .map(|at| {
                let instruction = &function.instructions[at];
                Some((instruction.source?, instruction.line, routine.instructions[at].operation))
            })
            .collect()
    };
    shape(first).is_some_and(|own| shape(second) == Some(own))
        && work(first).is_some_and(|own| !own.is_empty() && work(second) == Some(own))
        && routine.graph.are_in_sequence(first.id, second.id)
}
