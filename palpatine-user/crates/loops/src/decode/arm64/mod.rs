//! A64 instructions. They are understood by their text, whose form is regular.

mod integers;
mod syntax;

use yaxpeax_arch::{Decoder, U8Reader};
use yaxpeax_arm::armv8::a64::{InstDecoder, Operand};

use self::syntax::{Syntax, register};
use super::{Architecture, starts_with_any};
use crate::instruction::{Access, Condition, Flow, Instruction, Operation, Register};

pub const STACK_POINTER: Register = Register(31);
pub const LINK: Register = Register(30);
const INSTRUCTION_BYTES: usize = 4;
const PAGE: u64 = 4096;

/// How the mnemonics of each operation start. The first that fits counts.
const OPERATIONS: &[(&[&str], Operation)] = &[
    (&["fadd", "fsub", "fabd"], Operation::FloatAdd),
    (&["fmul", "fnmul"], Operation::FloatMultiply),
    (&["fmadd", "fmsub", "fnm", "fmla", "fmls"], Operation::MultiplyAdd),
    (&["fmin", "fmax"], Operation::FloatExtreme),
    (&["fdiv"], Operation::FloatDivide),
    (&["fsqrt"], Operation::SquareRoot),
    (&["fmov", "mov", "ld", "st", "nop", "prfm"], Operation::Move),
    (&["f", "scvtf", "ucvtf"], Operation::FloatOther),
    (&["sdiv", "udiv"], Operation::IntegerDivide),
    (&["mul", "madd", "msub", "smul", "umul", "smadd", "umadd"], Operation::IntegerMultiply),
    (&["dup", "ins", "ext", "zip", "uzp", "trn", "tbl"], Operation::Shuffle),
    (&["yield", "wfe", "isb"], Operation::Pause),
    (&[".inst", "svc", "dmb", "dsb"], Operation::Unknown),
];
/// Instructions that read their first operand as well as writing it.
const ACCUMULATING: &[&str] =
    &["fmla", "fmls", "mla", "mls", "movk", "bfi", "bfx", "bsl", "bit", "bif", "ins"];
const COMPARISONS: &[&str] =
    &["cmp", "cmn", "tst", "ccmp", "ccmn", "fcmp", "fcmpe", "fccmp", "fccmpe"];
const FLAG_READERS: &[&str] =
    &["b.", "cs", "cinc", "cneg", "cinv", "ccm", "fcsel", "fccmp", "adc", "sbc"];
/// Atomic operations that read their first operand, and load the old value into their second.
const ATOMICS: &[&str] =
    &["ldadd", "ldclr", "ldset", "ldeor", "swp", "stadd", "stclr", "stset", "cas"];

pub fn decode(address: u64, bytes: &[u8]) -> Vec<Instruction> {
    let addresses = (0..).step_by(INSTRUCTION_BYTES).map(|offset| address.wrapping_add(offset));
    let texts = disassemble(address, bytes);
    addresses.zip(&texts).map(|(address, text)| describe(address, &Syntax::of(text))).collect()
}

pub fn disassemble(address: u64, bytes: &[u8]) -> Vec<String> {
    let (words, _) = bytes.as_chunks::<INSTRUCTION_BYTES>();
    let offsets = (0..).step_by(INSTRUCTION_BYTES);
    offsets.zip(words).map(|(offset, word)| text_of(address.wrapping_add(offset), word)).collect()
}

/// A word that the decoder doesn't know, such as one of SVE, is shown as an `.inst` directive.
fn text_of(address: u64, word: &[u8; INSTRUCTION_BYTES]) -> String {
    let Ok(decoded) = InstDecoder::default().decode(&mut U8Reader::new(word)) else {
        return format!(".inst {:#010x}", u32::from_le_bytes(*word));
    };
    // The decoder writes a relative address as in `$-0x14`, which nobody can look up in a listing.
    let mut text = decoded.to_string();
    let origin = if text.starts_with("adrp") { address / PAGE * PAGE } else { address };
    let referenced = decoded.operands.iter().find_map(|operand| match operand {
        Operand::PCOffset(offset) => Some(origin.wrapping_add_signed(*offset)),
        _ => None,
    });
    if let Some(referenced) = referenced
        && let Some(at) = text.find('$')
    {
        text.replace_range(at.., &format!("{referenced:#x}"));
    }
    text
}

