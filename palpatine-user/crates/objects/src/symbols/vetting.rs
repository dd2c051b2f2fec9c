//! Decides whether a file's DWARF is safe to give to blazesym, which recurses as deep as entries
//! nest, unpacks whatever a section claims to hold, and opens the files that links name.

use std::io::sink;

use gimli::{DebugAbbrev, DebugInfo, LittleEndian};

use crate::elf::{Elf, Section};

/// Compilers stay below 200.
const DEEPEST: isize = 1000;
/// How much larger than the file its unpacked DWARF may be. Real files stay below 20 times.
const MOST_EXPANSION: u64 = 100;
const LARGEST: u64 = 4 << 30;
/// Where `dwz` puts what several packaged files share.
const SHARED_PARTS: &[u8] = b"/usr/lib/debug/";

/// Whether blazesym may open it at all. Linkers compress nothing but DWARF.
pub fn has_plain_tables(elf: &Elf) -> bool {
    let is_dwarf = |section: &Section| section.name.starts_with(".debug_");
    let is_packed =
        |section: &Section| section.compressed && (section.is_table || !is_dwarf(section));
    !elf.sections.iter().any(is_packed)
}

pub fn is_sound(elf: &Elf) -> bool {
    // A stated size is only a hint to blazesym. The largest section is unpacked below anyway.
    let info = elf.section(".debug_info").map(std::ptr::from_ref);
    let is_honest = |section: &Section| {
        !section.compressed || info == Some(section) || elf.unpack(section, &mut sink()).is_some()
    };
    let is_packaged = |link: Vec<u8>| {
        link.starts_with(SHARED_PARTS)
            && !link
                .split(|byte| *byte == 0)
                .next()
                .unwrap_or_default()
                .windows(2)
                .any(|pair| pair == b"..")
    };
    elf.dwarf_size() <= LARGEST.min(elf.size().saturating_mul(MOST_EXPANSION))
        && elf.sections.iter().all(is_honest)
        && [".gnu_debuglink", ".debug_sup"].iter().all(|link| elf.section(link).is_none())
        && (elf.section(".gnu_debugaltlink").is_none()
            || elf.contents(".gnu_debugaltlink").is_some_and(is_packaged))
        && elf
            .contents(".debug_info")
            .zip(elf.contents(".debug_abbrev"))
            .is_some_and(|(info, abbreviations)| is_shallow(&info, &abbreviations))
}

/// What is malformed passes: that ends blazesym's reading too.
fn is_shallow(info: &[u8], abbreviations: &[u8]) -> bool {
    let (mut units, tables) =
        (DebugInfo::new(info, LittleEndian).units(), DebugAbbrev::new(abbreviations, LittleEndian));
    // Many small units could each make us parse one huge table.
    let deadline = std::time::Instant::now()
        + std::time::Duration::from_secs(10 + info.len() as u64 / (10 << 20));
    let mut table = None;
    while let Ok(Some(unit)) = units.next() {
        if table.as_ref().is_none_or(|(offset, _)| *offset != unit.debug_abbrev_offset()) {
            table =
                unit.abbreviations(&tables).ok().map(|parsed| (unit.debug_abbrev_offset(), parsed));
        }
        let Some(mut entries) =
            table.as_ref().and_then(|(_, table)| unit.entries_raw(table, None).ok())
        else {
            continue;
        };
        for turn in 0u64.. {
            if entries.next_depth() > DEEPEST
                || turn.is_multiple_of(4096) && std::time::Instant::now() > deadline
            {
                return false;
            }
            if entries.is_empty()
                || entries
                    .read_abbreviation()
                    .and_then(|kind| {
                        kind.map_or(Ok(()), |kind| entries.skip_attributes(kind.attributes()))
                    })
                    .is_err()
            {
                break;
            }
        }
    }
    true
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
            [200, 2000].map(|depth| super::is_shallow(&unit(depth), &abbreviations)),
            [true, false]
        );
    }
}
