//! The statistics of a stretch of time, and how far the code of two stretches differs.

use std::ops::Range;

use super::features::Feature;
use super::signature::{Entry, Signature};

/// A millisecond, in the nanoseconds that pieces measure time in.
pub const MS: f64 = 1e6;
/// A difference has to add up to this much time: a share's change times the shorter stretch.
pub const LEAST_EXCESS: f64 = 90.0 * MS;
/// The evidence that a difference needs, as a squared number of standard errors. A segmentation
/// tries every place and every function, so this is far above what one test would need.
pub const LEAST_EVIDENCE: f64 = 24.0;
/// How many signals a piece has room for.
pub const MOST_SIGNALS: usize = 6;
/// The least change in a function's inclusive share that makes another phase.
const LEAST_SHARE_CHANGE: f64 = 0.2;
/// Samples that are closer together, as those of parallel threads are, aren't independent.
const CORRELATION_TIME: f64 = 3.0 * MS;
/// The longest that a function's bursts are assumed to be, when the cells can't show their length.
const LONGEST_BURST: f64 = 100.0 * MS;

/// The sums over a stretch of time, or over all stretches of a phase. Pieces can be added, so no
/// sample has to be read twice when they are joined.
#[derive(Clone, Default)]
pub struct Piece {
    /// From its first step to its last. A phase's piece has other phases' steps in between.
    pub steps: Range<usize>,
    /// Its nanoseconds.
    pub time: f64,
    /// The nanoseconds of `time` that were in idle gaps.
    pub idle: f64,
    /// The functions that ran.
    pub code: Signature,
    /// The readings of each of the reader's signals.
    pub levels: [Level; MOST_SIGNALS],
    /// Whether it is one of a regular train of bursts, which together are a phase.
    pub is_burst: bool,
}

/// A signal's readings in a piece, one for each step in which it had a value.
#[derive(Clone, Copy, Default)]
pub struct Level {
    pub sum: f64,
    pub count: f64,
}

impl Level {
    /// `None` if there are no readings.
    pub fn mean(self) -> Option<f64> {
        (self.count != 0.0).then(|| self.sum / self.count)
    }

    /// The readings of both together.
    pub fn plus(self, other: Self) -> Self {
        Self { sum: self.sum + other.sum, count: self.count + other.count }
    }
}

/// Something that can be measured in any piece or step, and that may tell two pieces apart.
#[derive(Clone, Copy)]
pub enum Measure {
    /// The share of time that is idle.
    Idleness,
    /// A function's inclusive share.
    Function(Feature),
    /// The level of the signal with this index in [`Piece::levels`].
    Signal(usize),
}

/// How far two pieces differ, in the measure that tells them apart best.
#[derive(Clone, Copy)]
pub struct Contrast {
    /// The lesser of the difference's size and its evidence, each as a multiple of what it takes.
    pub score: f64,
    pub measure: Measure,
}

impl Contrast {
    const NONE: Self = Self { score: 0.0, measure: Measure::Idleness };

    /// Whether the difference is too small or too uncertain to make two phases.
    pub fn is_alike(self) -> bool {
        self.score < 1.0
    }

    /// Takes `measure` in place of the present one, if it scores higher.
    pub fn consider(&mut self, measure: Measure, score: f64) {
        if score > self.score {
            *self = Self { score, measure };
        }
    }
}

impl Piece {
    /// Adds another piece of the same timeline.
    pub fn add(&mut self, other: &Self) {
        self.steps = if self.steps.is_empty() {
            other.steps.clone()
        } else {
            self.steps.start.min(other.steps.start)..self.steps.end.max(other.steps.end)
        };
        self.time += other.time;
        self.idle += other.idle;
        self.code.add(&other.code);
        for (level, more) in self.levels.iter_mut().zip(&other.levels) {
            *level = level.plus(*more);
        }
    }

    /// The share of its time that was idle, from 0 to 1.
    pub fn idle_share(&self) -> f64 {
        self.idle / self.time.max(1.0)
    }

    /// Whether it was idle for most of its time.
    pub fn is_idle(&self) -> bool {
        self.idle_share() > 0.5
    }

