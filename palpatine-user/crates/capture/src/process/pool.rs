//! Hands out ranges of a fixed array.

use std::collections::BTreeMap;
use std::ops::Range;

/// The free ranges, from start to end.
pub struct Pool(BTreeMap<u32, u32>);

impl Pool {
    pub fn new(size: u32) -> Self {
        Self(BTreeMap::from([(0, size)]))
    }

    /// The lowest free range of this size.
    pub fn take(&mut self, size: u32) -> Option<Range<u32>> {
        let (&start, &end) = self.0.iter().find(|(start, end)| **end - **start >= size)?;
        self.0.remove(&start);
        if start + size < end {
            self.0.insert(start + size, end);
        }
        Some(start..start + size)
    }

    pub fn give_back(&mut self, range: Range<u32>) {
        if range.is_empty() {
            return;
        }
        let end = self.0.remove(&range.end).unwrap_or(range.end);
        let joins = self.0.range(..range.start).next_back().filter(|(_, end)| **end == range.start);
        self.0.insert(joins.map_or(range.start, |(start, _)| *start), end);
    }

    pub fn largest(&self) -> u32 {
        self.0.iter().map(|(start, end)| end - start).max().unwrap_or(0)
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
