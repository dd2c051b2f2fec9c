//! Sorts a timeline's pieces into phases, so that a returning phase gets its old id.
//!
//! Each piece joins the nearest cluster that it doesn't contrast with, or founds one. Clusters that
//! turn out to be redundant are then merged, as in Ward's method.

use palpatine_profile::position_or_push;

use super::piece::Piece;
use super::reader::Reader;
use super::timeline::Stay;

/// The most phases of one timeline.
const MOST_PHASES: usize = 64;
/// The most phases that signals alone tell apart. A level can be cut into any number of bands, and
/// only a few are worth reading.
const MOST_PHASES_WITHOUT_CODE: usize = 8;
/// Without code, a phase must account for this share of the variance between all of them.
const LEAST_VARIANCE_SHARE: f64 = 0.015;
/// The variance between phases counts up to this, so that one extreme phase can't hide the others.
const MOST_VARIANCE: f64 = 0.1;
/// Without code, a phase must also account for this much variance: a tenth of the time at 7% off.
const LEAST_VARIANCE: f64 = 5e-4;
/// How many rounds of k-means follow, without code.
const REASSIGNMENTS: usize = 4;

/// The stays that `pieces` make. Neighbours that end up in the same phase become one.
pub fn label(reader: &Reader, pieces: &[Piece]) -> Vec<Stay> {
    let mut clustering = Clustering::new(reader, pieces);
    while let Some(pair) = clustering.redundant_pair() {
        clustering.merge(pair);
    }
    if !reader.has_code() {
        // Signals drift, so a piece that came early may be nearer to a phase that came later.
        for _ in 0..REASSIGNMENTS {
            clustering.reassign();
        }
    }
    clustering.stays()
}

/// An assignment of pieces to clusters.
struct Clustering<'a, 'r> {
    reader: &'a Reader<'r>,
    pieces: &'a [Piece],
    /// For each piece, an index of `clusters`.
    labels: Vec<usize>,
    /// The sum of each cluster's pieces.
    clusters: Vec<Piece>,
}

/// Two indexes of [`Clustering::clusters`].
#[derive(Clone, Copy)]
struct Pair {
    earlier: usize,
    later: usize,
}

impl<'a, 'r> Clustering<'a, 'r> {
    fn new(reader: &'a Reader<'r>, pieces: &'a [Piece]) -> Self {
        let labels = vec![0; pieces.len()];
        let mut clustering = Self { reader, pieces, labels, clusters: Vec::new() };
        // The longest pieces are the best measured, so they found the clusters.
        let mut longest_first: Vec<usize> = (0..pieces.len()).collect();
        longest_first.sort_by(|a, b| pieces[*b].time.total_cmp(&pieces[*a].time));
        for index in longest_first {
            clustering.labels[index] = clustering.place(&pieces[index]);
        }
        clustering
    }

    /// Adds a piece to the cluster that suits it best or to a new one, and returns which.
    fn place(&mut self, piece: &Piece) -> usize {
        // The bursts of a train are known to be one phase, and are too short to contrast with any.
        let takes_any = piece.is_burst || self.clusters.len() >= MOST_PHASES;
        let suits = |cluster: &Piece| {
            cluster.is_burst == piece.is_burst
                && (takes_any || self.reader.contrast(cluster, piece).is_alike())
        };
        let label = self.nearest(piece, suits).unwrap_or(self.clusters.len());
        if label == self.clusters.len() {
            self.clusters.push(Piece { is_burst: piece.is_burst, ..Piece::default() });
        }
        self.clusters[label].add(piece);
        label
    }

    fn nearest(&self, piece: &Piece, is_allowed: impl Fn(&Piece) -> bool) -> Option<usize> {
        let allowed = self.clusters.iter().enumerate().filter(|(_, cluster)| is_allowed(cluster));
        let distances =
            allowed.map(|(label, cluster)| (label, self.reader.distance(cluster, piece)));
        distances.min_by(|(_, a), (_, b)| a.total_cmp(b)).map(|(label, _)| label)
    }

