//! Looks symbols up by name or by index. Look-ups by address are left to blazesym.

use object::LittleEndian as LE;
use object::elf::{SHN_UNDEF, Sym64};

use super::{Elf, until_nul};

impl Elf {
    /// The addresses of symbols that the file defines, from its dynamic symbols if it has any.
    ///
    /// All are `None` unless the file knows the first name, which makes a test of many files cheap.
    pub fn addresses_of<const N: usize>(&self, names: [&str; N]) -> [Option<u64>; N] {
        let (table, strings) = if self.has_section(".dynsym") {
            (".dynsym", ".dynstr")
        } else {
            (".symtab", ".strtab")
        };
        let mut addresses = [None; N];
        let strings = self.contents(strings).unwrap_or_default();
        // A linker may store a name as the end of a longer one.
        if !strings.split(|byte| *byte == 0).any(|name| name.ends_with(names[0].as_bytes())) {
            return addresses;
        }
        let table = self.contents(table).unwrap_or_default();
        let symbols = object::slice_from_all_bytes::<Sym64<LE>>(&table).unwrap_or_default();
        for symbol in symbols.iter().filter(|symbol| symbol.st_shndx.get(LE) != SHN_UNDEF) {
            let from_name = strings.get(symbol.st_name.get(LE) as usize..).unwrap_or_default();
            if let Some(index) = names.iter().position(|name| starts_with_name(from_name, name)) {
                addresses[index] = Some(symbol.st_value.get(LE));
            }
        }
        addresses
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

/// Whether `strings` starts with `name` and its terminating zero byte.
fn starts_with_name(strings: &[u8], name: &str) -> bool {
    strings.strip_prefix(name.as_bytes()).is_some_and(|rest| rest.starts_with(&[0]))
}
