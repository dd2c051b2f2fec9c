//! Tells whether some code runs once in every iteration of the loop around it, so that counting
//! those iterations counts the code too.
//!
//! Compilers put tests before a loop: whether it has any iterations, and which of its versions is
//! safe. Those don't count as conditions. A test such as `step % 10 == 0` or `cell->is_active` does.

use rustc_hash::FxHashSet;

use crate::flow::{BlockId, LoopId};
use crate::instruction::Flow;
use crate::routine::{MOST_NESTED_OPERATIONS, Routine};
use crate::values::{AtomId, Location, Origin, Value};

impl Routine {
    /// Whether a loop is entered once in each iteration of the loop around it, or else in each call.
    pub(crate) fn is_loop_unconditional(&self, id: LoopId) -> bool {
        let this = &self.graph.loops[id];
        let bounds_of = |id: LoopId| self.facts[id].exits.iter().map(|exit| exit.difference.first);
        let tested = match this.parent {
            Some(_) => bounds_of(id).flat_map(|bound| self.values.arena.atoms_of(bound)).collect(),
            // The next call may have other arguments, so only those that the nest itself uses may be tested.
            None => {
                let inside = self
                    .graph
                    .loops
                    .ids()
                    .filter(|inner| self.graph.holds(id, self.graph.loops[*inner].header));
                let instructions = self.graph.all_instructions(id);
                let addresses = instructions.filter_map(|at| self.values.addresses[at]);
                self.ancestors(inside.flat_map(bounds_of).chain(addresses), |_| true)
            }
        };
        self.is_unconditional(this.header, this.parent, &tested)
    }

    /// Whether a call is made once in each iteration of its loop, or else in each call of its function.
    pub(crate) fn is_call_unconditional(&self, at: usize) -> bool {
        let block = self.graph.block_of(at);
        block.is_some_and(|block| {
            self.is_unconditional(block, self.graph.loop_of(at), &FxHashSet::default())
        })
    }

    /// Goes through the branches that can lead past `block`. They may test the atoms of `bounds`.
    fn is_unconditional(
        &self,
        mut block: BlockId,
        around: Option<LoopId>,
        bounds: &FxHashSet<AtomId>,
    ) -> bool {
        let graph = &self.graph;
        let top = around.map_or(BlockId::FIRST, |id| graph.loops[id].header);
        // Nothing counts the turns of a cycle that is no natural loop.
        if graph.blocks[block].in_irreducible_cycle > Some(top) {
            return false;
        }
        while block > top && !around.is_some_and(|id| graph.always_runs(id, block)) {
            let above = graph.blocks[block].dominator;
            let entries = graph.blocks[block].predecessors.iter().filter(|before| **before < block);
            let is_guard = entries.count() == 1 && graph.blocks[above].in_loop == around;
            let is_regular = match self.instructions[graph.blocks[above].instructions.end - 1].flow
            {
                Flow::Branch { tested, .. } if is_guard => {
                    Location::of(tested).is_some_and(|tested| {
                        let value = self.values.block_ends[above][tested].value;
                        self.is_regular(value, around, bounds, MOST_NESTED_OPERATIONS)
                    })
                }
                Flow::Indirect => false,
                _ => true,
            };
            if !is_regular {
                return false;
            }
            block = above;
        }
        true
    }

    /// Whether a tested value is made only of invariants, counters and bounds, by adding and comparing.
    fn is_regular(
        &self,
        value: Value,
        around: Option<LoopId>,
        bounds: &FxHashSet<AtomId>,
        depth: u32,
    ) -> bool {
        let atoms = &self.values.arena.atoms;
        let is_choice = |input: &Value| {
            self.values
                .arena
                .atoms_of(*input)
                .all(|atom| matches!(atoms[atom].origin, Origin::Choice(_)))
        };
        self.values.arena.atoms_of(value).all(|atom| {
            let origin = &atoms[atom].origin;
            let is_steady = around.is_some_and(|id| self.is_counter_or_invariant(id, atom));
            let inputs = origin.inputs();
            let is_comparison = match origin {
                Origin::Choice(_) | Origin::Product(..) => true,
                // A count's remainder chooses the way into an unrolled loop.
                Origin::And(..) | Origin::Shift(..) | Origin::Computed(_) => {
                    around.is_none() || inputs.iter().all(is_choice)
                }
                _ => false,
            };
            is_steady
                || bounds.contains(&atom)
                || is_comparison
                    && depth != 0
                    && inputs.iter().all(|input| self.is_regular(*input, around, bounds, depth - 1))
        })
    }
}
