//! Rules for x86-64 assembly whose unwind information is missing or empty, as in OpenBLAS.
//!
//! The tracer follows a function's branches from its entry. On the way it tracks which registers
//! are a known distance from the CFA, and where `rbp` and `rbx` were saved.

use std::collections::BTreeMap;
use std::ops::Range;

use iced_x86::{
    Decoder, DecoderOptions, FlowControl, Instruction, InstructionInfoFactory, Mnemonic, OpAccess,
    OpKind, Register,
};
use palpatine_common::unwind::{Rule, register};

use crate::elf::Elf;
use crate::unwind_info::encode::Rows;

/// Smaller functions with one rule are nearly always true leaves, and there are very many.
const SMALLEST_SUSPECT: u64 = 192;
/// The bytes of the largest function that is traced.
const LARGEST_TRACED: u64 = 1 << 20;
/// The bytes in which a prologue has to start.
const PROLOGUE_BYTES: u64 = 48;

/// The general registers, by DWARF number.
const REGISTERS: [Register; register::COUNT as usize] = {
    use Register::*;
    [RAX, RDX, RCX, RBX, RSI, RDI, RBP, RSP, R8, R9, R10, R11, R12, R13, R14, R15]
};

/// `None` for anything but a whole 64-bit general register.
fn dwarf_number(register: Register) -> Option<usize> {
    REGISTERS.iter().position(|other| *other == register)
}

/// Whether the function at these addresses changes `rsp` before its first branch, and so can't be
/// the leaf that its unwind information says it is.
pub fn makes_frame(elf: &Elf, function: &Range<u64>) -> bool {
    if !(SMALLEST_SUSPECT..=LARGEST_TRACED).contains(&(function.end - function.start)) {
        return false;
    }
    let Some(prologue) = elf.code_at(function.start, PROLOGUE_BYTES) else { return false };
    (Decoder::new(64, &prologue, DecoderOptions::NONE).into_iter())
        .take_while(|instruction| instruction.flow_control() == FlowControl::Next)
        .any(|instruction| {
            instruction.mnemonic() == Mnemonic::Push || instruction.op0_register() == Register::RSP
        })
}

/// Adds a rule for each instruction of the function at these addresses that its entry reaches.
pub fn add_rules(elf: &Elf, function: Range<u64>, rows: &mut Rows) {
    let size = function.end - function.start;
    if size <= LARGEST_TRACED
        && let Some(code) = elf.code_at(function.start, size)
    {
        for (addresses, rule) in trace(&code, function.start) {
            rows.add(addresses, rule);
        }
    }
}

/// The addresses and the rule of each instruction that the first one reaches, sorted.
///
/// The first path to an instruction decides its rule: in sound code, all paths agree on the frame.
fn trace(code: &[u8], start: u64) -> Vec<(Range<u64>, Rule)> {
    let mut info = InstructionInfoFactory::new();
    let mut rules = BTreeMap::new();
    let mut pending = vec![(start, State::at_entry())];
    while let Some((address, mut state)) = pending.pop() {
        // A jump out of the function is a tail call.
        let Some(rest) = code.get(address.wrapping_sub(start) as usize..) else { continue };
        for instruction in Decoder::with_ip(64, rest, address, DecoderOptions::NONE) {
            if instruction.is_invalid() || rules.contains_key(&instruction.ip()) {
                break;
            }
            rules.insert(instruction.ip(), (instruction.ip()..instruction.next_ip(), state.rule()));
            state = state.after(&instruction, &mut info);
            match instruction.flow_control() {
                FlowControl::Next | FlowControl::Call | FlowControl::IndirectCall => {}
                FlowControl::ConditionalBranch => {
                    pending.push((instruction.near_branch_target(), state));
                }
                FlowControl::UnconditionalBranch => {
                    pending.push((instruction.near_branch_target(), state));
                    break;
                }
                _ => break,
            }
        }
    }
    rules.into_values().collect()
}

/// How many bytes below the CFA an address is, if that is known.
type Depth = Option<i32>;

/// The depth of the address that is `amount` bytes higher. `amount` is in two's complement.
fn raised(depth: Depth, amount: u64) -> Depth {
    depth?.checked_sub(i32::try_from(amount as i64).ok()?)
}

/// What has become of the caller's value of `rbp` or `rbx`.
#[derive(Clone, Copy)]
struct CalleeSaved {
    register: Register,
    /// Whether the register still holds that value. Only then does storing it save the value.
    is_intact: bool,
    /// Where the value is saved, from the CFA, or [`Rule::UNCHANGED`].
    slot: i16,
}

/// What is known before an instruction runs.
#[derive(Clone, Copy)]
struct State {
    /// For each register by DWARF number, the depth of the address that it holds.
    depths: [Depth; REGISTERS.len()],
    bp: CalleeSaved,
    bx: CalleeSaved,
}

impl State {
    fn at_entry() -> Self {
        let mut depths = [None; REGISTERS.len()];
        // The call has pushed its return address.
        depths[usize::from(register::SP)] = Some(8);
        let intact = |register| CalleeSaved { register, is_intact: true, slot: Rule::UNCHANGED };
        Self { depths, bp: intact(Register::RBP), bx: intact(Register::RBX) }
    }

