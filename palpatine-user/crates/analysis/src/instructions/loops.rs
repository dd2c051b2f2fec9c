//! Finds a function's innermost loops by their backward jumps.

use std::ops::Range;

use super::instruction::Instruction;
use super::strides::{StridedAccess, accesses};

/// A loop that has no other inside it.
#[derive(Debug)]
pub struct Loop {
    /// The indexes of its instructions. The last one jumps back to the first.
    pub body: Range<usize>,
    /// The first event's weight in its body.
    pub weight: f64,
    /// Whether another loop of the same function is around it.
    pub(crate) is_nested: bool,
    /// Its loads and stores, in order.
    pub(crate) accesses: Vec<StridedAccess>,
}

/// The innermost loops that have samples, the hottest first.
pub(super) fn innermost(instructions: &[Instruction]) -> Vec<Loop> {
    let mut loops = Vec::new();
    for body in innermost_bodies(instructions) {
        let weight: f64 = instructions[body.clone()].iter().map(Instruction::weight).sum();
        if weight != 0.0 {
            loops.push(Loop {
                weight,
                is_nested: is_nested(instructions, &body),
                accesses: accesses(instructions, body.clone()),
                body,
            });
        }
    }
    loops.sort_by(|a, b| b.weight.total_cmp(&a.weight));
    loops
}

/// An inner loop ends before the one around it does, so in the order of their ends it comes first.
fn innermost_bodies(instructions: &[Instruction]) -> Vec<Range<usize>> {
    let mut bodies: Vec<Range<usize>> = Vec::new();
    for body in (0..instructions.len()).filter_map(|last| body_closed_by(instructions, last)) {
        match bodies.last_mut() {
            // Of two jumps to the same head, the earlier is a `continue`.
            Some(previous) if previous.start == body.start => previous.end = body.end,
            // This loop is around the previous one, or overlaps it.
            Some(previous) if body.start < previous.end => {}
            _ => bodies.push(body),
        }
    }
    bodies
}

/// The loop that the instruction at `last` closes, if it jumps back.
fn body_closed_by(instructions: &[Instruction], last: usize) -> Option<Range<usize>> {
    let target = instructions[last].target?;
    let first = instructions[..=last].binary_search_by_key(&target, |i| i.address).ok()?;
    // Cold code is moved behind the function's return, and jumps back from there. That is no loop.
    let leaves_function = |inside: &Instruction| !inside.falls_through && inside.target.is_none();
    if instructions[first..last].iter().any(leaves_function) {
        return None;
    }
    Some(first..last + 1)
}

/// Whether an instruction after `body` jumps back to its head or before that.
fn is_nested(instructions: &[Instruction], body: &Range<usize>) -> bool {
    let up_to_head = instructions[0].address..=instructions[body.start].address;
    let mut later_targets = instructions[body.end..].iter().filter_map(|later| later.target);
    later_targets.any(|target| up_to_head.contains(&target))
}
