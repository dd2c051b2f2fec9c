//! Reads the sections of DWARF that a look-up needs into memory.

use std::sync::Arc;

use gimli::{Dwarf, DwarfPackage, EndianArcSlice, LittleEndian, Section, SectionId};

use crate::elf::Elf;
use crate::symbols::vetting;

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

/// The DWARF of a binary, of its debug file or of a shared file, unless that is unsound.
pub fn load(elf: &Elf) -> Option<Dwarf<Bytes>> {
    Dwarf::load(|id| read(elf, id, Some(id.name()))).ok().filter(is_sound)
}

/// The DWARF of a `.dwo` file, or of an object file that has the same sections.
pub fn load_split(elf: &Elf) -> Option<Dwarf<Bytes>> {
    Dwarf::load(|id| read(elf, id, id.dwo_name())).ok()
}

/// The DWARF of a `.dwp` file.
pub fn load_package(elf: &Elf) -> Option<DwarfPackage<Bytes>> {
    DwarfPackage::load(|id| read(elf, id, id.dwo_name()), share(Vec::new())).ok()
}

/// Whether addr2line may read it, which recurses as deep as the entries nest.
pub fn is_sound(dwarf: &Dwarf<Bytes>) -> bool {
    vetting::is_shallow(dwarf.debug_info.reader().bytes(), dwarf.debug_abbrev.reader().bytes())
}

/// All sections with this name, joined. A `.dwo` file may have one for each unit.
fn read(elf: &Elf, id: SectionId, name: Option<&str>) -> gimli::Result<Bytes> {
    let mut sections =
        elf.sections.iter().filter(|section| Some(&*section.name) == name).peekable();
    if UNUSED.contains(&id) || sections.peek().is_none() {
        return Ok(share(Vec::new()));
    }
    let parts = sections.map(|section| elf.contents_of(section));
    let joined = || parts.reduce(|all, next| Some([all?, next?].concat())).flatten();
    vetting::has_likely_size(elf).then(joined).flatten().map(share).ok_or(gimli::Error::Io)
}

fn share(bytes: Vec<u8>) -> Bytes {
    Bytes::new(Arc::from(bytes), LittleEndian)
}
