//! Rules from `.gopclntab`, the tables that Go's runtime unwinds with (Go 1.18 and later).
//!
//! The layout is that of `pcHeader` in the runtime's `symtab.go` and `_func` in its `runtime2.go`.

use std::ffi::CStr;
use std::ops::Range;

use palpatine_common::unwind::{Rule, register};

use super::encode::Rows;
use crate::elf::Elf;

/// The magic numbers that start the section, by the first version that has the layout.
const GO_1_18: u32 = 0xffff_fff0;
const GO_1_20: u32 = 0xffff_fff1;

/// The offsets of the header's 64-bit fields. The last three are offsets of tables in the section.
const FUNCTION_COUNT_AT: usize = 8;
const TEXT_START_AT: usize = 24;
const NAMES_AT: usize = 32;
const PC_TABLES_AT: usize = 56;
const FUNCTIONS_AT: usize = 64;
/// An entry of the list of functions has two 32-bit offsets: of the code, and of the record.
const ENTRY_BYTES: usize = 8;
/// The offsets of the 32-bit fields in a function's record that point to its name and frame sizes.
const NAME_AT: usize = 4;
const FRAME_SIZES_AT: usize = 16;

/// The flag of a function that is the first of a goroutine or a thread.
const TOP_FRAME: u8 = 1;
/// The flag of a function that switches stacks, so that its frame sizes don't hold.
const WRITES_SP: u8 = 2;

const MOST_FUNCTIONS: usize = 1 << 22;
/// A name of this many bytes or more is left out.
const LONGEST_NAME: usize = 1024;
/// The bytes of all names together. Functions can share a name, so the file's size is no bound.
const MOST_NAME_BYTES: usize = 256 << 20;

/// What the tables say of one function.
struct Function<'a> {
    addresses: Range<u64>,
    /// The name, a zero byte, and whatever follows in the table.
    name: &'a [u8],
    flags: u8,
    /// Pairs of varints: a change of the frame's size, and the bytes of code that the size holds
    /// for. A change of 0 ends them.
    frame_sizes: &'a [u8],
}

/// Each function's addresses and name, or `None` unless the file has sound tables of Go.
pub fn functions(elf: &Elf) -> Option<Vec<(Range<u64>, Box<str>)>> {
    let mut functions = Vec::new();
    let mut room = MOST_NAME_BYTES;
    for_each_function(elf, |function| {
        let length = function.name.len().min(LONGEST_NAME).min(room);
        let name = CStr::from_bytes_until_nul(&function.name[..length]).unwrap_or_default();
        room -= name.count_bytes();
        functions.push((function.addresses, name.to_string_lossy().into()));
    })?;
    Some(functions)
}

/// Adds the rules for x86-64. It returns `None` unless the file has sound tables of Go.
pub fn add_rules(elf: &Elf, rows: &mut Rows) -> Option<()> {
    for_each_function(elf, |function| {
        if function.flags & TOP_FRAME != 0 {
            rows.add(function.addresses, Rule::ROOT);
        } else if function.flags & WRITES_SP != 0 {
            rows.add(function.addresses, Rule::STACK_SWITCH);
        } else {
            add_frame_rules(function, rows);
        }
    })
}

/// Adds a rule for each stretch of a function in which its frame has one size.
fn add_frame_rules(function: Function, rows: &mut Rows) {
    let Function { addresses, mut frame_sizes, .. } = function;
    let mut address = addresses.start;
    // The first change counts from -1.
    let mut frame_size = -1i32;
    while address < addresses.end
        && !rows.is_full()
        && let Some(change @ 1..) = take_varint(&mut frame_sizes)
        && let Some(length @ 1..) = take_varint(&mut frame_sizes)
    {
        frame_size = frame_size.wrapping_add(from_zigzag(change));
        let end = address.saturating_add(length.into()).min(addresses.end);
        // A function with a frame saves `rbp` just below its return address.
        let bp_slot = if frame_size > 0 { -16 } else { Rule::UNCHANGED };
        // The size leaves out the return address.
        let cfa = Rule::offset(register::SP, frame_size.wrapping_add(8));
        rows.add(address..end, Rule { bp_slot, ..cfa });
        address = end;
    }
}

/// Go's varints are protobuf's.
fn take_varint(bytes: &mut &[u8]) -> Option<u32> {
    Some(prost::encoding::decode_varint(bytes).ok()? as u32)
}

/// A signed number whose sign is stored in the lowest bit.
fn from_zigzag(number: u32) -> i32 {
    (number >> 1) as i32 ^ -((number & 1) as i32)
}

fn u32_at(bytes: &[u8], offset: usize) -> Option<u32> {
    Some(u32::from_le_bytes(*bytes.get(offset..)?.first_chunk()?))
}

fn u64_at(bytes: &[u8], offset: usize) -> Option<u64> {
    Some(u64::from_le_bytes(*bytes.get(offset..)?.first_chunk()?))
}

/// Visits the functions in order. It stops, and returns `None`, at anything that is malformed.
fn for_each_function(elf: &Elf, mut visit: impl FnMut(Function)) -> Option<()> {
    let section = elf.contents(".gopclntab").or_else(|| elf.contents(".data.rel.ro.gopclntab"))?;
    let tables = Tables::parse(elf, &section)?;
    for index in 0..tables.function_count {
        visit(tables.function(index)?);
    }
    Some(())
}

/// The parts of the section. Each slice reaches to the section's end, since no lengths are stored.
struct Tables<'a> {
    function_count: usize,
    /// The address that the offsets of code count from.
    text_start: u64,
    /// The offset of the flags in a function's record, which depends on the version.
    flags_at: usize,
    names: &'a [u8],
    /// The values that change within functions, such as frame sizes.
    pc_tables: &'a [u8],
    /// The list of functions, and then their records.
    functions: &'a [u8],
}

impl<'a> Tables<'a> {
    /// Reads the header. It returns `None` for a version of Go whose layout is unknown.
    fn parse(elf: &Elf, section: &'a [u8]) -> Option<Self> {
        let flags_at = match u32_at(section, 0)? {
            GO_1_18 => 37,
            GO_1_20 => 41,
            _ => return None,
        };
        // Position-independent files and newer versions leave the start of the text unset.
        let text_start = match u64_at(section, TEXT_START_AT)? {
            0 => elf.section(".text")?.extent.address,
            address => address,
        };
        let table = |field| section.get(u64_at(section, field)? as usize..);
        let functions = table(FUNCTIONS_AT)?;
        let stated_count = u64_at(section, FUNCTION_COUNT_AT)? as usize;
        Some(Self {
            function_count: stated_count.min(functions.len() / ENTRY_BYTES).min(MOST_FUNCTIONS),
            text_start,
            flags_at,
            names: table(NAMES_AT)?,
            pc_tables: table(PC_TABLES_AT)?,
            functions,
        })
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
        })
    }

    fn start_address(&self, index: usize) -> Option<u64> {
        self.text_start.checked_add(u32_at(self.functions, index * ENTRY_BYTES)?.into())
    }
}
