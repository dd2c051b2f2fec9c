//! Sums of atoms. Each distinct sum is kept once, so equal sums have equal ids.

use palpatine_profile::{IdVec, ids};
use rustc_hash::FxHashMap;

use super::Location;
use crate::flow::BlockId;

ids! {
    /// A value that is no sum of others. An atom comes after those that it is computed from.
    AtomId,
    /// A [`Form`].
    Value,
}

/// Where an atom comes from.
#[derive(Clone, Debug, PartialEq)]
pub enum Origin {
    /// The caller left it.
    Entry,
    /// The paths into its block bring different values of this location.
    Merge(Location),
    /// It was loaded from this address.
    Load(Value),
    Product(Value, Value),
    And(Value, Value),
    Shift(Value, u32),
    /// The flags chose it from these values, or it was made from the flags.
    Choice(Vec<Value>),
    /// It was computed from these values alone, in some other way.
    Computed(Vec<Value>),
    /// It comes from a call or a vector register.
    Unknown,
}

impl Origin {
    /// The values that it is computed from. A merge's are at the ends of other blocks.
    pub fn inputs(&self) -> Vec<Value> {
        match self {
            Self::Entry | Self::Merge(_) | Self::Unknown => Vec::new(),
            Self::Load(input) | Self::Shift(input, _) => vec![*input],
            Self::Product(first, second) | Self::And(first, second) => vec![*first, *second],
            Self::Choice(inputs) | Self::Computed(inputs) => inputs.clone(),
        }
    }
}

pub struct Atom {
    pub origin: Origin,
    /// The block that makes it, or `None` if it was there before the function began.
    pub block: Option<BlockId>,
    /// The sum of just this atom.
    pub value: Value,
}

/// Atoms times factors, plus a constant. Arithmetic wraps, as the machine's does.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Form {
    /// In the order of the atoms. No factor is 0.
    pub terms: Vec<(AtomId, i64)>,
    pub constant: i64,
}

impl Form {
    /// Adds `factor` times another form.
    pub fn add(&mut self, other: &Self, factor: i64) {
        for (atom, own) in &other.terms {
            self.add_term(*atom, own.wrapping_mul(factor));
        }
        self.constant = self.constant.wrapping_add(other.constant.wrapping_mul(factor));
    }

    pub fn add_term(&mut self, atom: AtomId, factor: i64) {
        match self.terms.binary_search_by_key(&atom, |(known, _)| *known) {
            Ok(at) => {
                self.terms[at].1 = self.terms[at].1.wrapping_add(factor);
                if self.terms[at].1 == 0 {
                    self.terms.remove(at);
                }
            }
            Err(at) if factor != 0 => self.terms.insert(at, (atom, factor)),
            Err(_) => {}
        }
    }
}

#[derive(Default)]
pub struct Arena {
    pub atoms: IdVec<AtomId, Atom>,
    pub forms: IdVec<Value, Form>,
    /// All forms but those of a single atom, which are most and need no search.
    known: FxHashMap<Form, Value>,
}

impl Arena {
    /// The value of a new atom.
    pub fn atom(&mut self, origin: Origin, block: Option<BlockId>) -> Value {
        let value = self.forms.push(Form { terms: vec![(self.atoms.next_id(), 1)], constant: 0 });
        self.atoms.push(Atom { origin, block, value });
        value
    }

    pub fn intern(&mut self, form: Form) -> Value {
        if let (&[(atom, 1)], 0) = (&form.terms[..], form.constant) {
            return self.atoms[atom].value;
        }
        *self.known.entry(form).or_insert_with_key(|form| self.forms.push(form.clone()))
    }

    /// `first` plus `factor` times `second`.
    pub fn sum(&mut self, first: Value, second: Value, factor: i64) -> Value {
        let mut form = self.forms[first].clone();
        form.add(&self.forms[second], factor);
        self.intern(form)
    }

    pub fn offset(&mut self, value: Value, by: i64) -> Value {
        let mut form = self.forms[value].clone();
        form.constant = form.constant.wrapping_add(by);
        self.intern(form)
    }

    /// The number that a value is, if it has no atoms.
    pub fn constant(&self, value: Value) -> Option<i64> {
        let form = &self.forms[value];
        form.terms.is_empty().then_some(form.constant)
    }

    pub fn atoms_of(&self, value: Value) -> impl Iterator<Item = AtomId> {
        self.forms[value].terms.iter().map(|(atom, _)| *atom)
    }

    /// A value with each atom replaced by what `replacement` gives for it, if anything.
    pub fn substitute(
        &mut self,
        value: Value,
        replacement: impl Fn(AtomId) -> Option<Value>,
    ) -> Value {
        let old = &self.forms[value];
        let mut new = Form { terms: Vec::new(), constant: old.constant };
        for &(atom, factor) in &old.terms {
            match replacement(atom) {
                Some(other) => new.add(&self.forms[other], factor),
                None => new.add_term(atom, factor),
            }
        }
        self.intern(new)
    }
}
