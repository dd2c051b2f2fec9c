//! x86-64 instructions, in AT&T syntax as perf and objdump show them.
//!
//! Operands are numbered as iced-x86 does, in Intel's order: the destination is operand 0.

mod integers;
mod mnemonics;

use iced_x86::{
    ConditionCode, Decoder, DecoderOptions, EncodingKind, FlowControl, Formatter, GasFormatter,
    Instruction as Decoded, InstructionInfo, InstructionInfoFactory, Mnemonic, OpAccess, OpKind,
    Register as Reg,
};
use rustc_hash::FxHashMap;

use self::mnemonics::Meaning;
use super::Architecture;
use crate::instruction::{Access, Condition, Flow, Instruction, Operation, Register, Sum};

pub const STACK_POINTER: Register = Register(7);
/// The DWARF number of each general register, in the order of their encodings.
const DWARF_NUMBERS: [u8; 16] = [0, 2, 1, 3, 7, 6, 4, 5, 8, 9, 10, 11, 12, 13, 14, 15];
/// The column at which operands start, as in objdump.
const OPERAND_COLUMN: u32 = 7;

pub fn decode(address: u64, bytes: &[u8]) -> Vec<Instruction> {
    let mut info_factory = InstructionInfoFactory::new();
    let mut meanings: FxHashMap<Mnemonic, Meaning> = FxHashMap::default();
    let decoder = Decoder::with_ip(64, bytes, address, DecoderOptions::NONE);
    let describe_next = |decoded: Decoded| {
        let mnemonic = decoded.mnemonic();
        let meaning = *meanings.entry(mnemonic).or_insert_with(|| Meaning::of(mnemonic));
        describe(&decoded, info_factory.info(&decoded), meaning)
    };
    // An instruction is large, so a list that grew step by step would spend its time on copying.
    const USUAL_BYTES: usize = 4;
    let mut instructions = Vec::with_capacity(bytes.len() / USUAL_BYTES);
    instructions.extend(decoder.into_iter().map(describe_next));
    instructions
}

pub fn disassemble(address: u64, bytes: &[u8]) -> Vec<String> {
    let mut formatter = GasFormatter::new();
    let options = formatter.options_mut();
    options.set_uppercase_hex(false);
    options.set_branch_leading_zeros(false);
    options.set_rip_relative_addresses(true);
    options.set_first_operand_char_index(OPERAND_COLUMN);
    let text_of = |decoded: Decoded| {
        let mut text = String::new();
        formatter.format(&decoded, &mut text);
        text
    };
    Decoder::with_ip(64, bytes, address, DecoderOptions::NONE).into_iter().map(text_of).collect()
}

fn describe(decoded: &Decoded, info: &InstructionInfo, meaning: Meaning) -> Instruction {
    // A string instruction is a loop of its own, of any length.
    let is_opaque = decoded.is_invalid() || decoded.is_string_instruction();
    let operation = if is_opaque { Operation::Unknown } else { meaning.operation };
    let mut instruction = Instruction::new(decoded.ip(), operation);
    instruction.flow = flow(decoded);
    instruction.access = access(decoded, info);
    instruction.element_bytes = meaning.element_bytes;
    if meaning.is_packed && meaning.element_bytes != 0 {
        instruction.lanes = (decoded.op0_register().size() as u32 / meaning.element_bytes).max(1);
    }
    instruction.addend = meaning.addend_operand.and_then(|index| operand(decoded, index));
    if matches!(operation, Operation::FloatDivide | Operation::IntegerDivide) {
        instruction.divisor = operand(decoded, decoded.op_count().saturating_sub(1));
    }
    instruction.is_legacy_vector = decoded.encoding() == EncodingKind::Legacy
        && (decoded.op0_register().is_xmm() || decoded.op1_register().is_xmm());
    instruction.is_narrow = integers::is_narrow(decoded);

    if instruction.flow == Flow::Call {
        instruction.writes = Architecture::X86_64.clobbered_by_call().collect();
    } else {
        add_registers(&mut instruction, decoded, info);
        instruction.assignments = integers::assignments(decoded).unwrap_or_default();
    }
    instruction
}