fn describe(address: u64, syntax: &Syntax) -> Instruction {
    let mut instruction = Instruction::new(address, operation(syntax));
    instruction.flow = flow(syntax);
    instruction.access = access(syntax);
    instruction.is_narrow = syntax.first().starts_with('w');
    if instruction.operation != Operation::Move {
        (instruction.lanes, instruction.element_bytes) = syntax.arrangement();
    }
    let operand = |index: usize| register(syntax.operands.get(index)?);
    match instruction.operation {
        Operation::MultiplyAdd if syntax.mnemonic.starts_with("fml") => {
            instruction.addend = operand(0)
        }
        Operation::MultiplyAdd => instruction.addend = operand(3),
        Operation::FloatDivide | Operation::IntegerDivide => instruction.divisor = operand(2),
        _ => {}
    }
    if instruction.flow == Flow::Call {
        instruction.writes = Architecture::Arm64.clobbered_by_call().collect();
        return instruction;
    }
    add_registers(&mut instruction, syntax);
    instruction.assignments = integers::assignments(syntax).unwrap_or_default();
    if let Some(writeback) = integers::writeback(syntax) {
        instruction.writes.insert(writeback.register);
        instruction.assignments.push(writeback);
    }
    instruction
}

fn operation(syntax: &Syntax) -> Operation {
    let known = OPERATIONS.iter().find(|(prefixes, _)| starts_with_any(syntax.mnemonic, prefixes));
    match known {
        Some((_, operation)) => *operation,
        None if syntax.first().starts_with('v') => Operation::VectorInteger,
        None => Operation::Integer,
    }
}

fn flow(syntax: &Syntax) -> Flow {
    let target = syntax.referenced_address().unwrap_or(0);
    let branch = |condition, tested| Flow::Branch { target, condition, tested };
    let first = register(syntax.first()).unwrap_or(Register::FLAGS);
    match syntax.mnemonic {
        "b" => Flow::Jump { target },
        "bl" | "blr" => Flow::Call,
        "br" => Flow::Indirect,
        "ret" | "retaa" | "retab" | "brk" | "udf" => Flow::Return,
        "cbz" => branch(Condition::Equal, first),
        "cbnz" => branch(Condition::NotEqual, first),
        "tbz" | "tbnz" => branch(Condition::Other, first),
        other => match other.strip_prefix("b.") {
            None => Flow::Next,
            Some("eq") => branch(Condition::Equal, Register::FLAGS),
            Some("ne") => branch(Condition::NotEqual, Register::FLAGS),
            Some("lt" | "gt" | "lo" | "cc" | "hi" | "mi") => {
                branch(Condition::Strict, Register::FLAGS)
            }
            Some("le" | "ge" | "hs" | "cs" | "ls" | "pl") => {
                branch(Condition::Inclusive, Register::FLAGS)
            }
            Some(_) => branch(Condition::Other, Register::FLAGS),
        },
    }
}

fn access(syntax: &Syntax) -> Option<Access> {
    if syntax.mnemonic.starts_with("prfm") {
        return None;
    }
    let is_combined = starts_with_any(syntax.mnemonic, ATOMICS);
    Some(Access {
        address: integers::address(syntax)?,
        bytes: if is_combined { syntax.register_bytes() } else { syntax.transferred_bytes() },
        loads: is_combined || syntax.mnemonic.starts_with("ld"),
        stores: is_combined || syntax.mnemonic.starts_with("st"),
        is_atomic: is_combined || syntax.is_exclusive_store(),
        ..Access::default()
    })
}

/// Fills in the registers that an instruction reads and writes. Most write their first operand.
fn add_registers(instruction: &mut Instruction, syntax: &Syntax) {
    let mnemonic = syntax.mnemonic;
    let is_comparison = COMPARISONS.contains(&mnemonic);
    let written = if starts_with_any(mnemonic, ATOMICS) {
        if mnemonic.starts_with("cas") { 0..1 } else { 1..2 }
    } else if syntax.is_exclusive_store() {
        0..1
    } else if is_comparison || instruction.stores() || instruction.flow != Flow::Next {
        0..0
    } else if instruction.loads() {
        0..syntax.operands.len()
    } else {
        0..1
    };
    // Writing one lane keeps the others.
    let keeps_old = starts_with_any(mnemonic, ACCUMULATING) || syntax.first().ends_with(']');
    for (index, operand) in syntax.operands.iter().enumerate() {
        let Some(register) = register(operand) else { continue };
        if written.contains(&index) {
            instruction.writes.insert(register);
        }
        if keeps_old || !written.contains(&index) {
            instruction.reads.insert(register);
        }
    }
    if is_comparison || matches!(mnemonic, "adds" | "subs" | "ands" | "bics" | "negs") {
        instruction.writes.insert(Register::FLAGS);
    }
    if starts_with_any(mnemonic, FLAG_READERS) {
        instruction.reads.insert(Register::FLAGS);
    }
}
