//! Tells a step in a series from noise and from a smooth rhythm.
//!
//! The series is cut into blocks of one length. At each place two blocks are left out, in which a change
//! may be under way, and the blocks before them are compared with those after. The difference must be
//! large against three kinds of noise: that of sampling, the scatter of those blocks, and the differences at
//! all other places. And a step has to fit them better than a curve does.

use std::cell::OnceCell;
use std::ops::Range;

use palpatine_profile::units::SECOND;

use super::history::{History, Subject};
use super::regression::{dot, polynomials, residual};
use crate::noise::robust_deviation;

/// The blocks that are left out, and the most and the fewest on each side of them.
const HOLE: usize = 2;
const SIDE: usize = 8;
const SHORTEST_SIDE: usize = 3;
pub const FEWEST_BLOCKS: usize = HOLE + 8;
/// A share of fewer samples says too little for a block.
const FEWEST_SAMPLES: f64 = 10.0;
/// A step is this many times its noise.
pub const SIGNIFICANT: f64 = 6.0;
/// The least step in a share, and in the whole cost as a part of that.
const LEAST_SHARE: f64 = 0.008;
const LEAST_LOAD: f64 = 0.04;
/// From this many blocks on, one step hardly moves the usual difference.
const BLOCKS_FOR_USUAL: usize = 70;
/// Many steps inflate the usual difference, so it counts for at most this many times the noise at
/// the place itself.
const MOST_INFLATION: f64 = 3.0;
/// A source of up to this length has no rhythm to speak of, and the load after a longer gap may be any.
const SHORT: u64 = 1200 * SECOND;

/// A series's value in some bins.
struct Block {
    bins: Range<usize>,
    value: f64,
    /// What the value is a part of: samples for a share, and else samples' worth of time.
    size: f64,
    /// Whether it holds only a part of a longer interval, and so repeats its neighbours.
    is_too_short: bool,
}

/// A difference between the blocks before a place and those after it.
#[derive(Clone)]
pub struct Jump {
    /// The bins that are left out, and all those that are used.
    pub hole: Range<usize>,
    pub window: Range<usize>,
    /// The series's level just before the hole.
    pub before: f64,
    pub size: f64,
    /// Its size over its noise.
    pub score: f64,
    /// Its size over the blocks' deviation from one level on each side, beyond what sampling explains.
    pub flatness: f64,
}

impl Jump {
    /// The standard error of its size.
    pub fn noise(&self) -> f64 {
        self.size.abs() / self.score
    }
}

/// An estimate of a step, with the variance that it has for blocks of variance 1.
#[derive(Clone, Copy)]
struct Estimate {
    size: f64,
    leverage: f64,
    /// The variance of the blocks around the fit.
    scatter: f64,
}

/// Two estimates at one place.
struct Fit {
    /// From a level on each side.
    plain: Estimate,
    /// From a step on top of a trend.
    on_trend: Estimate,
    /// The part of that step's gain over the trend that a curve doesn't have too.
    abruptness: f64,
}

/// One series in blocks of one length.
pub struct Scan<'a> {
    history: &'a History<'a>,
    subject: Subject,
    blocks: Vec<Block>,
    is_short: bool,
    /// How much the plain estimate and the one on a trend usually scatter.
    usual: OnceCell<[f64; 2]>,
}

impl<'a> Scan<'a> {
    /// `scale` is the number of bins in a block. They are counted back from the newest.
    pub fn new(history: &'a History, series: usize, scale: usize) -> Self {
        let (subject, weights) = &history.series[series];
        let bins = history.bins;
        let mut blocks = Vec::new();
        for end in (1..=bins.count()).rev().step_by(scale) {
            let range = end.saturating_sub(scale)..end;
            let base: f64 = range.clone().map(|bin| history.base(*subject, bin)).sum();
            let samples: f64 = history.counts[range.clone()].iter().sum();
            let length = scale as u64 * bins.length;
            let (size, is_usable) = match subject {
                Subject::Whole => (base / history.period, base >= length as f64 / 2.0),
                Subject::Share(_) => (samples, samples >= FEWEST_SAMPLES && base > 0.0),
            };
            if is_usable {
                blocks.push(Block {
                    value: weights[range.clone()].iter().sum::<f64>() / base,
                    size,
                    is_too_short: history.resolutions[range.clone()]
                        .iter()
                        .any(|longest| *longest > length),
                    bins: range,
                });
            }
        }
        blocks.reverse();
        let is_short = is_short(history);
        Self { history, subject: *subject, blocks, is_short, usual: OnceCell::new() }
    }

    /// The jumps with at least this score, each the best among its neighbours.
    pub fn jumps(&self, least_score: f64) -> Vec<Jump> {
        let mut all: Vec<Jump> =
            self.places().filter_map(|place| self.jump_at(place, least_score)).collect();
        all.sort_by(|a, b| b.score.total_cmp(&a.score));
        let mut best: Vec<Jump> = Vec::new();
        for jump in all {
            let is_same = |other: &Jump| {
                other.size * jump.size > 0.0 && other.window.contains(&jump.hole.start)
            };
            if !best.iter().any(is_same) {
                best.push(jump);
            }
        }
        best
    }

    /// The indexes of the blocks that a hole may start with.
    fn places(&self) -> Range<usize> {
        let end = (self.blocks.len() + 1).saturating_sub(HOLE + SHORTEST_SIDE);
        SHORTEST_SIDE..if self.blocks.len() < FEWEST_BLOCKS { 0 } else { end }
    }

    fn sides(&self, place: usize) -> Option<[&[Block]; 2]> {
        let after = &self.blocks[place + HOLE..];
        let sides =
            [&self.blocks[place.saturating_sub(SIDE)..place], &after[..after.len().min(SIDE)]];
        sides.into_iter().flatten().all(|block| !block.is_too_short).then_some(sides)
    }

