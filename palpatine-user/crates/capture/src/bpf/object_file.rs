//! The compiled kernel programs.

use anyhow::{Context, Result};
use object::{Object, ObjectSection};

#[cfg(target_arch = "aarch64")]
pub static OBJECT: &[u8] = aya::include_bytes_aligned!("../../../../bpf/aarch64.o");
#[cfg(not(target_arch = "aarch64"))]
pub static OBJECT: &[u8] = aya::include_bytes_aligned!("../../../../bpf/x86_64.o");

/// A map's definition is a `bpf_map_def`, whose fifth 32-bit field has the flags.
const DEFINITION_BYTES: usize = 28;
const FLAGS_AT: usize = 16;
const BPF_F_NO_PREALLOC: u8 = 1;

/// A copy of the object in which all maps are preallocated, as a sampler's must be before Linux 6.1.
/// aya can change a map's size, but not its flags.
pub fn preallocated() -> Result<Vec<u8>> {
    let file = object::read::elf::ElfFile64::<object::LittleEndian>::parse(OBJECT)?;
    let maps = file.section_by_name("maps").and_then(|section| section.file_range());
    let (start, size) = maps.context("the BPF object has no maps")?;
    let mut copy = OBJECT.to_vec();
    for definition in copy[start as usize..][..size as usize].chunks_exact_mut(DEFINITION_BYTES) {
        definition[FLAGS_AT] &= !BPF_F_NO_PREALLOC;
    }
    Ok(copy)
}

#[cfg(test)]
mod tests {
    use object::ObjectSymbol;

    use super::*;

    #[test]
    fn only_the_growing_maps_change() {
        let file = object::read::elf::ElfFile64::<object::LittleEndian>::parse(OBJECT).unwrap();
        let (start, _) = file.section_by_name("maps").unwrap().file_range().unwrap();
        let flags_of = |name| (start + file.symbol_by_name(name).unwrap().address()) as usize + 16;
        let mut expected = ["THREADS", "SPACES", "REGION_STACKS"].map(flags_of);
        expected.sort_unstable();
        let copy = preallocated().unwrap();
        let changed: Vec<_> = (0..copy.len()).filter(|at| copy[*at] != OBJECT[*at]).collect();
        assert_eq!(changed, expected);
    }
}
