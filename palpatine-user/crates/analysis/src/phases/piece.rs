//! The statistics of a stretch of time, and how far two stretches differ.

use std::ops::Range;
use std::rc::Rc;

use palpatine_profile::Sample;

use super::features::{Feature, Features};

pub const MS: f64 = 1e6;
/// A difference must add up to this much time: a share's change times the shorter stretch.
pub const EXCESS: f64 = 90.0 * MS;
/// The least change in a function's inclusive share.
const SHARE_CHANGE: f64 = 0.2;
/// The evidence needed, as a squared number of standard errors. A segmentation tries every place
/// and every function, so it is far above what one test would need.
pub const EVIDENCE: f64 = 24.0;
/// Samples this close together, as those of parallel threads are, aren't independent.
const INDEPENDENT: f64 = 3.0 * MS;
pub const MOST_SIGNALS: usize = 6;
/// A signature keeps its heaviest functions when it grows past twice this.
const FEATURES: usize = 256;

/// One function's part in a signature.
#[derive(Clone, Copy)]
pub struct Entry {
    pub feature: Feature,
    /// The weight of the samples that it is in.
    weight: f64,
    /// Over cells, that weight times its share of the cell: equal to `weight` if it comes in bursts.
    bunched: f64,
}

/// The inclusive weights of functions.
#[derive(Clone, Default)]
pub struct Signature {
    pub samples: f64,
    weight: f64,
    cells: f64,
    /// Sorted by feature.
    pub entries: Vec<Entry>,
}

impl Signature {
    /// The signature of one cell.
    pub fn of<'a>(samples: impl Iterator<Item = &'a Sample>, features: &mut Features) -> Self {
        let mut signature = Self { cells: 1.0, ..Self::default() };
        let mut sets: Vec<(Rc<[Feature]>, f64)> = Vec::new();
        for sample in samples {
            signature.samples += sample.count as f64;
            signature.weight += sample.weight as f64;
            sets.push((features.of_stack(sample.stack), sample.weight as f64));
        }
        sets.sort_unstable_by_key(|(set, _)| set.as_ptr());
        for same in sets.chunk_by(|a, b| Rc::ptr_eq(&a.0, &b.0)) {
            let weight = same.iter().map(|(_, weight)| weight).sum();
            signature.entries.extend(same[0].0.iter().map(|feature| Entry {
                feature: *feature,
                weight,
                bunched: 0.0,
            }));
        }
        signature.sum_up();
        signature.entries.iter_mut().for_each(|entry| {
            entry.bunched = entry.weight * entry.weight / signature.weight.max(1.0)
        });
        signature
    }

    fn sum_up(&mut self) {
        // The entries are sorted runs, which this sort merges.
        self.entries.sort_by_key(|entry| entry.feature);
        self.entries.dedup_by(|next, kept| {
            let same = next.feature == kept.feature;
            if same {
                kept.weight += next.weight;
                kept.bunched += next.bunched;
            }
            same
        });
    }

    fn add(&mut self, other: &Self) {
        if other.samples == 0.0 {
            return;
        }
        self.cells = other.cells + if self.samples == 0.0 { 0.0 } else { self.cells };
        self.samples += other.samples;
        self.weight += other.weight;
        self.entries.extend(&other.entries);
        self.sum_up();
        if self.entries.len() > 2 * FEATURES {
            self.entries.select_nth_unstable_by(FEATURES, |a, b| b.weight.total_cmp(&a.weight));
            self.entries.truncate(FEATURES);
            self.sum_up();
        }
    }

    pub fn share_of(&self, entry: &Entry) -> f64 {
        entry.weight / self.weight.max(1.0)
    }

    pub fn share(&self, feature: Feature) -> f64 {
        self.entries
            .binary_search_by_key(&feature, |entry| entry.feature)
            .map_or(0.0, |at| self.share_of(&self.entries[at]))
    }

    /// Each function of either, with its entry in both.
    fn beside<'a>(&'a self, other: &'a Self) -> impl Iterator<Item = [Entry; 2]> + 'a {
        let mut sides = [self, other].map(|side| side.entries.iter().copied().peekable());
        std::iter::from_fn(move || {
            let feature = sides.iter_mut().filter_map(|side| Some(side.peek()?.feature)).min()?;
            Some(sides.each_mut().map(|side| {
                side.next_if(|e| e.feature == feature).unwrap_or(Entry {
                    feature,
                    weight: 0.0,
                    bunched: 0.0,
                })
            }))
        })
    }

    /// The largest difference in any function's share.
    pub fn distance(&self, other: &Self) -> f64 {
        self.beside(other)
            .map(|[a, b]| (self.share_of(&a) - other.share_of(&b)).abs())
            .fold(0.0, f64::max)
    }
}

