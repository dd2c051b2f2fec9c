//! The compiler and the flags that code was built with, from `DW_AT_producer`.

use std::ops::Range;

use gimli::{DwarfSections, EndianSlice, LittleEndian, SectionId};

use crate::elf::Elf;

/// The sections are read whole, so a file with more DWARF than this is left out.
const MOST_DWARF_BYTES: u64 = 48 << 20;
/// The bytes that are kept of one producer.
const LONGEST_PRODUCER: usize = 512;
/// The sections that a unit's own attributes can be in.
const SECTIONS: [SectionId; 8] = [
    SectionId::DebugInfo,
    SectionId::DebugAbbrev,
    SectionId::DebugStr,
    SectionId::DebugStrOffsets,
    SectionId::DebugLineStr,
    SectionId::DebugAddr,
    SectionId::DebugRanges,
    SectionId::DebugRngLists,
];

/// The producer of each compilation unit of one file.
#[derive(Default)]
pub struct Producers {
    units: Vec<(Vec<Range<u64>>, String)>,
}

impl Producers {
    /// Only the file's own DWARF is read. A separate debug file is a distribution's, whose flags
    /// the user can't change.
    pub fn of(elf: &Elf) -> Self {
        let mut producers = Self::default();
        if elf.has_section(".debug_info") && elf.dwarf_size() <= MOST_DWARF_BYTES {
            // Damage costs only the units from there on.
            producers.read(elf).ok();
        }
        producers
    }

    fn read(&mut self, elf: &Elf) -> gimli::Result<()> {
        let sections = DwarfSections::load(|id| -> gimli::Result<Vec<u8>> {
            // A unit can't be opened without the header of its line table.
            let is_needed = SECTIONS.contains(&id) || id == SectionId::DebugLine;
            Ok(is_needed.then(|| elf.contents(id.name())).flatten().unwrap_or_default())
        })?;
        let dwarf = sections.borrow(|bytes| EndianSlice::new(bytes, LittleEndian));
        let mut headers = dwarf.units();
        while let Some(header) = headers.next()? {
            let unit = dwarf.unit(header)?;
            let mut entries = unit.entries();
            let root = entries.next_dfs()?;
            let Some(name) = root.and_then(|root| root.attr_value(gimli::DW_AT_producer)) else {
                continue;
            };
            let name = dwarf.attr_string(&unit, name)?.slice();
            let mut addresses = Vec::new();
            let mut ranges = dwarf.unit_ranges(&unit)?;
            while let Some(range) = ranges.next()? {
                addresses.push(range.begin..range.end);
            }
            let name = String::from_utf8_lossy(&name[..name.len().min(LONGEST_PRODUCER)]);
            self.units.push((addresses, name.into_owned()));
        }
        Ok(())
    }

    /// The producer of the code at one of the file's own addresses.
    pub fn find(&self, address: u64) -> Option<&str> {
        let holds = |ranges: &[Range<u64>]| ranges.iter().any(|range| range.contains(&address));
        self.units.iter().find(|(ranges, _)| holds(ranges)).map(|(_, name)| name.as_str())
    }
}
