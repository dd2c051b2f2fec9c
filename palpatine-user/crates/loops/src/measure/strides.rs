//! How far a value moves from one turn of a loop to the next, in one snapshot.

use super::frame::Frame;
use crate::flow::LoopId;
use crate::routine::MOST_NESTED_OPERATIONS;
use crate::values::{AtomId, Origin, Value};

/// A masked index has a stride only if it takes at least this many steps before it wraps.
const LEAST_STEPS_PER_WRAP: u64 = 8;

impl Frame<'_> {
    /// The bytes that an instruction's address moves by in a turn of a loop, which need not be its
    /// innermost. `None` if it doesn't move evenly.
    pub fn stride(&self, at: usize, id: LoopId) -> Option<i64> {
        let routine = self.routine();
        if routine.instructions[at].access.as_ref()?.is_gather {
            return None;
        }
        self.stride_of_value(routine.values.addresses[at]?, id, 3 * MOST_NESTED_OPERATIONS)
    }

    /// Whether an instruction's address wraps round, so that its strides say nothing of its range.
    pub fn wraps(&self, at: usize, id: LoopId) -> bool {
        let routine = self.routine();
        let arena = &routine.values.arena;
        let mut atoms =
            routine.values.addresses[at].into_iter().flat_map(|value| arena.atoms_of(value));
        atoms.any(|atom| {
            routine.is_varying(id, atom) && matches!(arena.atoms[atom].origin, Origin::And(..))
        })
    }

    fn stride_of_value(&self, value: Value, id: LoopId, depth: u32) -> Option<i64> {
        let terms = &self.routine().values.arena.forms[value].terms;
        terms.iter().try_fold(0i64, |sum, &(atom, factor)| {
            sum.checked_add(
                self.stride_of_atom(atom, id, depth.checked_sub(1)?)?.checked_mul(factor)?,
            )
        })
    }

    fn stride_of_atom(&self, atom: AtomId, id: LoopId, depth: u32) -> Option<i64> {
        let routine = self.routine();
        if !routine.is_varying(id, atom) {
            return Some(0);
        }
        if let Some(counter) = routine.facts[id].counters.get(&atom) {
            return self.value(counter.step);
        }
        let stride = |value: Value| self.stride_of_value(value, id, depth);
        let own = &routine.values.arena.atoms[atom];
        match own.origin {
            // The counter of an inner loop moves as its first value does, on whichever way it is reached.
            Origin::Merge(location) if !routine.graph.loops[id].is_innermost => {
                let block = own.block?;
                let around = routine.graph.blocks[block].in_loop?;
                let is_header = routine.graph.loops[around].header == block;
                if is_header && !routine.facts[around].counters.contains_key(&atom) {
                    return None;
                }
                let entries = routine.graph.blocks[block]
                    .predecessors
                    .iter()
                    .filter(|before| **before < block);
                let mut strides = entries
                    .map(|before| stride(routine.values.block_ends[*before][location].value));
                let first = strides.next()??;
                strides.all(|other| other == Some(first)).then_some(first)
            }
            Origin::Product(a, b) => match (stride(a)?, stride(b)?) {
                (0, 0) => Some(0),
                (moving, 0) => moving.checked_mul(self.value(b)?),
                (0, moving) => moving.checked_mul(self.value(a)?),
                _ => None,
            },
            Origin::And(a, b) => match (stride(a)?, stride(b)?) {
                (0, 0) => Some(0),
                (moving, 0) => masked_stride(moving, self.value(b)?),
                (0, moving) => masked_stride(moving, self.value(a)?),
                _ => None,
            },
            // An inner loop that loads the same indexes in each pass goes to the same places.
            Origin::Load(address) if !routine.is_invariant(id, address) => {
                stride(address).filter(|s| *s == 0)
            }
            _ => None,
        }
    }
}

/// The stride of an index into a ring whose size is a power of two.
fn masked_stride(stride: i64, mask: i64) -> Option<i64> {
    let size = u64::try_from(mask).ok()? + 1;
    (size.is_power_of_two() && stride.unsigned_abs() <= size / LEAST_STEPS_PER_WRAP)
        .then_some(stride)
}
