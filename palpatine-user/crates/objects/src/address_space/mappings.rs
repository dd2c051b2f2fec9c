//! Executable mappings, as they change over time.

use std::collections::BTreeMap;
use std::ops::Range;
use std::rc::Rc;
use std::sync::atomic::{AtomicU64, Ordering};

use super::{Address, FileOffset};

/// A range of addresses that holds code. `F` describes a file.
pub struct Mapping<F> {
    pub addresses: Range<Address>,
    /// The file offset of the first address.
    pub offset: FileOffset,
    /// `None` if the memory is anonymous, as generated code is.
    pub file: Option<Rc<F>>,
}

impl<F> Clone for Mapping<F> {
    fn clone(&self) -> Self {
        self.part(self.addresses.clone())
    }
}

impl<F> Mapping<F> {
    /// Where an address of this mapping lies in its file.
    pub fn offset_of(&self, address: Address) -> FileOffset {
        FileOffset(self.offset.0.wrapping_add(address.0.wrapping_sub(self.addresses.start.0)))
    }

    /// Its length in bytes.
    pub fn size(&self) -> u64 {
        self.addresses.end.0 - self.addresses.start.0
    }

    fn part(&self, addresses: Range<Address>) -> Self {
        Self { offset: self.offset_of(addresses.start), addresses, file: self.file.clone() }
    }

    /// Whether both give the addresses that they share the same meaning.
    fn agrees_with(&self, other: &Self) -> bool {
        let address = other.addresses.start;
        match (&self.file, &other.file) {
            (Some(a), Some(b)) => Rc::ptr_eq(a, b) && self.offset_of(address) == other.offset,
            (a, b) => a.is_none() && b.is_none(),
        }
    }
}

/// A mapping that is gone, kept for the samples that were taken before it went.
struct Former<F> {
    mapping: Mapping<F>,
    /// When it went.
    unmapped: u64,
    /// When [`AddressSpace::mark_published`] was first called after it went.
    published: Option<u64>,
}

/// The executable mappings of one process between two `exec`s.
///
/// Samples arrive later than the records of mappings, so a mapping that is replaced stays until
/// [`Self::forget_before`], and a lookup gives what an address meant at the sample's own time.
pub struct AddressSpace<F> {
    /// By start address. A forked child shares them until either side maps something.
    mappings: Rc<BTreeMap<Address, Mapping<F>>>,
    /// In the order in which they went.
    former: Vec<Former<F>>,
    version: u64,
}

impl<F> Default for AddressSpace<F> {
    fn default() -> Self {
        Self { mappings: Rc::default(), former: Vec::new(), version: 0 }
    }
}

impl<F> AddressSpace<F> {
    /// The space of a child that is forked now.
    pub fn fork(&self) -> Self {
        Self { mappings: self.mappings.clone(), former: Vec::new(), version: self.version }
    }

    /// A number that changes with the mappings. Spaces with the same number have the same mappings.
    pub fn version(&self) -> u64 {
        self.version
    }

    /// The present mappings, by address.
    pub fn mappings(&self) -> impl ExactSizeIterator<Item = &Mapping<F>> {
        self.mappings.values()
    }

    /// The parts of the present mappings that lie in `range`, by address.
    pub fn within(&self, range: &Range<Address>) -> Vec<Mapping<F>> {
        let before_end = self.mappings.range(..range.end).rev().map(|(_, mapping)| mapping);
        let overlapping = before_end.take_while(|mapping| mapping.addresses.end > range.start);
        let clip = |old: &Mapping<F>| {
            old.part(old.addresses.start.max(range.start)..old.addresses.end.min(range.end))
        };
        let mut parts: Vec<_> = overlapping.map(clip).collect();
        parts.reverse();
        parts
    }

    /// Adds a mapping, and returns whether some address has changed its meaning.
    ///
    /// perf has no record of `munmap`, so an overlap is the first sign that a mapping has gone.
    pub fn map(&mut self, new: Mapping<F>, time: u64) -> bool {
        if new.addresses.is_empty() {
            return false;
        }
        let mut has_replaced = false;
        for old in self.cut_out(&new.addresses) {
            if !old.agrees_with(&new) {
                self.former.push(Former { mapping: old, unmapped: time, published: None });
                has_replaced = true;
            }
        }
        Rc::make_mut(&mut self.mappings).insert(new.addresses.start, new);
        has_replaced
    }

    /// Removes whatever is mapped at these addresses.
    pub fn unmap(&mut self, addresses: &Range<Address>, time: u64) {
        for mapping in self.cut_out(addresses) {
            self.former.push(Former { mapping, unmapped: time, published: None });
        }
    }

