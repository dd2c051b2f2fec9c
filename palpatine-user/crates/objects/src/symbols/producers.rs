//! The compiler and the flags that code was built with, from `DW_AT_producer`.

use std::ops::Range;

use gimli::{DwarfSections, EndianSlice, LittleEndian, SectionId};

use crate::elf::Elf;

/// The sections are read whole, so a file with more DWARF than this is left out.
const MOST_DWARF_BYTES: u64 = 48 << 20;
/// The characters that are kept of one producer.
const LONGEST_PRODUCER: usize = 256;
/// How the flags start that are kept.
const SPEED_FLAGS: [&str; 4] = ["-O", "-march=", "-mcpu=", "-ffast-math"];
/// The sections that a unit's own attributes can be in, and `.debug_line`, since a unit can't be
/// opened without the header of its line table.
const SECTIONS: [SectionId; 9] = [
    SectionId::DebugLine,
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
            let is_needed = SECTIONS.contains(&id);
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
            self.units.push((addresses, essentials(&String::from_utf8_lossy(name))));
        }
        Ok(())
    }

    /// The producer of the code at one of the file's own addresses.
    pub fn find(&self, address: u64) -> Option<&str> {
        let holds = |ranges: &[Range<u64>]| ranges.iter().any(|range| range.contains(&address));
        self.units.iter().find(|(ranges, _)| holds(ranges)).map(|(_, name)| name.as_str())
    }
}

/// The compiler's name, and its flags for speed. `-march=native` is written out as a hundred others,
/// and Clang's flags can hold paths and the values of macros.
pub fn essentials(producer: &str) -> String {
    let name = producer.split(' ').take_while(|word| !word.starts_with(['-', '/']));
    let flags =
        producer.split(' ').filter(|word| SPEED_FLAGS.iter().any(|flag| word.starts_with(flag)));
    name.chain(flags).collect::<Vec<_>>().join(" ").chars().take(LONGEST_PRODUCER).collect()
}

#[cfg(test)]
mod tests {
    #[test]
    fn only_the_flags_for_speed_are_kept() {
        let producer = format!(
            "GNU C17 12.2.0 -march=znver3 {}-DKEY=secret -g -O3",
            "-mno-sse4a ".repeat(100)
        );
        assert_eq!(super::essentials(&producer), "GNU C17 12.2.0 -march=znver3 -O3");
    }
}
