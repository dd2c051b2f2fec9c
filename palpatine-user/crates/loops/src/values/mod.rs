//! What each general register and stack slot holds at each instruction.
//!
//! This is static single assignment with linear arithmetic folded in. Every value is a sum of
//! *atoms*: arguments, loaded words, results of other arithmetic, and the merges where paths meet.
//! So two addresses differ by a constant exactly if their sums do, and a counter is a merge at a
//! loop's header that comes back round as itself plus a step.

mod arena;
mod solve;
mod walk;

use palpatine_profile::{IdVec, ids};

pub use self::arena::{Arena, AtomId, Origin, Value};
pub use self::solve::{Reader, Recipe, Solver};
use crate::flow::{BlockId, Graph};
use crate::instruction::Register;

ids! {
    /// A general register, the flags, the load bias or a stack slot. Slots come last.
    Location,
}

impl Location {
    /// How many locations aren't stack slots.
    const REGISTERS: usize = Register::LOAD_BIAS.0 as usize + 1;

    /// `None` for a vector or other register whose value isn't followed.
    pub fn of(register: Register) -> Option<Self> {
        let index = usize::from(register.0);
        (index < Self::REGISTERS).then(|| Self::new(index))
    }
}

/// What a location holds.
#[derive(Clone, Copy, PartialEq)]
pub struct Held {
    pub value: Value,
    /// Whether only its low 32 bits count, as a signed number.
    pub is_narrow: bool,
}

/// What all locations hold at one point.
pub type State = IdVec<Location, Held>;

/// The values of one function.
pub struct Values {
    pub arena: Arena,
    /// The address of each stack slot, in the order of their locations.
    slots: Vec<Value>,
    /// As the caller left it.
    pub on_entry: State,
    /// Where the function returns to.
    pub return_address: Value,
    block_starts: IdVec<BlockId, State>,
    pub block_ends: IdVec<BlockId, State>,
    /// By the index of an instruction: what it changes.
    changes: Vec<Vec<(Location, Held)>>,
    /// By the index of an instruction: the address of its load or store.
    pub addresses: Vec<Option<Value>>,
}

impl Values {
    /// The state just before an instruction, unless that can't be reached.
    pub fn state_before(&self, graph: &Graph, at: usize) -> Option<State> {
        let block = graph.block_of(at)?;
        let mut state = self.block_starts[block].clone();
        for (location, held) in
            self.changes[graph.blocks[block].instructions.start..at].iter().flatten()
        {
            state[*location] = *held;
        }
        Some(state)
    }

    /// The first instruction of a block that has the same state before it as this one.
    pub fn first_with_state_of(&self, graph: &Graph, at: usize) -> usize {
        let start = graph.block_of(at).map_or(at, |block| graph.blocks[block].instructions.start);
        let unchanged = self.changes[start..at].iter().rev().take_while(|all| all.is_empty());
        at - unchanged.count()
    }

    /// The address of a location, if it is a stack slot.
    pub fn slot_address(&self, location: Location) -> Option<Value> {
        self.slots.get(location.index().checked_sub(Location::REGISTERS)?).copied()
    }

    /// Whether an address is that of a local variable or a spilled register.
    pub fn is_slot(&self, address: Value) -> bool {
        self.slots.contains(&address)
    }
}
