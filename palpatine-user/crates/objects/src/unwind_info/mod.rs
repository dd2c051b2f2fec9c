//! Turns a file's unwind information into the table that `palpatine_common::unwind` searches.
//!
//! A rule says how to get from an instruction to its caller's frame, in terms of the CFA (canonical
//! frame address), which is the caller's stack pointer. Rules come from DWARF call frame
//! information (`cfi`), from Go's own tables (`go`), and from the instructions of code that has
//! neither (`trace`, for each architecture). Code without a rule is unwound by its frame pointer.

mod arm64;
mod cfi;
mod encode;
mod go;
mod index;
mod x86_64;

use std::ops::Range;

use palpatine_common::unwind::{Rule, table};

use self::encode::Rows;
pub(crate) use self::go::GoLines;
pub use self::index::Index;
use crate::elf::{Elf, Section};

/// How many bytes of code without unwind information count as part of the entry point.
const ENTRY_STUB_BYTES: u64 = 256;
/// The most sections that get rules by their name. A crafted file could have thousands.
const MOST_LINKER_SECTIONS: usize = 16;
/// The bytes of the largest function whose rules are worked out on their own, while a caller waits.
const LARGEST_SINGLE_FUNCTION: u64 = 1 << 20;

/// A file's unwind rules.
pub struct Table {
    /// In the layout of [`palpatine_common::unwind::table`].
    pub words: Vec<u32>,
    /// Whether the file has more rules than a table can hold. The rest is unwound by frame pointers.
    pub is_cut_short: bool,
}

/// The file's table, or `None` if it has no unwind information. For a large file this takes seconds.
pub fn table(elf: &Elf) -> Option<Table> {
    if elf.is_32_bit {
        return None;
    }
    let mut rows = Rows::new(&elf.code);
    if elf.is_arm64 && arm64::trace::add_vdso_rules(elf, &mut rows).is_some() {
        return rows.encode();
    }
    let is_go = !elf.is_arm64 && go::add_rules(elf, &mut rows).is_some();
    // Go's own tables say more than its `.debug_frame`, and outlive stripping. Its `.eh_frame`
    // describes the C code that is linked in.
    let sections = if is_go { cfi::Sections::EhFrame } else { cfi::Sections::All };
    let described = cfi::add_rules(elf, sections, &mut rows);
    if !is_go && described.is_empty() {
        return None;
    }
    add_linker_rules(elf, &described, &mut rows);
    if !is_go {
        add_entry_rule(elf, &described, &mut rows);
        add_clone_rules(elf, &described, &mut rows);
    }
    rows.encode()
}

/// The rule that [`table()`] will have at a file offset, found in microseconds. `None` where only the
/// whole table can tell, as for code that `.eh_frame` doesn't describe.
pub fn single_rule(elf: &Elf, index: &Index, offset: u64) -> Option<Rule> {
    let address = elf.address_of(offset)?;
    let excerpt = index.excerpt(elf, address)?;
    let function = cfi::function_of(&excerpt)?;
    if !function.contains(&address) || function.end - function.start > LARGEST_SINGLE_FUNCTION {
        return None;
    }
    let mut rows = Rows::new(&elf.code);
    cfi::add_excerpt_rules(elf, &excerpt, &mut rows);
    let words = rows.encode()?.words;
    table::find(|index| words.get(index as usize).copied(), offset)
}

fn is_described(described: &[Range<u64>], address: u64) -> bool {
    described.iter().any(|function| function.contains(&address))
}

/// Adds rules for the PLT, `.init` and `.fini`, where they have no unwind information.
fn add_linker_rules(elf: &Elf, described: &[Range<u64>], rows: &mut Rows) {
    let is_plt = |section: &Section| section.name.starts_with(".plt") || section.name == ".iplt";
    let sections = (elf.sections.iter())
        .filter(|section| is_plt(section) || section.name == ".init" || section.name == ".fini");
    for section in sections.take(MOST_LINKER_SECTIONS) {
        if is_described(described, section.extent.address) {
            continue;
        }
        // lld and mold describe no PLT. Its entries only jump, except when they bind a symbol.
        if is_plt(section) {
            rows.add(section.addresses(), if elf.is_arm64 { Rule::LEAF } else { Rule::ENTRY });
        } else if !elf.is_arm64 {
            x86_64::trace::add_rules(elf, section.addresses(), rows);
        }
    }
}

