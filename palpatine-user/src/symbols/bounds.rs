//! Function bounds from unwind information, which stripping leaves in place.

use std::ops::Range;

use crate::elf::Elf;
use crate::unwind_info;

/// Address ranges, sorted.
pub struct Bounds(Vec<Range<u64>>);

impl Bounds {
    pub fn new(elf: &Elf) -> Self {
        let mut ranges = unwind_info::functions(elf);
        ranges.sort_unstable_by_key(|range| range.start);
        Self(ranges)
    }

    pub fn find(&self, address: u64) -> Option<Range<u64>> {
        let before = self.0.partition_point(|range| range.start <= address).checked_sub(1)?;
        Some(self.0[before].clone()).filter(|range| range.contains(&address))
    }
}
