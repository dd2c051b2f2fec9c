//! The memory that accesses touch, from their strides and trip counts.

use crate::CACHE_LINE;

/// One loop of a nest, as one access moves in it.
#[derive(Clone, Copy)]
pub struct Dimension {
    /// In bytes an iteration.
    pub stride: f64,
    /// The iterations before the present one.
    pub done: f64,
    pub iterations: f64,
}

/// A range of addresses, of which some share is touched.
#[derive(Clone, Copy, Debug)]
pub struct Region {
    pub start: f64,
    pub end: f64,
    /// The share of its cache lines, from 0 to 1.
    pub density: f64,
}

impl Region {
    /// What an access of `bytes` that is now at `address` touches while these loops run.
    pub fn swept(address: u64, bytes: u32, dimensions: &[Dimension]) -> Self {
        let line = CACHE_LINE as f64;
        let mut dimensions = dimensions.to_vec();
        dimensions.sort_by(|a, b| a.stride.abs().total_cmp(&b.stride.abs()));
        let mut start = address as f64;
        let mut length = f64::from(bytes.max(1));
        let mut touched = length;
        for Dimension { stride, done, iterations } in dimensions {
            let further = stride.abs() * (iterations - 1.0).max(0.0);
            start -= stride * done + if stride < 0.0 { further } else { 0.0 };
            touched = if stride.abs() <= length.max(line) {
                touched * (length + further) / length
            } else {
                touched.max(line) * iterations.max(1.0)
            };
            length += further;
        }
        Self { start, end: start + length, density: (touched / length).min(1.0) }
    }

    /// The range that sampled addresses were drawn from. They miss each of its ends by their mean gap.
    pub fn around(addresses: &[u64]) -> Option<Self> {
        let lowest = *addresses.iter().min()? as f64;
        let highest = *addresses.iter().max()? as f64;
        let gap = (highest - lowest) / addresses.len().max(2) as f64;
        // Addresses that are this far apart on average are in several arrays, such as the heap's and the stack's.
        const WIDEST_GAP: f64 = (1u64 << 32) as f64;
        if gap > WIDEST_GAP {
            return None;
        }
        Some(Self { start: lowest - gap, end: highest + gap + 8.0, density: 1.0 })
    }

    /// The part of it that lies between two addresses.
    pub fn within(self, start: f64, end: f64) -> Self {
        Self { start: self.start.max(start), end: self.end.min(end), ..self }
    }

    /// Whether most of the shorter one lies in the other.
    pub fn coincides_with(self, other: Self) -> bool {
        let shared = self.end.min(other.end) - self.start.max(other.start);
        2.0 * shared > (self.end - self.start).min(other.end - other.start)
    }
}

/// The bytes that are touched in any of `regions`.
pub fn union_bytes(regions: &[Region]) -> f64 {
    let mut edges: Vec<f64> =
        regions.iter().flat_map(|region| [region.start, region.end]).collect();
    edges.sort_by(f64::total_cmp);
    edges.dedup();
    let piece_bytes = |edges: &[f64]| {
        let covering =
            regions.iter().filter(|region| region.start <= edges[0] && edges[1] <= region.end);
        (edges[1] - edges[0]) * covering.map(|region| region.density).fold(0.0, f64::max)
    };
    edges.windows(2).map(piece_bytes).sum()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn dimension(stride: f64, done: f64, iterations: f64) -> Dimension {
        Dimension { stride, done, iterations }
    }

    #[test]
    fn a_column_takes_a_line_of_each_row_and_all_columns_take_the_matrix() {
        let down = dimension(8000.0, 10.0, 1000.0);
        let across = dimension(8.0, 3.0, 1000.0);
        let address = 1_000_000 + 80_024;
        assert_eq!(union_bytes(&[Region::swept(address, 8, &[down])]).round(), 64_000.0);
        let matrix = Region::swept(address, 8, &[down, across]);
        assert_eq!((matrix.start, matrix.end, matrix.density), (1e6, 9e6, 1.0));
        let backwards = Region::swept(1_000_000 + 7_976, 8, &[dimension(-8.0, 2.0, 1000.0)]);
        assert_eq!(union_bytes(&[matrix, backwards]), 8e6);
    }
}
