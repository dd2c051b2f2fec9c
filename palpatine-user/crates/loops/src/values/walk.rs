//! Works out the values by going through a function's blocks once, in order.

use palpatine_profile::IdVec;
use rustc_hash::FxHashSet;

use super::arena::{Arena, AtomId, Form, Origin, Value};
use super::{Held, Location, State, Values};
use crate::decode::Architecture;
use crate::flow::{BlockId, Graph};
use crate::instruction::{Condition, Expression, Flow, Instruction, Register, Sum};

/// Further stack slots count as ordinary memory. Each costs time in every block.
const MOST_SLOTS: usize = 192;
/// A sum of more atoms becomes an atom itself, which keeps a long chain of additions linear.
const MOST_TERMS: usize = 12;

/// Each further walk sees through one more level of loops that save and restore a register.
const MOST_WALKS: usize = 3;

/// The locations that a loop writes but puts back, with the loop's header. They need no merge there.
type Restored = FxHashSet<(BlockId, Location)>;

/// The stack slots that an instruction's words of memory are: one, or two for a pair.
type Slots = [Option<Location>; 2];

impl Values {
    pub fn new(architecture: Architecture, instructions: &[Instruction], graph: &Graph) -> Self {
        // Which accesses are to the stack is only known once the registers have been followed.
        let no_slots = vec![Slots::default(); instructions.len()];
        let mut restored = Restored::default();
        let mut first = Walk::new(architecture, instructions, graph, &no_slots, 0).run(&restored);
        let (slots_of, slot_count) = find_slots(architecture, instructions, &mut first);
        let mut walks = 0;
        loop {
            let values =
                Walk::new(architecture, instructions, graph, &slots_of, slot_count).run(&restored);
            walks += 1;
            if walks == MOST_WALKS || !values.find_restored(graph, &mut restored) {
                return values;
            }
        }
    }

    /// Adds the merges at loops' headers that come back round unchanged, and says if there are any.
    fn find_restored(&self, graph: &Graph, restored: &mut Restored) -> bool {
        let known = restored.len();
        for this in &graph.loops {
            for (location, held) in self.block_starts[this.header].enumerate() {
                let is_merge = self
                    .arena
                    .atoms_of(held.value)
                    .any(|a| self.arena.atoms[a].block == Some(this.header));
                if is_merge
                    && this
                        .latches
                        .iter()
                        .all(|latch| self.block_ends[*latch][location].value == held.value)
                {
                    restored.insert((this.header, location));
                }
            }
        }
        restored.len() != known
    }
}

/// The slots of each instruction, and how many there are. Slot 0 is the top of the stack at the entry.
fn find_slots(
    architecture: Architecture,
    instructions: &[Instruction],
    values: &mut Values,
) -> (Vec<Slots>, usize) {
    let pointer = Location::new(architecture.stack_pointer().0.into());
    // A function that aligns its stack has a second base.
    let mut bases: Vec<Vec<_>> = Vec::new();
    for state in [&values.on_entry].into_iter().chain(&values.block_ends) {
        let terms = &values.arena.forms[state[pointer].value].terms;
        if !bases.contains(terms) {
            bases.push(terms.clone());
        }
    }
    let mut addresses = vec![values.on_entry[pointer].value];
    let mut slots_of = vec![Slots::default(); instructions.len()];
    for (at, instruction) in instructions.iter().enumerate() {
        let (Some(access), Some(address)) = (&instruction.access, values.addresses[at]) else {
            continue;
        };
        if !bases.contains(&values.arena.forms[address].terms) {
            continue;
        }
        for (slot, offset) in slots_of[at].iter_mut().zip(word_offsets(instruction, access.bytes)) {
            let address = values.arena.offset(address, offset);
            if !addresses.contains(&address) && addresses.len() < MOST_SLOTS {
                addresses.push(address);
            }
            let index = addresses.iter().position(|known| *known == address);
            *slot = index.map(|index| Location::new(Location::REGISTERS + index));
        }
    }
    (slots_of, addresses.len())
}

/// Where the words of an access start. A vector overwrites the slot after its first too.
fn word_offsets(instruction: &Instruction, bytes: u32) -> impl Iterator<Item = i64> {
    let word = if instruction.is_narrow { 4 } else { 8 };
    (0..i64::from(bytes.max(1))).step_by(word).take(2)
}

struct Walk<'a> {
    instructions: &'a [Instruction],
    graph: &'a Graph,
    slots_of: &'a [Slots],
    stack_pointer: Location,
    values: Values,
}

