//! Names for PLT entries, which have no symbols: `memcpy@plt`.

use std::ops::Range;

use iced_x86::{Decoder, DecoderOptions, Mnemonic};
use object::LittleEndian as LE;
use object::elf::{Rela64, Sym64};
use rustc_hash::FxHashMap;

use crate::elf::Elf;

/// The dynamic symbol that each GOT slot is bound to, read at first use.
#[derive(Default)]
pub struct Stubs(Option<FxHashMap<u64, u32>>);

impl Stubs {
    /// The bounds and the name of the PLT entry at `address`.
    pub fn find(&mut self, elf: &Elf, address: u64) -> Option<(Range<u64>, String)> {
        let section = elf.sections.iter().find(|section| {
            section.name.starts_with(".plt")
                && address.wrapping_sub(section.place.address) < section.place.size
        })?;
        let place = section.place;
        // Entries have 8 or 16 bytes. Look for this one's jump through the GOT, nearest first.
        let (start, slot) = [8, 16].into_iter().find_map(|size| {
            let into = (address - place.address) / size * size;
            let bytes = elf.read(place.offset.checked_add(into)?, 16.min(place.size - into))?;
            let decoder = Decoder::with_ip(64, &bytes, place.address + into, DecoderOptions::NONE);
            let prefix = [Mnemonic::Endbr64, Mnemonic::Mov];
            let jump = decoder.into_iter().find(|step| !prefix.contains(&step.mnemonic()))?;
            let through_got = jump.is_jmp_near_indirect() && jump.is_ip_rel_memory_operand();
            through_got.then(|| (place.address + into, jump.ip_rel_memory_address()))
        })?;
        let symbol = *self.0.get_or_insert_with(|| slots(elf)).get(&slot)?;
        Some((start..start, format!("{}@plt", dynamic_name(elf, symbol)?)))
    }
}

fn slots(elf: &Elf) -> FxHashMap<u64, u32> {
    let mut slots = FxHashMap::default();
    for bytes in [".rela.plt", ".rela.dyn"].iter().filter_map(|name| elf.contents(name)) {
        let entries = object::slice_from_all_bytes::<Rela64<LE>>(&bytes).unwrap_or_default();
        let jumps = [object::elf::R_X86_64_JUMP_SLOT, object::elf::R_X86_64_GLOB_DAT];
        let jumps = entries.iter().filter(|entry| jumps.contains(&entry.r_type(LE, false)));
        slots.extend(jumps.map(|entry| (entry.r_offset.get(LE), entry.r_sym(LE, false))));
    }
    slots
}

fn dynamic_name(elf: &Elf, index: u32) -> Option<String> {
    const LONGEST: u64 = 4096;
    let size = size_of::<Sym64<LE>>() as u64;
    let entry =
        elf.read(elf.section(".dynsym")?.place.offset.checked_add(u64::from(index) * size)?, size)?;
    let at = u64::from(object::from_bytes::<Sym64<LE>>(&entry).ok()?.0.st_name.get(LE));
    let names = elf.section(".dynstr")?.place;
    let bytes =
        elf.read(names.offset.checked_add(at)?, names.size.checked_sub(at)?.min(LONGEST))?;
    let name = bytes.split(|byte| *byte == 0).next().filter(|name| !name.is_empty())?;
    Some(String::from_utf8_lossy(name).into_owned())
}
