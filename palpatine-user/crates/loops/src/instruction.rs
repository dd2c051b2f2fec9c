//! A decoded instruction of any architecture, with enough of its meaning to follow addresses and
//! dependencies.

/// What kind of work an instruction does, as `annotate` shows it. One that fits several classes has
/// the most telling one: a multiplication that also loads is floating point.
#[derive(Clone, Copy, PartialEq, Eq, Debug, PartialOrd, Ord)]
pub enum Class {
    /// Floating-point arithmetic on one value.
    ScalarFloat,
    /// Floating-point arithmetic on a vector.
    PackedFloat,
    /// A division or a square root, of any type and width.
    Division,
    /// Any instruction of the x87 unit.
    X87,
    /// A load or a store.
    Memory,
    /// A jump, with or without a condition.
    Branch,
    /// A call or a return.
    Call,
    /// A hint that the thread is waiting, such as `pause`.
    Spin,
    /// Integer arithmetic, moves between registers, and whatever can't be decoded.
    Other,
}

impl Class {
    /// Its name in text and in JSON.
    pub fn name(self) -> &'static str {
        match self {
            Self::ScalarFloat => "scalar FP",
            Self::PackedFloat => "packed FP",
            Self::Division => "division",
            Self::X87 => "x87",
            Self::Memory => "memory",
            Self::Branch => "branch",
            Self::Call => "call",
            Self::Spin => "spin",
            Self::Other => "other",
        }
    }
}

/// What an instruction computes, apart from its load or store. Operations of one kind take about
/// the same time.
#[derive(Clone, Copy, PartialEq, Eq, Debug)]
pub enum Operation {
    /// A copy, or nothing at all.
    Move,
    /// Simple arithmetic, logic or a jump.
    Integer,
    IntegerMultiply,
    IntegerDivide,
    /// An addition or a subtraction.
    FloatAdd,
    FloatMultiply,
    /// A fused multiplication and addition.
    MultiplyAdd,
    /// A minimum or a maximum.
    FloatExtreme,
    FloatDivide,
    SquareRoot,
    /// A conversion, a rounding, a comparison or an estimate of a reciprocal.
    FloatOther,
    /// Integer arithmetic or logic in a vector register.
    VectorInteger,
    /// A rearrangement of a vector's lanes.
    Shuffle,
    /// A hint that the thread is waiting.
    Pause,
    /// Any instruction of the x87 unit.
    X87,
    /// Its effects or its time aren't known, so its loop can't be modelled.
    Unknown,
}

impl Operation {
    /// Whether it is floating-point arithmetic.
    pub fn is_float(self) -> bool {
        self.flops() != 0 || self == Self::FloatExtreme
    }

    /// Whether it needs the divider.
    pub fn is_division(self) -> bool {
        matches!(self, Self::FloatDivide | Self::SquareRoot | Self::IntegerDivide)
    }

    /// The floating-point operations in each lane, as FLOP rates count them.
    fn flops(self) -> u32 {
        match self {
            Self::MultiplyAdd => 2,
            Self::FloatAdd | Self::FloatMultiply | Self::FloatDivide | Self::SquareRoot => 1,
            _ => 0,
        }
    }
}

/// A register by its number. A part of one, such as `eax` or `w0`, stands for the whole.
///
/// General registers have their DWARF numbers, which are their places in a snapshot.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Register(pub u8);

impl Register {
    /// How many numbers general registers take.
    pub const GENERAL: u8 = 32;
    /// The condition flags. Their value is the difference that was last compared with zero.
    pub const FLAGS: Self = Self(32);
    /// How far the binary was loaded from its own addresses. Relative addresses count from it.
    pub const LOAD_BIAS: Self = Self(33);
    /// Stands for the word that the instruction loads or stores.
    pub const MEMORY: Self = Self(34);
    /// Stands for the second word of a load or a store of a pair.
    pub const NEXT_MEMORY: Self = Self(35);
    /// How many numbers there are.
    pub const COUNT: usize = 128;

    pub fn vector(number: u8) -> Self {
        Self(64 + number % 32)
    }

    pub fn mask(number: u8) -> Self {
        Self(96 + number % 32)
    }

    pub fn is_vector(self) -> bool {
        (64..96).contains(&self.0)
    }
}

/// Some registers.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct RegisterSet(u128);

impl RegisterSet {
    pub fn insert(&mut self, register: Register) {
        self.0 |= 1 << register.0;
    }

    pub fn contains(self, register: Register) -> bool {
        self.0 >> register.0 & 1 != 0
    }

    pub fn iter(self) -> impl Iterator<Item = Register> {
        let mut rest = self.0;
        std::iter::from_fn(move || {
            let lowest = (rest != 0).then(|| Register(rest.trailing_zeros() as u8))?;
            rest &= rest - 1;
            Some(lowest)
        })
    }
}

impl FromIterator<Register> for RegisterSet {
    fn from_iter<I: IntoIterator<Item = Register>>(registers: I) -> Self {
        Self(registers.into_iter().fold(0, |bits, register| bits | 1 << register.0))
    }
}

/// Registers times factors, plus a constant. Addresses have this form, and so do the steps of
/// loop counters.
#[derive(Clone, Debug, Default)]
pub struct Sum {
    pub terms: Vec<(Register, i64)>,
    pub constant: i64,
}

impl Sum {
    pub fn constant(constant: i64) -> Self {
        Self { terms: Vec::new(), constant }
    }

    /// The value of `register`.
    pub fn of(register: Register) -> Self {
        Self { terms: vec![(register, 1)], constant: 0 }
    }

    /// This sum plus `factor` times another.
    pub fn plus(mut self, other: Self, factor: i64) -> Self {
        let scaled = |(register, own): (Register, i64)| (register, own.wrapping_mul(factor));
        self.terms.extend(other.terms.into_iter().map(scaled));
        self.constant = self.constant.wrapping_add(other.constant.wrapping_mul(factor));
        self
    }

