//! Names for the entries of x86-64's PLT, which have no symbols: `memcpy@plt`.
//!
//! An entry jumps through a slot of the GOT, and a relocation says which symbol that slot is for.

use std::cell::OnceCell;

use iced_x86::{Decoder, DecoderOptions, Mnemonic};
use object::LittleEndian as LE;
use object::elf::{R_X86_64_GLOB_DAT, R_X86_64_JUMP_SLOT, Rela64};
use palpatine_profile::Segment;
use rustc_hash::FxHashMap;

use crate::elf::Elf;

/// The sizes that an entry can have. The smaller comes first, so that the nearest jump is found.
const ENTRY_SIZES: [u64; 2] = [8, 16];
const LARGEST_ENTRY: u64 = 16;

/// The entry of a PLT that holds an address.
pub struct PltEntry {
    /// Where it starts, among the file's own addresses.
    pub address: u64,
    pub name: String,
}

/// Names the PLT entries of one file.
#[derive(Default)]
pub struct Plt {
    /// The index of the dynamic symbol that each slot of the GOT is for, by the slot's address.
    symbol_of_slot: OnceCell<FxHashMap<u64, u32>>,
}

impl Plt {
    /// `None` unless `address` is in an entry that jumps to a named symbol.
    pub fn find(&self, elf: &Elf, address: u64) -> Option<PltEntry> {
        let plt = (elf.sections.iter())
            .filter(|section| section.name.starts_with(".plt"))
            .map(|section| section.extent)
            .find(|plt| address.wrapping_sub(plt.address) < plt.size)?;
        for size in ENTRY_SIZES {
            let position = (address - plt.address) / size * size;
            let Some(slot) = slot_of_entry(elf, plt, position) else { continue };
            let symbol = *self.symbol_of_slot.get_or_init(|| read_relocations(elf)).get(&slot)?;
            let name = format!("{}@plt", elf.dynamic_symbol_name(symbol)?);
            return Some(PltEntry { address: plt.address + position, name });
        }
        None
    }
}

/// The address of the slot that an entry jumps through, if one starts `position` bytes into `plt`.
fn slot_of_entry(elf: &Elf, plt: Segment, position: u64) -> Option<u64> {
    let code =
        elf.read(plt.offset.checked_add(position)?, LARGEST_ENTRY.min(plt.size - position))?;
    let decoder = Decoder::with_ip(64, &code, plt.address + position, DecoderOptions::NONE);
    // A landing pad may come before the jump, and so may a move of the symbol's index.
    let jump = (decoder.into_iter())
        .find(|instruction| !matches!(instruction.mnemonic(), Mnemonic::Endbr64 | Mnemonic::Mov))?;
    let is_through_slot = jump.is_jmp_near_indirect() && jump.is_ip_rel_memory_operand();
    is_through_slot.then(|| jump.ip_rel_memory_address())
}

/// Finds the symbol of each slot. Those that `.plt.got` jumps through are bound at load time, so
/// their relocations are in `.rela.dyn`.
fn read_relocations(elf: &Elf) -> FxHashMap<u64, u32> {
    const IS_MIPS: bool = false;
    let mut symbol_of_slot = FxHashMap::default();
    for section in [".rela.plt", ".rela.dyn"] {
        let Some(bytes) = elf.contents(section) else { continue };
        for relocation in object::slice_from_all_bytes::<Rela64<LE>>(&bytes).unwrap_or_default() {
            if matches!(relocation.r_type(LE, IS_MIPS), R_X86_64_JUMP_SLOT | R_X86_64_GLOB_DAT) {
                symbol_of_slot.insert(relocation.r_offset.get(LE), relocation.r_sym(LE, IS_MIPS));
            }
        }
    }
    symbol_of_slot
}
