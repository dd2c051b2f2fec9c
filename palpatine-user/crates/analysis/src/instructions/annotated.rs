//! What a function's samples say of its instructions: which are slow, and how much is vectorized.

use std::collections::BTreeMap;

use palpatine_loops::instruction::Class;
use palpatine_loops::routine::Routine;
use palpatine_profile::{EventId, FunctionId, SharedStore};

use super::instruction::Instruction;
use super::loops::Loop;
use crate::table::Costs;

/// Code that does fewer floating-point operations than this for each instruction is taken to do none.
const MIN_OPERATIONS_PER_INSTRUCTION: f64 = 0.02;

/// A disassembled function with its samples. Instructions are referred to by their indexes.
pub struct Annotated {
    /// The function whose code this is.
    pub function: FunctionId,
    /// The samples in its code, which includes whatever is inlined into it.
    pub self_cost: Costs,
    /// In the order of their addresses.
    pub instructions: Vec<Instruction>,
    /// The loops that have samples in their own code, the hottest first.
    pub loops: Vec<Loop>,
    /// The same instructions, with all that follows from the code.
    pub(crate) routine: Routine,
    /// The stores to cache lines that other threads wrote too.
    pub(crate) shared_stores: Vec<SharedStore>,
    /// The compiler and its flags.
    pub(crate) producer: Option<String>,
}

/// The part of a function's time that one class of instructions is to blame for.
pub struct ClassShare {
    /// The instructions that are to blame.
    pub class: Class,
    /// From 0 to 1.
    pub share: f64,
}

impl Annotated {
    /// The first event's weight in the whole function.
    pub(crate) fn weight(&self) -> f64 {
        self.self_cost[EventId::FIRST].weight as f64
    }

    /// An instruction as a sentence quotes it: in backticks, and without the listing's padding.
    pub(crate) fn quoted(&self, at: usize) -> String {
        let words: Vec<&str> = self.instructions[at].text.split_whitespace().collect();
        format!("`{}`", words.join(" "))
    }

    /// A weight of the first event as a share of the function's.
    pub fn share(&self, weight: f64) -> f64 {
        weight / self.weight().max(1.0)
    }

    /// The first event's weight that the instruction at `at` is to blame for.
    ///
    /// An interrupt is taken once the slow instruction has retired, so a sample mostly points at
    /// the one that runs next. This is called skid.
    pub(crate) fn blame(&self, at: usize) -> f64 {
        let closed_loops = self
            .loops
            .iter()
            .filter(|hot_loop| hot_loop.is_innermost && hot_loop.body.end == at + 1);
        let loop_heads = closed_loops.map(|hot_loop| hot_loop.body.start);
        let landing_places = [at + 1].into_iter().chain(loop_heads).chain([at]);
        landing_places
            .filter(|sampled| self.culprit(*sampled) == Some(at))
            .map(|sampled| self.instructions[sampled].weight())
            .sum()
    }

    /// The instruction to blame for the samples that point at the one at `sampled`.
    fn culprit(&self, sampled: usize) -> Option<usize> {
        // A division is slow enough to be interrupted itself.
        if self.instructions.get(sampled)?.class == Class::Division {
            return Some(sampled);
        }
        // The head of a hot loop is mostly reached by the jump at its end.
        let is_head = |hot_loop: &&Loop| {
            hot_loop.is_innermost && hot_loop.body.start == sampled && hot_loop.body.len() > 1
        };
        if let Some(hot_loop) = self.loops.iter().find(is_head) {
            return Some(hot_loop.body.end - 1);
        }
        match sampled.checked_sub(1) {
            Some(previous) if self.routine.instructions[previous].falls_through() => Some(previous),
            // Only a call or a jump leads here, and there is no telling which one.
            _ => Some(sampled),
        }
    }

    /// The classes that have any blame, the one with the most first.
    pub fn mix(&self) -> Vec<ClassShare> {
        let mut blame_of: BTreeMap<Class, f64> = BTreeMap::new();
        for (at, instruction) in self.instructions.iter().enumerate() {
            *blame_of.entry(instruction.class).or_default() += self.blame(at);
        }
        let blamed = blame_of.into_iter().filter(|(_, weight)| *weight != 0.0);
        let mut mix: Vec<ClassShare> =
            blamed.map(|(class, weight)| ClassShare { class, share: self.share(weight) }).collect();
        mix.sort_by(|a, b| b.share.total_cmp(&a.share));
        mix
    }

    /// Estimates the floating-point operations. Every instruction is taken to cost the same, so a
    /// basic block's weight over its length stands for how often it ran.
    fn operations(&self) -> Operations {
        let mut operations = Operations::default();
        for block in &self.routine.graph.blocks {
            let range = block.instructions.clone();
            let runs =
                self.instructions[range.clone()].iter().map(Instruction::weight).sum::<f64>()
                    / range.len() as f64;
            let arithmetic =
                self.routine.instructions[range].iter().filter(|i| i.operation.is_float());
            let lanes = arithmetic.map(|instruction| instruction.lanes);
            let packed_lanes: u32 = lanes.clone().filter(|lanes| *lanes > 1).sum();
            operations.packed += runs * f64::from(packed_lanes);
            operations.all += runs * f64::from(lanes.sum::<u32>());
        }
        operations
    }
}

/// Floating-point operations, on a scale on which a function's weight is its count of instructions.
#[derive(Default)]
struct Operations {
    /// Those done by instructions of several lanes.
    packed: f64,
    all: f64,
}

/// Estimates the share of floating-point operations that are packed. `None` if there are hardly any.
pub fn vectorization<'a>(functions: impl IntoIterator<Item = &'a Annotated>) -> Option<f64> {
    let mut sum = Operations::default();
    let mut instructions = 0.0;
    for function in functions {
        let operations = function.operations();
        sum.packed += operations.packed;
        sum.all += operations.all;
        instructions += function.weight();
    }
    (sum.all > MIN_OPERATIONS_PER_INSTRUCTION * instructions).then(|| sum.packed / sum.all)
}
