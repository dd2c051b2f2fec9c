//! Reads symbol tables.

use object::LittleEndian as LE;
use object::elf::{SHN_UNDEF, STT_FUNC, STT_GNU_IFUNC, Sym64};

use super::{Elf, until_nul};

/// A function as its file lists it: at one of the file's own addresses, and under its linker name.
pub(crate) struct FunctionSymbol {
    pub address: u64,
    pub size: u64,
    pub name: String,
}

impl Elf {
    /// The functions with a size in all of its symbol tables, the exported ones first.
    pub(crate) fn function_symbols(&self) -> Vec<FunctionSymbol> {
        let full = |elf: &Self| elf.functions_in(".symtab", ".strtab");
        let exported = self.functions_in(".dynsym", ".dynstr");
        let others = full(self).or_else(|| full(&self.embedded_symbols()?));
        exported.into_iter().chain(others).flatten().collect()
    }

    /// The functions with a size in the section `table`, whose names are in the section `strings`.
    fn functions_in(&self, table: &str, strings: &str) -> Option<Vec<FunctionSymbol>> {
        /// Symbols can share a name, so the size of the file is no bound for all of them.
        const MOST_NAME_BYTES: usize = 256 << 20;
        let (table, strings) = self.plain_contents(table).zip(self.plain_contents(strings))?;
        let mut room = MOST_NAME_BYTES;
        let mut functions = Vec::new();
        for symbol in object::slice_from_all_bytes::<Sym64<LE>>(&table).ok()? {
            let size = symbol.st_size.get(LE);
            if matches!(symbol.st_type(), STT_FUNC | STT_GNU_IFUNC)
                && size != 0
                && symbol.st_shndx.get(LE) != SHN_UNDEF
                && let Some(from_name) = strings.get(symbol.st_name.get(LE) as usize..)
            {
                let name = until_nul(&from_name[..from_name.len().min(room)]);
                room -= name.len();
                let name = String::from_utf8_lossy(name).into_owned();
                functions.push(FunctionSymbol { address: symbol.st_value.get(LE), size, name });
            }
        }
        Some(functions)
    }

    /// Linkers compress nothing but DWARF, so a table that is compressed isn't read.
    fn plain_contents(&self, name: &str) -> Option<Vec<u8>> {
        self.contents_of(self.section(name).filter(|section| section.compression.is_none())?)
    }

    /// The name of the dynamic symbol at `index`. It reads only that symbol and its name.
    pub(crate) fn dynamic_symbol_name(&self, index: u32) -> Option<String> {
        const SYMBOL_BYTES: u64 = size_of::<Sym64<LE>>() as u64;
        const LONGEST_NAME: u64 = 4096;
        let table = self.section(".dynsym")?.extent;
        let entry =
            self.read(table.offset.checked_add(u64::from(index) * SYMBOL_BYTES)?, SYMBOL_BYTES)?;
        let (symbol, _) = object::from_bytes::<Sym64<LE>>(&entry).ok()?;

        let strings = self.section(".dynstr")?.extent;
        let start = u64::from(symbol.st_name.get(LE));
        let size = strings.size.checked_sub(start)?.min(LONGEST_NAME);
        let bytes = self.read(strings.offset.checked_add(start)?, size)?;
        let name = until_nul(&bytes);
        (!name.is_empty()).then(|| String::from_utf8_lossy(name).into_owned())
    }
}
