//! Innermost loops, and how their addresses move from one turn to the next.

use std::ops::Range;

use rustc_hash::FxHashMap;

use super::{Instruction, Sum, Value};

/// How far something moves in a turn.
#[derive(Clone, Copy, PartialEq, Debug)]
pub enum Stride {
    Bytes(i64),
    /// By an amount that is fixed in the loop but only known when it runs, as a row's length is.
    Variable,
    /// To wherever a pointer that was just loaded leads.
    Indirect,
    Unknown,
}

impl Stride {
    fn plus(self, other: Self) -> Self {
        match (self, other) {
            (Self::Bytes(a), Self::Bytes(b)) => Self::Bytes(a.wrapping_add(b)),
            (Self::Unknown, _) | (_, Self::Unknown) => Self::Unknown,
            (Self::Indirect, _) | (_, Self::Indirect) => Self::Indirect,
            _ => Self::Variable,
        }
    }

    fn times(self, factor: i64) -> Self {
        match self {
            Self::Bytes(bytes) => Self::Bytes(bytes.wrapping_mul(factor)),
            // A loaded index may well be the next one.
            Self::Indirect if factor != 1 => Self::Unknown,
            _ => self,
        }
    }
}

const STILL: Stride = Stride::Bytes(0);

#[derive(Debug)]
pub struct Loop {
    /// Indexes of its instructions.
    pub body: Range<usize>,
    /// Of the first event.
    pub weight: f64,
    /// Whether another loop of the function is around it.
    pub is_nested: bool,
    /// Each access to memory: its instruction, its stride and its bytes.
    pub accesses: Vec<(usize, Stride, u32)>,
}

pub fn find(instructions: &[Instruction]) -> Vec<Loop> {
    let back_edge = |(end, instruction): (usize, &Instruction)| {
        let start = instructions[..=end]
            .binary_search_by_key(&instruction.target?, |other| other.address)
            .ok()?;
        // A jump back from code that was moved out of line passes over the function's end.
        instructions[start..end]
            .iter()
            .all(|inside| inside.falls_through || inside.target.is_some())
            .then_some(start..end + 1)
    };
    let mut bodies: Vec<Range<usize>> = Vec::new();
    for body in instructions.iter().enumerate().filter_map(back_edge) {
        match bodies.last_mut() {
            // A second jump to the same head is a `continue`.
            Some(last) if last.start == body.start => last.end = body.end,
            Some(last) if body.start < last.end => {}
            _ => bodies.push(body),
        }
    }
    let measure = |body: Range<usize>| Loop {
        weight: instructions[body.clone()].iter().map(Instruction::weight).sum(),
        is_nested: instructions[body.end..].iter().any(|later| {
            later.target.is_some_and(|target| {
                (instructions[0].address..=instructions[body.start].address).contains(&target)
            })
        }),
        accesses: accesses(instructions, body.clone()),
        body,
    };
    let mut loops: Vec<Loop> =
        bodies.into_iter().map(measure).filter(|found| found.weight != 0.0).collect();
    loops.sort_by(|a, b| b.weight.total_cmp(&a.weight));
    loops
}

fn accesses(instructions: &[Instruction], body: Range<usize>) -> Vec<(usize, Stride, u32)> {
    let writes = || instructions[body.clone()].iter().flat_map(|instruction| &instruction.writes);
    let is_fixed = |register: u8| writes().all(|write| write.0 != register);
    // A register that the loop only adds to moves by the sum of what is added.
    let mut strides: FxHashMap<u8, Stride> = FxHashMap::default();
    for (register, value) in writes() {
        let step = match value {
            Value::Sum(Sum { terms, constant }) if terms.contains(&(*register, 1)) => {
                match terms[..] {
                    [_] => Stride::Bytes(*constant),
                    [(a, _), (b, _)] if is_fixed(a) || is_fixed(b) => Stride::Variable,
                    _ => Stride::Unknown,
                }
            }
            _ => Stride::Unknown,
        };
        let stride = strides.entry(*register).or_insert(STILL);
        *stride = stride.plus(step);
    }
    let counters: Vec<u8> = strides
        .iter()
        .filter(|(_, stride)| **stride != Stride::Unknown)
        .map(|(register, _)| *register)
        .collect();

    // The others follow from those, in the order that they are computed.
    let mut found = Vec::new();
    for at in body {
        let of = |register: &u8| strides.get(register).copied().unwrap_or(STILL);
        let of_sum = |sum: &Sum| {
            sum.terms
                .iter()
                .fold(STILL, |total, (register, factor)| total.plus(of(register).times(*factor)))
        };
        found.extend(
            instructions[at].access.iter().map(|(address, bytes)| (at, of_sum(address), *bytes)),
        );
        let derived =
            instructions[at].writes.iter().filter(|write| !counters.contains(&write.0)).map(
                |(register, value)| {
                    let stride = match value {
                        Value::Sum(sum) => of_sum(sum),
                        Value::Product(a, b) => match [of(a), of(b)] {
                            [STILL, STILL] => STILL,
                            [STILL, moving] | [moving, STILL] => moving.plus(Stride::Variable),
                            _ => Stride::Unknown,
                        },
                        Value::Loaded => match found.last() {
                            Some((_, STILL, _)) => STILL,
                            Some((_, _, 8)) => Stride::Indirect,
                            _ => Stride::Unknown,
                        },
                        Value::Unknown => Stride::Unknown,
                    };
                    (*register, stride)
                },
            );
        let derived: Vec<_> = derived.collect();
        strides.extend(derived);
    }
    found
}