impl<'a> Walk<'a> {
    fn new(
        architecture: Architecture,
        instructions: &'a [Instruction],
        graph: &'a Graph,
        slots_of: &'a [Slots],
        slot_count: usize,
    ) -> Self {
        let mut arena = Arena::default();
        let on_entry: State = (0..Location::REGISTERS + slot_count)
            .map(|_| Held { value: arena.atom(Origin::Entry, None), is_narrow: false })
            .collect();
        let stack_pointer = Location::new(architecture.stack_pointer().0.into());
        let top_of_stack = on_entry[stack_pointer].value;
        let holder = architecture.link_register().map_or(Location::REGISTERS, |link| link.0.into());
        let values = Values {
            arena,
            slots: vec![top_of_stack; slot_count],
            return_address: on_entry
                .get(Location::new(holder))
                .map_or(top_of_stack, |held| held.value),
            on_entry,
            block_starts: IdVec::default(),
            block_ends: IdVec::default(),
            changes: vec![Vec::new(); instructions.len()],
            addresses: vec![None; instructions.len()],
        };
        Self { instructions, graph, slots_of, stack_pointer, values }
    }

    fn run(mut self, restored: &Restored) -> Values {
        for (id, block) in self.graph.blocks.enumerate() {
            let mut state = self.state_at_start(id, restored);
            self.values.block_starts.push(state.clone());
            for at in block.instructions.clone() {
                let changes = self.execute(at, id, &state);
                for (location, held) in &changes {
                    state[*location] = *held;
                }
                self.values.changes[at] = changes;
            }
            self.values.block_ends.push(state);
        }
        self.values
    }

    /// Merges what the predecessors leave. Those that jump back haven't been walked yet, so all
    /// that they may change is merged too.
    fn state_at_start(&mut self, id: BlockId, restored: &Restored) -> State {
        let predecessors = &self.graph.blocks[id].predecessors;
        let earlier: Vec<State> = predecessors
            .iter()
            .filter(|before| **before < id)
            .map(|before| self.state_on_edge(*before, id))
            .collect();
        let mut earlier = earlier.into_iter();
        let mut state = earlier.next().unwrap_or_else(|| self.values.on_entry.clone());
        // For each location that is merged, whether it is narrow.
        let mut merged: IdVec<Location, Option<bool>> = state.map(|_| None);
        for other in earlier {
            for (location, held) in other.enumerate() {
                if held.value != state[location].value {
                    merged[location] = Some(held.is_narrow && state[location].is_narrow);
                }
            }
        }
        for block in self.blocks_leading_back_to(id) {
            for at in self.graph.blocks[block].instructions.clone() {
                for location in self.written_by(at).filter(|own| !restored.contains(&(id, *own))) {
                    merged[location] = Some(self.instructions[at].is_narrow);
                }
            }
        }
        // Pushes and pops round a call leave the stack pointer as it was, in all code that compilers emit.
        if predecessors.iter().any(|before| *before >= id) {
            merged[self.stack_pointer] = None;
        }
        for (location, is_narrow) in merged.enumerate() {
            if let Some(is_narrow) = *is_narrow {
                let value = self.values.arena.atom(Origin::Merge(location), Some(id));
                state[location] = Held { value, is_narrow };
            }
        }
        state
    }

    /// What a block leaves to one of its successors. A loop that ends when its counter equals its
    /// bound leaves the counter at that bound, and compilers go on from there in the loop around it.
    fn state_on_edge(&mut self, from: BlockId, to: BlockId) -> State {
        let mut state = self.values.block_ends[from].clone();
        if let Some((counter, last)) = self.last_value(from, to) {
            let arena = &mut self.values.arena;
            for held in &mut state {
                if arena.atoms_of(held.value).any(|atom| atom == counter) {
                    held.value =
                        arena.substitute(held.value, |atom| (atom == counter).then_some(last));
                }
            }
        }
        state
    }

    /// The merge at a loop's header that an edge out of the loop fixes, and its value there.
    fn last_value(&mut self, from: BlockId, to: BlockId) -> Option<(AtomId, Value)> {
        let graph = self.graph;
        let left = graph.blocks[from].in_loop.filter(|id| !graph.holds(*id, to))?;
        let last = &self.instructions[graph.blocks[from].instructions.end - 1];
        let Flow::Branch { target, condition, tested } = last.flow else { return None };
        let is_taken = self.instructions[graph.blocks[to].instructions.start].address == target;
        if (if is_taken { condition } else { condition.negated() }) != Condition::Equal {
            return None;
        }
        let arena = &mut self.values.arena;
        let difference = self.values.block_ends[from][Location::of(tested)?].value;
        let &(counter, factor) = arena.forms[difference].terms.last()?;
        let own = &arena.atoms[counter];
        let is_counter =
            matches!(own.origin, Origin::Merge(_)) && own.block == Some(graph.loops[left].header);
        let value = own.value;
        (is_counter && factor.unsigned_abs() == 1)
            .then(|| (counter, arena.sum(value, difference, -factor)))
    }

    /// The blocks that can run between two visits of this one, as far as they come after it.
    fn blocks_leading_back_to(&self, id: BlockId) -> Vec<BlockId> {
        let graph = self.graph;
        let mut later =
            graph.blocks[id].predecessors.iter().filter(|before| **before >= id).peekable();
        if later.peek().is_none() {
            return Vec::new();
        }
        match graph.blocks[id].in_loop {
            Some(own) if later.all(|latch| graph.dominates(id, *latch)) => {
                graph.loops[own].blocks.clone()
            }
            // A cycle with several entries is no loop, and anything may happen in it.
            _ => graph.blocks.ids().skip(id.index()).collect(),
        }
    }

