//! Rules for arm64's vDSO, which has no unwind information.
//!
//! The tracer follows branches, and decodes only the few instructions with which compilers move
//! `sp` and save `x29` and `x30`. Every instruction is one 32-bit word.

use std::collections::BTreeMap;

use palpatine_common::unwind::{Rule, register};

use super::frame::Slots;
use crate::elf::{Elf, NamedSymbols};
use crate::unwind_info::encode::Rows;

/// `mov x8, #139` and `svc #0`: the call of `rt_sigreturn`.
const SIGNAL_RETURN: [u32; 2] = [0xd280_1168, 0xd400_0001];
const INSTRUCTION_BYTES: u64 = 4;
/// The bytes of the largest code that is traced. The vDSO has a few pages.
const LARGEST_TRACED: u64 = 64 << 10;

/// The numbers of `x29`, `x30` and `sp` in an instruction.
const FRAME_POINTER: u32 = 29;
const LINK: u32 = 30;
const STACK_POINTER: u32 = 31;

/// Adds the rules of the vDSO. It returns `None`, and adds nothing, if the file is something else.
pub fn add_vdso_rules(elf: &Elf, rows: &mut Rows) -> Option<()> {
    NamedSymbols::exported(elf).address_of("__kernel_rt_sigreturn")?;
    let text = elf.section(".text")?.extent;
    if text.size > LARGEST_TRACED {
        return None;
    }
    let bytes = elf.read(text.offset, text.size)?;
    let (words, _) = bytes.as_chunks();
    let code: Vec<u32> = words.iter().copied().map(u32::from_le_bytes).collect();
    for (index, rule) in trace(&code) {
        let address = text.address.saturating_add(INSTRUCTION_BYTES * index as u64);
        rows.add(address..address.saturating_add(INSTRUCTION_BYTES), rule);
    }
    Some(())
}

/// A rule for each instruction, by its index. One that no earlier code reaches starts a function.
fn trace(code: &[u32]) -> BTreeMap<usize, Rule> {
    let mut rules = BTreeMap::new();
    for entry in 0..code.len() {
        let mut pending = vec![(entry, State::default())];
        while let Some((index, state)) = pending.pop() {
            if index >= code.len() || rules.contains_key(&index) {
                continue;
            }
            rules.insert(index, state.rule());
            let instruction = Instruction(code[index]);
            let next = state.after(instruction);
            if let Some(distance) = instruction.branch_distance() {
                pending.push((index.wrapping_add_signed(distance as isize), next));
            }
            if instruction.falls_through() {
                pending.push((index + 1, next));
            }
        }
    }
    // A handler returns to the first of these two instructions, and a caller's frame is looked up
    // one byte before its return address. So the instruction before them needs the rule too.
    for (start, pair) in code.windows(SIGNAL_RETURN.len()).enumerate() {
        if pair == SIGNAL_RETURN {
            for index in start.saturating_sub(1)..start + SIGNAL_RETURN.len() {
                rules.insert(index, Rule::SIGNAL);
            }
        }
    }
    rules
}

/// What is known before an instruction runs. The default is the state at a function's entry.
#[derive(Clone, Copy, Default)]
struct State {
    /// How many bytes `sp` is below the CFA.
    depth: i64,
    slots: Slots,
}

impl State {
    fn rule(self) -> Rule {
        self.slots.rule(register::SP, self.depth).unwrap_or(Rule::UNSUPPORTED)
    }

    /// The state once `instruction` has run.
    fn after(mut self, instruction: Instruction) -> Self {
        if let Some(increment) = instruction.stack_increment() {
            self.depth -= increment;
        } else if let Some(access) = instruction.stack_access() {
            self.note_access(&access);
        }
        self
    }

    /// Notes that `x29` or `x30` is saved or restored, and moves `sp` if the access does.
    fn note_access(&mut self, access: &StackAccess) {
        let from_sp = if access.indexing == Indexing::After { 0 } else { access.offset };
        let from_cfa = from_sp - self.depth;
        let Slots { return_address, frame_pointer } = &mut self.slots;
        for (saved, slot) in [(LINK, return_address), (FRAME_POINTER, frame_pointer)] {
            let Some(position) = access.position_of(saved) else { continue };
            if access.is_load {
                *slot = None;
            } else {
                // Only the first store saves the caller's value.
                slot.get_or_insert(from_cfa + 8 * position);
            }
        }
        if access.indexing != Indexing::Fixed {
            self.depth -= access.offset;
        }
    }
}

/// Whether and when a load or a store adds its offset to its base register.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Indexing {
    /// `[sp, #N]`.
    Fixed,
    /// `[sp, #N]!`.
    Before,
    /// `[sp], #N`.
    After,
}

impl Indexing {
    /// From the two bits that select it, which mean the same for one register and for a pair.
    fn decode(bits: u32) -> Self {
        match bits {
            0b01 => Self::After,
            0b11 => Self::Before,
            _ => Self::Fixed,
        }
    }
}

/// A load or a store of one or two 64-bit registers, at an offset from `sp`.
struct StackAccess {
    is_load: bool,
    first: u32,
    /// The register whose place is 8 bytes above the first one's.
    second: Option<u32>,
    /// In bytes.
    offset: i64,
    indexing: Indexing,
}

