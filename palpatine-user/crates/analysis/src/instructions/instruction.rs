//! A decoded instruction of any architecture, with just enough of its meaning to follow addresses.

use palpatine_profile::SourceId;

use crate::table::Costs;

/// What kind of work an instruction does. One that fits several classes has the most telling one:
/// a multiplication that also loads is floating point.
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

/// A general register by its number. A part of one, such as `eax` or `w0`, stands for the whole.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) struct Register(pub u8);

/// A register times a factor.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct Term {
    pub register: Register,
    pub factor: i64,
}

/// A sum of terms and a constant. Addresses have this form, and so do the steps of loop counters.
#[derive(Clone, Debug)]
pub(super) struct Sum {
    pub terms: Vec<Term>,
    pub constant: i64,
}

impl Sum {
    /// The value of `register` times `factor`.
    pub fn scaled(register: Register, factor: i64) -> Self {
        Self { terms: vec![Term { register, factor }], constant: 0 }
    }

    /// The value of `register`.
    pub fn of(register: Register) -> Self {
        Self::scaled(register, 1)
    }

    pub fn plus_term(mut self, register: Register, factor: i64) -> Self {
        self.terms.push(Term { register, factor });
        self
    }

    pub fn plus_constant(mut self, constant: i64) -> Self {
        self.constant = self.constant.wrapping_add(constant);
        self
    }
}

/// What a register is set to.
#[derive(Clone, Debug)]
pub(super) enum Value {
    /// A sum of registers as they were before the instruction.
    Sum(Sum),
    /// The product of two registers, such as an index and a row's length.
    Product(Register, Register),
    /// Whatever the instruction loads.
    Loaded,
    /// Anything else, which ends the tracking of that register.
    Unknown,
}

/// A change of a general register.
#[derive(Clone, Debug)]
pub(super) struct Assignment {
    pub register: Register,
    pub value: Value,
}

/// A load or a store.
#[derive(Clone, Debug)]
pub(super) struct Access {
    pub address: Sum,
    pub bytes: u32,
}

/// One machine instruction, with its place in the source and its samples.
#[derive(Clone, Debug)]
pub struct Instruction {
    /// In the binary's own address space, as objdump shows it.
    pub address: u64,
    /// Its disassembly.
    pub text: String,
    /// What kind of work it does.
    pub class: Class,
    /// The file that it was compiled from, or `None` without debug information.
    pub source: Option<SourceId>,
    /// The line in that file. It counts from 1, and is 0 if it is unknown.
    pub line: u32,
    /// The samples that point at it. Most of them were caused by the instruction before.
    pub self_cost: Costs,
    /// How many floating-point values it computes at once, which is 0 if it computes none.
    pub(super) lanes: u32,
    /// Where it may jump to, if it is a direct jump.
    pub(super) target: Option<u64>,
    /// Whether the next instruction can run right after it.
    pub(super) falls_through: bool,
    pub(super) access: Option<Access>,
    pub(super) assignments: Vec<Assignment>,
}

impl Instruction {
    /// An instruction that has no effect on control flow, memory or registers, and no samples yet.
    pub(super) fn new(address: u64, text: String, class: Class) -> Self {
        Self {
            address,
            text,
            class,
            source: None,
            line: 0,
            self_cost: Costs::default(),
            lanes: 0,
            target: None,
            falls_through: true,
            access: None,
            assignments: Vec::new(),
        }
    }

    /// The weight of the first event's samples that point at it.
    pub fn weight(&self) -> f64 {
        self.self_cost.first().map_or(0.0, |cost| cost.weight as f64)
    }
}
