//! The results of the few instructions that compilers compute addresses and count iterations with.

use super::syntax::{MemoryOperand, Syntax, immediate, register};
use crate::instruction::{Assignment, Expression, Register, Sum};

/// An operand that is an immediate or a general register.
fn value(operand: &str) -> Option<Sum> {
    if operand.ends_with("zr") {
        return Some(Sum::constant(0));
    }
    immediate(operand).map(Sum::constant).or_else(|| general(operand).map(Sum::of))
}

fn general(operand: &str) -> Option<Register> {
    register(operand).filter(|register| !register.is_vector())
}

/// The value of operands such as `x2`, `#8, lsl #12` or `w2, sxtw #3`.
fn shifted(operands: &[&str]) -> Option<Sum> {
    let plain = value(operands.first()?)?;
    let Some(modifier) = operands.get(1) else { return Some(plain) };
    let (kind, count) = modifier.split_once(' ').unwrap_or((modifier, "#0"));
    let is_linear = matches!(kind, "lsl" | "sxtw" | "uxtw" | "sxtx" | "uxtx");
    Some(plain.times(1 << immediate(count).filter(|_| is_linear)?.clamp(0, 63)))
}

/// The first operand, plus `sign` times the rest, as in `x1, x2, lsl #3`.
fn sum(operands: &[&str], sign: i64) -> Option<Sum> {
    match operands {
        [] => None,
        [only] => value(only),
        [first, rest @ ..] => Some(value(first)?.plus(shifted(rest)?, sign)),
    }
}

/// The address that it loads from or stores to.
pub fn address(syntax: &Syntax) -> Option<Sum> {
    sum(&syntax.memory.as_ref()?.parts, 1)
}

/// How an indexed load or store moves its base register.
pub fn writeback(syntax: &Syntax) -> Option<Assignment> {
    let MemoryOperand { parts, indexing } = syntax.memory.as_ref()?;
    let moved = match indexing.strip_prefix(", ") {
        Some(step) => sum(&[parts[0], step], 1)?,
        None if *indexing == "!" => sum(parts, 1)?,
        None => return None,
    };
    Some(Assignment::sum(general(parts[0])?, moved))
}

/// `None` for any other instruction. Overflow is ignored, as the compiler may ignore it.
pub fn assignments(syntax: &Syntax) -> Option<Vec<Assignment>> {
    let operands = &syntax.operands[..];
    let words = [Register::MEMORY, Register::NEXT_MEMORY].into_iter().zip(operands);
    let flags = |sum: Sum| Assignment::sum(Register::FLAGS, sum);
    let narrowed = |mut sum: Sum| {
        if syntax.first().starts_with('w') {
            sum.constant = (sum.constant as i32).into();
        }
        sum
    };
    match syntax.mnemonic {
        "cmp" => Some(vec![flags(sum(operands, -1)?)]),
        "cmn" => Some(vec![flags(sum(operands, 1)?)]),
        "ldr" | "ldur" | "ldrsw" | "ldursw" | "ldp" | "ldpsw" if syntax.memory.is_some() => {
            words.map(|(word, to)| Some(Assignment::sum(general(to)?, Sum::of(word)))).collect()
        }
        "str" | "stur" | "stp" => {
            words.map(|(word, from)| Some(Assignment::sum(word, value(from)?))).collect()
        }
        "adds" | "subs" => {
            let result = sum(&operands[1..], if syntax.mnemonic == "adds" { 1 } else { -1 })?;
            Some(vec![Assignment::sum(general(operands[0])?, result.clone()), flags(result)])
        }
        _ => {
            let value = match result(syntax)? {
                Expression::Sum(sum) => Expression::Sum(narrowed(sum)),
                Expression::And(bits, mask) => Expression::And(bits, narrowed(mask)),
                other => other,
            };
            Some(vec![Assignment { register: general(operands[0])?, value }])
        }
    }
}

/// What it puts in its first operand.
fn result(syntax: &Syntax) -> Option<Expression> {
    let count = |operand: &str| immediate(operand).map(|count| count.clamp(0, 63) as u32);
    let product = |first: &str, second: &str, addend: Sum| {
        Some(Expression::Product { first: value(first)?, second: value(second)?, addend })
    };
    let sum = match (syntax.mnemonic, &syntax.operands[1..]) {
        ("add", sources) => sum(sources, 1)?,
        ("sub", sources) => sum(sources, -1)?,
        ("mov" | "movz" | "sxtw", sources) => shifted(sources)?,
        ("neg", sources) => shifted(sources)?.times(-1),
        // The last two widen an index of 32 bits while they scale it.
        ("lsl", [source, by]) | ("sbfiz" | "ubfiz", [source, by, "#0x20" | "#32"]) => {
            value(source)?.times(1 << count(by)?)
        }
        ("adr" | "adrp", _) => {
            Sum::of(Register::LOAD_BIAS).plus(Sum::constant(syntax.referenced_address()? as i64), 1)
        }
        ("lsr" | "asr", [source, by]) => {
            return Some(Expression::Shift(value(source)?, count(by)?));
        }
        ("and", [source, mask]) => return Some(Expression::And(value(source)?, value(mask)?)),
        ("mul" | "smull" | "umull", [a, b]) => return product(a, b, Sum::default()),
        ("madd" | "smaddl" | "umaddl", [a, b, addend]) => return product(a, b, value(addend)?),
        _ => return None,
    };
    Some(Expression::Sum(sum))
}
