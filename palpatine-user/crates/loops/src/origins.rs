//! Questions about where a loop's bounds and indexes come from.

use rustc_hash::FxHashSet;

use crate::flow::LoopId;
use crate::routine::{MOST_NESTED_OPERATIONS, Routine};
use crate::values::{AtomId, Origin, Value};

/// What a loop's bound says of the iterations in one turn of its machine code.
pub(crate) enum Granularity {
    /// The bound is the source's own, so no iterations are left for other code, and none were joined.
    Exact,
    /// It was rounded down to a multiple of this many iterations.
    Rounded(u32),
    /// It is a constant, or too involved to tell.
    Unknown,
}

impl Routine {
    /// The values that an atom is computed from. A merge's are what its block's predecessors leave.
    pub(crate) fn inputs_of(&self, atom: AtomId) -> Vec<Value> {
        let own = &self.values.arena.atoms[atom];
        match (&own.origin, own.block) {
            (Origin::Merge(location), Some(block)) => {
                let before = self.graph.blocks[block].predecessors.iter();
                before.map(|before| self.values.block_ends[*before][*location].value).collect()
            }
            (origin, _) => origin.inputs(),
        }
    }

    /// The atoms that some values are computed from, themselves included, as far as they are `followed`.
    pub(crate) fn ancestors(
        &self,
        values: impl IntoIterator<Item = Value>,
        followed: impl Fn(AtomId) -> bool,
    ) -> FxHashSet<AtomId> {
        let arena = &self.values.arena;
        let mut found = FxHashSet::default();
        let mut unvisited: Vec<Value> = values.into_iter().collect();
        while let Some(value) = unvisited.pop() {
            for atom in arena.atoms_of(value).filter(|atom| followed(*atom) && found.insert(*atom))
            {
                unvisited.extend(self.inputs_of(atom));
            }
        }
        found
    }

    /// Whether a loop can end in a way that no counter foretells, as a search does.
    pub fn may_break(&self, id: LoopId) -> bool {
        self.facts[id].may_break
    }

    /// Whether more than one counter can end a loop, as where each access checks its array's bounds.
    pub fn checks_bounds(&self, id: LoopId) -> bool {
        self.facts[id].exits.len() > 1
    }

    /// Whether the loop around a loop loads new bounds for each pass, as for the rows of a sparse matrix.
    pub(crate) fn has_loaded_bounds(&self, id: LoopId) -> bool {
        let Some(parent) = self.graph.loops[id].parent else { return false };
        let bounds = self.facts[id].exits.iter().map(|exit| exit.difference.first);
        let varying = self.ancestors(bounds, |atom| self.is_varying(parent, atom));
        varying.iter().any(|atom| matches!(self.values.arena.atoms[*atom].origin, Origin::Load(_)))
    }

    /// Whether an access's index only creeps on in some iterations and not in others, as the end of
    /// a list that is being filled does. The core fetches ahead of it as well as of any stream.
    pub fn is_cursor(&self, at: usize) -> bool {
        let Some(id) = self.graph.loop_of(at) else { return false };
        let varying = self.ancestors(self.values.addresses[at], |atom| self.is_varying(id, atom));
        varying.iter().all(|atom| matches!(self.values.arena.atoms[*atom].origin, Origin::Merge(_)))
    }

    pub(crate) fn granularity(&self, id: LoopId) -> Granularity {
        let arena = &self.values.arena;
        let [exit] = &self.facts[id].exits[..] else { return Granularity::Unknown };
        let atoms: Vec<AtomId> = arena.atoms_of(exit.difference.first).collect();
        let is_given =
            |atom: &AtomId| matches!(arena.atoms[*atom].origin, Origin::Entry | Origin::Load(_));
        match atoms[..] {
            [] => Granularity::Unknown,
            _ if atoms.iter().all(is_given) => Granularity::Exact,
            [only] => match self.rounding_of(only, MOST_NESTED_OPERATIONS) {
                Some(Rounding { multiple, .. }) if multiple > 1 => Granularity::Rounded(multiple),
                _ => Granularity::Unknown,
            },
            _ => Granularity::Unknown,
        }
    }

    /// Follows shifts and masks back to one count that the function was given or has loaded.
    fn rounding_of(&self, atom: AtomId, depth: u32) -> Option<Rounding> {
        let arena = &self.values.arena;
        let of_input = |input: Value| match arena.forms[input].terms[..] {
            [(inner, 1)] => self.rounding_of(inner, depth.checked_sub(1)?),
            _ => None,
        };
        match arena.atoms[atom].origin {
            Origin::Entry | Origin::Load(_) => Some(Rounding { unit: 1, multiple: 1 }),
            Origin::Shift(input, bits) => {
                let Rounding { unit, multiple } = of_input(input)?;
                let unit = unit.checked_mul(1u32.checked_shl(bits)?)?;
                Some(Rounding { unit, multiple: multiple.max(unit) })
            }
            Origin::And(input, mask) => {
                let Rounding { unit, multiple } = of_input(input)?;
                let lowest_bit = 1u32.checked_shl(arena.constant(mask)?.trailing_zeros())?;
                Some(Rounding { unit, multiple: multiple.max(unit.checked_mul(lowest_bit)?) })
            }
            _ => None,
        }
    }
}

/// How a value stands for a count of iterations.
struct Rounding {
    /// The iterations that it counts as one.
    unit: u32,
    /// The iterations that it was rounded down to a multiple of.
    multiple: u32,
}
