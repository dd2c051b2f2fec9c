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
mod x86_64;

use std::ops::Range;

use palpatine_common::unwind::Rule;

use self::encode::Rows;
pub(crate) use self::go::GoLines;
use crate::elf::{Elf, Section};

/// How many bytes of code without unwind information count as part of the entry point.
const ENTRY_STUB_BYTES: u64 = 256;
/// The most sections that get rules by their name. A crafted file could have thousands.
const MOST_LINKER_SECTIONS: usize = 16;

/// The file's table, in the layout of [`palpatine_common::unwind::table`], or `None` if it has no
/// unwind information. For a large file this takes seconds.
pub fn table(elf: &Elf) -> Option<Vec<u32>> {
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
    }
    rows.encode()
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

/// A function that unwind information knows of, which stripping leaves in place.
pub(crate) struct UnwindFunction {
    pub addresses: Range<u64>,
    /// Empty except in Go's tables.
    pub name: Box<str>,
}

/// Each function that has unwind information, in no particular order.
pub(crate) fn functions(elf: &Elf) -> Vec<UnwindFunction> {
    let unnamed = cfi::functions(elf).into_iter().map(|addresses| (addresses, Box::default()));
    let named = go::functions(elf).unwrap_or_default();
    unnamed.chain(named).map(|(addresses, name)| UnwindFunction { addresses, name }).collect()
}
