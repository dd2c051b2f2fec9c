//! Finds out how to compute a value from what the registers and the stack hold at one instruction.
//!
//! Each location gives one linear equation in the atoms. Gaussian elimination then writes a wanted
//! value in terms of the locations. That recovers, say, a counter from a pointer that moves with it,
//! or an address whose register has been stepped on since.

use rustc_hash::FxHashMap;

use super::arena::{Arena, AtomId, Form, Origin, Value};
use super::{Location, State};

/// Where a term of a [`Recipe`] is taken from.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Ingredient {
    Location {
        location: Location,
        is_narrow: bool,
    },
    /// An atom that no location holds, but that can be computed again from its inputs.
    Atom(AtomId),
}

/// `value = (terms + constant) / divisor`.
#[derive(Clone, Debug)]
pub struct Recipe {
    terms: Vec<(Ingredient, i64)>,
    constant: i64,
    divisor: i64,
}

/// What a recipe is evaluated with.
pub trait Reader {
    /// A location's bits, if the snapshot has them.
    fn location(&self, location: Location) -> Option<u64>;
    fn atom(&self, atom: AtomId) -> Option<i64>;
}

impl Recipe {
    /// `None` if an ingredient is missing, or the result is no whole number.
    pub fn evaluate(&self, reader: &impl Reader) -> Option<i64> {
        let mut sum = self.constant;
        for &(ingredient, factor) in &self.terms {
            let amount = match ingredient {
                Ingredient::Location { location, is_narrow: true } => {
                    (reader.location(location)? as i32).into()
                }
                Ingredient::Location { location, .. } => reader.location(location)? as i64,
                Ingredient::Atom(atom) => reader.atom(atom)?,
            };
            sum = sum.wrapping_add(amount.wrapping_mul(factor));
        }
        (sum.checked_rem(self.divisor)? == 0).then(|| sum / self.divisor)
    }
}

/// `scale * wanted = form + terms`, where what is wanted is 0 for an equation of the solver.
#[derive(Clone)]
struct Equation {
    scale: i64,
    form: Form,
    terms: Vec<(Ingredient, i64)>,
}

impl Equation {
    /// Removes the newest atom of this equation by means of one that has the same newest atom.
    fn eliminate(&mut self, known: &Self) -> Option<()> {
        let own = self.form.terms.last()?.1;
        let pivot = known.form.terms.last()?.1;
        if own.checked_rem(pivot)? != 0 {
            // A large factor is a hash's, and would only overflow.
            let by = i64::from(i16::try_from(pivot).ok()?);
            self.scale = self.scale.checked_mul(by)?;
            let unscaled = std::mem::take(&mut self.form);
            self.form.add(&unscaled, by);
            for (_, factor) in &mut self.terms {
                *factor = factor.checked_mul(by)?;
            }
        }
        let multiple = self.form.terms.last()?.1.checked_div(pivot)?.checked_neg()?;
        self.form.add(&known.form, multiple);
        for &(ingredient, factor) in &known.terms {
            let added = factor.wrapping_mul(multiple);
            match self.terms.iter_mut().find(|(own, _)| *own == ingredient) {
                Some((_, own)) => *own = own.wrapping_add(added),
                None => self.terms.push((ingredient, added)),
            }
        }
        self.terms.retain(|(_, factor)| *factor != 0);
        Some(())
    }
}

/// The equations of one point in the code, each under its newest atom.
pub struct Solver {
    equations: FxHashMap<AtomId, Equation>,
}

impl Solver {
    /// Uses the `readable` locations. Where several would do, it prefers the earlier.
    pub fn new(arena: &Arena, state: &State, readable: impl Iterator<Item = Location>) -> Self {
        let mut solver = Self { equations: FxHashMap::default() };
        for location in readable {
            let held = state[location];
            let terms = vec![(Ingredient::Location { location, is_narrow: held.is_narrow }, -1)];
            solver.add(Equation { scale: 1, form: arena.forms[held.value].clone(), terms });
        }
        solver
    }

    /// Keeps an equation, unless it follows from the known ones or can't be reduced by them.
    fn add(&mut self, mut equation: Equation) {
        while let Some(&(newest, _)) = equation.form.terms.last() {
            let Some(known) = self.equations.get(&newest) else {
                self.equations.insert(newest, equation);
                return;
            };
            if equation.eliminate(known).is_none() {
                return;
            }
        }
    }

    /// `None` if the locations don't determine the value.
    pub fn recipe(&self, arena: &Arena, wanted: Value) -> Option<Recipe> {
        let mut equation =
            Equation { scale: 1, form: arena.forms[wanted].clone(), terms: Vec::new() };
        while let Some(&(newest, factor)) = equation.form.terms.last() {
            match (self.equations.get(&newest), &arena.atoms[newest].origin) {
                (Some(known), _) => equation.eliminate(known)?,
                (None, Origin::Product(..) | Origin::And(..) | Origin::Shift(..)) => {
                    equation.form.terms.pop();
                    equation.terms.push((Ingredient::Atom(newest), factor));
                }
                (None, _) => return None,
            }
        }
        Some(Recipe {
            terms: equation.terms,
            constant: equation.form.constant,
            divisor: equation.scale,
        })
    }
}
