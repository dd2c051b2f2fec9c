//! Reads the sections of DWARF that a look-up needs into memory.

use std::sync::Arc;

use gimli::{Dwarf, DwarfPackage, EndianArcSlice, LittleEndian, Section, SectionId};

use crate::elf::Elf;
use crate::symbols::vetting::{self, Verdict};

pub type Bytes = EndianArcSlice<LittleEndian>;

/// Variables and macros are large, and say nothing about calls.
const UNUSED: [SectionId; 6] = [
    SectionId::DebugLoc,
    SectionId::DebugLocLists,
    SectionId::DebugMacinfo,
    SectionId::DebugMacro,
    SectionId::DebugNames,
    SectionId::DebugTypes,
];

/// The DWARF of a binary, of its debug file or of a shared file, unless that isn't safe to read.
pub fn load(elf: &Elf) -> Option<Dwarf<Bytes>> {
    Dwarf::load(|id| read(elf, Some(id.name()).filter(|_| !UNUSED.contains(&id))))
        .ok()
        .filter(is_safe)
}

/// The DWARF of a `.dwo` file, or of an object file that has the same sections.
pub fn load_split(elf: &Elf) -> Option<Dwarf<Bytes>> {
    Dwarf::load(|id| read(elf, id.dwo_name().filter(|_| !UNUSED.contains(&id)))).ok()
}

/// The DWARF of a `.dwp` file. Its index has to find every section whole, the unused ones too.
pub fn load_package(elf: &Elf) -> Option<DwarfPackage<Bytes>> {
    DwarfPackage::load(|id| read(elf, id.dwo_name()), share(Vec::new())).ok()
}

/// Whether addr2line may read it, which recurses as deep as the entries nest.
pub fn is_safe(dwarf: &Dwarf<Bytes>) -> bool {
    let [info, abbreviations] = [dwarf.debug_info.reader(), dwarf.debug_abbrev.reader()];
    vetting::inspect(info.bytes(), abbreviations.bytes()) != Verdict::Unsafe
}

/// Whether addr2line would pass over some unit in silence.
pub fn has_damaged_unit(dwarf: &Dwarf<Bytes>) -> bool {
    let mut headers = dwarf.units();
    std::iter::from_fn(|| headers.next().ok()?).any(|header| dwarf.unit(header).is_err())
}

/// All sections with this name, joined. A `.dwo` file may have one for each unit.
fn read(elf: &Elf, name: Option<&str>) -> gimli::Result<Bytes> {
    let mut sections =
        elf.sections.iter().filter(|section| Some(&*section.name) == name).peekable();
    if sections.peek().is_none() {
        return Ok(share(Vec::new()));
    }
    let parts = sections.map(|section| elf.contents_of(section));
    let joined = || parts.reduce(|all, next| Some([all?, next?].concat())).flatten();
    vetting::has_likely_size(elf).then(joined).flatten().map(share).ok_or(gimli::Error::Io)
}

fn share(bytes: Vec<u8>) -> Bytes {
    Bytes::new(Arc::from(bytes), LittleEndian)
}