    /// Takes `range` out of the mappings, and returns the parts that lay in it.
    fn cut_out(&mut self, range: &Range<Address>) -> Vec<Mapping<F>> {
        static LAST_VERSION: AtomicU64 = AtomicU64::new(0);
        self.version = LAST_VERSION.fetch_add(1, Ordering::Relaxed) + 1;

        let mappings = Rc::make_mut(&mut self.mappings);
        let downwards = mappings.range(..range.end).rev().map(|(_, old)| old);
        let mut overlapping: Vec<Mapping<F>> =
            downwards.take_while(|old| old.addresses.end > range.start).cloned().collect();
        for old in &mut overlapping {
            let Range { start, end } = old.addresses;
            mappings.remove(&start);
            for rest in [start..range.start, range.end..end] {
                if !rest.is_empty() {
                    mappings.insert(rest.start, old.part(rest));
                }
            }
            *old = old.part(start.max(range.start)..end.min(range.end));
        }
        overlapping
    }

    /// The mapping that held `address` at `time`.
    pub fn lookup(&self, address: Address, time: u64) -> Option<&Mapping<F>> {
        let first_alive = self.former.partition_point(|former| former.unmapped <= time);
        let former = self.former[first_alive..].iter().map(|former| &former.mapping);
        let present = self.mappings.range(..=address).next_back().map(|(_, mapping)| mapping);
        former.chain(present).find(|mapping| mapping.addresses.contains(&address))
    }

    /// Whether no lookup depends on its time, so that what follows from one may be cached.
    pub fn is_steady(&self) -> bool {
        self.former.is_empty()
    }

    /// Notes that from `time` on, the kernel's unwinder knows of all changes so far.
    pub fn mark_published(&mut self, time: u64) {
        for former in self.former.iter_mut().rev().take_while(|former| former.published.is_none()) {
            former.published = Some(time);
        }
    }

    /// Whether the kernel's unwinder, at `time`, still took `address` for part of a mapping that had gone.
    pub fn was_stale(&self, address: Address, time: u64) -> bool {
        self.former.iter().any(|former| {
            let stale = former.unmapped..former.published.unwrap_or(u64::MAX);
            stale.contains(&time) && former.mapping.addresses.contains(&address)
        })
    }

    /// Forgets the mappings that only samples from before `time` would need.
    pub fn forget_before(&mut self, time: u64) {
        self.former.retain(|former| former.published.is_none_or(|published| published >= time));
    }

    /// Forgets all former mappings, for a caller whose samples come in the order of their times.
    pub fn forget_history(&mut self) {
        self.former.clear();
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn mapping(addresses: Range<u64>, offset: u64, file: &Rc<char>) -> Mapping<char> {
        let addresses = Address(addresses.start)..Address(addresses.end);
        Mapping { addresses, offset: FileOffset(offset), file: Some(file.clone()) }
    }

    fn meaning(space: &AddressSpace<char>, address: u64, time: u64) -> Option<(char, u64)> {
        let mapping = space.lookup(Address(address), time)?;
        Some((**mapping.file.as_ref()?, mapping.offset_of(Address(address)).0))
    }

    #[test]
    fn a_replaced_mapping_is_stale_until_it_is_published() {
        let [old, new] = ['a', 'b'].map(Rc::new);
        let mut space = AddressSpace::default();
        assert!(!space.map(mapping(0..100, 0, &old), 1));
        assert!(!space.map(mapping(10..20, 10, &old), 2), "the same file at the same offset");
        assert!(space.is_steady());
        assert!(space.map(mapping(40..60, 0, &new), 10));
        space.forget_before(u64::MAX);
        space.mark_published(15);
        let stale_at = |time| space.was_stale(Address(50), time);
        assert_eq!([9, 10, 14, 15].map(stale_at), [false, true, true, false]);
        assert!(!space.was_stale(Address(70), 12));
        space.forget_before(16);
        assert!(space.is_steady());
    }

    #[test]
    fn a_child_and_its_parent_go_their_own_ways() {
        let [a, b] = ['a', 'b'].map(Rc::new);
        let mut parent = AddressSpace::default();
        parent.map(mapping(0..10, 0, &a), 1);
        let mut child = parent.fork();
        child.map(mapping(0..10, 0, &b), 2);
        assert_eq!(
            [meaning(&parent, 5, 3), meaning(&child, 5, 3)],
            [Some(('a', 5)), Some(('b', 5))]
        );
        assert_ne!(parent.version(), child.version());
    }

    proptest! {
        /// The truth is an array with an entry for each address, copied after each change.
        #[test]
        fn a_lookup_gives_what_was_mapped_at_its_time(
            changes in prop::collection::vec((0..30u64, 1..10u64, 0..3usize, 0..50u64), 1..12),
        ) {
            let files = ['a', 'b', 'c'].map(Rc::new);
            let mut space = AddressSpace::default();
            let mut memory = [None; 40];
            let mut history = Vec::new();
            for (time, (start, length, file, offset)) in (0..).zip(changes) {
                space.map(mapping(start..start + length, offset, &files[file]), time);
                for into in 0..length {
                    memory[(start + into) as usize] = Some((*files[file], offset + into));
                }
                history.push(memory);
            }
            for (time, memory) in (0..).zip(history) {
                for (address, truth) in (0..).zip(memory).filter(|(_, truth)| truth.is_some()) {
                    prop_assert_eq!(meaning(&space, address, time), truth);
                }
            }
        }
    }
}
