//! Reads Go's table of functions.
//!
//! The layout is that of `pcHeader` in the runtime's `symtab.go` and `_func` in its `runtime2.go`.

use std::ops::Range;

use super::locate::{self, GO_1_18, GO_1_20};
use crate::elf::Elf;

/// The offsets of the header's 64-bit fields. All but the first are offsets of tables in the section.
const FUNCTION_COUNT_AT: usize = 8;
const NAMES_AT: usize = 32;
const UNIT_FILES_AT: usize = 40;
const FILES_AT: usize = 48;
const PC_TABLES_AT: usize = 56;
const FUNCTIONS_AT: usize = 64;
/// An entry of the list of functions has two 32-bit offsets: of the code, and of the record.
const ENTRY_BYTES: usize = 8;
/// The offsets of the 32-bit fields in a function's record that point to its name and frame sizes.
const NAME_AT: usize = 4;
const FRAME_SIZES_AT: usize = 16;
const MOST_FUNCTIONS: usize = 1 << 22;

/// What the tables say of one function.
pub struct Function<'a> {
    pub addresses: Range<u64>,
    /// The name, a zero byte, and whatever follows in the table.
    pub name: &'a [u8],
    pub flags: u8,
    /// A table for [`stretches`].
    pub frame_sizes: &'a [u8],
    /// Its whole record, and whatever follows.
    pub record: &'a [u8],
}

pub fn u32_at(bytes: &[u8], offset: usize) -> Option<u32> {
    Some(u32::from_le_bytes(*bytes.get(offset..)?.first_chunk()?))
}

fn u64_at(bytes: &[u8], offset: usize) -> Option<u64> {
    Some(u64::from_le_bytes(*bytes.get(offset..)?.first_chunk()?))
}

/// The stretches of a table of values that change within a function: each value, with the bytes of
/// code that it holds for, in units of the shortest instruction.
pub fn stretches(mut table: &[u8]) -> impl Iterator<Item = (i32, u32)> {
    // The first change counts from -1, and is the only one that may be 0.
    let mut value = -1i32;
    let mut is_first = true;
    std::iter::from_fn(move || {
        let change = take_varint(&mut table).filter(|change| *change != 0 || is_first)?;
        is_first = false;
        value = value.wrapping_add(from_zigzag(change));
        Some((value, take_varint(&mut table).filter(|length| *length != 0)?))
    })
}

/// Go's varints are protobuf's.
fn take_varint(bytes: &mut &[u8]) -> Option<u32> {
    Some(prost::encoding::decode_varint(bytes).ok()? as u32)
}

/// A signed number whose sign is stored in the lowest bit.
fn from_zigzag(number: u32) -> i32 {
    (number >> 1) as i32 ^ -((number & 1) as i32)
}

/// Visits the functions in order. It stops, and returns `None`, at anything that is malformed.
pub fn for_each_function(elf: &Elf, mut visit: impl FnMut(Function)) -> Option<()> {
    let (address, section) = locate::tables(elf)?;
    let tables = Tables::parse(&section, locate::text_start(elf, address)?)?;
    for index in 0..tables.function_count {
        visit(tables.function(index)?);
    }
    Some(())
}

/// The parts of the section. Each slice reaches to the section's end, since no lengths are stored.
pub struct Tables<'a> {
    function_count: usize,
    /// The address that the offsets of code count from.
    text_start: u64,
    /// The offset of the flags in a function's record, which depends on the version.
    flags_at: usize,
    pub names: &'a [u8],
    /// For each file number of each compilation unit, an offset in `files`.
    pub unit_files: &'a [u8],
    pub files: &'a [u8],
    /// The values that change within functions, such as frame sizes.
    pub pc_tables: &'a [u8],
    /// The list of functions, and then their records.
    functions: &'a [u8],
}

impl<'a> Tables<'a> {
    /// Reads the header. It returns `None` for a version of Go whose layout is unknown.
    pub fn parse(section: &'a [u8], text_start: u64) -> Option<Self> {
        let flags_at = match u32_at(section, 0)? {
            GO_1_18 => 37,
            GO_1_20 => 41,
            _ => return None,
        };
        let table = |field| section.get(u64_at(section, field)? as usize..);
        let functions = table(FUNCTIONS_AT)?;
        let stated_count = u64_at(section, FUNCTION_COUNT_AT)? as usize;
        Some(Self {
            function_count: stated_count.min(functions.len() / ENTRY_BYTES).min(MOST_FUNCTIONS),
            text_start,
            flags_at,
            names: table(NAMES_AT)?,
            unit_files: table(UNIT_FILES_AT)?,
            files: table(FILES_AT)?,
            pc_tables: table(PC_TABLES_AT)?,
            functions,
        })
    }

    /// The last function that starts at or before an address, if it reaches that far.
    pub fn function_at(&self, address: u64) -> Option<Function<'a>> {
        let entries = &self.functions.as_chunks::<ENTRY_BYTES>().0[..self.function_count];
        let offset = address.checked_sub(self.text_start)?;
        let started =
            entries.partition_point(|entry| u32_at(entry, 0).map(u64::from) <= Some(offset));
        self.function(started.checked_sub(1)?).filter(|found| found.addresses.contains(&address))
    }

    /// The function at `index` of the list, which is sorted by address.
    fn function(&self, index: usize) -> Option<Function<'a>> {
        let record_offset = u32_at(self.functions, index * ENTRY_BYTES + 4)?;
        let record = self.functions.get(record_offset as usize..)?;
        let frame_sizes = match u32_at(record, FRAME_SIZES_AT)? {
            0 => &[],
            offset => self.pc_tables.get(offset as usize..)?,
        };
        Some(Function {
            // The list has one more entry at its end, for the end of the last function.
            addresses: self.start_address(index)?..self.start_address(index + 1)?,
            name: self.names.get(u32_at(record, NAME_AT)? as usize..)?,
            flags: *record.get(self.flags_at)?,
            frame_sizes,
            record,
        })
    }

    fn start_address(&self, index: usize) -> Option<u64> {
        self.text_start.checked_add(u32_at(self.functions, index * ENTRY_BYTES)?.into())
    }
}
