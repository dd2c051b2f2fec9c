//! Finds Go's tables and the start of its code, in any build mode and without symbols.
//!
//! An external linker puts C code before Go's, and may merge the tables into a section of its own.

use object::LittleEndian as LE;
use object::elf::{R_AARCH64_RELATIVE, R_X86_64_RELATIVE, Rela64};
use rustc_hash::FxHashMap;

use crate::elf::Elf;

/// The magic numbers that start the tables, by the first version that has the layout.
pub const GO_1_18: u32 = 0xffff_fff0;
pub const GO_1_20: u32 = 0xffff_fff1;
/// The sections that may hold the tables, at any aligned offset.
const TABLE_SECTIONS: [&str; 3] = [".gopclntab", ".data.rel.ro.gopclntab", ".data.rel.ro"];
/// The sections that may hold the runtime's `moduledata`, which starts with the tables' address.
const MODULE_SECTIONS: [&str; 3] = [".go.module", ".noptrdata", ".data"];
/// Where the tables' header has the start of the code, up to Go 1.25.
const HEADER_TEXT_AT: u64 = 24;
/// The offsets in `moduledata` of the address of the functions' names, and of `text`.
const MODULE_NAMES_AT: u64 = 8;
const MODULE_TEXT_AT: u64 = 176;
/// From Go 1.20 on, where `moduledata` has the address that the offsets of functions' data count from.
const MODULE_FUNCTION_DATA_AT: u64 = 320;
/// Where the tables' header has the offset of the functions' names.
const HEADER_NAMES_AT: u64 = 32;
const WORD: usize = 8;

/// Whether the file has a section that only Go's linker makes.
pub fn is_go(elf: &Elf) -> bool {
    [".go.buildinfo", ".note.go.buildid", ".gopclntab"].iter().any(|name| elf.has_section(name))
}

/// The address of the tables, and the bytes from there to the end of their section.
pub fn tables(elf: &Elf) -> Option<(u64, Vec<u8>)> {
    let mut sections =
        TABLE_SECTIONS.iter().filter(|_| is_go(elf)).filter_map(|name| elf.section(name));
    sections.find_map(|section| {
        let mut bytes = elf.contents_of(section)?;
        let start = WORD * bytes.as_chunks().0.iter().position(is_header)?;
        bytes.drain(..start);
        Some((section.extent.address.checked_add(start as u64)?, bytes))
    })
}

/// A header starts with its magic number, two zeros, and the sizes of an instruction and a pointer.
fn is_header(word: &[u8; WORD]) -> bool {
    let [magic @ .., 0, 0, 1 | 4, 8] = word else { return false };
    matches!(u32::from_le_bytes(*magic), GO_1_18 | GO_1_20)
}

/// The address that the offsets of code count from, in the tables at the address `tables`.
pub fn text_start(elf: &Elf, tables: u64) -> Option<u64> {
    let pointers = Pointers::of(elf);
    let is_code = |address: &u64| elf.offset_of(*address).is_some() && *address != 0;
    let in_header = pointers.at(tables.checked_add(HEADER_TEXT_AT)?).filter(is_code);
    in_header.or_else(|| pointers.at(module(&pointers, tables)? + MODULE_TEXT_AT).filter(is_code))
}

/// The address that the offsets of functions' data count from, given the tables' address.
pub fn function_data(elf: &Elf, tables: u64) -> Option<u64> {
    let pointers = Pointers::of(elf);
    pointers.at(module(&pointers, tables)?.checked_add(MODULE_FUNCTION_DATA_AT)?)
}

/// The address of the runtime's `moduledata`.
fn module(pointers: &Pointers, tables: u64) -> Option<u64> {
    let elf = pointers.elf;
    let names = tables.checked_add(pointers.at(tables.checked_add(HEADER_NAMES_AT)?)?)?;
    let relocated = pointers.relocated.iter().filter(|(_, to)| **to == tables).map(|(at, _)| *at);
    let stored =
        MODULE_SECTIONS.iter().filter_map(|name| elf.section(name)).filter_map(|section| {
            let bytes = elf.contents_of(section)?;
            let index =
                bytes.as_chunks().0.iter().position(|word| u64::from_le_bytes(*word) == tables)?;
            section.extent.address.checked_add((WORD * index) as u64)
        });
    let mut candidates =
        relocated.chain(stored).filter(|at| at.checked_add(MODULE_TEXT_AT).is_some());
    candidates.find(|module| pointers.at(module + MODULE_NAMES_AT) == Some(names))
}

/// The words of a file as the loader leaves them. A linker needn't store one that a relocation sets.
struct Pointers<'a> {
    elf: &'a Elf,
    /// By address.
    relocated: FxHashMap<u64, u64>,
}

impl<'a> Pointers<'a> {
    fn of(elf: &'a Elf) -> Self {
        let relative = if elf.is_arm64 { R_AARCH64_RELATIVE } else { R_X86_64_RELATIVE };
        let bytes = elf.contents(".rela.dyn").or_else(|| elf.contents(".rela")).unwrap_or_default();
        let relocations = object::slice_from_all_bytes::<Rela64<LE>>(&bytes).unwrap_or_default();
        let relocated = (relocations.iter())
            .filter(|relocation| relocation.r_type(LE, false) == relative)
            .map(|relocation| (relocation.r_offset.get(LE), relocation.r_addend.get(LE) as u64));
        Self { elf, relocated: relocated.collect() }
    }

    fn at(&self, address: u64) -> Option<u64> {
        let stored = || self.elf.bytes_at(address).map(u64::from_le_bytes);
        self.relocated.get(&address).copied().or_else(stored)
    }
}
