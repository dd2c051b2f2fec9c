//! How the address of each load and store moves in its loop, as far as the code alone says.

use rustc_hash::FxHashSet;

use crate::flow::LoopId;
use crate::routine::{MOST_NESTED_OPERATIONS, Routine};
use crate::values::{AtomId, Origin, Value};

/// How the address of a load or a store changes from one iteration to the next.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Pattern {
    /// It is a local variable or a spilled register.
    Local,
    /// It stays the same.
    Fixed,
    /// It moves by a constant stride, though only a run may tell by how much.
    Constant,
    /// It depends on a loaded or computed index, which the core can work out ahead.
    Indexed,
    /// It depends on what an earlier iteration loaded, so the loads can't overlap.
    Chased,
}

impl Pattern {
    /// Its name in text and in JSON.
    pub fn name(self) -> &'static str {
        match self {
            Self::Local => "local",
            Self::Fixed => "fixed",
            Self::Constant => "constant",
            Self::Indexed => "indexed",
            Self::Chased => "chased",
        }
    }
}

impl Routine {
    /// Whether a value grows by the same amount in each iteration. One that is masked, as the index
    /// of a ring is, does so until it wraps.
    fn is_linear(&self, id: LoopId, value: Value, depth: u32) -> bool {
        self.values.arena.atoms_of(value).all(|atom| match self.values.arena.atoms[atom].origin {
            _ if self.is_counter_or_invariant(id, atom) => true,
            Origin::Product(a, b) | Origin::And(a, b) if depth != 0 => {
                self.is_invariant(id, a) && self.is_linear(id, b, depth - 1)
                    || self.is_invariant(id, b) && self.is_linear(id, a, depth - 1)
            }
            _ => false,
        })
    }

    /// How an instruction's address moves in its innermost loop. `None` if it has no address.
    pub fn pattern(&self, at: usize) -> Option<Pattern> {
        *self.patterns[at].get_or_init(|| self.find_pattern(at))
    }

    fn find_pattern(&self, at: usize) -> Option<Pattern> {
        let address = self.values.addresses[at]?;
        if self.values.is_slot(address) {
            return Some(Pattern::Local);
        }
        let Some(id) = self.graph.loop_of(at) else { return Some(Pattern::Fixed) };
        Some(if self.instructions[at].access.as_ref()?.is_gather {
            Pattern::Indexed
        } else if self.is_invariant(id, address) {
            Pattern::Fixed
        } else if self.is_linear(id, address, MOST_NESTED_OPERATIONS) {
            Pattern::Constant
        } else if self.is_chased(id, address) {
            Pattern::Chased
        } else {
            Pattern::Indexed
        })
    }

    /// Whether an address depends on a load of an earlier iteration whose own address was irregular.
    fn is_chased(&self, id: LoopId, address: Value) -> bool {
        let arena = &self.values.arena;
        let header = self.graph.loops[id].header;
        let mut seen = FxHashSet::default();
        let mut unvisited: Vec<(AtomId, bool)> =
            arena.atoms_of(address).map(|a| (a, false)).collect();
        while let Some((atom, mut is_earlier)) = unvisited.pop() {
            if !self.is_varying(id, atom) || !seen.insert((atom, is_earlier)) {
                continue;
            }
            let own = &arena.atoms[atom];
            match own.origin {
                Origin::Load(from) if is_earlier && !self.is_linear(id, from, 1) => return true,
                Origin::Merge(_) => is_earlier |= own.block == Some(header),
                _ => {}
            }
            let inputs = self.inputs_of(atom);
            unvisited
                .extend(inputs.iter().flat_map(|v| arena.atoms_of(*v)).map(|a| (a, is_earlier)));
        }
        false
    }

    /// The bytes that an instruction's address moves by in a turn of its loop, if the code says so.
    pub fn written_stride(&self, at: usize) -> Option<i64> {
        let forms = &self.values.arena.forms;
        let id = self.graph.loop_of(at)?;
        let address = self.values.addresses[at]?;
        let is_plain = |atom| self.is_counter_or_invariant(id, atom);
        let now = &forms[address];
        let next = &forms[*self.next_addresses.get(&at)?];
        let is_constant =
            now.terms == next.terms && self.values.arena.atoms_of(address).all(is_plain);
        is_constant.then(|| next.constant.wrapping_sub(now.constant))
    }

    /// How many turns after a store a load reads what it wrote, if the code shows that it does.
    /// 0 means that both have the same address.
    pub fn turns_between(&self, store: usize, load: usize) -> Option<u32> {
        /// A value that comes back later than this doesn't hold the loop up.
        const MOST_TURNS: i64 = 4;

        let forms = &self.values.arena.forms;
        let stored = self.values.addresses[store]?;
        let loaded = self.values.addresses[load]?;
        if stored == loaded {
            return Some(0);
        }
        if self.pattern(load) == Some(Pattern::Constant)
            && self.next_addresses.get(&load) == Some(&stored)
        {
            return Some(1);
        }
        let ahead = forms[stored].constant.wrapping_sub(forms[loaded].constant);
        let stride =
            self.written_stride(load).filter(|_| forms[stored].terms == forms[loaded].terms)?;
        let turns = ahead.checked_div(stride)?;
        (ahead % stride == 0 && (1..=MOST_TURNS).contains(&turns)).then_some(turns as u32)
    }
}
