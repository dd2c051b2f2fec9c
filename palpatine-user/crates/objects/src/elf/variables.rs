//! The static variables of an ELF file, from its symbol table.

use std::ops::Range;

use object::LittleEndian as LE;
use object::elf::{SHN_UNDEF, STT_OBJECT, Sym64};

use super::{Elf, until_nul};

/// Finds the variable at one of a file's own addresses.
pub struct Variables {
    /// Each one's addresses and where its name starts in `names`, by address.
    extents: Vec<(Range<u64>, usize)>,
    names: Vec<u8>,
}

impl Variables {
    /// A stripped file still has the variables that it exports.
    pub fn of(elf: &Elf) -> Self {
        let (table, names) = if elf.has_section(".symtab") {
            (".symtab", ".strtab")
        } else {
            (".dynsym", ".dynstr")
        };
        let table = elf.contents(table).unwrap_or_default();
        let symbols = object::slice_from_all_bytes::<Sym64<LE>>(&table).unwrap_or_default();
        let extent = |symbol: &Sym64<LE>| {
            let start = symbol.st_value.get(LE);
            (start..start.saturating_add(symbol.st_size.get(LE)), symbol.st_name.get(LE) as usize)
        };
        let mut extents: Vec<_> = symbols
            .iter()
            .filter(|symbol| symbol.st_type() == STT_OBJECT && symbol.st_shndx.get(LE) != SHN_UNDEF)
            .map(extent)
            .filter(|(addresses, _)| !addresses.is_empty())
            .collect();
        extents.sort_by_key(|(addresses, _)| addresses.start);
        Self { extents, names: elf.contents(names).unwrap_or_default() }
    }

    /// The address of the variable that the linker calls `name`.
    pub fn address_of(&self, name: &str) -> Option<u64> {
        let is_named =
            |start: usize| self.names.get(start..).map(until_nul) == Some(name.as_bytes());
        self.extents
            .iter()
            .find(|(_, start)| is_named(*start))
            .map(|(addresses, _)| addresses.start)
    }

    /// The variable's addresses, and the linker's name for it.
    pub fn find(&self, address: u64) -> Option<(Range<u64>, String)> {
        let started = self.extents.partition_point(|(addresses, _)| addresses.start <= address);
        let (addresses, name) =
            self.extents[..started].last().filter(|(addresses, _)| addresses.contains(&address))?;
        let name = String::from_utf8_lossy(until_nul(self.names.get(*name..)?));
        Some((addresses.clone(), name.into_owned()))
    }
}
