//! Reads the entries of `.eh_frame` that compilers write for ordinary functions, which are nearly all.
//!
//! gimli follows every register through every instruction. This follows only what a [`Rule`] has, and
//! is several times faster, which decides how many of a short program's stacks are complete. Anything
//! unusual is left to gimli.

use std::ops::Range;

use gimli::leb128::read::unsigned;
use gimli::{
    BaseAddresses, CallFrameInstruction, DwCfa, EhFrame, EhFrameOffset, EndianSlice, LittleEndian,
    Reader, UnwindSection, X86_64,
};
use palpatine_common::unwind::{Rule, register};

type Bytes<'a> = EndianSlice<'a, LittleEndian>;

/// Saved registers lie at multiples of this from the CFA.
const DATA_ALIGNMENT: i64 = -8;
/// An entry has its length and the distance to its common part before its function's address.
const ADDRESS_AT: usize = 8;
/// The two high bits of an instruction may be its operation, and then the rest are its operand.
const OPERAND_BITS: u8 = 0x3f;

/// Whether the common part (CIE) at this offset has the usual encodings, and the frame of a function
/// that was just called.
pub fn is_plain(section: &EhFrame<Bytes>, bases: &BaseAddresses, offset: EhFrameOffset) -> bool {
    let Ok(common) = section.cie_from_offset(bases, offset) else { return false };
    let mut instructions = common.instructions(section, bases);
    let mut initial = Vec::new();
    loop {
        match instructions.next() {
            Ok(Some(CallFrameInstruction::Nop)) => {}
            Ok(Some(instruction)) if initial.len() < 2 => initial.push(instruction),
            Ok(None) => break,
            _ => return false,
        }
    }
    let at_entry = [
        CallFrameInstruction::DefCfa { register: X86_64::RSP, offset: 8 },
        CallFrameInstruction::Offset { register: X86_64::RA, factored_offset: 1 },
    ];
    initial == at_entry
        && common.fde_address_encoding() == Some(gimli::DW_EH_PE_pcrel | gimli::DW_EH_PE_sdata4)
        && common.code_alignment_factor() == 1
        && common.data_alignment_factor() == DATA_ALIGNMENT
        && !common.is_signal_trampoline()
}

/// A function's entry (FDE), whose common part [`is_plain`].
pub struct Entry<'a> {
    pub function: Range<u64>,
    instructions: Bytes<'a>,
}

impl<'a> Entry<'a> {
    /// The entry at `offset` in the `bytes` of a section that is loaded at `address`.
    pub fn parse(bytes: &'a [u8], address: u64, offset: usize) -> Option<Self> {
        let mut rest = Bytes::new(bytes.get(offset..)?, LittleEndian);
        let length = rest.read_u32().ok()?;
        rest.truncate(length as usize).ok()?;
        let _distance_to_common_part = rest.read_u32().ok()?;
        let here = address.wrapping_add((offset + ADDRESS_AT) as u64);
        let start = here.wrapping_add_signed(rest.read_i32().ok()?.into());
        let end = start.checked_add(rest.read_i32().ok()?.try_into().ok()?)?;
        let augmentation_bytes = unsigned(&mut rest).ok()?;
        rest.skip(augmentation_bytes.try_into().ok()?).ok()?;
        Some(Self { function: start..end, instructions: rest })
    }

    /// Replaces `rows` with the function's. `None` if it has an unusual instruction.
    pub fn rows(&self, rows: &mut Vec<(Range<u64>, Rule)>) -> Option<()> {
        rows.clear();
        let mut rest = self.instructions;
        let mut start = self.function.start;
        let mut rule = Rule::ENTRY;
        let mut remembered = None;
        while let Ok(byte) = rest.read_u8() {
            let operand = byte & OPERAND_BITS;
            let mut advance = 0;
            match DwCfa(if byte == operand { byte } else { byte & !OPERAND_BITS }) {
                gimli::DW_CFA_advance_loc => advance = operand.into(),
                gimli::DW_CFA_advance_loc1 => advance = rest.read_u8().ok()?.into(),
                gimli::DW_CFA_advance_loc2 => advance = rest.read_u16().ok()?.into(),
                gimli::DW_CFA_advance_loc4 => advance = rest.read_u32().ok()?.into(),
                gimli::DW_CFA_def_cfa => {
                    rule.base = general_register(&mut rest)?;
                    rule.offset = number(&mut rest)?;
                }
                gimli::DW_CFA_def_cfa_register => rule.base = general_register(&mut rest)?,
                gimli::DW_CFA_def_cfa_offset => rule.offset = number(&mut rest)?,
                gimli::DW_CFA_offset => {
                    let slot = i64::from(number::<i32>(&mut rest)?) * DATA_ALIGNMENT;
                    set_slot(&mut rule, operand, slot.try_into().ok()?)?;
                }
                gimli::DW_CFA_restore => set_slot(&mut rule, operand, Rule::UNCHANGED)?,
                gimli::DW_CFA_remember_state if remembered.is_none() => remembered = Some(rule),
                gimli::DW_CFA_restore_state => rule = remembered.take()?,
                gimli::DW_CFA_GNU_args_size => _ = unsigned(&mut rest).ok()?,
                gimli::DW_CFA_nop => {}
                _ => return None,
            }
            if advance != 0 {
                let end = start.checked_add(advance)?;
                rows.push((start..end.min(self.function.end), rule));
                start = end;
            }
        }
        rows.push((start..self.function.end, rule));
        Some(())
    }
}

fn number<T: TryFrom<u64>>(rest: &mut Bytes) -> Option<T> {
    unsigned(rest).ok()?.try_into().ok()
}

fn general_register(rest: &mut Bytes) -> Option<u8> {
    number(rest).filter(|number| *number < register::COUNT)
}

/// Notes where a register is saved. `None` if it is the return address.
fn set_slot(rule: &mut Rule, saved: u8, slot: i16) -> Option<()> {
    match saved {
        register::BP => rule.bp_slot = slot,
        register::BX => rule.bx_slot = slot,
        register::COUNT => return None,
        _ => {}
    }
    Some(())
}
