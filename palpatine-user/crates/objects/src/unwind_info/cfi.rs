//! Walks DWARF call frame information (CFI), which has an entry (FDE) for each function, and in
//! that a row for each stretch of instructions with the same frame. Each architecture turns rows
//! into rules.

use std::ops::Range;
use std::time::{Duration, Instant};

use gimli::{
    BaseAddresses, CieOrFde, DebugFrame, EhFrame, EndianSlice, FrameDescriptionEntry, LittleEndian,
    Operation, UnwindContext, UnwindExpression, UnwindSection, Vendor,
};
use palpatine_common::unwind::Rule;
use rustc_hash::FxHashMap;

use super::encode::Rows;
use super::index::Excerpt;
use super::x86_64::plain;
use super::{arm64, x86_64};
use crate::elf::Elf;

type Bytes<'a> = EndianSlice<'a, LittleEndian>;
type Fde<'a> = FrameDescriptionEntry<Bytes<'a>>;

/// What reading one section may take. The largest real ones take seconds, but a crafted one could
/// make each of its entries cost as much as the whole file.
const TIME_LIMIT: Duration = Duration::from_secs(30);
/// The operations that are read of an expression. None that a rule can follow has this many.
const LONGEST_EXPRESSION: usize = 16;

/// Which sections to read.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Sections {
    /// Only `.eh_frame`, which is loaded with the program and outlives stripping.
    EhFrame,
    /// `.debug_frame` too, which code that was compiled without unwind tables may have.
    All,
}

/// Adds the file's rules to `rows`, and returns the addresses of the functions that they are for.
pub fn add_rules(elf: &Elf, sections: Sections, rows: &mut Rows) -> Vec<Range<u64>> {
    let mut functions = Vec::new();
    if let Some((address, bytes)) = elf.eh_frame() {
        let (mut section, bases) = eh_frame(address, &bytes);
        section.set_vendor(vendor(elf));
        if elf.is_arm64 {
            add_section_rules(elf, &section, &bases, rows, &mut functions);
        } else {
            add_mostly_plain_rules(elf, address, &bytes, rows, &mut functions);
        }
    }
    if sections == Sections::All
        && let Some(bytes) = elf.contents(".debug_frame")
    {
        let mut section = DebugFrame::new(&bytes, LittleEndian);
        section.set_vendor(vendor(elf));
        add_section_rules(elf, &section, &BaseAddresses::default(), rows, &mut functions);
    }
    functions
}

/// The addresses of the function in an excerpt, unless it is malformed or was discarded.
pub fn function_of(excerpt: &Excerpt) -> Option<Range<u64>> {
    let (section, bases) = eh_frame(excerpt.address, &excerpt.bytes);
    let mut function = None;
    for_each_entry(&section, &bases, |fde| function = Some(addresses(fde)));
    function
}

/// Adds the rules of the function in an excerpt.
pub fn add_excerpt_rules(elf: &Elf, excerpt: &Excerpt, rows: &mut Rows) {
    let (mut section, bases) = eh_frame(excerpt.address, &excerpt.bytes);
    section.set_vendor(vendor(elf));
    add_section_rules(elf, &section, &bases, rows, &mut Vec::new());
}

/// The reader of an `.eh_frame` that has these `bytes` from `address` on, and what its pointers count from.
fn eh_frame(address: u64, bytes: &[u8]) -> (EhFrame<Bytes<'_>>, BaseAddresses) {
    (EhFrame::new(bytes, LittleEndian), BaseAddresses::default().set_eh_frame(address))
}

/// arm64 has an instruction of its own, for signed return addresses.
fn vendor(elf: &Elf) -> Vendor {
    if elf.is_arm64 { Vendor::AArch64 } else { Vendor::Default }
}

/// The addresses of each function that has an entry. It is much faster than reading the rules.
pub fn functions(elf: &Elf) -> Vec<Range<u64>> {
    let mut functions = Vec::new();
    if let Some((address, bytes)) = elf.eh_frame() {
        let (section, bases) = eh_frame(address, &bytes);
        for_each_entry(&section, &bases, |fde| functions.push(addresses(fde)));
    }
    if let Some(bytes) = elf.contents(".debug_frame") {
        let section = DebugFrame::new(&bytes, LittleEndian);
        for_each_entry(&section, &BaseAddresses::default(), |fde| functions.push(addresses(fde)));
    }
    functions
}

fn addresses(fde: &Fde) -> Range<u64> {
    // A damaged length may wrap around, and then the function is empty.
    fde.initial_address()..fde.end_address().max(fde.initial_address())
}

