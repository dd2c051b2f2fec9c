//! The generated code that one process has listed.

use std::collections::BTreeMap;

/// The bytes that are read of a map or a jitdump.
pub const LARGEST_FILE: u64 = 1 << 30;
/// The bytes that are kept of a name.
pub const LONGEST_NAME: usize = 1024;
/// What an entry takes in memory besides its name.
pub const ENTRY_BYTES: usize = 64;

/// A piece of generated code.
struct Entry {
    /// The first address after it.
    end: u64,
    name: Box<str>,
}

/// What an entry with this name takes in memory.
fn bytes_for(name: &str) -> usize {
    ENTRY_BYTES + name.len()
}

/// Names by address. A runtime reuses memory, so newer code replaces all that it overlaps.
#[derive(Default)]
pub struct Listing {
    by_start: BTreeMap<u64, Entry>,
    /// Whether any code has been replaced since this was last reset.
    pub has_replaced: bool,
}

impl Listing {
    /// Lists `size` bytes of code at the address `start`.
    ///
    /// `room` is how many more bytes all listings may take. Without enough of it the code stays
    /// unnamed, but still replaces what was there.
    pub fn add(&mut self, start: u64, size: u64, name: &[u8], room: &mut usize) {
        let end = start.saturating_add(size);
        // A label inside a function has no size, and replaces nothing.
        if start == end {
            return;
        }
        while let Some((&old_start, old)) = self.by_start.range(..end).next_back()
            && old.end > start
        {
            *room += bytes_for(&old.name);
            self.by_start.remove(&old_start);
            self.has_replaced = true;
        }
        let name = String::from_utf8_lossy(&name[..name.len().min(LONGEST_NAME)]);
        if bytes_for(&name) <= *room {
            *room -= bytes_for(&name);
            self.by_start.insert(start, Entry { end, name: name.into() });
        }
    }

    /// The start and the name of the code that holds `address`.
    pub fn find(&self, address: u64) -> Option<(u64, &str)> {
        let (start, entry) = self.by_start.range(..=address).next_back()?;
        (address < entry.end).then_some((*start, &entry.name))
    }

    /// The name of the code that starts exactly at `start`.
    pub fn name_at(&self, start: u64) -> Option<&str> {
        Some(&self.by_start.get(&start)?.name)
    }

    /// The start and the name of each piece of code, by address.
    pub fn entries(&self) -> impl Iterator<Item = (u64, &str)> {
        self.by_start.iter().map(|(start, entry)| (*start, &*entry.name))
    }

    /// What its entries take in memory, which [`Self::add`] has taken off `room`.
    pub fn bytes(&self) -> usize {
        self.entries().map(|(_, name)| bytes_for(name)).sum()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn code_replaces_what_it_overlaps_and_a_label_does_not() {
        let mut listing = Listing::default();
        let mut room = 1000;
        listing.add(0x100, 0x40, b"function", &mut room);
        listing.add(0x100, 0, b"entry", &mut room);
        listing.add(0x120, 0, b"loop", &mut room);
        assert_eq!(listing.find(0x120), Some((0x100, "function")));
        assert!(!listing.has_replaced);

        listing.add(0x120, 1, b"newer", &mut room);
        assert_eq!(Vec::from_iter(listing.entries()), [(0x120, "newer")]);
        assert_eq!(room + listing.bytes(), 1000);
    }
}