    fn written_by(&self, at: usize) -> impl Iterator<Item = Location> + use<> {
        let instruction = &self.instructions[at];
        let slots = if instruction.stores() { self.slots_of[at] } else { Slots::default() };
        instruction.writes.iter().filter_map(Location::of).chain(slots.into_iter().flatten())
    }

    /// What an instruction changes.
    fn execute(&mut self, at: usize, block: BlockId, state: &State) -> Vec<(Location, Held)> {
        let instruction = &self.instructions[at];
        let mut operands = Operands { state, loaded: [None; 2], block };
        if let Some(access) = &instruction.access {
            let address = operands.sum(&access.address, &mut self.values.arena);
            self.values.addresses[at] = Some(address);
            for (word, offset) in word_offsets(instruction, access.bytes).enumerate() {
                let address = self.values.arena.offset(address, offset);
                let slot = self.slots_of[at][word];
                if let Some(slot) = slot {
                    self.values.slots[slot.index() - Location::REGISTERS] = address;
                }
                if access.loads && instruction.writes.iter().any(|r| Location::of(r).is_some()) {
                    operands.loaded[word] = Some(match slot {
                        Some(slot) => state[slot].value,
                        None => self.values.arena.atom(Origin::Load(address), Some(block)),
                    });
                }
            }
        }

        let mut changes = Vec::new();
        for location in self.written_by(at) {
            let is_its = |register: Register| match register {
                Register::MEMORY => self.slots_of[at][0] == Some(location),
                Register::NEXT_MEMORY => self.slots_of[at][1] == Some(location),
                _ => Location::of(register) == Some(location),
            };
            let assignment = instruction.assignments.iter().find(|a| is_its(a.register));
            let arena = &mut self.values.arena;
            let value = match assignment {
                Some(assignment) => operands.evaluate(&assignment.value, arena),
                None => arena.atom(operands.origin_of_result(instruction), Some(block)),
            };
            // The base of a narrow load moves as a whole address.
            let is_base = instruction.access.is_some()
                && instruction.assignments.len() > 1
                && instruction
                    .access
                    .iter()
                    .flat_map(|a| a.address.terms.first())
                    .any(|(r, _)| is_its(*r))
                && !instruction.writes.contains(Register::FLAGS);
            changes.push((location, Held { value, is_narrow: instruction.is_narrow && !is_base }));
        }
        changes
    }
}

/// What one instruction computes with.
struct Operands<'a> {
    state: &'a State,
    /// Its words of memory, if it loads any into a general register or compares them.
    loaded: [Option<Value>; 2],
    block: BlockId,
}

impl Operands<'_> {
    fn of_register(&self, register: Register) -> Option<Value> {
        match register {
            Register::MEMORY => self.loaded[0],
            Register::NEXT_MEMORY => self.loaded[1],
            _ => Some(self.state[Location::of(register)?].value),
        }
    }

    fn sum(&self, sum: &Sum, arena: &mut Arena) -> Value {
        let mut form = Form { terms: Vec::new(), constant: sum.constant };
        for &(register, factor) in &sum.terms {
            let known = self.of_register(register);
            let value = known.unwrap_or_else(|| arena.atom(Origin::Unknown, Some(self.block)));
            form.add(&arena.forms[value], factor);
        }
        let is_long = form.terms.len() > MOST_TERMS;
        let value = arena.intern(form);
        if is_long { arena.atom(Origin::Computed(vec![value]), Some(self.block)) } else { value }
    }

    fn evaluate(&self, expression: &Expression, arena: &mut Arena) -> Value {
        let origin = match expression {
            Expression::Sum(sum) => return self.sum(sum, arena),
            Expression::And(bits, mask) => {
                Origin::And(self.sum(bits, arena), self.sum(mask, arena))
            }
            Expression::Shift(bits, count) => Origin::Shift(self.sum(bits, arena), *count),
            Expression::Product { first, second, addend } => {
                let [first, second, addend] =
                    [first, second, addend].map(|sum| self.sum(sum, arena));
                let (varying, factor) = match (arena.constant(first), arena.constant(second)) {
                    (Some(factor), _) => (second, factor),
                    (_, Some(factor)) => (first, factor),
                    _ => (arena.atom(Origin::Product(first, second), Some(self.block)), 1),
                };
                return arena.sum(addend, varying, factor);
            }
        };
        arena.atom(origin, Some(self.block))
    }

    /// Where a result comes from that the decoder has no expression for.
    fn origin_of_result(&self, instruction: &Instruction) -> Origin {
        let read = instruction.reads.iter().map(|register| self.of_register(register));
        let Some(mut inputs) = read.collect::<Option<Vec<Value>>>() else { return Origin::Unknown };
        inputs.extend(self.loaded[0]);
        if instruction.flow == Flow::Call || inputs.is_empty() {
            Origin::Unknown
        } else if instruction.reads.contains(Register::FLAGS) {
            Origin::Choice(inputs)
        } else {
            Origin::Computed(inputs)
        }
    }
}
