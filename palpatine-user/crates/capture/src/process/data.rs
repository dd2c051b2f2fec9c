//! The mappings that a process keeps its data in.
//!
//! The kernel joins neighbouring anonymous mappings, and then reports the whole. Large arrays are
//! such neighbours, so each record adds only what is new in it. perf has no record of `munmap`, so
//! an array that takes the place of a smaller one can show as two.

use std::collections::BTreeMap;
use std::ops::Range;

use palpatine_profile::units::size;

use crate::host::procfs::Region;

/// Smaller mappings aren't worth telling apart.
const SMALLEST: u64 = 16 << 10;
/// The most mappings that are kept of a process. Later ones are left out.
const MOST_MAPPINGS: usize = 4096;

#[derive(Clone, PartialEq)]
enum Kind {
    Anonymous,
    Heap,
    Stack,
    /// With the last part of its path.
    File(String),
}

#[derive(Clone)]
pub struct DataMapping {
    pub addresses: Range<u64>,
    kind: Kind,
    /// Tells it from others of the same kind and size. It counts from 1.
    number: usize,
}

impl DataMapping {
    /// Its name in reports, which has no address in it.
    pub fn name(&self) -> String {
        let kind = match &self.kind {
            Kind::Anonymous => "anonymous",
            Kind::Heap => "heap",
            Kind::Stack => return palpatine_loops::measure::STACK.into(),
            Kind::File(name) => name,
        };
        match self.number {
            number if number == 1 || self.kind == Kind::Heap => {
                format!("{kind}, {}", size(self.size()))
            }
            number => format!("{kind}, {} #{number}", size(self.size())),
        }
    }

    /// Whether it is likely to hold one array.
    pub fn is_single(&self) -> bool {
        // A smaller one may be the heap, whose records the kernel doesn't always name.
        !matches!(self.kind, Kind::Heap | Kind::Stack) && self.size() >= 1 << 20
    }

    fn size(&self) -> u64 {
        self.addresses.end - self.addresses.start
    }
}

#[derive(Clone, Default)]
pub struct DataMappings {
    by_start: BTreeMap<u64, DataMapping>,
    /// How many of each size there have been, in the order of their addresses when they came.
    count_by_size: BTreeMap<u64, usize>,
}

impl DataMappings {
    pub fn find(&self, address: u64) -> Option<&DataMapping> {
        let (_, before) = self.by_start.range(..=address).next_back()?;
        before.addresses.contains(&address).then_some(before)
    }

    /// Takes in the record of a new mapping, which may have been joined with old ones.
    pub fn add_record(&mut self, region: &Region) {
        let is_heap = self.find(region.addresses.start).is_some_and(|old| old.kind == Kind::Heap);
        let kind = if is_heap { Kind::Heap } else { kind_of(region) };
        let mut new = region.addresses.clone();
        if kind == Kind::Anonymous {
            let is_inside = |old: &&DataMapping| {
                old.kind == kind && new.start <= old.addresses.start && old.addresses.end <= new.end
            };
            let gaps = gaps(&new, self.overlapping(&new).filter(is_inside));
            // Without a gap, the process has freed these addresses and mapped them again.
            new = gaps.into_iter().max_by_key(|gap| gap.end - gap.start).unwrap_or(new);
        }
        self.insert(new, kind);
    }

    /// Takes in what `/proc` shows, as far as no record has told of it.
    pub fn fill_gaps(&mut self, region: &Region) {
        // The steps in which the heap grew have nothing to do with what is in it.
        if kind_of(region) == Kind::Heap {
            return self.insert(region.addresses.clone(), Kind::Heap);
        }
        for gap in gaps(&region.addresses, self.overlapping(&region.addresses)) {
            self.insert(gap, kind_of(region));
        }
    }

    /// The mappings that share addresses with a range, in order.
    fn overlapping(&self, range: &Range<u64>) -> impl Iterator<Item = &DataMapping> {
        let first = self.find(range.start).map_or(range.start, |first| first.addresses.start);
        self.by_start.range(first..range.end.max(first)).map(|(_, mapping)| mapping)
    }

    fn insert(&mut self, addresses: Range<u64>, kind: Kind) {
        let is_same = |old: &DataMapping| old.addresses == addresses && old.kind == kind;
        if addresses.end.saturating_sub(addresses.start) < SMALLEST
            || self.by_start.get(&addresses.start).is_some_and(is_same)
        {
            return;
        }
        let replaced: Vec<u64> =
            self.overlapping(&addresses).map(|old| old.addresses.start).collect();
        for old in replaced.iter().filter_map(|start| self.by_start.remove(start)) {
            // Its number can be used again if it was the last of its size.
            if self.count_by_size.get(&old.size()) == Some(&old.number) {
                self.count_by_size.insert(old.size(), old.number - 1);
                self.count_by_size.retain(|_, count| *count != 0);
            }
        }
        if self.by_start.len() < MOST_MAPPINGS && self.count_by_size.len() < MOST_MAPPINGS {
            let count = self.count_by_size.entry(addresses.end - addresses.start).or_default();
            *count += 1;
            self.by_start.insert(addresses.start, DataMapping { addresses, kind, number: *count });
        }
    }
}

/// The parts of `range` that none of `mappings` covers. Those are in order.
fn gaps<'a>(
    range: &Range<u64>,
    mappings: impl Iterator<Item = &'a DataMapping>,
) -> Vec<Range<u64>> {
    let mut gaps = Vec::new();
    let mut start = range.start;
    for mapping in mappings {
        gaps.push(start..mapping.addresses.start);
        start = mapping.addresses.end;
    }
    gaps.push(start..range.end);
    gaps.retain(|gap| !gap.is_empty());
    gaps
}

fn kind_of(region: &Region) -> Kind {
    match &*region.path.to_string_lossy() {
        "[heap]" => Kind::Heap,
        "[stack]" => Kind::Stack,
        _ if region.is_anonymous() => Kind::Anonymous,
        path => Kind::File(path.rsplit('/').next().unwrap_or_default().to_owned()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const MB: u64 = 1_000_000;

    fn anonymous(megabytes: Range<u64>) -> Region {
        let addresses = megabytes.start * MB..megabytes.end * MB;
        Region { addresses, offset: 0, device: (0, 0), inode: 0, path: "//anon".into() }
    }

    #[test]
    fn arrays_that_the_kernel_has_joined_stay_apart() {
        let mut mappings = DataMappings::default();
        for joined in [92..100, 84..100, 80..100] {
            mappings.add_record(&anonymous(joined));
        }
        mappings.fill_gaps(&anonymous(70..100));
        let name_at =
            |mappings: &DataMappings, megabyte: u64| mappings.find(megabyte * MB).unwrap().name();
        let size_of = |megabytes: u64| format!("anonymous, {}", size(megabytes * MB));
        let expected = [size_of(8), size_of(8) + " #2", size_of(4), size_of(10)];
        assert_eq!([95, 85, 81, 70].map(|at| name_at(&mappings, at)), expected);

        mappings.add_record(&anonymous(84..100));
        assert_eq!(name_at(&mappings, 85), size_of(16));
        assert!(mappings.find(100 * MB).is_none());
    }
}