    fn jump_at(&self, place: usize, least_score: f64) -> Option<Jump> {
        let sides @ [before, after] = self.sides(place)?;
        let hole = before.last()?.bins.end..after.first()?.bins.start;
        let window = before.first()?.bins.start..after.last()?.bins.end;
        let level = mean(before).midpoint(mean(after));
        let (least_size, variance_of_one) = match self.subject {
            Subject::Whole => (LEAST_LOAD * level, level),
            Subject::Share(_) => (LEAST_SHARE, level * (1.0 - level)),
        };
        let sampling =
            sides.into_iter().flatten().map(|block| variance_of_one / block.size).sum::<f64>()
                / (before.len() + after.len()) as f64;
        // Most places end here, before the dearer fit.
        let nearest = mean(&after[..SHORTEST_SIDE]) - mean(&before[before.len() - SHORTEST_SIDE..]);
        if nearest.abs() <= (least_size / 2.0).max(sampling.sqrt())
            || self.is_load_across_gap(&hole)
        {
            return None;
        }

        let Fit { plain, on_trend, abruptness } = self.fit(sides);
        let score = |estimate: Estimate, usual: f64| {
            let noise = (estimate.scatter.max(sampling) * estimate.leverage).sqrt();
            estimate.size.abs()
                / usual.min(MOST_INFLATION * noise).max(noise).max(f64::MIN_POSITIVE)
        };
        let judge = |[usual_plain, usual_on_trend]: [f64; 2]| {
            let trend_score = score(on_trend, usual_on_trend);
            // A trend explains much of any step, so the plain estimate is the surer one if they agree.
            let support = if self.is_short { 0.35 } else { 0.6 };
            let agrees = plain.size * on_trend.size > 0.0;
            let plain_score =
                if agrees { score(plain, usual_plain).min(trend_score / support) } else { 0.0 };
            if plain_score > trend_score {
                (plain.size, plain_score)
            } else {
                (on_trend.size, trend_score)
            }
        };
        // Next to a real step, the fit finds one in the other direction that the nearest blocks don't have.
        let is_step = |(size, score): (f64, f64)| {
            score >= least_score && size.abs() >= least_size && nearest / size >= 0.5
        };
        if !self.is_short && abruptness < 0.15 || judge([0.0; 2]).1 < least_score {
            return None;
        }
        let (size, score) = Some(judge(*self.usual.get_or_init(|| self.usual_scatter())))
            .filter(|found| is_step(*found))?;
        Some(Jump {
            hole,
            window,
            before: mean(&before[before.len() - SHORTEST_SIDE..]),
            size,
            score,
            flatness: plain.size.abs() / (plain.scatter - sampling).max(0.0).sqrt(),
        })
    }

    fn is_load_across_gap(&self, hole: &Range<usize>) -> bool {
        let bins = self.history.bins;
        let time = bins.time(hole.clone());
        self.subject == Subject::Whole && time.length() - bins.gaps.recorded_time(time) > SHORT
    }

    fn fit(&self, sides @ [before, after]: [&[Block]; 2]) -> Fit {
        let blocks = || sides.into_iter().flatten();
        let first = before[0].bins.start as f64;
        let width = after[after.len() - 1].bins.end as f64 - first;
        let places: Vec<f64> =
            blocks().map(|block| 2.0 * (block.bins.end as f64 - first) / width - 1.0).collect();
        let values: Vec<f64> = blocks().map(|block| block.value).collect();
        let step: Vec<f64> =
            (0..values.len()).map(|index| f64::from(index >= before.len())).collect();
        // At the ends of a series, a curved trend could follow the few blocks of one side anywhere.
        let degree =
            if self.is_short || before.len().min(after.len()) < SIDE / 2 + 1 { 1 } else { 2 };
        let basis = polynomials(&places, degree + 1);

        let estimate = |trend: &[Vec<f64>]| {
            let step = residual(trend, step.clone());
            let rest = residual(trend, values.clone());
            let leverage = 1.0 / dot(&step, &step);
            let size = dot(&step, &rest) * leverage;
            let squares = (dot(&rest, &rest) - size * size / leverage).max(0.0);
            Estimate { size, leverage, scatter: squares / (values.len() - trend.len() - 1) as f64 }
        };
        let on_trend = estimate(&basis[..=degree]);
        let gain_of_step = on_trend.size.powi(2) / on_trend.leverage;
        let gain_of_curve = dot(&basis[degree + 1], &values).powi(2);
        Fit {
            plain: estimate(&basis[..1]),
            on_trend,
            abruptness: 1.0 - gain_of_curve / gain_of_step,
        }
    }

    /// Noise that lasts for several blocks shows only here. It is 0 for a short series.
    fn usual_scatter(&self) -> [f64; 2] {
        let fits: Vec<Fit> = self
            .places()
            .filter_map(|place| self.sides(place))
            .map(|sides| self.fit(sides))
            .collect();
        if fits.len() < BLOCKS_FOR_USUAL {
            return [0.0; 2];
        }
        let deviation = |size: fn(&Fit) -> f64| {
            let mut sizes: Vec<f64> = fits.iter().map(|fit| size(fit).abs()).collect();
            robust_deviation(&mut sizes)
        };
        [deviation(|fit| fit.plain.size), deviation(|fit| fit.on_trend.size)]
    }
}

/// Whether a source is too short to have a rhythm.
pub fn is_short(history: &History) -> bool {
    history.bins.time(0..history.bins.count()).length() <= SHORT
}

fn mean(blocks: &[Block]) -> f64 {
    blocks.iter().map(|block| block.value).sum::<f64>() / blocks.len() as f64
}
