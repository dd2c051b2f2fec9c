//! x86-64 instructions, in AT&T syntax as perf and objdump show them.

use iced_x86::{
    Decoder, DecoderOptions, FlowControl, Formatter, GasFormatter, InstructionInfoFactory,
    Mnemonic, OpAccess, OpKind, Register,
};

use super::{Class, Instruction, Sum, Value};

const ARITHMETIC: [&str; 17] = [
    "add", "sub", "mul", "div", "sqrt", "min", "max", "fmadd", "fmsub", "fnmadd", "fnmsub", "hadd",
    "hsub", "rcp", "rsqrt", "dp", "round",
];

pub fn decode(address: u64, bytes: &[u8]) -> Vec<Instruction> {
    let (mut formatter, mut factory) = (GasFormatter::new(), InstructionInfoFactory::new());
    let options = formatter.options_mut();
    options.set_uppercase_hex(false);
    options.set_branch_leading_zeros(false);
    options.set_rip_relative_addresses(true);
    options.set_first_operand_char_index(7);
    let describe = |decoded: iced_x86::Instruction| {
        let mut text = String::new();
        formatter.format(&decoded, &mut text);
        let info = factory.info(&decoded);
        let is_stack = decoded.is_stack_instruction();
        let access = info
            .used_memory()
            .first()
            .filter(|_| !is_stack)
            .map(|used| (memory(&decoded), used.memory_size().size() as u32));
        let written = info
            .used_registers()
            .iter()
            .filter(|used| !matches!(used.access(), OpAccess::Read | OpAccess::CondRead));
        let mut writes: Vec<(u8, Value)> = written
            .filter_map(|used| {
                Some((general(used.register())?, value(&decoded).unwrap_or(Value::Unknown)))
            })
            .collect();
        if matches!(decoded.flow_control(), FlowControl::Call | FlowControl::IndirectCall) {
            writes =
                [0, 1, 2, 6, 7, 8, 9, 10, 11].map(|register| (register, Value::Unknown)).into();
        }
        writes.dedup_by_key(|write| write.0);
        let (class, lanes) = classify(&decoded, access.is_some() || is_stack);
        let is_jump = matches!(
            decoded.flow_control(),
            FlowControl::ConditionalBranch | FlowControl::UnconditionalBranch
        );
        let falls_through = !matches!(
            decoded.flow_control(),
            FlowControl::UnconditionalBranch | FlowControl::IndirectBranch | FlowControl::Return
        );
        Instruction {
            lanes,
            target: is_jump.then(|| decoded.near_branch_target()),
            falls_through,
            access,
            writes,
            ..Instruction::new(decoded.ip(), text, class)
        }
    };
    Decoder::with_ip(64, bytes, address, DecoderOptions::NONE).into_iter().map(describe).collect()
}

fn classify(decoded: &iced_x86::Instruction, touches_memory: bool) -> (Class, u32) {
    let name = format!("{:?}", decoded.mnemonic()).to_lowercase();
    let bare = name.strip_prefix('v').unwrap_or(&name);
    let (operation, suffix) = bare.split_at(bare.len().saturating_sub(2));
    let bytes = decoded.op0_register().size() as u32;
    let lanes = match suffix {
        _ if !ARITHMETIC.iter().any(|start| operation.starts_with(start)) => 0,
        "ss" | "sd" => 1,
        "ps" => bytes / 4,
        "pd" => bytes / 8,
        _ => 0,
    };
    let class = match decoded.flow_control() {
        _ if name.starts_with('f') && !name.starts_with("fx") || name == "fxch" => Class::X87,
        _ if name.contains("div") || bare.starts_with("sqrt") => Class::Division,
        _ if lanes != 0 => {
            if lanes == 1 {
                Class::ScalarFloat
            } else {
                Class::PackedFloat
            }
        }
        _ if decoded.mnemonic() == Mnemonic::Pause => Class::Spin,
        FlowControl::Call | FlowControl::IndirectCall | FlowControl::Return => Class::Call,
        FlowControl::ConditionalBranch
        | FlowControl::UnconditionalBranch
        | FlowControl::IndirectBranch => Class::Branch,
        _ if touches_memory => Class::Memory,
        _ => Class::Other,
    };
    (class, lanes)
}

fn general(register: Register) -> Option<u8> {
    register.is_gpr().then(|| register.full_register().number() as u8)
}

fn memory(decoded: &iced_x86::Instruction) -> Sum {
    let terms =
        [(decoded.memory_base(), 1), (decoded.memory_index(), decoded.memory_index_scale().into())];
    Sum {
        terms: terms
            .into_iter()
            .filter_map(|(register, factor)| Some((general(register)?, factor)))
            .collect(),
        constant: decoded.memory_displacement64() as i64,
    }
}

/// What the instructions that compute addresses put in their first operand.
fn value(decoded: &iced_x86::Instruction) -> Option<Value> {
    let register = |operand| {
        (operand < decoded.op_count() && decoded.op_kind(operand) == OpKind::Register)
            .then(|| general(decoded.op_register(operand)))?
    };
    let immediate = |operand| {
        decoded
            .try_immediate(operand)
            .ok()
            .filter(|_| operand < decoded.op_count())
            .map(|value| value as i32 as i64)
    };
    let sum =
        |terms: &[(u8, i64)], constant| Some(Value::Sum(Sum { terms: terms.to_vec(), constant }));
    if decoded.mnemonic() == Mnemonic::Cdqe {
        return sum(&[(0, 1)], 0);
    }
    let own = register(0)?;
    // A stride that was spilled to the stack is as fixed as one in a register.
    let spilled = || {
        (decoded.op_kind(1) == OpKind::Memory && decoded.memory_base() == Register::RSP)
            .then_some(u8::MAX)
    };
    let sign = if matches!(decoded.mnemonic(), Mnemonic::Sub | Mnemonic::Dec) { -1 } else { 1 };
    match decoded.mnemonic() {
        Mnemonic::Add | Mnemonic::Sub => match immediate(1) {
            Some(amount) => sum(&[(own, 1)], sign * amount),
            None => sum(&[(own, 1), (register(1).or_else(spilled)?, sign)], 0),
        },
        Mnemonic::Inc | Mnemonic::Dec => sum(&[(own, 1)], sign),
        Mnemonic::Lea => Some(Value::Sum(memory(decoded))),
        Mnemonic::Mov if decoded.op_kind(1) == OpKind::Memory && spilled().is_none() => {
            Some(Value::Loaded)
        }
        Mnemonic::Mov | Mnemonic::Movsxd => sum(&[(register(1).or_else(spilled)?, 1)], 0),
        Mnemonic::Shl => sum(&[(own, 1 << (immediate(1)? & 31))], 0),
        Mnemonic::Imul => immediate(2).map_or_else(
            || Some(Value::Product(own, register(1)?)),
            |factor| sum(&[(register(1)?, factor)], 0),
        ),
        _ => None,
    }
}
