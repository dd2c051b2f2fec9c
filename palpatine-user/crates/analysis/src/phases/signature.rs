//! What code ran in a stretch of time, as each function's inclusive share.

use std::cmp::Ordering;
use std::iter;
use std::rc::Rc;

use palpatine_profile::Sample;

use super::features::{Feature, Features};

/// A signature that grows past twice this many functions keeps only this many of the heaviest.
const KEPT_FUNCTIONS: usize = 256;

/// One function's part in a signature.
#[derive(Clone, Copy)]
pub struct Entry {
    pub feature: Feature,
    /// The weight of the samples whose stacks hold the function.
    weight: f64,
    /// The sum over cells of the function's weight there, times its share of the cell. It gives
    /// the mean square of the share, and reaches `weight` if each cell is all or nothing.
    squares: f64,
}

impl Entry {
    fn absent(feature: Feature) -> Self {
        Self { feature, weight: 0.0, squares: 0.0 }
    }
}

/// The inclusive weights of functions, summed over one cell or more.
#[derive(Clone, Default)]
pub struct Signature {
    /// How many samples it rests on.
    pub samples: f64,
    /// How many cells it sums. Those without samples don't count.
    pub cells: f64,
    /// The weight of all samples.
    weight: f64,
    /// Sorted by feature.
    pub entries: Vec<Entry>,
}

impl Signature {
    /// The signature of one cell with these samples.
    pub fn of_cell<'a>(samples: impl Iterator<Item = &'a Sample>, features: &mut Features) -> Self {
        let mut signature = Self { cells: 1.0, ..Self::default() };
        let mut sets: Vec<(Rc<[Feature]>, f64)> = Vec::new();
        for sample in samples {
            signature.samples += sample.count as f64;
            signature.weight += sample.weight as f64;
            sets.push((features.of_stack(sample.stack), sample.weight as f64));
        }
        // Most samples share their set, and adding those up first leaves far fewer entries to sort.
        sets.sort_unstable_by_key(|(set, _)| set.as_ptr());
        for same in sets.chunk_by(|(a, _), (b, _)| Rc::ptr_eq(a, b)) {
            let (set, _) = &same[0];
            let weight = same.iter().map(|(_, weight)| weight).sum();
            let entry = |&feature| Entry { feature, weight, squares: 0.0 };
            signature.entries.extend(set.iter().map(entry));
        }
        signature.merge_equal_entries();
        for entry in &mut signature.entries {
            entry.squares = entry.weight * entry.weight / signature.weight.max(1.0);
        }
        signature
    }

    /// Whether it has no samples, and so says nothing about the code.
    pub fn is_empty(&self) -> bool {
        self.samples == 0.0
    }

    /// Adds the cells of `other`.
    pub fn add(&mut self, other: &Self) {
        if other.is_empty() {
            return;
        }
        if self.is_empty() {
            self.cells = 0.0;
        }
        self.cells += other.cells;
        self.samples += other.samples;
        self.weight += other.weight;
        let mut entries = Vec::with_capacity(self.entries.len() + other.entries.len());
        let sum = |(a, b): (Entry, Entry)| Entry {
            feature: a.feature,
            weight: a.weight + b.weight,
            squares: a.squares + b.squares,
        };
        entries.extend(self.outer_join(other).map(sum));
        self.entries = entries;
        if self.entries.len() > 2 * KEPT_FUNCTIONS {
            let heavier_first = |a: &Entry, b: &Entry| b.weight.total_cmp(&a.weight);
            self.entries.select_nth_unstable_by(KEPT_FUNCTIONS, heavier_first);
            self.entries.truncate(KEPT_FUNCTIONS);
            self.entries.sort_by_key(|entry| entry.feature);
        }
    }

    fn merge_equal_entries(&mut self) {
        // The entries come in sorted runs, which the stable sort finds and merges.
        self.entries.sort_by_key(|entry| entry.feature);
        self.entries.dedup_by(|next, kept| {
            let is_equal = next.feature == kept.feature;
            if is_equal {
                kept.weight += next.weight;
                kept.squares += next.squares;
            }
            is_equal
        });
    }

    /// A function's inclusive share, from 0 to 1.
    pub fn share(&self, feature: Feature) -> f64 {
        match self.entries.binary_search_by_key(&feature, |entry| entry.feature) {
            Ok(index) => self.share_of(&self.entries[index]),
            Err(_) => 0.0,
        }
    }

    /// The inclusive share of one of this signature's entries, from 0 to 1.
    pub fn share_of(&self, entry: &Entry) -> f64 {
        entry.weight / self.weight.max(1.0)
    }

    /// The variance of an entry's share from one cell to the next.
    pub fn variance_between_cells(&self, entry: &Entry) -> f64 {
        let share = self.share_of(entry);
        (entry.squares / self.weight.max(1.0) - share * share).max(0.0)
    }

    /// Each function of either signature, with its entry in `self` and its entry in `other`.
    pub fn outer_join<'a>(&'a self, other: &'a Self) -> impl Iterator<Item = (Entry, Entry)> + 'a {
        let mut left = self.entries.as_slice();
        let mut right = other.entries.as_slice();
        iter::from_fn(move || {
            let order = match (left, right) {
                ([], []) => return None,
                (_, []) => Ordering::Less,
                ([], _) => Ordering::Greater,
                ([a, ..], [b, ..]) => a.feature.cmp(&b.feature),
            };
            let pair = match order {
                Ordering::Less => (left[0], Entry::absent(left[0].feature)),
                Ordering::Greater => (Entry::absent(right[0].feature), right[0]),
                Ordering::Equal => (left[0], right[0]),
            };
            if order.is_le() {
                left = &left[1..];
            }
            if order.is_ge() {
                right = &right[1..];
            }
            Some(pair)
        })
    }

    /// The largest difference in any function's share, from 0 to 1.
    pub fn distance(&self, other: &Self) -> f64 {
        let difference = |(a, b)| (self.share_of(&a) - other.share_of(&b)).abs();
        self.outer_join(other).map(difference).fold(0.0, f64::max)
    }
}
