//! Function bounds from unwind information, which stripping leaves in place.

use std::ops::Range;

use crate::elf::Elf;
use crate::unwind_info;

/// Address ranges, sorted, each with its name if it has one.
pub struct Bounds(Vec<(Range<u64>, Box<str>)>);

impl Bounds {
    pub fn new(elf: &Elf) -> Self {
        let mut ranges = unwind_info::functions(elf);
        ranges.sort_by_key(|(range, _)| range.start);
        Self(ranges)
    }

    pub fn find(&self, address: u64) -> Option<(Range<u64>, &str)> {
        let before = self.0.partition_point(|(range, _)| range.start <= address).checked_sub(1)?;
        let (range, name) = &self.0[before];
        range.contains(&address).then(|| (range.clone(), &**name))
    }
}