impl StackAccess {
    /// 0 or 1 if `register` is the first or the second.
    fn position_of(&self, register: u32) -> Option<i64> {
        if self.first == register { Some(0) } else { (self.second == Some(register)).then_some(1) }
    }
}

/// An instruction's word.
#[derive(Clone, Copy)]
struct Instruction(u32);

impl Instruction {
    /// Whether the bits under `mask` are those of `pattern`.
    fn matches(self, mask: u32, pattern: u32) -> bool {
        self.0 & mask == pattern
    }

    /// The field of `width` bits from bit `low` up.
    fn unsigned(self, low: u32, width: u32) -> u32 {
        (self.0 >> low) & ((1 << width) - 1)
    }

    /// The field of `width` bits from bit `low` up, in two's complement.
    fn signed(self, low: u32, width: u32) -> i64 {
        i64::from((self.0 << (32 - low - width)) as i32 >> (32 - width))
    }

    fn bit(self, position: u32) -> bool {
        self.unsigned(position, 1) != 0
    }

    /// The field `Rd` or `Rt`: the register that is computed, loaded or stored.
    fn target(self) -> u32 {
        self.unsigned(0, 5)
    }

    /// The field `Rn`: the first operand, or the base of an address.
    fn base(self) -> u32 {
        self.unsigned(5, 5)
    }

    /// What `add sp, sp, #N` or `sub sp, sp, #N` adds to `sp`.
    fn stack_increment(self) -> Option<i64> {
        let is_add_or_sub = self.matches(0xbf80_0000, 0x9100_0000);
        if !is_add_or_sub || self.target() != STACK_POINTER || self.base() != STACK_POINTER {
            return None;
        }
        let shift = if self.bit(22) { 12 } else { 0 };
        let amount = i64::from(self.unsigned(10, 12)) << shift;
        let is_sub = self.bit(30);
        Some(if is_sub { -amount } else { amount })
    }

    /// The instruction as a load or a store at `sp`, if it is one of the forms that prologues use.
    fn stack_access(self) -> Option<StackAccess> {
        if self.base() != STACK_POINTER {
            return None;
        }
        let mut access = StackAccess {
            is_load: self.bit(22),
            first: self.target(),
            second: None,
            offset: 0,
            indexing: Indexing::Fixed,
        };
        if self.matches(0xfe00_0000, 0xa800_0000) {
            // `stp` and `ldp`.
            access.second = Some(self.unsigned(10, 5));
            access.offset = 8 * self.signed(15, 7);
            access.indexing = Indexing::decode(self.unsigned(23, 2));
        } else if self.matches(0xff80_0000, 0xf900_0000) {
            // `str` and `ldr` with a fixed offset.
            access.offset = 8 * i64::from(self.unsigned(10, 12));
        } else if self.matches(0xffa0_0400, 0xf800_0400) {
            // `str` and `ldr` that change their base.
            access.offset = self.signed(12, 9);
            access.indexing = Indexing::decode(self.unsigned(10, 2));
        } else {
            return None;
        }
        Some(access)
    }

    /// Whether it is `b`.
    fn is_jump(self) -> bool {
        self.matches(0xfc00_0000, 0x1400_0000)
    }

    /// How many instructions away the target of a branch is. A call doesn't count as one.
    fn branch_distance(self) -> Option<i64> {
        let is_b_cond = self.matches(0xff00_0000, 0x5400_0000);
        let is_cbz_or_cbnz = self.matches(0x7e00_0000, 0x3400_0000);
        let is_tbz_or_tbnz = self.matches(0x7e00_0000, 0x3600_0000);
        if self.is_jump() {
            Some(self.signed(0, 26))
        } else if is_b_cond || is_cbz_or_cbnz {
            Some(self.signed(5, 19))
        } else {
            is_tbz_or_tbnz.then(|| self.signed(5, 14))
        }
    }

    /// Whether the next instruction may run after it.
    fn falls_through(self) -> bool {
        // The pattern covers the forms with pointer authentication too.
        let is_ret_or_br = self.matches(0xfe20_0000, 0xd600_0000);
        !self.is_jump() && !is_ret_or_br
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_frame_is_followed_from_its_prologue_to_each_return() {
        let code = [
            0xb400_00e0, // cbz x0, to the last one
            0xa9be_7bfd, // stp x29, x30, [sp, #-32]!
            0xd100_43ff, // sub sp, sp, #16
            0x9400_0000, // bl
            0x9100_43ff, // add sp, sp, #16
            0xa8c2_7bfd, // ldp x29, x30, [sp], #32
            0xd65f_03c0, // ret
            0xd65f_03c0, // ret
        ];
        let found: Vec<_> =
            trace(&code).values().map(|rule| (rule.offset, rule.addend, rule.bp_slot)).collect();
        let leaf = (0, 0, Rule::UNCHANGED);
        assert_eq!(
            found,
            [leaf, leaf, (32, -24, -8), (48, -24, -8), (48, -24, -8), (32, -24, -8), leaf, leaf]
        );
    }
}
