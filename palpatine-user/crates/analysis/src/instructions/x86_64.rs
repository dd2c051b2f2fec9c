//! x86-64 instructions, in AT&T syntax as perf and objdump show them.
//!
//! Operands are numbered as iced-x86 does, in Intel's order: the destination is operand 0.

use iced_x86::{
    Decoder, DecoderOptions, FlowControl, Formatter, GasFormatter, Instruction as Decoded,
    InstructionInfo, InstructionInfoFactory, Mnemonic, OpAccess, OpKind, Register as Reg,
};

use super::instruction::{Access, Assignment, Class, Instruction, Register, Sum, Term, Value};
use crate::names::starts_with_any;

/// How the mnemonics of floating-point arithmetic start, after AVX's `v`.
const ARITHMETIC: &[&str] = &[
    "add", "sub", "mul", "div", "sqrt", "min", "max", "fmadd", "fmsub", "fnmadd", "fnmsub", "hadd",
    "hsub", "rcp", "rsqrt", "dp", "round",
];
/// The general registers that a call may change, in the System V ABI.
const CALLER_SAVED: [Reg; 9] =
    [Reg::RAX, Reg::RCX, Reg::RDX, Reg::RSI, Reg::RDI, Reg::R8, Reg::R9, Reg::R10, Reg::R11];
/// Stands for any value on the stack. Nothing assigns to it, so a stride that the compiler has
/// spilled counts as invariant, as it would in a register.
const STACK_SLOT: Register = Register(u8::MAX);
/// The column at which operands start, as in objdump.
const OPERAND_COLUMN: u32 = 7;

/// Decodes all of `bytes`, which start at `address`.
pub(super) fn decode(address: u64, bytes: &[u8]) -> Vec<Instruction> {
    let mut formatter = objdump_formatter();
    let mut info_factory = InstructionInfoFactory::new();
    let mut instructions = Vec::new();
    for decoded in Decoder::with_ip(64, bytes, address, DecoderOptions::NONE) {
        let mut text = String::new();
        formatter.format(&decoded, &mut text);
        instructions.push(describe(&decoded, info_factory.info(&decoded), text));
    }
    instructions
}

fn objdump_formatter() -> GasFormatter {
    let mut formatter = GasFormatter::new();
    let options = formatter.options_mut();
    options.set_uppercase_hex(false);
    options.set_branch_leading_zeros(false);
    options.set_rip_relative_addresses(true);
    options.set_first_operand_char_index(OPERAND_COLUMN);
    formatter
}

/// Everything that the analyses need of one instruction, whose disassembly is `text`.
fn describe(decoded: &Decoded, info: &InstructionInfo, text: String) -> Instruction {
    // `push` and `pop` use memory too, but they walk through no array.
    let uses_stack = decoded.is_stack_instruction();
    let access = match info.used_memory() {
        [used, ..] if !uses_stack => {
            Some(Access { address: address_of(decoded), bytes: used.memory_size().size() as u32 })
        }
        _ => None,
    };
    let mnemonic = format!("{:?}", decoded.mnemonic()).to_lowercase();
    let lanes = lanes(decoded, &mnemonic);
    let class = classify(decoded, &mnemonic, lanes, access.is_some() || uses_stack);

    let flow = decoded.flow_control();
    let is_direct_jump =
        matches!(flow, FlowControl::ConditionalBranch | FlowControl::UnconditionalBranch);
    Instruction {
        lanes,
        target: is_direct_jump.then(|| decoded.near_branch_target()),
        falls_through: !matches!(
            flow,
            FlowControl::UnconditionalBranch | FlowControl::IndirectBranch | FlowControl::Return
        ),
        access,
        assignments: assignments(decoded, info),
        ..Instruction::new(decoded.ip(), text, class)
    }
}

/// The mnemonic of an AVX instruction's SSE form.
fn without_avx_prefix(mnemonic: &str) -> &str {
    mnemonic.strip_prefix('v').unwrap_or(mnemonic)
}

/// How many floating-point values an instruction computes. The last two letters of its mnemonic say
/// whether it is scalar or packed, and whether it has single or double precision.
fn lanes(decoded: &Decoded, mnemonic: &str) -> u32 {
    let mnemonic = without_avx_prefix(mnemonic);
    let (operation, operand_type) = mnemonic.split_at(mnemonic.len().saturating_sub(2));
    if !starts_with_any(operation, ARITHMETIC) {
        return 0;
    }
    let register_bytes = decoded.op0_register().size();
    match operand_type {
        "ss" | "sd" => 1,
        "ps" => (register_bytes / size_of::<f32>()) as u32,
        "pd" => (register_bytes / size_of::<f64>()) as u32,
        _ => 0,
    }
}

