//! The end of a table that grows for ever.
//!
//! A session's memory must not grow with its length. So once it knows [`MOST_STACKS`] stacks, or
//! [`MOST_ENTRIES`] frames or threads, it forgets them, and defines again those that come again.
//! Whoever follows its batches then needs only the latest entries of each table.

use std::collections::VecDeque;
use std::marker::PhantomData;

use crate::Id;

/// A batch's samples refer to its own stacks, and to at most this many of those just before.
pub const MOST_STACKS: usize = 250_000;
/// A batch refers to its own frames and threads, and to at most this many of each just before.
pub const MOST_ENTRIES: usize = 100_000;
/// The entry of [`Accounts::work`](crate::Accounts::work) that counts how often a session forgot
/// its frames or its threads. The reader of such a recording joins the entries that are equal. Equal
/// stacks may stay apart, as those do that differ only in addresses.
pub const TABLES_FORGOTTEN: &str = "tables_forgotten";

/// Like an [`IdVec`](crate::IdVec), but its oldest entries can be dropped.
#[derive(Clone)]
pub struct Recent<I, T> {
    entries: VecDeque<T>,
    /// How many entries were dropped.
    first: usize,
    id: PhantomData<fn(I)>,
}

impl<I, T> Default for Recent<I, T> {
    fn default() -> Self {
        Self { entries: VecDeque::new(), first: 0, id: PhantomData }
    }
}

impl<I: Id, T> Recent<I, T> {
    /// The id that the next entry will get.
    pub fn next_id(&self) -> I {
        I::new(self.first + self.entries.len())
    }

    /// Appends an entry.
    pub fn push(&mut self, entry: T) {
        self.entries.push_back(entry);
    }

    /// The entry, unless it was dropped or hasn't come yet.
    #[inline]
    pub fn get(&self, id: I) -> Option<&T> {
        self.entries.get(id.index().checked_sub(self.first)?)
    }

    /// The entry, to change, unless it was dropped or hasn't come yet.
    pub fn get_mut(&mut self, id: I) -> Option<&mut T> {
        self.entries.get_mut(id.index().checked_sub(self.first)?)
    }

    /// Drops all but the latest `count` entries.
    pub fn keep_last(&mut self, count: usize) {
        let excess = self.entries.len().saturating_sub(count);
        self.entries.drain(..excess);
        self.first += excess;
    }
}

impl<I, T> FromIterator<T> for Recent<I, T> {
    fn from_iter<Entries: IntoIterator<Item = T>>(entries: Entries) -> Self {
        Self { entries: entries.into_iter().collect(), ..Self::default() }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::StackId;

    #[test]
    fn entries_keep_their_ids() {
        let mut table: Recent<StackId, char> = "abcd".chars().collect();
        table.keep_last(2);
        table.push('e');
        let found = [1, 2, 4, 5].map(|index| table.get(StackId::new(index)).copied());
        assert_eq!(found, [None, Some('c'), Some('e'), None]);
        assert_eq!(table.next_id(), StackId::new(5));
    }
}
