//! A function's code with all that follows from it: its loops, their counters and their exits.

use std::sync::OnceLock;

use palpatine_profile::IdVec;
use rustc_hash::{FxHashMap, FxHashSet};

use crate::decode::Architecture;
use crate::flow::{BlockId, Graph, LoopId};
use crate::instruction::{Condition, Flow, Instruction, Register};
pub use crate::patterns::Pattern;
use crate::values::{AtomId, Location, Origin, Value, Values};

/// A value that each iteration adds the same amount to.
pub(crate) struct Counter {
    pub value: Value,
    pub first: Value,
    pub step: Value,
}

/// A branch that ends a loop when a counter reaches a bound.
pub(crate) struct Exit {
    /// The difference that it tests: in the present iteration, in the first, and its step.
    pub difference: Counter,
    /// When the loop goes on.
    pub goes_on: Condition,
    /// Whether it comes before the body, which then runs once less.
    pub is_at_top: bool,
}

/// What the code says of one loop.
#[derive(Default)]
pub(crate) struct LoopFacts {
    /// The atoms that can change in it.
    varying: FxHashSet<AtomId>,
    pub counters: FxHashMap<AtomId, Counter>,
    /// What each merge at its header is in the next iteration.
    pub next: FxHashMap<AtomId, Value>,
    pub exits: Vec<Exit>,
    /// Whether it can also end in a way that no counter foretells.
    pub may_break: bool,
}

/// One function. Its instructions are referred to by their indexes.
pub struct Routine {
    pub architecture: Architecture,
    pub instructions: Vec<Instruction>,
    pub graph: Graph,
    pub(crate) values: Values,
    pub(crate) facts: IdVec<LoopId, LoopFacts>,
    /// By instruction: the address that it will use in the next iteration.
    pub(crate) next_addresses: FxHashMap<usize, Value>,
    /// By instruction: its pattern, once that has been asked for.
    pub(crate) patterns: Vec<OnceLock<Option<Pattern>>>,
}

impl Routine {
    /// Analyses the function whose code is `bytes`, at `address` in its binary.
    pub fn new(architecture: Architecture, address: u64, bytes: &[u8]) -> Self {
        let instructions = architecture.decode(address, bytes);
        let graph = Graph::new(&instructions);
        let values = Values::new(architecture, &instructions, &graph);
        let mut routine = Self {
            architecture,
            patterns: vec![OnceLock::new(); instructions.len()],
            instructions,
            graph,
            values,
            facts: IdVec::default(),
            next_addresses: FxHashMap::default(),
        };
        let mut atoms_of: IdVec<BlockId, Vec<AtomId>> = routine.graph.blocks.map(|_| Vec::new());
        for (id, atom) in routine.values.arena.atoms.enumerate() {
            if let Some(block) = atom.block {
                atoms_of[block].push(id);
            }
        }
        for id in routine.graph.loops.ids() {
            routine.facts.push(LoopFacts::default());
            routine.find_counters(id, &atoms_of);
            routine.find_exits(id);
            routine.find_next_addresses(id);
        }
        routine
    }

    /// The instruction that holds one of the binary's own addresses.
    pub fn instruction_at(&self, address: u64) -> Option<usize> {
        self.instructions.partition_point(|i| i.address <= address).checked_sub(1)
    }

    /// The instruction whose first byte is at one of the binary's own addresses.
    pub(crate) fn instruction_starting_at(&self, address: u64) -> Option<usize> {
        self.instruction_at(address).filter(|at| self.instructions[*at].address == address)
    }

    /// An instruction's distance from the first, which is how measurements refer to it.
    pub fn offset_of(&self, at: usize) -> u32 {
        self.instructions[at].address.wrapping_sub(self.instructions[0].address) as u32
    }

    /// The value of a location at the ends of some blocks, if it is the same at all of them.
    fn common_value(&self, blocks: &[BlockId], location: Location) -> Option<Value> {
        let mut values = blocks.iter().map(|block| self.values.block_ends[*block][location].value);
        let first = values.next()?;
        values.all(|other| other == first).then_some(first)
    }

    fn find_counters(&mut self, id: LoopId, atoms_of: &IdVec<BlockId, Vec<AtomId>>) {
        let this = &self.graph.loops[id];
        let instructions = self.graph.all_instructions(id);
        let stored: FxHashSet<Value> = instructions
            .filter(|at| self.instructions[*at].stores())
            .filter_map(|at| self.values.addresses[at])
            .collect();
        let mut merges = Vec::new();
        for &atom in this.blocks.iter().flat_map(|block| &atoms_of[*block]) {
            let own = &self.values.arena.atoms[atom];
            let can_change = match &own.origin {
                Origin::Merge(location) if own.block == Some(this.header) => {
                    let next = self.common_value(&this.latches, *location);
                    merges.extend(next.map(|next| (atom, *location, next)));
                    next != Some(own.value)
                }
                Origin::Merge(_) | Origin::Unknown => true,
                Origin::Load(address) if stored.contains(address) => true,
                origin => origin.inputs().into_iter().any(|input| !self.is_invariant(id, input)),
            };
            if can_change {
                self.facts[id].varying.insert(atom);
            }
        }

        let entries = self.graph.entries_of(id);
        for (atom, location, next) in merges {
            let value = self.values.arena.atoms[atom].value;
            let step = self.values.arena.sum(next, value, -1);
            self.facts[id].next.insert(atom, next);
            if next != value && self.is_invariant(id, step) {
                let first = match entries[..] {
                    [] => Some(self.values.on_entry[location].value),
                    _ => self.common_value(&entries, location),
                };
                let first = first.unwrap_or_else(|| self.values.arena.atom(Origin::Unknown, None));
                self.facts[id].counters.insert(atom, Counter { value, first, step });
            }
        }
    }

