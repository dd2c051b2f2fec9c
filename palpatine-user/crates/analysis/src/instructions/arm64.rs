//! A64 instructions. They are understood by their text, whose form is regular.

use yaxpeax_arch::{Decoder, U8Reader};
use yaxpeax_arm::armv8::a64::{InstDecoder, Operand};

use super::instruction::{Access, Assignment, Class, Instruction, Register, Sum, Value};
use crate::names::starts_with_any;

const INSTRUCTION_BYTES: usize = 4;
/// How the mnemonics of floating-point arithmetic start.
const ARITHMETIC: &[&str] = &[
    "fadd", "fsub", "fmul", "fdiv", "fsqrt", "fmadd", "fmsub", "fnm", "fmla", "fmls", "fmin",
    "fmax", "frecp", "frsqrt", "fabd",
];
const STACK_POINTER: Register = Register(31);

/// Decodes all whole instructions in `bytes`, which start at `address`.
pub(super) fn decode(address: u64, bytes: &[u8]) -> Vec<Instruction> {
    let (words, _) = bytes.as_chunks::<INSTRUCTION_BYTES>();
    let offsets = (0..).step_by(INSTRUCTION_BYTES);
    offsets
        .zip(words)
        .map(|(offset, word)| decode_word(address.wrapping_add(offset), word))
        .collect()
}

/// Decodes one instruction. A word that the decoder doesn't know is shown as an `.inst` directive.
fn decode_word(address: u64, word: &[u8; INSTRUCTION_BYTES]) -> Instruction {
    let Ok(decoded) = InstDecoder::default().decode(&mut U8Reader::new(word)) else {
        let text = format!(".inst {:#010x}", u32::from_le_bytes(*word));
        return Instruction::new(address, text, Class::Other);
    };
    let referenced = decoded.operands.iter().find_map(|operand| match operand {
        Operand::PCOffset(offset) => Some(address.wrapping_add_signed(*offset)),
        _ => None,
    });
    // The decoder writes a relative address as in `$-0x14`, which nobody can look up in a listing.
    let mut text = decoded.to_string();
    if let Some(referenced) = referenced
        && let Some(at) = text.find('$')
    {
        text.replace_range(at.., &format!("{referenced:#x}"));
    }

    let syntax = Syntax::of(&text);
    Instruction {
        lanes: syntax.lanes(),
        target: if syntax.is_direct_jump() { referenced } else { None },
        falls_through: !matches!(syntax.mnemonic, "b" | "br" | "ret"),
        access: syntax.access(),
        assignments: syntax.result().into_iter().chain(syntax.writeback()).collect(),
        ..Instruction::new(address, text.clone(), syntax.class())
    }
}

/// The parts of an instruction's text, such as `ldp x0, x1, [x2], #16`.
struct Syntax<'a> {
    mnemonic: &'a str,
    /// The operands before any memory operand. There is at least one, though it may be empty.
    operands: Vec<&'a str>,
    memory: Option<MemoryOperand<'a>>,
}

/// An operand such as `[x1, x2, lsl #3]` or `[x0], #8`.
struct MemoryOperand<'a> {
    /// What is between the brackets, with the base register first.
    parts: Vec<&'a str>,
    /// What follows the brackets: `!` for pre-indexing, a step for post-indexing, or nothing.
    indexing: &'a str,
}

impl<'a> Syntax<'a> {
    fn of(text: &'a str) -> Self {
        let (mnemonic, rest) = text.split_once(' ').unwrap_or((text, ""));
        let (operands, memory) = rest.split_once(", [").unwrap_or((rest, ""));
        let memory = memory.split_once(']').map(|(inside, indexing)| MemoryOperand {
            parts: inside.split(", ").collect(),
            indexing,
        });
        Self { mnemonic, operands: operands.split(", ").collect(), memory }
    }

    /// How many floating-point values it computes. A vector says so in its arrangement: `v0.2d` has 2.
    fn lanes(&self) -> u32 {
        if !starts_with_any(self.mnemonic, ARITHMETIC) {
            return 0;
        }
        let Some((_, arrangement)) = self.operands[0].split_once('.') else { return 1 };
        arrangement.trim_end_matches(char::is_alphabetic).parse().unwrap_or(1)
    }