/// The first class that fits. `mnemonic` is Intel's, in lower case.
fn classify(decoded: &Decoded, mnemonic: &str, lanes: u32, uses_memory: bool) -> Class {
    // The mnemonics of x87 start with `f`. So do `fxsave` and `fxrstor`, which only move state.
    if mnemonic.starts_with('f') && !mnemonic.starts_with("fx") || mnemonic == "fxch" {
        return Class::X87;
    }
    if mnemonic.contains("div") || without_avx_prefix(mnemonic).starts_with("sqrt") {
        return Class::Division;
    }
    match decoded.flow_control() {
        _ if lanes == 1 => Class::ScalarFloat,
        _ if lanes > 1 => Class::PackedFloat,
        _ if decoded.mnemonic() == Mnemonic::Pause => Class::Spin,
        FlowControl::Call | FlowControl::IndirectCall | FlowControl::Return => Class::Call,
        FlowControl::ConditionalBranch
        | FlowControl::UnconditionalBranch
        | FlowControl::IndirectBranch => Class::Branch,
        _ if uses_memory => Class::Memory,
        _ => Class::Other,
    }
}

/// The general registers that an instruction changes.
fn assignments(decoded: &Decoded, info: &InstructionInfo) -> Vec<Assignment> {
    if matches!(decoded.flow_control(), FlowControl::Call | FlowControl::IndirectCall) {
        let clobbered = CALLER_SAVED.into_iter().filter_map(general);
        return clobbered.map(|register| Assignment { register, value: Value::Unknown }).collect();
    }
    let mut assignments = Vec::new();
    for used in info.used_registers() {
        if !matches!(used.access(), OpAccess::Read | OpAccess::CondRead)
            && let Some(register) = general(used.register())
        {
            let value = result(decoded).unwrap_or(Value::Unknown);
            assignments.push(Assignment { register, value });
        }
    }
    assignments.dedup_by_key(|assignment| assignment.register);
    assignments
}

/// The result of one of the few instructions that compilers compute addresses with.
fn result(decoded: &Decoded) -> Option<Value> {
    let mnemonic = decoded.mnemonic();
    // `cltq` widens an index in place.
    if mnemonic == Mnemonic::Cdqe {
        return Some(Value::Sum(Sum::of(general(Reg::RAX)?)));
    }
    let destination = register_operand(decoded, 0)?;
    let has_memory_source = || decoded.op_kind(1) == OpKind::Memory;
    let source = || {
        let is_spilled = has_memory_source() && decoded.memory_base() == Reg::RSP;
        if is_spilled { Some(STACK_SLOT) } else { register_operand(decoded, 1) }
    };
    let sign = if matches!(mnemonic, Mnemonic::Sub | Mnemonic::Dec) { -1 } else { 1 };

    let sum = match mnemonic {
        Mnemonic::Add | Mnemonic::Sub => match immediate_operand(decoded, 1) {
            Some(amount) => Sum::of(destination).plus_constant(sign * amount),
            None => Sum::of(destination).plus_term(source()?, sign),
        },
        Mnemonic::Inc | Mnemonic::Dec => Sum::of(destination).plus_constant(sign),
        Mnemonic::Lea => address_of(decoded),
        Mnemonic::Mov if has_memory_source() && source().is_none() => return Some(Value::Loaded),
        Mnemonic::Mov | Mnemonic::Movsxd => Sum::of(source()?),
        Mnemonic::Shl => Sum::scaled(destination, 1 << (immediate_operand(decoded, 1)? & 31)),
        Mnemonic::Imul => match immediate_operand(decoded, 2) {
            Some(factor) => Sum::scaled(register_operand(decoded, 1)?, factor),
            None => return Some(Value::Product(destination, register_operand(decoded, 1)?)),
        },
        _ => return None,
    };
    Some(Value::Sum(sum))
}

/// The address of the memory operand: base, plus index times scale, plus displacement.
fn address_of(decoded: &Decoded) -> Sum {
    let term = |register, factor| Some(Term { register: general(register)?, factor });
    let base = term(decoded.memory_base(), 1);
    let index = term(decoded.memory_index(), decoded.memory_index_scale().into());
    Sum {
        terms: base.into_iter().chain(index).collect(),
        constant: decoded.memory_displacement64() as i64,
    }
}

/// `None` for a vector, segment or other special register, and for an operand that has none.
fn general(register: Reg) -> Option<Register> {
    register.is_gpr().then(|| Register(register.full_register().number() as u8))
}

fn register_operand(decoded: &Decoded, operand: u32) -> Option<Register> {
    if operand >= decoded.op_count() || decoded.op_kind(operand) != OpKind::Register {
        return None;
    }
    general(decoded.op_register(operand))
}

/// Arithmetic takes immediates of 32 bits at most, which are signed.
fn immediate_operand(decoded: &Decoded, operand: u32) -> Option<i64> {
    if operand >= decoded.op_count() {
        return None;
    }
    Some(i64::from(decoded.try_immediate(operand).ok()? as i32))
}
