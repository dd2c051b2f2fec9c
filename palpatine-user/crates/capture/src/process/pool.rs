//! Hands out ranges of a fixed array.

use std::collections::BTreeMap;
use std::ops::Range;

/// A first-fit allocator of indexes. It owns no memory, since the arrays are BPF maps.
pub struct Pool {
    /// The end of each free range, by its start. No two of them touch.
    free: BTreeMap<u32, u32>,
}

impl Pool {
    pub fn new(size: u32) -> Self {
        Self { free: BTreeMap::from([(0, size)]) }
    }

    /// The lowest free range of this size.
    pub fn take(&mut self, size: u32) -> Option<Range<u32>> {
        let (&start, &end) = self.free.iter().find(|(start, end)| **end - **start >= size)?;
        self.free.remove(&start);
        if start + size < end {
            self.free.insert(start + size, end);
        }
        Some(start..start + size)
    }

    /// Frees a range that [`Pool::take`] gave, and joins it with its free neighbours.
    pub fn give_back(&mut self, range: Range<u32>) {
        if range.is_empty() {
            return;
        }
        let end = self.free.remove(&range.end).unwrap_or(range.end);
        let joins =
            self.free.range(..range.start).next_back().filter(|(_, end)| **end == range.start);
        self.free.insert(joins.map_or(range.start, |(start, _)| *start), end);
    }

    /// The size of the largest free range.
    pub fn largest(&self) -> u32 {
        self.free.iter().map(|(start, end)| end - start).max().unwrap_or(0)
    }
}

#[cfg(test)]
mod tests {
    use super::Pool;

    #[test]
    fn neighbours_join_when_given_back() {
        let mut pool = Pool::new(10);
        let [a, b, c] = [3, 3, 4].map(|size| pool.take(size).unwrap());
        assert_eq!((&a, &b, &c, pool.take(1)), (&(0..3), &(3..6), &(6..10), None));
        pool.give_back(a);
        pool.give_back(c);
        assert_eq!(pool.take(5), None);
        pool.give_back(b);
        assert_eq!(pool.take(10), Some(0..10));
    }
}
