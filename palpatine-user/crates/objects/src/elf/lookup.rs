//! Finds what a file defines by its name, and constants by their first bytes.

use std::ops::Range;

use memchr::memmem;
use object::LittleEndian as LE;
use object::elf::{SHN_UNDEF, Sym64};
use palpatine_profile::Segment;

use super::{Elf, until_nul};

/// One of a file's symbol tables. Each look-up goes through all of it.
pub struct NamedSymbols {
    table: Vec<u8>,
    strings: Vec<u8>,
}

impl NamedSymbols {
    /// The dynamic symbols, which survive stripping, or all symbols of a static program.
    pub fn exported(elf: &Elf) -> Self {
        if elf.has_section(".dynsym") {
            Self::read(elf, ".dynsym", ".dynstr")
        } else {
            Self::all(elf)
        }
    }

    /// All symbols, which are none in a stripped file.
    pub fn all(elf: &Elf) -> Self {
        Self::read(elf, ".symtab", ".strtab")
    }

    fn read(elf: &Elf, table: &str, strings: &str) -> Self {
        Self {
            table: elf.contents(table).unwrap_or_default(),
            strings: elf.contents(strings).unwrap_or_default(),
        }
    }

    /// The file's own addresses of a function or a variable that it defines.
    pub fn extent_of(&self, name: &str) -> Option<Range<u64>> {
        self.starting_with(&format!("{name}\0"))
    }

    /// The file's own address at which a function or a variable that it defines starts.
    pub fn address_of(&self, name: &str) -> Option<u64> {
        Some(self.extent_of(name)?.start)
    }

    /// The addresses of the symbols whose names start with `prefix` and end with `suffix`.
    pub fn all_like(&self, prefix: &str, suffix: &str) -> Vec<Range<u64>> {
        let like = self
            .with_prefix(prefix)
            .filter(|(name, _)| until_nul(name).ends_with(suffix.as_bytes()));
        like.map(|(_, addresses)| addresses).collect()
    }

    /// The addresses of the first symbol whose name starts with `prefix`.
    pub fn starting_with(&self, prefix: &str) -> Option<Range<u64>> {
        // Most files lack most names, and this tells so far sooner.
        memmem::find(&self.strings, prefix.as_bytes())?;
        self.with_prefix(prefix).next().map(|(_, addresses)| addresses)
    }

    /// The defined symbols whose names start with `prefix`. Each has the string table from its name
    /// on, and its addresses.
    fn with_prefix(&self, prefix: &str) -> impl Iterator<Item = (&[u8], Range<u64>)> {
        let symbols = object::slice_from_all_bytes::<Sym64<LE>>(&self.table).unwrap_or_default();
        symbols.iter().filter(|symbol| symbol.st_shndx.get(LE) != SHN_UNDEF).filter_map(
            move |symbol| {
                let from_name = self.strings.get(symbol.st_name.get(LE) as usize..)?;
                let start = symbol.st_value.get(LE);
                let addresses = start..start.saturating_add(symbol.st_size.get(LE));
                from_name.starts_with(prefix.as_bytes()).then_some((from_name, addresses))
            },
        )
    }
}

impl Elf {
    /// The bytes that the file gives one of its own addresses and those after it.
    pub fn bytes_at<const N: usize>(&self, address: u64) -> Option<[u8; N]> {
        self.read(Segment::offset_of(&self.segments, address)?, N as u64)?.try_into().ok()
    }

    /// The text at one of its own addresses, up to a zero byte or to `N` bytes.
    pub fn text_at<const N: usize>(&self, address: u64) -> Option<String> {
        Some(String::from_utf8_lossy(until_nul(&self.bytes_at::<N>(address)?)).into_owned())
    }

    /// The first `length` bytes of the first constant that starts with `start`.
    pub fn constant_starting_with(&self, start: &[u8], length: u64) -> Option<Vec<u8>> {
        const PIECE: u64 = 1 << 20;
        let Segment { offset, size, .. } = self.section(".rodata")?.extent;
        let finder = memmem::Finder::new(start);
        for into in (0..size.min(self.size())).step_by(PIECE as usize) {
            let from = offset.checked_add(into)?;
            let piece = self.read(from, (size - into).min(PIECE + start.len() as u64))?;
            if let Some(found) = finder.find(&piece) {
                return self.read(from + found as u64, length);
            }
        }
        None
    }
}