/// Visits each function's entry, until the section is malformed or the time is up.
fn for_each_entry<'a, S: UnwindSection<Bytes<'a>>>(
    section: &S,
    bases: &BaseAddresses,
    mut visit: impl FnMut(&Fde<'a>),
) {
    let start = Instant::now();
    let mut entries = section.entries(bases);
    while let Ok(Some(entry)) = entries.next()
        && start.elapsed() < TIME_LIMIT
    {
        // Linkers leave the entries of discarded functions at address 0.
        if let CieOrFde::Fde(partial) = entry
            && let Ok(fde) = partial.parse(S::cie_from_offset)
            && fde.initial_address() != 0
        {
            visit(&fde);
        }
    }
}

/// Adds the rules of each entry in `section` to `rows`, and its addresses to `functions`.
fn add_section_rules<'a, S: UnwindSection<Bytes<'a>>>(
    elf: &Elf,
    section: &S,
    bases: &BaseAddresses,
    rows: &mut Rows,
    functions: &mut Vec<Range<u64>>,
) {
    let mut context = UnwindContext::new();
    for_each_entry(section, bases, |fde| {
        functions.push(addresses(fde));
        add_entry_rules(elf, section, bases, fde, &mut context, rows);
    });
}

/// An entry of x86-64's `.eh_frame`.
struct Listed {
    /// The address of its function.
    start: u64,
    offset: usize,
    has_plain_common_part: bool,
}

/// The entries of x86-64's `.eh_frame`, which has these `bytes` from `address` on, by their functions' addresses.
fn list_entries(address: u64, bytes: &[u8], deadline: Instant) -> Vec<Listed> {
    let (section, bases) = eh_frame(address, bytes);
    let mut plain_common_parts = FxHashMap::default();
    let mut listed = Vec::new();
    let mut entries = section.entries(&bases);
    while let Ok(Some(entry)) = entries.next() {
        let CieOrFde::Fde(partial) = entry else { continue };
        let offset = partial.offset();
        let common = partial.cie_offset();
        let check = || Instant::now() < deadline && plain::is_plain(&section, &bases, common);
        if *plain_common_parts.entry(common).or_insert_with(check)
            && let Some(entry) = plain::Entry::parse(bytes, address, offset)
        {
            listed.push(Listed {
                start: entry.function.start,
                offset,
                has_plain_common_part: true,
            });
        } else if Instant::now() >= deadline {
            break;
        } else if let Ok(fde) = partial.parse(EhFrame::cie_from_offset) {
            listed.push(Listed {
                start: fde.initial_address(),
                offset,
                has_plain_common_part: false,
            });
        }
    }
    // Linkers leave the entries of discarded functions at address 0.
    listed.retain(|entry| entry.start != 0);
    listed.sort_unstable_by_key(|entry| entry.start);
    listed
}

/// Like [`add_section_rules`], for x86-64's `.eh_frame`. It goes through the functions in the order of
/// their addresses, which spares sorting their rows.
fn add_mostly_plain_rules(
    elf: &Elf,
    address: u64,
    bytes: &[u8],
    rows: &mut Rows,
    functions: &mut Vec<Range<u64>>,
) {
    /// Reading the clock takes a tenth as long as a plain entry does.
    const ENTRIES_A_CHECK: usize = 16;
    let (section, bases) = eh_frame(address, bytes);
    let deadline = Instant::now() + TIME_LIMIT;
    let mut context = UnwindContext::new();
    let mut own_rows = Vec::new();
    for (number, listed) in list_entries(address, bytes, deadline).into_iter().enumerate() {
        if number % ENTRIES_A_CHECK == 0 && (rows.is_full() || Instant::now() >= deadline) {
            return rows.give_up();
        }
        if listed.has_plain_common_part
            && let Some(entry) = plain::Entry::parse(bytes, address, listed.offset)
            && entry.rows(&mut own_rows).is_some()
        {
            for (span, rule) in own_rows.drain(..) {
                x86_64::cfi::add_rule(elf, &entry.function, span, rule, rows);
            }
            functions.push(entry.function);
        } else if let Ok(fde) =
            section.fde_from_offset(&bases, listed.offset.into(), EhFrame::cie_from_offset)
        {
            functions.push(addresses(&fde));
            add_entry_rules(elf, &section, &bases, &fde, &mut context, rows);
        }
    }
}

fn add_entry_rules<'a, S: UnwindSection<Bytes<'a>>>(
    elf: &Elf,
    section: &S,
    bases: &BaseAddresses,
    fde: &Fde<'a>,
    context: &mut UnwindContext<usize>,
    rows: &mut Rows,
) {
    let function = addresses(fde);
    if fde.is_signal_trampoline() {
        return rows.add(function, Rule::SIGNAL);
    }
    let parse = |expression| operations(section, fde, expression);
    let mut described_up_to = function.start;
    if let Ok(mut table) = fde.rows(section, bases, context) {
        while let Ok(Some(row)) = table.next_row()
            && !rows.is_full()
        {
            let span = row.start_address()..row.end_address().min(function.end);
            described_up_to = span.end;
            if elf.is_arm64 {
                rows.add(span, arm64::cfi::rule(row).unwrap_or(Rule::UNSUPPORTED));
            } else {
                x86_64::cfi::add_rules(elf, &function, span, row, &parse, rows);
            }
        }
    }
    // Without a rule, the rest of a malformed entry would be unwound by a guess.
    rows.add(described_up_to..function.end, Rule::UNSUPPORTED);
}

/// The first operations of a DWARF expression, or `None` if it is malformed.
fn operations<'a, S: UnwindSection<Bytes<'a>>>(
    section: &S,
    fde: &Fde<'a>,
    expression: UnwindExpression<usize>,
) -> Option<Vec<Operation<Bytes<'a>>>> {
    let mut parser = expression.get(section).ok()?.operations(fde.cie().encoding());
    let mut operations = Vec::new();
    while let Some(operation) = parser.next().ok()?
        && operations.len() < LONGEST_EXPRESSION
    {
        operations.push(operation);
    }
    Some(operations)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_length_that_wraps_around_gives_an_empty_function() {
        let common_part = [12, 0, 0, 0, 0, 0, 0, 0, 1, 0, 1, 0x78, 16, 0, 0, 0];
        let entry_head = [20, 0, 0, 0, 20, 0, 0, 0];
        let bytes = [&common_part[..], &entry_head, &4096u64.to_le_bytes(), &[0xff; 8]].concat();
        assert_eq!(function_of(&Excerpt { address: 0, bytes }), Some(4096..4096));
    }
}