    /// The rule for the instruction that is about to run, from any register whose depth is known.
    fn rule(&self) -> Rule {
        // The unwinder knows the first three in every frame, and the others only in the innermost.
        let bases =
            [register::SP, register::BP, register::BX].into_iter().chain(0..register::COUNT);
        for base in bases {
            if let Some(depth) = self.depths[usize::from(base)] {
                let rule = Rule::offset(base, depth);
                return Rule { bp_slot: self.bp.slot, bx_slot: self.bx.slot, ..rule };
            }
        }
        Rule::UNSUPPORTED
    }

    fn depth(&self, register: Register) -> Depth {
        self.depths[dwarf_number(register)?]
    }

    /// The depth of an instruction's memory operand, if that is a register plus a constant.
    fn operand_depth(&self, instruction: &Instruction) -> Depth {
        if instruction.memory_index() != Register::None {
            return None;
        }
        raised(self.depth(instruction.memory_base()), instruction.memory_displacement64())
    }

    /// The state once `instruction` has run.
    fn after(&self, instruction: &Instruction, info: &mut InstructionInfoFactory) -> Self {
        let mut next = *self;
        if let Some((stored, depth)) = self.store(instruction) {
            next.note_store(stored, depth);
        }
        for used in info.info(instruction).used_registers() {
            use OpAccess::{CondRead, NoMemAccess, Read};
            if !matches!(used.access(), Read | CondRead | NoMemAccess | OpAccess::None) {
                next.forget(used.register().full_register());
            }
        }
        if let Some((written, depth)) = self.result(instruction)
            && let Some(number) = dwarf_number(written)
        {
            next.depths[number] = depth;
        }
        next
    }

    /// The register that `instruction` stores on the stack, and at what depth.
    fn store(&self, instruction: &Instruction) -> Option<(Register, i32)> {
        match instruction.mnemonic() {
            Mnemonic::Push => {
                Some((instruction.op0_register(), self.depth(Register::RSP)?.wrapping_add(8)))
            }
            Mnemonic::Mov if instruction.op0_kind() == OpKind::Memory => {
                Some((instruction.op1_register(), self.operand_depth(instruction)?))
            }
            _ => None,
        }
    }

    /// The register that `instruction` computes and its new depth, if the tracer models the
    /// instruction.
    fn result(&self, instruction: &Instruction) -> Option<(Register, Depth)> {
        let stack = self.depth(Register::RSP);
        let target = instruction.op0_register();
        let immediate = instruction.try_immediate(1).ok();
        let add = |amount: u64| raised(self.depth(target), amount);
        Some(match instruction.mnemonic() {
            // The callee pops what the call pushes.
            Mnemonic::Call => (Register::RSP, stack),
            Mnemonic::Leave => (Register::RSP, raised(self.depth(Register::RBP), 8)),
            _ if instruction.is_stack_instruction() => {
                let increment = i64::from(instruction.stack_pointer_increment());
                (Register::RSP, raised(stack, increment as u64))
            }
            Mnemonic::Mov => (target, self.depth(instruction.op1_register())),
            Mnemonic::Lea => (target, self.operand_depth(instruction)),
            Mnemonic::Add => (target, immediate.and_then(add)),
            Mnemonic::Sub => (target, immediate.map(u64::wrapping_neg).and_then(add)),
            _ => return None,
        })
    }

    /// Notes the slot if a store saves the caller's `rbp` or `rbx`.
    fn note_store(&mut self, stored: Register, depth: i32) {
        for saved in [&mut self.bp, &mut self.bx] {
            if saved.register == stored && saved.is_intact {
                saved.slot = i16::try_from(depth.wrapping_neg()).unwrap_or(Rule::UNCHANGED);
            }
        }
    }

    /// Drops what is known of a register that an instruction writes.
    fn forget(&mut self, written: Register) {
        if let Some(number) = dwarf_number(written) {
            self.depths[number] = None;
        }
        for saved in [&mut self.bp, &mut self.bx] {
            if saved.register == written {
                saved.is_intact = false;
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_realigned_frame_is_found_through_the_register_that_holds_the_old_stack() {
        let code: [&[u8]; 8] = [
            &[0x48, 0x83, 0xec, 0x60], // sub $96, %rsp
            &[0x48, 0x89, 0x1c, 0x24], // mov %rbx, (%rsp)
            &[0x48, 0x89, 0xe3],       // mov %rsp, %rbx
            &[0x48, 0x83, 0xe4, 0xc0], // and $-64, %rsp
            &[0x75, 0xfe],             // jne .
            &[0x48, 0x89, 0xdc],       // mov %rbx, %rsp
            &[0x48, 0x83, 0xc4, 0x60], // add $96, %rsp
            &[0xc3],                   // ret
        ];
        let rules: Vec<_> = trace(&code.concat(), 0x1000)
            .iter()
            .map(|(_, r)| (r.base, r.offset, r.bx_slot))
            .collect();
        let sp = register::SP;
        let bx = register::BX;
        let none = Rule::UNCHANGED;
        let expected = [
            (sp, 8, none),
            (sp, 104, none),
            (sp, 104, -104),
            (sp, 104, -104),
            (bx, 104, -104),
            (bx, 104, -104),
            (sp, 104, -104),
            (sp, 8, -104),
        ];
        assert_eq!(rules, expected);
    }
}
