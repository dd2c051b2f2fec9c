//! The samples' weights by time, phase, thread, stack and event. The page sums over this cube for
//! each selection, so it needs no server.

use std::mem;

use palpatine_profile::EventId;
use rustc_hash::FxHashMap;
use serde::Serialize;

/// Weights below this keep two decimals. They are the parts of samples that straddle bins.
const SMALL_WEIGHT: f64 = 100.0;

/// The place of one entry in the cube.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Cell {
    /// A column of the timeline.
    pub bin: u32,
    /// A phase's number, or 0 for none.
    pub phase: u32,
    /// A lane of the timeline, which stands for a thread.
    pub lane: u32,
    /// A node of the [`Tree`](super::tree::Tree).
    pub node: u32,
    /// An entry of the page's `events`.
    pub event: EventId,
}

/// A sparse cube that is being filled.
pub struct CubeBuilder {
    weights: FxHashMap<Cell, f64>,
    /// How many of the timeline's bins one of the cube's stands for.
    coarseness: u32,
}

impl Default for CubeBuilder {
    fn default() -> Self {
        Self { weights: FxHashMap::default(), coarseness: 1 }
    }
}

impl CubeBuilder {
    /// Adds to a cell whose `bin` is one of the timeline's.
    pub fn add(&mut self, cell: Cell, weight: f64) {
        *self.weights.entry(Cell { bin: cell.bin / self.coarseness, ..cell }).or_default() +=
            weight;
    }

    /// How many cells have a weight.
    pub fn entry_count(&self) -> usize {
        self.weights.len()
    }

    /// How many of the timeline's bins one of the cube's stands for. It is a power of two.
    pub fn coarseness(&self) -> u32 {
        self.coarseness
    }

    /// Halves the resolution in time.
    pub fn coarsen(&mut self) {
        self.coarseness *= 2;
        for (cell, weight) in mem::take(&mut self.weights) {
            *self.weights.entry(Cell { bin: cell.bin / 2, ..cell }).or_default() += weight;
        }
    }

    /// The entries in the order of their cells.
    pub fn finish(self) -> Cube {
        let mut entries: Vec<(Cell, f64)> = self.weights.into_iter().collect();
        entries.sort_unstable_by_key(|(cell, _)| *cell);
        let column =
            |field: fn(&Cell) -> u32| entries.iter().map(|(cell, _)| field(cell)).collect();
        Cube {
            bin: column(|cell| cell.bin),
            phase: column(|cell| cell.phase),
            lane: column(|cell| cell.lane),
            node: column(|cell| cell.node),
            event: column(|cell| cell.event.index() as u32),
            weight: entries.iter().map(|(_, weight)| Weight::rounded(*weight)).collect(),
        }
    }
}

/// The entries as one list for each field of [`Cell`] and one for the weights, which spares the
/// JSON from repeating the fields' names.
#[derive(Serialize)]
pub struct Cube {
    bin: Vec<u32>,
    phase: Vec<u32>,
    lane: Vec<u32>,
    node: Vec<u32>,
    event: Vec<u32>,
    weight: Vec<Weight>,
}

/// A weight in its event's unit, with no more digits than the page can show.
#[derive(Serialize)]
#[serde(untagged)]
enum Weight {
    Small(f64),
    Whole(u64),
}

impl Weight {
    fn rounded(weight: f64) -> Self {
        if weight < SMALL_WEIGHT {
            Self::Small((weight * 100.0).round() / 100.0)
        } else {
            Self::Whole(weight.round() as u64)
        }
    }
}
