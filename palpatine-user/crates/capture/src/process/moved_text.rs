//! Recognises a file's code that has been replaced by a copy at the same addresses.
//!
//! Loaders do that to get huge pages. The copy is anonymous or in a file without a name, but the
//! original's symbols and unwind table still describe it.

use std::ops::Range;
use std::os::unix::ffi::OsStrExt;

use palpatine_objects::address_space::{Address, AddressSpace, FileOffset};
use palpatine_objects::elf::Elf;

use super::files::{Files, MappedFile, Mapping};
use super::system::System;
use crate::host::procfs::Region;

const PAGE: u64 = 4096;
const HUGE_PAGE: u64 = 2 << 20;
/// A copy is compared with its file at this many places, and in this many bytes at each.
const PROBES: u64 = 5;
const PROBE_BYTES: u64 = 64;

fn may_be_copy(region: &Region) -> bool {
    let path = region.path.as_os_str().as_bytes();
    (region.inode == 0 && path != b"[vdso]") || path.ends_with(b" (deleted)")
}

/// The parts of a new `region` that aren't copies of the code that `space` has there.
pub fn new_parts(
    pid: u32,
    region: &Region,
    space: &AddressSpace<MappedFile>,
    system: &dyn System,
) -> Vec<Region> {
    let Range { start, end } = region.addresses;
    let replaced = if may_be_copy(region) {
        space.within(&(Address(start)..Address(end)))
    } else {
        Vec::new()
    };
    let is_huge = start.is_multiple_of(HUGE_PAGE) && end.is_multiple_of(HUGE_PAGE);
    let mut parts = Vec::new();
    let mut from = start;
    for old in replaced {
        let Some(file) = &old.file else { continue };
        // A library may be closed and its addresses reused, but a program stays.
        let is_program = !file.path.as_os_str().as_bytes().windows(3).any(|part| part == b".so");
        let is_copy = match compare(pid, &old, system) {
            Comparison::Same => true,
            Comparison::Different => false,
            Comparison::Unknown => (is_program || is_huge) && file.elf().is_some(),
        };
        if is_copy {
            parts.push(part_of(region, from..old.addresses.start.0));
            from = old.addresses.end.0;
        }
    }
    parts.push(part_of(region, from..end));
    parts.retain(|part| !part.addresses.is_empty());
    parts
}

fn part_of(region: &Region, addresses: Range<u64>) -> Region {
    let offset = region.offset.wrapping_add(addresses.start.wrapping_sub(region.addresses.start));
    Region { addresses, offset, ..region.clone() }
}

/// The code of files that was replaced before the process was first seen. A file is known by its
/// other segments, which lie next to the copy. `regions` are the executable ones.
pub fn originals(
    pid: u32,
    regions: &[Region],
    files: &mut Files,
    system: &mut dyn System,
) -> Vec<Mapping> {
    let mut found = Vec::new();
    let mut copies = regions.iter().filter(|region| may_be_copy(region)).peekable();
    let mut of_files = copies.peek().and_then(|_| system.data_regions(pid)).unwrap_or_default();
    of_files.retain(|region| region.inode != 0);
    for copy in copies {
        let Range { start, end } = copy.addresses;
        let next = of_files.partition_point(|region| region.addresses.start < end);
        let before = of_files[..next].iter().rfind(|region| region.addresses.end <= start);
        let before = before.filter(|region| start - region.addresses.end < 2 * HUGE_PAGE);
        let after =
            of_files.get(next).filter(|region| region.addresses.start - end < 2 * HUGE_PAGE);
        for neighbour in before.into_iter().chain(after).filter(|other| other.inode != copy.inode) {
            let Some(file) = files.open(pid, neighbour, system) else { continue };
            let parts =
                file.elf().map_or(Vec::new(), |elf| code_within(elf, neighbour, start..end));
            let mappings = parts.into_iter().map(|(addresses, offset)| Mapping {
                addresses: Address(addresses.start)..Address(addresses.end),
                offset: FileOffset(offset),
                file: Some(file.clone()),
            });
            found.extend(mappings.filter(|old| compare(pid, old, system) == Comparison::Same));
        }
    }
    found
}

/// The addresses in `range` at which the loader would have put a file's code, each with its offset,
/// if `mapped` is one of its segments. Two segments may share a page of the file, so it may be either.
fn code_within(elf: &Elf, mapped: &Region, range: Range<u64>) -> Vec<(Range<u64>, u64)> {
    let page_of = |value: u64| value / PAGE * PAGE;
    let holders = elf.segments.iter().filter(|segment| {
        (page_of(segment.offset)..segment.offset.saturating_add(segment.size))
            .contains(&mapped.offset)
    });
    let mut parts = Vec::new();
    for holder in holders {
        let own_address = holder.address.wrapping_add(mapped.offset.wrapping_sub(holder.offset));
        let bias = mapped.addresses.start.wrapping_sub(own_address);
        for code in &elf.code {
            let first = code.address.wrapping_add(bias);
            let start = page_of(first).max(range.start);
            let end =
                page_of(first.saturating_add(code.size).saturating_add(PAGE - 1)).min(range.end);
            if start < end {
                parts.push((start..end, code.offset.wrapping_add(start.wrapping_sub(first))));
            }
        }
    }
    parts
}

#[derive(PartialEq)]
enum Comparison {
    Same,
    Different,
    /// The process has gone, may not be read, or hasn't filled the memory yet.
    Unknown,
}

/// Compares a process's memory with the file that was mapped there. A probe may meet a breakpoint or
/// a patch, so most of them decide.
fn compare(pid: u32, old: &Mapping, system: &dyn System) -> Comparison {
    let Some(elf) = old.file.as_ref().and_then(|file| file.elf()) else {
        return Comparison::Unknown;
    };
    let (mut same, mut different) = (0, 0);
    for into in (0..PROBES).map(|probe| old.size() / PROBES * probe) {
        let in_memory = system.memory(pid, old.addresses.start.0 + into, PROBE_BYTES as usize);
        match in_memory.filter(|bytes| bytes.iter().any(|byte| *byte != 0)) {
            None => {}
            bytes if bytes == elf.read(old.offset.0.wrapping_add(into), PROBE_BYTES) => same += 1,
            _ => different += 1,
        }
    }
    match (same, different) {
        (0, 0) => Comparison::Unknown,
        _ if same > different => Comparison::Same,
        _ => Comparison::Different,
    }
}
