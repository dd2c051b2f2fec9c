//! Turns a file's unwind information into the table that `palpatine_common::unwind` searches.

mod arm64;
mod cfi;
mod encode;
mod go;
mod trace;

use std::ops::Range;

use palpatine_common::unwind::Rule;

use self::encode::Rows;
use crate::elf::Elf;

/// What reading one file's unwind information may take. The largest real ones take seconds, but a
/// crafted one could make each of its entries cost as much as the whole file.
const PATIENCE: std::time::Duration = std::time::Duration::from_secs(30);
/// How far code without unwind information counts as part of the entry point.
const ENTRY_STUB: u64 = 256;

/// The file's table, or `None` if it has no unwind information.
pub fn table(elf: &Elf) -> Option<Vec<u32>> {
    let mut rows = Rows::new(&elf.code);
    let mut functions = Vec::new();
    if elf.is_arm64 && arm64::vdso_rows(elf, &mut rows).is_some() {
        return rows.encode();
    }
    let is_go = !elf.is_arm64 && go::rows(elf, &mut rows).is_some();
    // Go's own tables say more than its `.debug_frame`, and outlive stripping.
    cfi::rows(elf, !is_go, &mut rows, &mut functions);
    if !is_go && functions.is_empty() {
        return None;
    }
    let covered = |address: u64| functions.iter().any(|function| function.contains(&address));

    let is_stubs = |name: &str| name.starts_with(".plt") || name == ".iplt";
    let undescribed = elf.sections.iter().filter(|section| {
        is_stubs(&section.name) || [".init", ".fini"].contains(&section.name.as_str())
    });
    for section in undescribed.take(16).filter(|section| !covered(section.place.address)) {
        let range = section.place.address..section.place.address.saturating_add(section.place.size);
        // lld and mold describe no PLT. Its entries only jump, except when they bind a symbol.
        if is_stubs(&section.name) {
            rows.add(range, if elf.is_arm64 { Rule::LEAF } else { Rule::ENTRY });
        } else if !elf.is_arm64 {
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
