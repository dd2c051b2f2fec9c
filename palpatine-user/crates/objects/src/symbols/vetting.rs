//! Decides whether a file is safe to give to blazesym, which recurses as deep as DWARF's entries
//! nest, decompresses whatever a section claims to hold, and opens the files that links name
//! unchecked.

use std::io::sink;
use std::ptr;
use std::time::{Duration, Instant};

use gimli::{DebugAbbrev, DebugInfo, EndianSlice, EntriesRaw, LittleEndian, UnitType};

use crate::elf::{Compression, Elf, Section};

/// How deep entries may nest. Compilers stay below 200.
const DEEPEST_NESTING: isize = 1000;
/// How much larger than the file its decompressed DWARF may be. Real files stay below 20 times.
const MOST_EXPANSION: u64 = 100;
/// The most bytes of decompressed DWARF.
const LARGEST_DWARF: u64 = 4 << 30;
/// The sections that name another file.
const LINKS: [&str; 3] = [".gnu_debuglink", ".gnu_debugaltlink", ".debug_sup"];

/// The check of nesting may take this long, and a second more for each [`BYTES_PER_SECOND`].
const BASE_SECONDS: u64 = 10;
const BYTES_PER_SECOND: u64 = 10 << 20;
/// How many entries are read between two looks at the clock.
const ENTRIES_PER_LOOK: u64 = 4096;

/// Whether blazesym may open the file at all. Linkers compress nothing but DWARF.
pub fn has_plain_tables(elf: &Elf) -> bool {
    let may_be_compressed = |section: &Section| section.is_dwarf() && !section.may_be_table;
    elf.sections.iter().all(|section| section.compression.is_none() || may_be_compressed(section))
}

/// Whether the file's DWARF is of a size that a compiler could have made.
pub fn has_likely_size(elf: &Elf) -> bool {
    elf.dwarf_size() <= LARGEST_DWARF.min(elf.size().saturating_mul(MOST_EXPANSION))
}

/// Whether the file has DWARF that blazesym may read, and that is all in this file.
pub fn has_plain_dwarf(elf: &Elf) -> bool {
    let is_unusual = |section: &Section| {
        LINKS.contains(&&*section.name) || section.compression == Some(Compression::Gnu)
    };
    if elf.sections.iter().any(is_unusual) || !has_likely_size(elf) || !has_honest_sizes(elf) {
        return false;
    }
    let Some(info) = elf.contents(".debug_info") else { return false };
    let Some(abbreviations) = elf.contents(".debug_abbrev") else { return false };
    inspect(&info, &abbreviations) == Verdict::Sound && !has_skeletons(&info, &abbreviations)
}

/// Whether any unit only stands for one in a `.dwo` file. Before DWARF 5, an attribute says so.
fn has_skeletons(info: &[u8], abbreviations: &[u8]) -> bool {
    /// Such a unit has nothing but a few attributes, so larger ones needn't be parsed again.
    const LARGEST_OLD_SKELETON: usize = 64 << 10;
    let abbreviations = DebugAbbrev::new(abbreviations, LittleEndian);
    let mut units = DebugInfo::new(info, LittleEndian).units();
    while let Ok(Some(unit)) = units.next() {
        let has_attribute = || {
            let table = unit.abbreviations(&abbreviations).ok()?;
            unit.entries(&table).next_dfs().ok()??.attr_value(gimli::DW_AT_GNU_dwo_id).map(drop)
        };
        let may_be_old = unit.version() < 5 && unit.unit_length() <= LARGEST_OLD_SKELETON;
        if matches!(unit.type_(), UnitType::Skeleton(_))
            || (may_be_old && has_attribute().is_some())
        {
            return true;
        }
    }
    false
}

/// Whether compressed sections hold what they state, which to blazesym is only a hint.
///
/// It leaves out `.debug_info`, the largest, which is checked when it is read for [`inspect`].
fn has_honest_sizes(elf: &Elf) -> bool {
    let info = elf.section(".debug_info");
    let is_info = |section: &Section| info.is_some_and(|info| ptr::eq(info, section));
    (elf.sections.iter())
        .filter(|section| section.compression.is_some() && !is_info(section))
        .all(|section| elf.decompress(section, &mut sink()).is_some())
}

/// What a walk through all entries finds, from the best to the worst.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Verdict {
    Sound,
    /// Some unit can't be read to its end, which blazesym wouldn't tell.
    Malformed,
    /// Entries nest too deep, or that couldn't be told in time.
    Unsafe,
}

/// Walks all entries of a `.debug_info` section, given its `.debug_abbrev`.
pub fn inspect(info: &[u8], abbreviations: &[u8]) -> Verdict {
    let mut verdict = Verdict::Sound;
    // Many small units could each make this parse one huge table of abbreviations.
    let seconds = BASE_SECONDS + info.len() as u64 / BYTES_PER_SECOND;
    let deadline = Instant::now() + Duration::from_secs(seconds);
    let abbreviations = DebugAbbrev::new(abbreviations, LittleEndian);
    let mut units = DebugInfo::new(info, LittleEndian).units();
    // Units that follow each other often share their table.
    let mut last_table = None;
    while let Ok(Some(unit)) = units.next() {
        let offset = unit.debug_abbrev_offset();
        if last_table.as_ref().is_none_or(|(last_offset, _)| *last_offset != offset) {
            last_table = unit.abbreviations(&abbreviations).ok().map(|table| (offset, table));
        }
        let entries = last_table.as_ref().and_then(|(_, table)| unit.entries_raw(table, None).ok());
        verdict =
            verdict.max(entries.map_or(Verdict::Malformed, |all| inspect_unit(all, deadline)));
        if verdict == Verdict::Unsafe {
            break;
        }
    }
    verdict
}

type Entries<'table, 'data> = EntriesRaw<'table, EndianSlice<'data, LittleEndian>>;

/// Walks one unit's entries in a loop.
fn inspect_unit(mut entries: Entries, deadline: Instant) -> Verdict {
    let mut entries_read = 0u64;
    loop {
        let is_late = entries_read.is_multiple_of(ENTRIES_PER_LOOK) && Instant::now() > deadline;
        if is_late || entries.next_depth() > DEEPEST_NESTING {
            return Verdict::Unsafe;
        }
        if entries.is_empty() {
            return Verdict::Sound;
        }
        if skip_entry(&mut entries).is_err() {
            return Verdict::Malformed;
        }
        entries_read += 1;
    }
}

fn skip_entry(entries: &mut Entries) -> gimli::Result<()> {
    match entries.read_abbreviation()? {
        Some(abbreviation) => entries.skip_attributes(abbreviation.attributes()),
        // The null entry that ends a list of children.
        None => Ok(()),
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn nesting_has_a_limit() {
        // One kind of entry: an inlined call with children and without attributes.
        let abbreviations = [1, 0x1d, 1, 0, 0, 0];
        let unit = |depth: u32| {
            [&(7 + depth).to_le_bytes()[..], &[4, 0, 0, 0, 0, 0, 8], &vec![1; depth as usize]]
                .concat()
        };
        assert_eq!(
            [200, 2000].map(|depth| super::inspect(&unit(depth), &abbreviations)),
            [super::Verdict::Sound, super::Verdict::Unsafe]
        );
    }
}