    fn is_direct_jump(&self) -> bool {
        matches!(self.mnemonic, "b" | "cbz" | "cbnz" | "tbz" | "tbnz")
            || self.mnemonic.starts_with("b.")
    }

    fn class(&self) -> Class {
        let lanes = self.lanes();
        match self.mnemonic {
            "fdiv" | "fsqrt" | "sdiv" | "udiv" => Class::Division,
            _ if lanes == 1 => Class::ScalarFloat,
            _ if lanes > 1 => Class::PackedFloat,
            "yield" | "wfe" | "isb" => Class::Spin,
            "bl" | "blr" | "ret" => Class::Call,
            "br" => Class::Branch,
            _ if self.is_direct_jump() => Class::Branch,
            _ if self.memory.is_some() => Class::Memory,
            _ => Class::Other,
        }
    }

    /// What it loads or stores. The size follows from the registers: their kind and how many they are.
    fn access(&self) -> Option<Access> {
        let address = sum(&self.memory.as_ref()?.parts, 1)?;
        let register_bytes = match self.operands[0].chars().next() {
            Some('q' | '{') => 16,
            Some('x' | 'd') => 8,
            _ => 4,
        };
        Some(Access { address, bytes: register_bytes * self.operands.len() as u32 })
    }

    /// What it puts in its first operand, if that is a general register that it writes.
    fn result(&self) -> Option<Assignment> {
        let only_reads = self.class() == Class::Branch
            || self.mnemonic.starts_with("st")
            || matches!(self.mnemonic, "cmp" | "cmn" | "tst" | "ccmp");
        if only_reads {
            return None;
        }
        let register = general(self.operands[0])?;
        Some(Assignment { register, value: self.value().unwrap_or(Value::Unknown) })
    }

    /// The result of one of the few instructions that compilers compute addresses with.
    fn value(&self) -> Option<Value> {
        match (self.mnemonic, &self.operands[1..]) {
            ("add" | "mov" | "sxtw", sources) => sum(sources, 1).map(Value::Sum),
            ("sub", sources) => sum(sources, -1).map(Value::Sum),
            ("mul" | "smull", [a, b]) => Some(Value::Product(general(a)?, general(b)?)),
            ("ldr", []) if self.memory.is_some() => Some(Value::Loaded),
            _ => None,
        }
    }

    /// How an indexed load or store moves its base register.
    fn writeback(&self) -> Option<Assignment> {
        let MemoryOperand { parts, indexing } = self.memory.as_ref()?;
        let base = parts[0];
        let address = sum(parts, 1)?;
        let moved = match indexing.strip_prefix(", ") {
            Some(step) => sum(&[base, step], 1)?,
            None if *indexing == "!" => address,
            None => return None,
        };
        Some(Assignment { register: general(base)?, value: Value::Sum(moved) })
    }
}

/// The register that an operand such as `x3`, `w3` or `sp` names.
fn general(operand: &str) -> Option<Register> {
    if operand == "sp" {
        return Some(STACK_POINTER);
    }
    operand.strip_prefix(['x', 'w'])?.parse().ok().map(Register)
}

/// The number in an operand such as `#8` or `#-0x10`.
fn immediate(operand: &str) -> Option<i64> {
    let number = operand.strip_prefix('#')?;
    let digits = number.strip_prefix('-').unwrap_or(number);
    let magnitude = match digits.strip_prefix("0x") {
        Some(hexadecimal) => i64::from_str_radix(hexadecimal, 16).ok()?,
        None => digits.parse().ok()?,
    };
    Some(if number.starts_with('-') { -magnitude } else { magnitude })
}

/// The value of operands such as `x1`, `x1, #8` or `x1, x2, lsl #3`. With a `sign` of -1, the second
/// is subtracted.
fn sum(operands: &[&str], sign: i64) -> Option<Sum> {
    let first = Sum::of(general(operands.first()?)?);
    let Some(second) = operands.get(1) else { return Some(first) };
    let shift = operands.get(2).and_then(|shift| immediate(shift.split(' ').nth(1)?));
    let factor = sign << shift.unwrap_or(0).clamp(0, 31);
    Some(match general(second) {
        Some(register) => first.plus_term(register, factor),
        None => first.plus_constant(immediate(second)?.wrapping_mul(factor)),
    })
}