/// Marks an entry point without unwind information as the root of its stacks. The dynamic loader's
/// `_start` is such a one in many versions of glibc.
fn add_entry_rule(elf: &Elf, described: &[Range<u64>], rows: &mut Rows) {
    let entry = elf.entry_address;
    // Old linkers give every library an entry point: the start of its `.text`, which is no root.
    let is_default = elf.section(".text").is_some_and(|text| text.extent.address == entry);
    if entry == 0 || is_default || is_described(described, entry) {
        return;
    }
    let later_starts =
        described.iter().map(|function| function.start).filter(|start| *start > entry);
    let end = later_starts.fold(entry.saturating_add(ENTRY_STUB_BYTES), u64::min);
    rows.add(entry..end, Rule::ROOT);
}

/// glibc leaves out the end of `clone`, from its system call on, where parent and child differ. Time
/// in that call is the parent's, whose return address is on top of the stack.
fn add_clone_rules(elf: &Elf, described: &[Range<u64>], rows: &mut Rows) {
    const GAP_BYTES: u64 = 10;
    // Only a C library has the call, and looking at every gap of a large file takes long.
    const MOST_FUNCTIONS: usize = 50_000;
    if elf.is_arm64 || described.len() > MOST_FUNCTIONS {
        return;
    }
    for gap in described.windows(2).map(|pair| pair[0].end..pair[1].start) {
        let code = || elf.code_at(gap.start, GAP_BYTES);
        // syscall; test rax, rax; jl ERROR; jz CHILD; ret
        if gap.end.wrapping_sub(gap.start) == GAP_BYTES
            && let Some([0x0f, 0x05, 0x48, 0x85, 0xc0, 0x7c, _, 0x74, 0x01, 0xc3]) =
                code().as_deref()
        {
            rows.add(gap, Rule::ENTRY);
        }
    }
}

/// A function that unwind information knows of, which stripping leaves in place.
#[derive(Clone)]
pub(crate) struct UnwindFunction {
    pub addresses: Range<u64>,
    /// Empty except in Go's tables.
    pub name: Box<str>,
}

/// An index that has every function of [`functions`], unless the file has none.
pub(crate) fn whole_index(elf: &Elf) -> Option<Index> {
    let has_others = elf.has_section(".debug_frame") || go::is_go(elf);
    if has_others { None } else { Index::of(elf) }
}

/// The function that starts last, at or before one of the file's own addresses.
pub(crate) fn function_before(elf: &Elf, index: &Index, address: u64) -> Option<Range<u64>> {
    cfi::function_of(&index.excerpt(elf, address)?)
}

/// The longest stretch of a file's own addresses that lies between two functions with unwind information.
pub fn largest_gap(elf: &Elf) -> Option<Range<u64>> {
    let index = Index::of(elf)?;
    let [first, second] = index.furthest_apart()?;
    Some(function_before(elf, &index, first)?.end..second)
}

/// Each function that has unwind information, in no particular order.
pub(crate) fn functions(elf: &Elf) -> Vec<UnwindFunction> {
    let unnamed = cfi::functions(elf).into_iter().map(|addresses| (addresses, Box::default()));
    let named = go::functions(elf).unwrap_or_default();
    unnamed.chain(named).map(|(addresses, name)| UnwindFunction { addresses, name }).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn single_rules_are_those_of_the_whole_table() {
        let elf = Elf::open("/proc/self/exe".as_ref()).unwrap();
        let words = table(&elf).unwrap().words;
        let index = Index::of(&elf).unwrap();
        let text = elf.section(".text").unwrap().extent;
        let offsets = (0..5000).map(|step| text.offset + step * text.size / 5000);
        let found: Vec<_> =
            offsets.filter_map(|at| Some((at, single_rule(&elf, &index, at)?))).collect();
        // The rest is padding between functions.
        assert!(found.len() > 4000, "{}", found.len());
        for (offset, rule) in found {
            assert_eq!(table::find(|index| words.get(index as usize).copied(), offset), Some(rule));
        }
    }
}
