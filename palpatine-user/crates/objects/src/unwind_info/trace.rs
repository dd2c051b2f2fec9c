//! Rules for x86-64 assembly whose unwind information is missing or empty, as in OpenBLAS.
//!
//! It follows the function's branches from its entry, and tracks which registers are a known
//! distance from the CFA and where `rbp` and `rbx` were saved.

use std::collections::BTreeMap;
use std::ops::Range;

use iced_x86::{
    Decoder, DecoderOptions, FlowControl, Instruction, InstructionInfoFactory, Mnemonic, OpAccess,
    OpKind, Register,
};
use palpatine_common::unwind::{Rule, register};
use palpatine_profile::Segment;

use super::encode::Rows;
use crate::elf::Elf;

/// Smaller functions with one rule are nearly always true leaves, and there are very many.
const SMALLEST: u64 = 192;
const LARGEST: u64 = 1 << 20;
/// Bytes in which a prologue has to start.
const PROLOGUE: u64 = 48;

/// General registers by DWARF number.
const REGISTERS: [Register; 16] = {
    use Register::*;
    [RAX, RDX, RCX, RBX, RSI, RDI, RBP, RSP, R8, R9, R10, R11, R12, R13, R14, R15]
};
const SP: usize = register::SP as usize;
const SAVED: [usize; 2] = [register::BP as usize, register::BX as usize];

fn code(elf: &Elf, start: u64, size: u64) -> Option<Vec<u8>> {
    elf.read(Segment::offset_of(&elf.code, start)?, size)
}

fn number(register: Register) -> Option<usize> {
    REGISTERS.iter().position(|other| *other == register)
}

/// Whether the function starts by making a frame.
pub fn moves_stack(elf: &Elf, function: &Range<u64>) -> bool {
    let large = (SMALLEST..=LARGEST).contains(&(function.end - function.start));
    let Some(bytes) = large.then(|| code(elf, function.start, PROLOGUE)).flatten() else {
        return false;
    };
    (Decoder::new(64, &bytes, DecoderOptions::NONE).into_iter())
        .take_while(|instruction| instruction.flow_control() == FlowControl::Next)
        .any(|instruction| {
            instruction.mnemonic() == Mnemonic::Push || instruction.op0_register() == Register::RSP
        })
}

pub fn rows(elf: &Elf, function: Range<u64>, rows: &mut Rows) {
    let size = function.end - function.start;
    if let Some(bytes) = (size <= LARGEST).then(|| code(elf, function.start, size)).flatten() {
        trace(&bytes, function.start).into_iter().for_each(|(range, rule)| rows.add(range, rule));
    }
}

#[derive(Clone, Copy)]
struct State {
    /// For each register, the CFA less its value, if that is known.
    below_cfa: [Option<i32>; 16],
    /// For `rbp` and `rbx`: whether it still holds the caller's value, and where that is saved.
    intact: [bool; 2],
    slots: [i16; 2],
}

impl State {
    fn rule(&self) -> Rule {
        let mut bases = [SP].into_iter().chain(SAVED).chain(0..16);
        let base = bases.find_map(|number| Some((number as u8, self.below_cfa[number]?)));
        let [bp_slot, bx_slot] = self.slots;
        base.map_or(Rule::UNSUPPORTED, |(base, offset)| Rule {
            bp_slot,
            bx_slot,
            ..Rule::offset(base, offset)
        })
    }

    /// The state after an instruction.
    fn after(mut self, instruction: &Instruction, info: &mut InstructionInfoFactory) -> Self {
        let before = self.below_cfa;
        let known = |register| before[number(register)?];
        let less = |distance: Option<i32>, amount: u64| {
            distance?.checked_sub(i32::try_from(amount as i64).ok()?)
        };
        let memory = || {
            let plain = instruction.memory_index() == Register::None;
            less(
                known(instruction.memory_base()).filter(|_| plain),
                instruction.memory_displacement64(),
            )
        };
        let constant = instruction.try_immediate(1).ok();
        let (target, source) = (instruction.op0_register(), instruction.op1_register());

        let stored = match instruction.mnemonic() {
            Mnemonic::Push => Some((target, before[SP].map(|distance| distance.wrapping_add(8)))),
            Mnemonic::Mov if instruction.op0_kind() == OpKind::Memory => Some((source, memory())),
            _ => None,
        };
        for (index, saved) in SAVED.into_iter().enumerate() {
            if let Some((stored, Some(distance))) = stored
                && stored == REGISTERS[saved]
                && self.intact[index]
            {
                self.slots[index] =
                    i16::try_from(distance.wrapping_neg()).unwrap_or(Rule::UNCHANGED);
            }
        }

        let reads = [OpAccess::Read, OpAccess::CondRead, OpAccess::None, OpAccess::NoMemAccess];
        for used in info
            .info(instruction)
            .used_registers()
            .iter()
            .filter(|used| !reads.contains(&used.access()))
        {
            if let Some(written) = number(used.register().full_register()) {
                self.below_cfa[written] = None;
                self.intact = [0, 1].map(|index| self.intact[index] && SAVED[index] != written);
            }
        }
        let (changed, distance) = match instruction.mnemonic() {
            Mnemonic::Call => (Register::RSP, before[SP]),
            Mnemonic::Leave => (Register::RSP, less(known(Register::RBP), 8)),
            _ if instruction.is_stack_instruction() => (
                Register::RSP,
                less(before[SP], i64::from(instruction.stack_pointer_increment()) as u64),
            ),
            Mnemonic::Mov => (target, known(source)),
            Mnemonic::Lea => (target, memory()),
            Mnemonic::Add => (target, constant.and_then(|amount| less(known(target), amount))),
            Mnemonic::Sub => {
                (target, constant.and_then(|amount| less(known(target), amount.wrapping_neg())))
            }
            _ => return self,
        };
        if let Some(changed) = number(changed) {
            self.below_cfa[changed] = distance;
        }
        self
    }
}

/// A rule for each instruction that is reachable from the first.
fn trace(bytes: &[u8], start: u64) -> Vec<(Range<u64>, Rule)> {
    let mut entry = State { below_cfa: [None; 16], intact: [true; 2], slots: [Rule::UNCHANGED; 2] };
    entry.below_cfa[SP] = Some(8);
    let mut info = InstructionInfoFactory::new();
    let mut rules = BTreeMap::new();
    let mut pending = vec![(start, entry)];
    while let Some((address, mut state)) = pending.pop() {
        let Some(rest) = bytes.get(address.wrapping_sub(start) as usize..) else { continue };
        for instruction in Decoder::with_ip(64, rest, address, DecoderOptions::NONE) {
            if instruction.is_invalid() || rules.contains_key(&instruction.ip()) {
                break;
            }
            rules.insert(instruction.ip(), (instruction.ip()..instruction.next_ip(), state.rule()));
            state = state.after(&instruction, &mut info);
            let flow = instruction.flow_control();
            if matches!(flow, FlowControl::ConditionalBranch | FlowControl::UnconditionalBranch) {
                pending.push((instruction.near_branch_target(), state));
            }
            use FlowControl::{Call, ConditionalBranch, IndirectCall, Next};
            if !matches!(flow, Next | ConditionalBranch | Call | IndirectCall) {
                break;
            }
        }
    }
    rules.into_values().collect()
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
        let (sp, bx, none) = (register::SP, register::BX, Rule::UNCHANGED);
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
