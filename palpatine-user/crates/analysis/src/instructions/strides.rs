//! How a loop's addresses move from one iteration to the next, worked out from its code alone.

use std::ops::Range;

use rustc_hash::FxHashMap;

use super::instruction::{Assignment, Instruction, Register, Sum, Term, Value};

/// A loaded value of this size may be a pointer.
const POINTER_BYTES: u32 = 8;

/// How far a register or an address moves in one iteration.
#[derive(Clone, Copy, PartialEq, Debug)]
pub(crate) enum Stride {
    /// By an amount that is written in the code.
    Bytes(i64),
    /// By an amount that is fixed in the loop but only known when it runs, as a row's length is.
    Variable,
    /// To wherever a pointer that was just loaded leads.
    Indirect,
    /// In a way that the code doesn't show. No finding is made of it.
    Unknown,
}

impl Stride {
    /// The stride of what doesn't change in the loop.
    pub const INVARIANT: Self = Self::Bytes(0);

    /// The stride of a sum of two values. The less predictable one decides its kind.
    fn plus(self, other: Self) -> Self {
        match (self, other) {
            (Self::Bytes(a), Self::Bytes(b)) => Self::Bytes(a.wrapping_add(b)),
            (Self::Unknown, _) | (_, Self::Unknown) => Self::Unknown,
            (Self::Indirect, _) | (_, Self::Indirect) => Self::Indirect,
            _ => Self::Variable,
        }
    }

    /// The stride of a value times a constant.
    fn times(self, factor: i64) -> Self {
        match self {
            Self::Bytes(bytes) => Self::Bytes(bytes.wrapping_mul(factor)),
            // A loaded value that is scaled is an index, and that may well be the next one.
            Self::Indirect if factor != 1 => Self::Unknown,
            _ => self,
        }
    }
}

/// A load or a store in a loop.
#[derive(Clone, Copy, Debug)]
pub(crate) struct StridedAccess {
    /// The index of its instruction in the function.
    pub at: usize,
    pub stride: Stride,
    /// How much it loads or stores.
    pub bytes: u32,
}

/// The loads and stores in a loop's `body`. Branches inside it are ignored, as if every instruction
/// ran in every iteration.
pub(super) fn accesses(instructions: &[Instruction], body: Range<usize>) -> Vec<StridedAccess> {
    let mut strides = RegisterStrides::of_induction_variables(&instructions[body.clone()]);
    let induction_variables = strides.known_registers();

    // The other registers follow from the induction variables, in the order in which they are set.
    let mut accesses: Vec<StridedAccess> = Vec::new();
    for at in body {
        let instruction = &instructions[at];
        if let Some(access) = &instruction.access {
            let stride = strides.of_sum(&access.address);
            accesses.push(StridedAccess { at, stride, bytes: access.bytes });
        }
        // All of an instruction's assignments read the registers as they were before it.
        let derived: Vec<(Register, Stride)> = (instruction.assignments.iter())
            .filter(|assignment| !induction_variables.contains(&assignment.register))
            .map(|a| (a.register, strides.of_value(&a.value, accesses.last())))
            .collect();
        strides.strides.extend(derived);
    }
    accesses
}

/// The stride of each register that a loop sets. All others are invariant.
struct RegisterStrides {
    strides: FxHashMap<Register, Stride>,
}

impl RegisterStrides {
    /// An induction variable is a register that the loop only adds to, and it moves by the sum of
    /// what is added. Every other register that the loop sets starts out as unknown.
    fn of_induction_variables(body: &[Instruction]) -> Self {
        let assignments = || body.iter().flat_map(|instruction| &instruction.assignments);
        let is_invariant = |term: Term| assignments().all(|a| a.register != term.register);
        let mut strides = FxHashMap::default();
        for Assignment { register, value } in assignments() {
            let itself = Term { register: *register, factor: 1 };
            let step = match value {
                Value::Sum(sum) if sum.terms.contains(&itself) => match sum.terms[..] {
                    [_] => Stride::Bytes(sum.constant),
                    [a, b] if is_invariant(a) || is_invariant(b) => Stride::Variable,
                    _ => Stride::Unknown,
                },
                _ => Stride::Unknown,
            };
            let stride = strides.entry(*register).or_insert(Stride::INVARIANT);
            *stride = stride.plus(step);
        }
        Self { strides }
    }

    /// The registers that the loop sets, and whose strides are known.
    fn known_registers(&self) -> Vec<Register> {
        let known = self.strides.iter().filter(|(_, stride)| **stride != Stride::Unknown);
        known.map(|(register, _)| *register).collect()
    }

    fn of_register(&self, register: Register) -> Stride {
        self.strides.get(&register).copied().unwrap_or(Stride::INVARIANT)
    }

    fn of_sum(&self, sum: &Sum) -> Stride {
        let terms = sum.terms.iter().map(|term| self.of_register(term.register).times(term.factor));
        terms.fold(Stride::INVARIANT, Stride::plus)
    }

    /// `last_access` is where a [`Value::Loaded`] comes from.
    fn of_value(&self, value: &Value, last_access: Option<&StridedAccess>) -> Stride {
        match value {
            Value::Sum(sum) => self.of_sum(sum),
            Value::Product(a, b) => match (self.of_register(*a), self.of_register(*b)) {
                (Stride::INVARIANT, Stride::INVARIANT) => Stride::INVARIANT,
                // The invariant factor is only known when the loop runs.
                (Stride::INVARIANT, moving) | (moving, Stride::INVARIANT) => {
                    moving.plus(Stride::Variable)
                }
                _ => Stride::Unknown,
            },
            Value::Loaded => match last_access {
                Some(load) if load.stride == Stride::INVARIANT => Stride::INVARIANT,
                Some(load) if load.bytes == POINTER_BYTES => Stride::Indirect,
                _ => Stride::Unknown,
            },
            Value::Unknown => Stride::Unknown,
        }
    }
}