fn flow(decoded: &Decoded) -> Flow {
    let target = decoded.near_branch_target();
    match decoded.flow_control() {
        FlowControl::Call | FlowControl::IndirectCall => Flow::Call,
        FlowControl::UnconditionalBranch => Flow::Jump { target },
        FlowControl::IndirectBranch => Flow::Indirect,
        FlowControl::Return | FlowControl::Exception => Flow::Return,
        FlowControl::ConditionalBranch => {
            use ConditionCode as Code;
            let condition = match decoded.condition_code() {
                Code::e => Condition::Equal,
                Code::ne => Condition::NotEqual,
                Code::l | Code::g | Code::b | Code::a | Code::s => Condition::Strict,
                Code::le | Code::ge | Code::be | Code::ae | Code::ns => Condition::Inclusive,
                _ => Condition::Other,
            };
            Flow::Branch { target, condition, tested: Register::FLAGS }
        }
        _ => Flow::Next,
    }
}

fn is_read(access: OpAccess) -> bool {
    !matches!(access, OpAccess::Write | OpAccess::None | OpAccess::NoMemAccess)
}

fn is_written(access: OpAccess) -> bool {
    use OpAccess::{CondWrite, ReadCondWrite, ReadWrite, Write};
    matches!(access, Write | CondWrite | ReadWrite | ReadCondWrite)
}

/// Its load or store. A call's and a return's own use of the stack doesn't count.
fn access(decoded: &Decoded, info: &InstructionInfo) -> Option<Access> {
    let used = info.used_memory().first()?;
    let address = match decoded.mnemonic() {
        Mnemonic::Call | Mnemonic::Ret => return None,
        Mnemonic::Push => Sum::of(STACK_POINTER).plus(Sum::constant(8), -1),
        Mnemonic::Pop => Sum::of(STACK_POINTER),
        _ => address_of(decoded),
    };
    // A snapshot lacks the base of thread-local storage, so such an address is unknown.
    if matches!(decoded.segment_prefix(), Reg::FS | Reg::GS) || decoded.is_string_instruction() {
        return None;
    }
    let stores = is_written(used.access()) || decoded.mnemonic() == Mnemonic::Push;
    Some(Access {
        address,
        bytes: used.memory_size().size() as u32,
        loads: is_read(used.access()) && used.access() != OpAccess::CondWrite,
        stores,
        is_atomic: decoded.has_lock_prefix() || decoded.mnemonic() == Mnemonic::Xchg,
        is_gather: decoded.is_vsib(),
        index_bytes: if decoded.is_vsib32() { 4 } else { 8 },
    })
}

/// Fills in the registers that an instruction reads and writes.
fn add_registers(instruction: &mut Instruction, decoded: &Decoded, info: &InstructionInfo) {
    let is_operand = |register: Register| {
        (0..decoded.op_count()).any(|index| {
            operand(decoded, index) == Some(register) && is_read(info.op_access(index))
        })
    };
    let address = instruction.access.as_ref().map_or(&[][..], |access| &access.address.terms);
    for used in info.used_registers() {
        let Some(register) = register(used.register()) else { continue };
        let is_only_address =
            address.iter().any(|(term, _)| *term == register) && !is_operand(register);
        if is_read(used.access()) && !is_only_address {
            instruction.reads.insert(register);
        }
        if is_written(used.access()) {
            instruction.writes.insert(register);
        }
    }
    if decoded.rflags_read() != 0 {
        instruction.reads.insert(Register::FLAGS);
    }
    if decoded.rflags_modified() != 0 {
        instruction.writes.insert(Register::FLAGS);
    }
}

/// The address of the memory operand: base, plus index times scale, plus displacement.
fn address_of(decoded: &Decoded) -> Sum {
    let mut address = Sum::constant(decoded.memory_displacement64() as i64);
    if decoded.is_ip_rel_memory_operand() {
        address.terms.push((Register::LOAD_BIAS, 1));
    }
    let scale = decoded.memory_index_scale().into();
    for (part, factor) in [(decoded.memory_base(), 1), (decoded.memory_index(), scale)] {
        if part.is_gpr() {
            address.terms.extend(register(part).map(|register| (register, factor)));
        }
    }
    address
}

/// `None` for a segment or other special register, and for an operand that has none.
fn register(register: Reg) -> Option<Register> {
    if register.is_gpr() {
        DWARF_NUMBERS.get(register.full_register().number()).copied().map(Register)
    } else if register.is_vector_register() {
        Some(Register::vector(register.number() as u8))
    } else {
        register.is_k().then(|| Register::mask(register.number() as u8))
    }
}

/// An operand that is a register or in memory.
fn operand(decoded: &Decoded, index: u32) -> Option<Register> {
    match (index < decoded.op_count()).then(|| decoded.op_kind(index))? {
        OpKind::Register => register(decoded.op_register(index)),
        OpKind::Memory => Some(Register::MEMORY),
        _ => None,
    }
}