/// A signal's readings.
#[derive(Clone, Copy, Default)]
pub struct Level {
    pub sum: f64,
    pub count: f64,
}

impl Level {
    pub fn mean(self) -> Option<f64> {
        (self.count != 0.0).then(|| self.sum / self.count)
    }
}

#[derive(Clone, Default)]
pub struct Piece {
    pub steps: Range<usize>,
    /// Nanoseconds in all, and those that were idle.
    pub time: f64,
    pub idle: f64,
    pub code: Signature,
    pub levels: [Level; MOST_SIGNALS],
    /// Whether it is one of a regular train of bursts, which together are a phase.
    pub is_burst: bool,
}

/// What tells two pieces apart best.
#[derive(Clone, Copy)]
pub enum Cause {
    Idleness,
    Function(Feature),
    Signal(usize),
}

impl Piece {
    pub fn add(&mut self, other: &Self) {
        self.steps = if self.steps.is_empty() {
            other.steps.clone()
        } else {
            self.steps.start.min(other.steps.start)..self.steps.end.max(other.steps.end)
        };
        self.time += other.time;
        self.idle += other.idle;
        self.code.add(&other.code);
        for (own, more) in self.levels.iter_mut().zip(other.levels) {
            *own = Level { sum: own.sum + more.sum, count: own.count + more.count };
        }
    }

    pub fn idle_share(&self) -> f64 {
        self.idle / self.time.max(1.0)
    }

    fn busy(&self) -> f64 {
        self.time - self.idle
    }

    /// The time that it counts for. A program's start-up runs through more functions than it has
    /// samples. It is often barely long enough, and would come and go between runs, so it counts double.
    fn standing(&self) -> f64 {
        let is_start_up =
            self.steps.start == 0 && self.code.entries.len() as f64 >= self.code.samples;
        self.busy() * if is_start_up { 2.0 } else { 1.0 }
    }

    /// The variance of a function's share, allowing for its bursts.
    fn variance(&self, entry: &Entry) -> f64 {
        let (share, cell) = (self.code.share_of(entry), self.busy() / self.code.cells);
        let spread = share * (1.0 - share);
        let between_cells = (entry.bunched / self.code.weight.max(1.0) - share * share).max(0.0);
        // Cells that are all or nothing hide how long the bursts are. One stray cell is no burst.
        let longest = (100.0 * MS).min(self.busy() / 10.0).max(cell);
        let burst = (cell * between_cells / (spread - between_cells).max(1e-9)).min(longest);
        spread * burst / self.busy()
    }

    /// How far the code differs: from 1 on, enough to be another phase.
    pub fn code_contrast(&self, other: &Self) -> (f64, Cause) {
        let mut best = (0.0, Cause::Idleness);
        if self.code.samples == 0.0 || other.code.samples == 0.0 {
            return best;
        }
        let scale = (1.0 / SHARE_CHANGE).min(self.standing().min(other.standing()) / EXCESS);
        let [n, m] = [self, other].map(|piece| piece.code.samples.min(piece.busy() / INDEPENDENT));
        for [a, b] in self.code.beside(&other.code) {
            let (p, q) = (self.code.share_of(&a), other.code.share_of(&b));
            let size = (p - q).abs() * scale;
            if size > best.0 {
                let likelihood = 2.0
                    * ((n + m) * entropy((n * p + m * q) / (n + m))
                        - n * entropy(p)
                        - m * entropy(q));
                let welch = (p - q).powi(2) / (self.variance(&a) + other.variance(&b)).max(1e-12);
                let score = size.min(likelihood.min(welch) / EVIDENCE);
                if score > best.0 {
                    best = (score, Cause::Function(a.feature));
                }
            }
        }
        best
    }
}

fn entropy(share: f64) -> f64 {
    [share, 1.0 - share].iter().filter(|part| **part > 0.0).map(|part| -part * part.ln()).sum()
}
