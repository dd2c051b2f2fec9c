//! The memory of unwind tables. It comes in arenas, each made when a table needs it and freed with
//! its last table.

use std::collections::BTreeMap;
use std::ops::Range;

use anyhow::Result;
use palpatine_common::maps::TABLE_BLOCK;

use super::pool::Pool;
use crate::host::sys::Shared;

/// The words of the smallest arena. Small tables share one, since the kernel is slow to take another.
const SMALLEST_ARENA: u32 = 1 << 19;

/// The most arenas that can exist at once under a cap of this many words.
pub fn most_arenas(capacity: u32) -> u32 {
    // Those that were made from the last of the cap are smaller.
    2 * capacity.div_ceil(SMALLEST_ARENA) + 2
}

/// Makes arenas that the kernel programs read too, so that there is only one copy of each table.
pub trait KernelArenas {
    /// An arena of at least this many words, which the programs find by `key`.
    fn add(&mut self, key: u32, words: u32) -> Result<Shared<u32>>;

    fn remove(&mut self, key: u32);
}

/// Where a table lies.
#[derive(Clone, Debug, PartialEq)]
pub struct Place {
    /// The key of its arena.
    pub arena: u32,
    pub words: Range<u32>,
}

enum Memory {
    Kernel(Shared<u32>),
    Own(Vec<u32>),
}

struct Arena {
    memory: Memory,
    /// In words.
    size: u32,
    free: Pool,
}

pub struct Arenas {
    /// `None` without BPF.
    kernel: Option<Box<dyn KernelArenas>>,
    by_key: BTreeMap<u32, Arena>,
    last_key: u32,
    /// The most words of all arenas together.
    pub capacity: u32,
}

impl Arenas {
    pub fn new(capacity: u32, kernel: Option<Box<dyn KernelArenas>>) -> Self {
        Self { kernel, by_key: BTreeMap::new(), last_key: 0, capacity }
    }

    /// The words that new arenas may have.
    fn unused(&self) -> u32 {
        self.capacity - self.by_key.values().map(|arena| arena.size).sum::<u32>()
    }

    /// Whether a table of this many words fits now.
    pub fn has_room(&self, words: u32) -> bool {
        words <= self.unused() || self.has_gap(words)
    }

    /// Whether one of the present arenas has this many free words in a row.
    fn has_gap(&self, words: u32) -> bool {
        self.by_key.values().any(|arena| arena.free.largest() >= words)
    }

    /// Copies a table in. `None` if there is no room.
    pub fn store(&mut self, table: &[u32]) -> Option<Place> {
        let size = table.len() as u32;
        if !self.has_gap(size) {
            self.grow(size)?;
        }
        self.by_key.iter_mut().find_map(|(key, arena)| {
            let words = arena.free.take(size)?;
            let range = words.start as usize..words.end as usize;
            match &mut arena.memory {
                Memory::Kernel(shared) => shared.idle_mut(range).copy_from_slice(table),
                Memory::Own(own) => own[range].copy_from_slice(table),
            }
            Some(Place { arena: *key, words })
        })
    }

    /// Adds an arena of at least this many words.
    fn grow(&mut self, words: u32) -> Option<()> {
        let wanted = words.max(SMALLEST_ARENA).next_multiple_of(TABLE_BLOCK as u32);
        let size = Some(wanted.min(self.unused())).filter(|size| *size >= words)?;
        self.last_key += 1;
        let memory = match &mut self.kernel {
            Some(kernel) => {
                let added = kernel.add(self.last_key, size);
                Memory::Kernel(added.inspect_err(|error| log::debug!("{error:#}")).ok()?)
            }
            None => Memory::Own(vec![0; size as usize]),
        };
        self.by_key.insert(self.last_key, Arena { memory, size, free: Pool::new(size) });
        Some(())
    }

    /// The table at a place that [`Self::store`] gave.
    pub fn table(&self, place: &Place) -> &[u32] {
        let range = place.words.start as usize..place.words.end as usize;
        match &self.by_key[&place.arena].memory {
            Memory::Kernel(shared) => shared.idle(range),
            Memory::Own(own) => &own[range],
        }
    }

    /// Frees a place that the kernel programs no longer refer to.
    pub fn free(&mut self, place: Place) {
        let Some(arena) = self.by_key.get_mut(&place.arena) else { return };
        arena.free.give_back(place.words);
        if arena.free.largest() == arena.size {
            self.by_key.remove(&place.arena);
            if let Some(kernel) = &mut self.kernel {
                kernel.remove(place.arena);
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn memory_follows_the_tables_up_to_the_cap() {
        let mut arenas = Arenas::new(3 * SMALLEST_ARENA, None);
        let small = [[1; 10], [2; 10]].map(|table| arenas.store(&table).unwrap());
        assert_eq!(arenas.unused(), 2 * SMALLEST_ARENA);
        let large = arenas.store(&vec![3; 2 * SMALLEST_ARENA as usize]).unwrap();
        assert_eq!(arenas.store(&vec![4; SMALLEST_ARENA as usize]), None);
        assert_eq!([&small[0], &small[1], &large].map(|place| arenas.table(place)[9]), [1, 2, 3]);

        for place in small.into_iter().chain([large]) {
            assert!(!arenas.has_room(arenas.capacity));
            arenas.free(place);
        }
        assert!(arenas.has_room(arenas.capacity));
    }
}
