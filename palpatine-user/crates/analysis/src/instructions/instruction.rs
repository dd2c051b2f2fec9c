//! An instruction as `annotate` shows it.

use palpatine_loops::instruction::Class;
use palpatine_loops::routine::Pattern;
use palpatine_profile::{FrameId, SourceId};

use crate::table::Costs;

/// One machine instruction, with its place in the source and its samples.
#[derive(Clone, Debug)]
pub struct Instruction {
    /// In the binary's own address space, as objdump shows it.
    pub address: u64,
    /// Its disassembly.
    pub text: String,
    /// What kind of work it does.
    pub class: Class,
    /// The file that it was compiled from, or `None` without debug information.
    pub source: Option<SourceId>,
    /// The line in that file. It counts from 1, and is 0 if it is unknown.
    pub line: u32,
    /// The samples that point at it. Most of them were caused by the instruction before.
    pub self_cost: Costs,
    /// Only for a load or a store of a loop with samples, other than of a local variable.
    pub access: Option<AccessNote>,
    /// The frame of its samples, which has the calls that were inlined at it.
    pub(crate) frame: Option<FrameId>,
}

/// Where a load or a store goes.
#[derive(Clone, Debug)]
pub struct AccessNote {
    pub pattern: Pattern,
    /// The bytes that it moves by in an iteration of the source, if that was measured.
    pub stride: Option<i64>,
    /// The variable or the mapping, if that was measured.
    pub object: Option<String>,
}

impl Instruction {
    /// The weight of the first event's samples that point at it.
    pub fn weight(&self) -> f64 {
        self.self_cost.first().map_or(0.0, |cost| cost.weight as f64)
    }
}
