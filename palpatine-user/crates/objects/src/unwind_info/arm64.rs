//! Rules for arm64: from call frame information, and for the vDSO, which has none.

use std::collections::BTreeMap;

use gimli::{AArch64, CfaRule, RegisterRule, UnwindTableRow};
use palpatine_common::unwind::{Rule, register};

use super::encode::Rows;
use crate::elf::Elf;

/// `mov x8, #139` and `svc #0`: the call of `rt_sigreturn`.
const SIGNAL_RETURN: [u32; 2] = [0xd280_1168, 0xd400_0001];
const FRAME_POINTER: u32 = 29;
const LINK: u32 = 30;
const STACK_POINTER: u32 = 31;
/// The vDSO has a few pages.
const LARGEST_TRACED: u64 = 64 << 10;

/// `saved` says where the return address and `x29` are, from the CFA.
fn linked(base: u8, offset: i64, saved: [Option<i64>; 2]) -> Option<Rule> {
    let addend = saved[0].or(saved[1]).unwrap_or(0);
    Some(Rule {
        base,
        offset: offset.try_into().ok()?,
        addend: addend.try_into().ok()?,
        return_in: if saved[0].is_some() { register::COUNT } else { register::LINK },
        bp_slot: saved[1]
            .map_or(Some(Rule::UNCHANGED), |slot| slot.checked_sub(addend)?.try_into().ok())?,
        ..Rule::LEAF
    })
}

pub fn rule(row: &UnwindTableRow<usize>) -> Option<Rule> {
    let slot = |number| match row.register(number) {
        Some(RegisterRule::Offset(offset)) => Some(Some(offset)),
        None | Some(RegisterRule::SameValue) => Some(None),
        Some(_) => None,
    };
    match *row.cfa() {
        _ if row.register(AArch64::X30) == Some(RegisterRule::Undefined) => Some(Rule::ROOT),
        CfaRule::RegisterAndOffset { register: base @ (AArch64::SP | AArch64::X29), offset } => {
            linked(
                if base == AArch64::SP { register::SP } else { register::BP },
                offset,
                [slot(AArch64::X30)?, slot(AArch64::X29)?],
            )
        }
        _ => None,
    }
}

/// How far `sp` is below the CFA, and where `x30` and `x29` are saved.
#[derive(Clone, Copy, Default)]
struct State(i64, [Option<i64>; 2]);

/// The bits from `low` on, as a number with a sign.
fn signed(word: u32, low: u32, bits: u32) -> i64 {
    i64::from((word << (32 - low - bits)) as i32 >> (32 - bits))
}

impl State {
    fn after(mut self, word: u32) -> Self {
        let (first, base, is_load) = (word & 31, word >> 5 & 31, word >> 22 & 1 != 0);
        // For a load or a store: its registers, its offset, and its mode (1 after, 2 plain, 3 before).
        let (registers, offset, mode) = match word {
            _ if base != STACK_POINTER => return self,
            // `add sp, sp, #N` and `sub`.
            _ if word & 0xbf80_0000 == 0x9100_0000 && first == STACK_POINTER => {
                let amount = i64::from(word >> 10 & 0xfff) << (12 * (word >> 22 & 1));
                return Self(self.0 + if word >> 30 & 1 != 0 { amount } else { -amount }, self.1);
            }
            // `stp` and `ldp`; `str` and `ldr` with an offset; those two with an index.
            _ if word & 0xfe00_0000 == 0xa800_0000 => {
                ([first, word >> 10 & 31], 8 * signed(word, 15, 7), word >> 23 & 3)
            }
            _ if word & 0xff80_0000 == 0xf900_0000 => {
                ([first, 0], 8 * i64::from(word >> 10 & 0xfff), 2)
            }
            _ if word & 0xffa0_0400 == 0xf800_0400 => {
                ([first, 0], signed(word, 12, 9), word >> 10 & 3)
            }
            _ => return self,
        };
        let place = if mode == 1 { 0 } else { offset } - self.0;
        for (own, saved) in [LINK, FRAME_POINTER].into_iter().zip(&mut self.1) {
            if let Some(index) = registers.iter().position(|register| *register == own) {
                *saved = (!is_load).then_some(saved.unwrap_or(place + 8 * index as i64));
            }
        }
        Self(self.0 - if mode & 1 != 0 { offset } else { 0 }, self.1)
    }
}

/// A rule for each instruction, by its index. Those that no branch reaches start functions.
fn trace(code: &[u32]) -> BTreeMap<usize, Rule> {
    let mut rules = BTreeMap::new();
    for entry in 0..code.len() {
        let mut pending = vec![(entry, State::default())];
        while let Some((at, state)) = pending.pop() {
            let Some(word) = code.get(at).copied().filter(|_| !rules.contains_key(&at)) else {
                continue;
            };
            rules.insert(at, linked(register::SP, state.0, state.1).unwrap_or(Rule::UNSUPPORTED));
            // `b`; `b.cond`, `cbz` and `cbnz`; `tbz` and `tbnz`; `ret` and `br`, in any form.
            let (jump, goes_on) = match word {
                _ if word >> 26 == 0b00_0101 => (Some(signed(word, 0, 26)), false),
                _ if word >> 24 == 0x54 || word & 0x7e00_0000 == 0x3400_0000 => {
                    (Some(signed(word, 5, 19)), true)
                }
                _ if word & 0x7e00_0000 == 0x3600_0000 => (Some(signed(word, 5, 14)), true),
                _ => (None, word & 0xfe20_0000 != 0xd600_0000),
            };
            let next = jump.into_iter().chain(goes_on.then_some(1));
            pending.extend(
                next.map(|distance| (at.wrapping_add_signed(distance as isize), state.after(word))),
            );
        }
    }
    // The return address is the call's first instruction, so a caller's address is just before that.
    for (at, _) in code.windows(2).enumerate().filter(|(_, pair)| *pair == SIGNAL_RETURN) {
        rules.extend((at.saturating_sub(1)..at + 2).map(|at| (at, Rule::SIGNAL)));
    }
    rules
}

/// Adds the rules of the vDSO. `None` if the file is something else.
pub fn vdso_rows(elf: &Elf, rows: &mut Rows) -> Option<()> {
    elf.addresses_of(["__kernel_rt_sigreturn"])[0]?;
    let text = Some(elf.section(".text")?.place).filter(|text| text.size <= LARGEST_TRACED)?;
    let code: Vec<u32> = elf
        .read(text.offset, text.size)?
        .as_chunks()
        .0
        .iter()
        .copied()
        .map(u32::from_le_bytes)
        .collect();
    for (at, rule) in trace(&code) {
        let start = text.address.saturating_add(4 * at as u64);
        rows.add(start..start.saturating_add(4), rule);
    }
    Some(())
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
