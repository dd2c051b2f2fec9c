//! Bin packing where only a try tells what fits, as with events on a PMU.

/// The placements that are tried for each number of bins. Each opens perf events, so the search
/// can't be exhaustive.
const TRIES: u32 = 2000;

/// Sorts items into the fewest bins that the search finds, such that each bin `fits`. An item that
/// doesn't even fit alone gets a bin of its own.
pub fn pack<T: Copy>(items: &[T], mut fits: impl FnMut(&[T]) -> bool) -> Vec<Vec<T>> {
    for most_bins in 1..items.len() {
        let mut search = Search { bins: Vec::new(), most_bins, tries_left: TRIES };
        if search.place(items, &mut fits) {
            return search.bins;
        }
    }
    items.iter().map(|item| vec![*item]).collect()
}

/// A backtracking search for a packing into a given number of bins.
struct Search<T> {
    /// The placements so far. No bin is empty.
    bins: Vec<Vec<T>>,
    most_bins: usize,
    tries_left: u32,
}

impl<T: Copy> Search<T> {
    /// Adds all of `items` to the bins and returns true, or else leaves the bins as they were.
    fn place(&mut self, items: &[T], fits: &mut impl FnMut(&[T]) -> bool) -> bool {
        let Some((item, rest)) = items.split_first() else { return true };
        // Empty bins are all alike, so only one new bin is tried.
        for bin in 0..self.most_bins.min(self.bins.len() + 1) {
            if self.tries_left == 0 {
                return false;
            }
            self.tries_left -= 1;
            let is_new_bin = bin == self.bins.len();
            if is_new_bin {
                self.bins.push(Vec::new());
            }
            self.bins[bin].push(*item);
            if (is_new_bin || fits(&self.bins[bin])) && self.place(rest, fits) {
                return true;
            }
            self.bins[bin].pop();
            if is_new_bin {
                self.bins.pop();
            }
        }
        false
    }
}

#[cfg(test)]
mod tests {
    use super::pack;

    #[test]
    fn passes_are_the_fewest() {
        let size = |bin: &[u32]| bin.iter().sum::<u32>();
        // Taking them in turn would need three.
        let bins = pack(&[2, 2, 3, 3, 1, 1], |bin| size(bin) <= 6);
        assert_eq!(bins.iter().map(|bin| size(bin)).collect::<Vec<_>>(), [6, 6]);
        assert_eq!(pack(&[9, 1, 1], |bin| size(bin) <= 6), [vec![9], vec![1, 1]]);
    }
}
