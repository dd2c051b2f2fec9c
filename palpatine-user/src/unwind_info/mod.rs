//! Turns a file's unwind information into the table that `palpatine_common::unwind` searches.

mod cfi;
mod encode;
mod go;
mod trace;

use std::ops::Range;

use palpatine_common::unwind::Rule;

use self::encode::Rows;
use crate::elf::Elf;

/// How far code without unwind information counts as part of the entry point.
const ENTRY_STUB: u64 = 256;

/// The file's table, or `None` if it has no unwind information.
pub fn table(elf: &Elf) -> Option<Vec<u32>> {
    let mut rows = Rows::new(&elf.code);
    let mut functions = Vec::new();
    let is_go = go::rows(elf, &mut rows).is_some();
    // Go's own tables say more than its `.debug_frame`, and outlive stripping.
    cfi::rows(elf, !is_go, &mut rows, &mut functions);
    if !is_go && functions.is_empty() {
        return None;
    }
    let covered = |address: u64| functions.iter().any(|function| function.contains(&address));

    for section in &elf.sections {
        let range = section.place.address..section.place.address.saturating_add(section.place.size);
        // lld and mold describe no PLT. Its entries only jump, except when they bind a symbol.
        if section.name.starts_with(".plt") || section.name == ".iplt" {
            if !covered(range.start) {
                rows.add(range, Rule::ENTRY);
            }
        } else if [".init", ".fini"].contains(&section.name.as_str()) && !covered(range.start) {
            trace::rows(elf, range, &mut rows);
        }
    }
    // The dynamic loader's `_start` has no unwind information in many glibc versions.
    if !is_go && elf.entry != 0 && !covered(elf.entry) && has_real_entry(elf) {
        let starts = functions.iter().map(|function| function.start);
        let end = starts.filter(|start| *start > elf.entry).min().unwrap_or(u64::MAX);
        rows.add(elf.entry..end.min(elf.entry.saturating_add(ENTRY_STUB)), Rule::ROOT);
    }
    rows.encode()
}

/// Old linkers give every library an entry point: the start of its `.text`, which is no root.
fn has_real_entry(elf: &Elf) -> bool {
    elf.section(".text").is_none_or(|text| text.place.address != elf.entry)
}

/// The addresses of each function that has unwind information. Only Go's tables give names.
pub fn functions(elf: &Elf) -> Vec<(Range<u64>, Box<str>)> {
    let named = go::functions(elf).into_iter().flatten().map(|(range, name)| (range, name.into()));
    cfi::functions(elf).into_iter().map(|range| (range, "".into())).chain(named).collect()
}