    pub fn times(self, factor: i64) -> Self {
        Self::default().plus(self, factor)
    }
}

/// What a register is set to, in terms of the registers as they were before the instruction.
#[derive(Clone, Debug)]
pub enum Expression {
    Sum(Sum),
    /// `first * second + addend`, as with an index and a row's length.
    Product {
        first: Sum,
        second: Sum,
        addend: Sum,
    },
    /// The bits that both have.
    And(Sum, Sum),
    /// A shift to the right, of a value that is taken not to be negative.
    Shift(Sum, u32),
}

/// A change of a general register, of the flags or of [`Register::MEMORY`].
#[derive(Clone, Debug)]
pub struct Assignment {
    pub register: Register,
    pub value: Expression,
}

impl Assignment {
    pub fn sum(register: Register, sum: Sum) -> Self {
        Self { register, value: Expression::Sum(sum) }
    }
}

/// A load, a store or both.
#[derive(Clone, Debug, Default)]
pub struct Access {
    /// For a gather or a scatter, it is only the base.
    pub address: Sum,
    pub bytes: u32,
    pub loads: bool,
    pub stores: bool,
    /// Whether no other core can come between its load and its store.
    pub is_atomic: bool,
    /// Whether each lane has an index of its own.
    pub is_gather: bool,
    /// The size of each index of a gather or a scatter.
    pub index_bytes: u32,
}

/// When a branch is taken, by the difference that it tests.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Condition {
    Equal,
    NotEqual,
    /// Less or greater.
    Strict,
    /// Less or equal, or greater or equal.
    Inclusive,
    Other,
}

impl Condition {
    /// When the branch is not taken.
    pub fn negated(self) -> Self {
        match self {
            Self::Equal => Self::NotEqual,
            Self::NotEqual => Self::Equal,
            Self::Strict => Self::Inclusive,
            Self::Inclusive => Self::Strict,
            Self::Other => Self::Other,
        }
    }
}

/// Which instruction runs after this one.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Flow {
    Next,
    /// The next one, once the callee has returned.
    Call,
    Jump {
        target: u64,
    },
    Branch {
        target: u64,
        condition: Condition,
        tested: Register,
    },
    /// One whose address is computed, as in a `switch`.
    Indirect,
    /// None in this function.
    Return,
}

/// One machine instruction.
#[derive(Clone, Debug)]
pub struct Instruction {
    /// In the binary's own address space, as objdump shows it.
    pub address: u64,
    pub operation: Operation,
    pub flow: Flow,
    pub access: Option<Access>,
    /// How many values it computes at once.
    pub lanes: u32,
    /// The size of the value in each lane, or 0 if the instruction doesn't say.
    pub element_bytes: u32,
    /// The registers that it computes with, without those that only make up its address.
    pub reads: RegisterSet,
    pub writes: RegisterSet,
    /// The register that a [`Operation::MultiplyAdd`] adds to the product.
    pub addend: Option<Register>,
    /// What a division divides by, which may be [`Register::MEMORY`].
    pub divisor: Option<Register>,
    /// The writes whose values are known. Any other register in `writes` gets an unknown value.
    pub assignments: Vec<Assignment>,
    /// Whether its integers have 32 bits.
    pub is_narrow: bool,
    /// Whether it is in the encoding of SSE, which code for CPUs with AVX doesn't use.
    pub is_legacy_vector: bool,
}

impl Instruction {
    /// Whether it does nothing, as those that align a block do.
    pub fn is_padding(&self) -> bool {
        self.flow == Flow::Next
            && self.operation == Operation::Move
            && self.writes.iter().count() == 0
            && self.access.is_none()
    }

    /// An instruction that has no effect on control flow, memory or registers.
    pub fn new(address: u64, operation: Operation) -> Self {
        Self {
            address,
            operation,
            flow: Flow::Next,
            access: None,
            lanes: 1,
            element_bytes: 0,
            reads: RegisterSet::default(),
            writes: RegisterSet::default(),
            addend: None,
            divisor: None,
            assignments: Vec::new(),
            is_narrow: false,
            is_legacy_vector: false,
        }
    }

    /// The first class that fits.
    pub fn class(&self) -> Class {
        match (self.operation, self.flow) {
            (Operation::X87, _) => Class::X87,
            (Operation::Pause, _) => Class::Spin,
            (operation, _) if operation.is_division() => Class::Division,
            (operation, _) if operation.is_float() && self.lanes == 1 => Class::ScalarFloat,
            (operation, _) if operation.is_float() => Class::PackedFloat,
            (_, Flow::Call | Flow::Return) => Class::Call,
            (_, Flow::Jump { .. } | Flow::Branch { .. } | Flow::Indirect) => Class::Branch,
            _ if self.access.is_some() => Class::Memory,
            _ => Class::Other,
        }
    }

    /// The floating-point operations that it does.
    pub fn flops(&self) -> u32 {
        self.operation.flops() * self.lanes
    }

    /// Where it may jump to, if it is a direct jump.
    pub fn target(&self) -> Option<u64> {
        match self.flow {
            Flow::Jump { target } | Flow::Branch { target, .. } => Some(target),
            _ => None,
        }
    }

    /// Whether the next instruction can run right after it.
    pub fn falls_through(&self) -> bool {
        matches!(self.flow, Flow::Next | Flow::Call | Flow::Branch { .. })
    }

    pub fn loads(&self) -> bool {
        self.access.as_ref().is_some_and(|access| access.loads)
    }

    pub fn stores(&self) -> bool {
        self.access.as_ref().is_some_and(|access| access.stores)
    }
}
