//! Evaluates a function's values in one snapshot, and steps to its caller.

use palpatine_common::low_bits;
use palpatine_common::snapshot::{REGISTERS, Snapshot};

use super::{Loaded, Object, Process};
use crate::flow::LoopId;
use crate::instruction::Register;
use crate::routine::{MOST_NESTED_OPERATIONS, Routine};
use crate::values::{AtomId, Location, Origin, Reader, Value};

/// The bits of a return address. On arm64, those above may hold its signature.
const ADDRESS_BITS: u32 = 48;
/// Nothing is mapped below this address, so a smaller number is an index and not a pointer.
const LOWEST_ADDRESS: u64 = 1 << 16;

/// One function's part of a snapshot.
#[derive(Clone)]
pub struct Frame<'a> {
    pub function: Loaded,
    /// The instruction that runs next in it.
    pub at: usize,
    /// The first instruction at which registers and slots hold what they do at this one.
    point: usize,
    pub snapshot: &'a Snapshot,
    /// A caller's registers, as far as they could be restored. The sampled function's are in the snapshot.
    restored: Option<Box<[Option<u64>; REGISTERS]>>,
}

/// Reads a frame for a recipe. A recipe can lead to further ones, but only `depth` times.
struct Evaluation<'f, 'a> {
    frame: &'f Frame<'a>,
    depth: u32,
}

impl Evaluation<'_, '_> {
    fn value(&self, value: Value) -> Option<i64> {
        let Frame { function, point, .. } = self.frame;
        if let Some(constant) = function.code.routine.values.arena.constant(value) {
            return Some(constant);
        }
        let deeper = Evaluation { frame: self.frame, depth: self.depth.checked_sub(1)? };
        function.code.recipe(*point, value)?.evaluate(&deeper)
    }
}

impl Reader for Evaluation<'_, '_> {
    fn location(&self, location: Location) -> Option<u64> {
        let Frame { function, snapshot, restored, .. } = self.frame;
        if Location::of(Register::LOAD_BIAS) == Some(location) {
            return Some(function.bias);
        }
        match (function.code.routine.values.slot_address(location), restored) {
            (Some(slot), _) => {
                snapshot.stack_bytes(self.value(slot)? as u64).map(u64::from_le_bytes)
            }
            (None, Some(restored)) => *restored.get(location.index())?,
            (None, None) => snapshot.registers.get(location.index()).copied(),
        }
    }

    fn atom(&self, atom: AtomId) -> Option<i64> {
        match self.frame.routine().values.arena.atoms[atom].origin {
            Origin::Product(a, b) => Some(self.value(a)?.wrapping_mul(self.value(b)?)),
            Origin::And(bits, mask) => Some(self.value(bits)? & self.value(mask)?),
            Origin::Shift(bits, count) => Some((self.value(bits)? as u64 >> count) as i64),
            _ => None,
        }
    }
}

impl<'a> Frame<'a> {
    /// The frame that a snapshot interrupted, unless that isn't at an instruction which can be reached.
    pub fn sampled(function: Loaded, snapshot: &'a Snapshot) -> Option<Self> {
        Self::at(function, snapshot.address, snapshot)
    }

    fn at(function: Loaded, address: u64, snapshot: &'a Snapshot) -> Option<Self> {
        let at = reachable_instruction(&function, address)?;
        let Routine { values, graph, .. } = &function.code.routine;
        let point = values.first_with_state_of(graph, at);
        Some(Self { function, at, point, snapshot, restored: None })
    }

    pub fn routine(&self) -> &Routine {
        &self.function.code.routine
    }

    pub fn innermost_loop(&self) -> Option<LoopId> {
        self.routine().graph.loop_of(self.at)
    }

    /// Where the process has one of the function's instructions.
    pub fn address_of(&self, at: usize) -> u64 {
        self.routine().instructions[at].address.wrapping_add(self.function.bias)
    }

    /// `None` if nothing in the snapshot determines it.
    pub fn value(&self, value: Value) -> Option<i64> {
        Evaluation { frame: self, depth: MOST_NESTED_OPERATIONS + 2 }.value(value)
    }

    /// The address that an instruction uses in the present iteration. If it has overwritten that
    /// itself, as in following a pointer, the next iteration's serves as well.
    pub fn data_address(&self, at: usize) -> Option<u64> {
        let routine = self.routine();
        let present = self.value(routine.values.addresses[at]?);
        let address = present.or_else(|| self.value(*routine.next_addresses.get(&at)?))?;
        Some(address as u64)
    }

    /// The object that an instruction loads from or stores to. Where the index is lost, the base
    /// still tells.
    pub fn object_of(&self, at: usize, process: &mut dyn Process) -> Option<Object> {
        let address = self.data_address(at).or_else(|| self.base_address(at))?;
        process.object_at(address, self.snapshot.time)
    }

    /// The part of an address that is known, if it is one pointer and nothing that is lost is one too.
    fn base_address(&self, at: usize) -> Option<u64> {
        let arena = &self.routine().values.arena;
        let form = &arena.forms[self.routine().values.addresses[at]?];
        let mut base = form.constant;
        for &(atom, factor) in &form.terms {
            base = base.wrapping_add(
                self.value(arena.atoms[atom].value).unwrap_or(0).wrapping_mul(factor),
            );
        }
        Some(base as u64).filter(|base| *base >= LOWEST_ADDRESS)
    }

    /// The frame that this one returns to. It is unwound with the same equations as any other value.
    pub fn caller(&self, process: &mut dyn Process) -> Option<Self> {
        let Routine { values, architecture, .. } = self.routine();
        let returns_to = low_bits(self.value(values.return_address)? as u64, ADDRESS_BITS);
        let function = process.function_at(returns_to, self.snapshot.time)?;
        let caller = Self::at(function, returns_to, self.snapshot)?;

        let on_entry = |number: u8| {
            Some(self.value(values.on_entry[Location::new(number.into())].value)? as u64)
        };
        let mut restored = Box::new([None; REGISTERS]);
        for number in architecture.callee_saved() {
            restored[usize::from(*number)] = on_entry(*number);
        }
        let pointer = architecture.stack_pointer().0;
        let pushed = if architecture.link_register().is_some() { 0 } else { 8 };
        restored[usize::from(pointer)] = on_entry(pointer).map(|top| top.wrapping_add(pushed));
        Some(Self { restored: Some(restored), ..caller })
    }
}

fn reachable_instruction(function: &Loaded, address: u64) -> Option<usize> {
    let routine = &function.code.routine;
    let at = routine.instruction_starting_at(address.wrapping_sub(function.bias))?;
    routine.graph.block_of(at).is_some().then_some(at)
}