    /// Its mean in one measure. A signal without readings counts as 0.
    pub fn value(&self, measure: Measure) -> f64 {
        match measure {
            Measure::Idleness => self.idle_share(),
            Measure::Function(feature) => self.code.share(feature),
            Measure::Signal(index) => self.levels[index].mean().unwrap_or(0.0),
        }
    }

    /// The contrast in the function whose share differs most surely.
    ///
    /// The evidence is the weaker of two tests. The likelihood ratio allows for how few samples
    /// there are, and Welch's test for a function that comes in bursts.
    pub fn code_contrast(&self, other: &Self) -> Contrast {
        let mut best = Contrast::NONE;
        if self.code.is_empty() || other.code.is_empty() {
            return best;
        }
        let shorter = self.credited_time().min(other.credited_time());
        let scale = (1.0 / LEAST_SHARE_CHANGE).min(shorter / LEAST_EXCESS);
        for (left, right) in self.code.outer_join(&other.code) {
            let difference = self.code.share_of(&left) - other.code.share_of(&right);
            let size = difference.abs() * scale;
            // The score is the least of three, so most functions need no logarithms.
            if size <= best.score {
                continue;
            }
            let variance = self.variance(&left) + other.variance(&right);
            let welch = difference.powi(2) / variance.max(1e-12);
            if welch / LEAST_EVIDENCE > best.score {
                let likelihood = likelihood_ratio(self.proportion(&left), other.proportion(&right));
                let evidence = likelihood.min(welch) / LEAST_EVIDENCE;
                best.consider(Measure::Function(left.feature), size.min(evidence));
            }
        }
        best
    }

    fn busy_time(&self) -> f64 {
        self.time - self.idle
    }

    /// The time that counts towards [`LEAST_EXCESS`]. A program's start-up is often barely long
    /// enough, and would come and go between runs, so it counts double. Its mark is that it runs
    /// through more functions than it has samples.
    fn credited_time(&self) -> f64 {
        let is_start_up =
            self.steps.start == 0 && self.code.entries.len() as f64 >= self.code.samples;
        if is_start_up { 2.0 * self.busy_time() } else { self.busy_time() }
    }

    fn proportion(&self, entry: &Entry) -> Proportion {
        let independent_samples = self.code.samples.min(self.busy_time() / CORRELATION_TIME);
        Proportion { share: self.code.share_of(entry), trials: independent_samples }
    }

    /// The variance of a function's share in this piece. Each stretch as long as one of its bursts
    /// counts as one trial, and the bursts' length follows from how much the cells differ.
    fn variance(&self, entry: &Entry) -> f64 {
        let share = self.code.share_of(entry);
        let of_one_trial = share * (1.0 - share);
        let between_cells = self.code.variance_between_cells(entry);
        let within_cells = (of_one_trial - between_cells).max(1e-9);
        let cell_time = self.busy_time() / self.code.cells;
        // Cells that are all or nothing hide how long the bursts are. One stray cell is no burst.
        let longest = LONGEST_BURST.min(self.busy_time() / 10.0).max(cell_time);
        let burst_time = (cell_time * between_cells / within_cells).min(longest);
        of_one_trial * burst_time / self.busy_time()
    }
}

/// The share of some independent trials that had one outcome.
struct Proportion {
    share: f64,
    trials: f64,
}

/// The G statistic against `a` and `b` having the same true share. It is on the scale of a squared
/// number of standard errors, and unlike that, it holds for shares near 0 and 1.
fn likelihood_ratio(a: Proportion, b: Proportion) -> f64 {
    let trials = a.trials + b.trials;
    let pooled = (a.trials * a.share + b.trials * b.share) / trials;
    2.0 * (trials * entropy(pooled) - a.trials * entropy(a.share) - b.trials * entropy(b.share))
}

/// The entropy of one trial with this chance, in nats.
fn entropy(share: f64) -> f64 {
    let term = |chance: f64| if chance > 0.0 { -chance * chance.ln() } else { 0.0 };
    term(share) + term(1.0 - share)
}