    /// Two clusters that should be one: because they have grown alike, because there are too many,
    /// or because keeping them apart explains too little.
    fn redundant_pair(&self) -> Option<Pair> {
        let is_alike = |pair: &Pair| {
            self.reader
                .contrast(&self.clusters[pair.earlier], &self.clusters[pair.later])
                .is_alike()
        };
        let time: f64 = self.clusters.iter().map(|cluster| cluster.time).sum();
        if let Some(pair) = self.cheapest(self.pairs().filter(is_alike), time) {
            return Some(pair);
        }
        let pair = self.cheapest(self.pairs(), time)?;
        let is_redundant = if self.reader.has_code() {
            self.clusters.len() > MOST_PHASES
        } else {
            let least_share = LEAST_VARIANCE_SHARE * self.variance(time).min(MOST_VARIANCE);
            self.clusters.len() > MOST_PHASES_WITHOUT_CODE
                || self.merge_cost(pair, time) < LEAST_VARIANCE.max(least_share)
        };
        is_redundant.then_some(pair)
    }

    fn pairs(&self) -> impl Iterator<Item = Pair> + use<> {
        let count = self.clusters.len();
        (0..count).flat_map(|later| (0..later).map(move |earlier| Pair { earlier, later }))
    }

    fn cheapest(&self, pairs: impl Iterator<Item = Pair>, time: f64) -> Option<Pair> {
        let costs = pairs.map(|pair| (pair, self.merge_cost(pair, time)));
        costs.min_by(|(_, a), (_, b)| a.total_cmp(b)).map(|(pair, _)| pair)
    }

    /// What merging two clusters adds to the mean square of each moment's distance from its
    /// cluster. `time` is that of all clusters.
    fn merge_cost(&self, pair: Pair, time: f64) -> f64 {
        let a = &self.clusters[pair.earlier];
        let b = &self.clusters[pair.later];
        self.reader.distance(a, b).powi(2) * a.time * b.time / (a.time + b.time) / time
    }

    /// The variance between all clusters, each weighted by its share of `time`.
    fn variance(&self, time: f64) -> f64 {
        let part = |pair: Pair| {
            let pair_time = self.clusters[pair.earlier].time + self.clusters[pair.later].time;
            self.merge_cost(pair, time) * pair_time / time
        };
        self.pairs().map(part).sum()
    }

    fn merge(&mut self, Pair { earlier, later }: Pair) {
        let removed = self.clusters.swap_remove(later);
        self.clusters[earlier].add(&removed);
        // The last cluster has taken the removed one's place.
        let moved = self.clusters.len();
        for label in &mut self.labels {
            if *label == later {
                *label = earlier;
            } else if *label == moved {
                *label = later;
            }
        }
    }

    /// Gives each piece to its nearest cluster, and sums the clusters anew. One that loses all its
    /// pieces stays empty.
    fn reassign(&mut self) {
        let mut clusters = vec![Piece::default(); self.clusters.len()];
        for (index, piece) in self.pieces.iter().enumerate() {
            if let Some(label) = self.nearest(piece, |cluster| cluster.time != 0.0) {
                self.labels[index] = label;
            }
            clusters[self.labels[index]].add(piece);
        }
        self.clusters = clusters;
    }

    fn stays(&self) -> Vec<Stay> {
        let mut stays: Vec<Stay> = Vec::new();
        let mut by_appearance = Vec::new();
        for (piece, label) in self.pieces.iter().zip(&self.labels) {
            let phase = position_or_push(&mut by_appearance, |seen| seen == label, || *label);
            match stays.last_mut() {
                Some(last) if last.phase == phase => last.steps.end = piece.steps.end,
                _ => stays.push(Stay { steps: piece.steps.clone(), phase }),
            }
        }
        stays
    }
}