    fn find_exits(&mut self, id: LoopId) {
        for block in self.graph.loops[id].blocks.clone() {
            let successors = &self.graph.blocks[block].successors;
            let last = &self.instructions[self.graph.blocks[block].instructions.end - 1];
            // A jump out of the function has no successor.
            let leaves = successors.iter().any(|next| !self.graph.holds(id, *next))
                || matches!(last.flow, Flow::Branch { .. }) && successors.len() < 2;
            if leaves {
                match self.counted_exit(id, block) {
                    Some(exit) => self.facts[id].exits.push(exit),
                    None => self.facts[id].may_break = true,
                }
            }
        }
    }

    fn counted_exit(&mut self, id: LoopId, block: BlockId) -> Option<Exit> {
        let graph = &self.graph;
        let last = &self.instructions[graph.blocks[block].instructions.end - 1];
        let Flow::Branch { target, condition, tested } = last.flow else { return None };
        if graph.blocks[block].in_loop != Some(id) || !graph.always_runs(id, block) {
            return None;
        }
        let value = self.values.block_ends[block][Location::of(tested)?].value;
        let step =
            self.step_of(id, value).filter(|step| self.values.arena.constant(*step) != Some(0))?;
        let counters = &self.facts[id].counters;
        let first = self.values.arena.substitute(value, |atom| Some(counters.get(&atom)?.first));

        let graph = &self.graph;
        let taken = self.instruction_starting_at(target);
        let stays_if_taken =
            taken.and_then(|at| graph.block_of(at)).is_some_and(|to| graph.holds(id, to));
        let this = &graph.loops[id];
        let mut before = graph.blocks[block].instructions.clone().map(|at| &self.instructions[at]);
        let has_body = before.any(|i| i.operation.is_float() || i.stores());
        Some(Exit {
            difference: Counter { value, first, step },
            goes_on: if stays_if_taken { condition } else { condition.negated() },
            is_at_top: block == this.header && !this.latches.contains(&block) && !has_body,
        })
    }

    /// What a sum of counters and invariants grows by in an iteration.
    fn step_of(&mut self, id: LoopId, value: Value) -> Option<Value> {
        if !self.values.arena.atoms_of(value).all(|atom| self.is_counter_or_invariant(id, atom)) {
            return None;
        }
        let facts = &self.facts[id];
        let arena = &mut self.values.arena;
        let next = arena.substitute(value, |atom| facts.next.get(&atom).copied());
        Some(arena.sum(next, value, -1))
    }

    fn find_next_addresses(&mut self, id: LoopId) {
        let next = &self.facts[id].next;
        for at in self.graph.own_instructions(id) {
            if let Some(address) = self.values.addresses[at] {
                let address =
                    self.values.arena.substitute(address, |atom| next.get(&atom).copied());
                self.next_addresses.insert(at, address);
            }
        }
    }

    pub(crate) fn is_varying(&self, id: LoopId, atom: AtomId) -> bool {
        self.facts[id].varying.contains(&atom)
    }

    /// Whether an atom stays the same in a loop, or grows by the same amount in each iteration.
    pub(crate) fn is_counter_or_invariant(&self, id: LoopId, atom: AtomId) -> bool {
        !self.is_varying(id, atom) || self.facts[id].counters.contains_key(&atom)
    }

    pub(crate) fn is_invariant(&self, id: LoopId, value: Value) -> bool {
        !self.values.arena.atoms_of(value).any(|atom| self.is_varying(id, atom))
    }

    /// The load or store that a sample at this instruction was most likely waiting for.
    ///
    /// On x86-64 an interrupt is taken once the slow instruction has retired, so the sample points
    /// at the next one. A comparison retires together with its branch.
    pub fn waited_access(&self, sampled: usize) -> Option<usize> {
        let block = self.graph.block_of(sampled)?;
        let mut before = None;
        if sampled != self.graph.blocks[block].instructions.start {
            before = Some(sampled - 1);
        } else if let Some(from) = self.graph.blocks[block].predecessors.iter().max() {
            let range = &self.graph.blocks[*from].instructions;
            let last = &self.instructions[range.end - 1];
            let is_fused = last.reads.contains(Register::FLAGS) && range.len() > 1;
            before = Some(range.end - 1 - usize::from(is_fused));
        }
        let candidates = match self.architecture {
            Architecture::X86_64 => [before, None],
            Architecture::Arm64 => [Some(sampled), before],
        };
        candidates.into_iter().flatten().find(|at| self.instructions[*at].access.is_some())
    }
}

/// How many products and masks deep a value is followed.
pub(crate) const MOST_NESTED_OPERATIONS: u32 = 4;
