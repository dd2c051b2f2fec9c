//! A64 instructions. They are classified by their text, whose form is regular.

use yaxpeax_arch::{Decoder, U8Reader};
use yaxpeax_arm::armv8::a64::{InstDecoder, Operand};

use super::{Class, Instruction, Sum, Value};

const ARITHMETIC: [&str; 15] = [
    "fadd", "fsub", "fmul", "fdiv", "fsqrt", "fmadd", "fmsub", "fnm", "fmla", "fmls", "fmin",
    "fmax", "frecp", "frsqrt", "fabd",
];

pub fn decode(address: u64, bytes: &[u8]) -> Vec<Instruction> {
    let one = |(address, word): (u64, &[u8])| {
        let Ok(decoded) = InstDecoder::default().decode(&mut U8Reader::new(word)) else {
            let digits: String = word.iter().rev().map(|byte| format!("{byte:02x}")).collect();
            return Instruction::new(address, format!(".inst 0x{digits}"), Class::Other);
        };
        let relative = decoded.operands.iter().find_map(|operand| {
            if let Operand::PCOffset(offset) = operand { Some(*offset) } else { None }
        });
        describe(
            address,
            decoded.to_string(),
            relative.map(|offset| address.wrapping_add_signed(offset)),
        )
    };
    (0..).map(|at| address.wrapping_add(4 * at)).zip(bytes.chunks_exact(4)).map(one).collect()
}

fn general(operand: &str) -> Option<u8> {
    if operand == "sp" { Some(31) } else { operand.strip_prefix(['x', 'w'])?.parse().ok() }
}

fn immediate(operand: &str) -> Option<i64> {
    let text = operand.strip_prefix('#')?;
    let (digits, sign) = text.strip_prefix('-').map_or((text, 1), |rest| (rest, -1));
    Some(
        sign * digits
            .strip_prefix("0x")
            .map_or_else(|| digits.parse().ok(), |hex| i64::from_str_radix(hex, 16).ok())?,
    )
}

/// `x1`, `x1, #8` or `x1, x2, lsl #3`.
fn sum(operands: &[&str], sign: i64) -> Option<Sum> {
    let mut sum = Sum { terms: vec![(general(operands.first()?)?, 1)], constant: 0 };
    let factor = sign
        << operands
            .get(2)
            .and_then(|shift| immediate(shift.split(' ').nth(1)?))
            .unwrap_or(0)
            .clamp(0, 31);
    match operands.get(1).map(|operand| (general(operand), immediate(operand))) {
        Some((Some(register), _)) => sum.terms.push((register, factor)),
        Some((_, amount)) => sum.constant = amount?.wrapping_mul(factor),
        None => {}
    }
    Some(sum)
}

fn describe(address: u64, mut text: String, relative: Option<u64>) -> Instruction {
    if let Some((at, target)) = text.find('$').zip(relative) {
        text.replace_range(at.., &format!("{target:#x}"));
    }
    let (name, operands) = text.split_once(' ').unwrap_or((&text, ""));
    let (before, memory) = operands
        .split_once(", [")
        .map_or((operands, None), |(before, rest)| (before, rest.split_once(']')));
    let registers: Vec<&str> = before.split(", ").collect();
    let arrangement = registers[0]
        .split_once('.')
        .and_then(|(_, shape)| shape.trim_end_matches(char::is_alphabetic).parse().ok());
    let lanes = if ARITHMETIC.iter().any(|start| name.starts_with(start)) {
        arrangement.unwrap_or(1)
    } else {
        0
    };
    let is_jump =
        name == "b" || name.starts_with("b.") || ["cbz", "cbnz", "tbz", "tbnz"].contains(&name);
    let class = match name {
        "fdiv" | "fsqrt" | "sdiv" | "udiv" => Class::Division,
        _ if lanes != 0 => {
            if lanes == 1 {
                Class::ScalarFloat
            } else {
                Class::PackedFloat
            }
        }
        "yield" | "wfe" | "isb" => Class::Spin,
        "bl" | "blr" | "ret" => Class::Call,
        _ if is_jump || name == "br" => Class::Branch,
        _ if memory.is_some() => Class::Memory,
        _ => Class::Other,
    };

    let only_reads = class == Class::Branch
        || name.starts_with("st")
        || ["cmp", "cmn", "tst", "ccmp"].contains(&name);
    let value = match (name, &registers[1..]) {
        ("add" | "mov" | "sxtw", rest) => sum(rest, 1).map(Value::Sum),
        ("ldr", []) if memory.is_some() => Some(Value::Loaded),
        ("sub", rest) => sum(rest, -1).map(Value::Sum),
        ("mul" | "smull", [a, b]) => general(a).zip(general(b)).map(|(a, b)| Value::Product(a, b)),
        _ => None,
    };
    let mut writes: Vec<_> = general(registers[0])
        .filter(|_| !only_reads)
        .map(|register| (register, value.unwrap_or(Value::Unknown)))
        .into_iter()
        .collect();
    let access = memory.and_then(|(inside, after)| {
        let address = sum(&inside.split(", ").collect::<Vec<_>>(), 1)?;
        let base = inside.split(", ").next()?;
        let moved = after
            .strip_prefix(", ")
            .map_or((after == "!").then(|| address.clone()), |step| sum(&[base, step], 1));
        writes.extend(general(base).zip(moved.map(Value::Sum)));
        let bytes = match registers[0].chars().next() {
            Some('q' | '{') => 16,
            Some('x' | 'd') => 8,
            _ => 4,
        };
        Some((address, bytes * registers.len() as u32))
    });
    let falls_through = !["b", "br", "ret"].contains(&name);
    Instruction {
        lanes,
        target: relative.filter(|_| is_jump),
        falls_through,
        access,
        writes,
        ..Instruction::new(address, text.clone(), class)
    }
}
