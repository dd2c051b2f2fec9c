//! Finds the functions that have samples in their own code, and disassembles them.

use std::cmp::Reverse;

use palpatine_profile::{EventId, FunctionId, Profile, Segment};
use rustc_hash::FxHashMap;

use super::annotated::Annotated;
use super::instruction::Instruction;
use super::{arm64, loops, x86_64};
use crate::table::{Cost, Costs, StackCost, by_stack};

/// A function that has samples in its own machine code.
pub struct HotFunction {
    /// It is never an inlined one, since those have no code of their own.
    pub function: FunctionId,
    /// The samples in its code, which includes whatever is inlined into it.
    pub self_cost: Costs,
    /// The same samples by their frames' offsets.
    by_offset: FxHashMap<u64, Costs>,
}

/// All functions that have samples in their own code, by falling cost in the first event.
pub fn hot_functions(profile: &Profile) -> Vec<HotFunction> {
    let code = &profile.code;
    let zeros = || Cost::zeros(profile.meta.events.len());
    let mut functions: FxHashMap<FunctionId, HotFunction> = FxHashMap::default();
    for StackCost { stack, event, cost } in by_stack(&profile.data.samples) {
        let Some(leaf) = code.stack(stack).next() else { continue };
        let Some(outermost) = code.lines[leaf].last() else { continue };
        let hot = functions.entry(outermost.function).or_insert_with(|| HotFunction {
            function: outermost.function,
            self_cost: zeros(),
            by_offset: FxHashMap::default(),
        });
        hot.self_cost[event] += cost;
        hot.by_offset.entry(code.frames[leaf].offset).or_insert_with(zeros)[event] += cost;
    }
    let mut functions: Vec<HotFunction> = functions.into_values().collect();
    functions.sort_by_key(|hot| (Reverse(hot.self_cost[EventId::FIRST].weight), hot.function));
    functions
}

/// Disassembles `bytes`, which start at `address`. `arch` is as Rust names it, and need not be this
/// machine's. One that isn't supported gives no instructions.
pub(super) fn decode(arch: &str, address: u64, bytes: &[u8]) -> Vec<Instruction> {
    match arch {
        "x86_64" => x86_64::decode(address, bytes),
        "aarch64" => arm64::decode(address, bytes),
        _ => Vec::new(),
    }
}

impl HotFunction {
    /// Its instructions with their lines and samples, unless the profile lacks its code or that
    /// can't be decoded.
    pub fn annotate(&self, profile: &Profile) -> Option<Annotated> {
        let code = &profile.code;
        let body = code.bodies.get(&self.function)?;
        let start_offset = code.functions[self.function].offset;
        let start = Segment::address_of(&code.binary_of(self.function)?.segments, start_offset)?;
        let mut instructions = decode(profile.meta.labels.get("arch")?, start, &body.bytes);
        // Lines go by the offset in the body, and samples by that in the file. A damaged recording
        // can hold any addresses, so the differences wrap.
        let offset_in_body = |instruction: &Instruction| instruction.address.wrapping_sub(start);

        for instruction in &mut instructions {
            let offset = offset_in_body(instruction);
            let started = body.lines.partition_point(|line| u64::from(line.offset) <= offset);
            if let Some(line) = body.lines[..started].last() {
                instruction.source = line.source;
                instruction.line = line.number;
            }
            instruction.self_cost = Cost::zeros(self.self_cost.len());
        }
        for (file_offset, costs) in &self.by_offset {
            let offset = file_offset.wrapping_sub(start_offset);
            let started = instructions.partition_point(|i| offset_in_body(i) <= offset);
            let sampled = instructions[..started].last_mut()?;
            for (event, cost) in costs.enumerate() {
                sampled.self_cost[event] += *cost;
            }
        }

        Some(Annotated {
            function: self.function,
            self_cost: self.self_cost.clone(),
            loops: loops::innermost(&instructions),
            instructions,
        })
    }
}
