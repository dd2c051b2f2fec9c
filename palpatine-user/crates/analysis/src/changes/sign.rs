//! One jump in one series: when exactly it happened, and whether it passes.

use std::ops::Range;

use super::history::{History, Subject};
use super::jumps::{Jump, SIGNIFICANT, Scan, is_short};
use super::{DAILY_SLACK, DAY, Passing};

/// What lasts for less than this part of the source and of a day is brief.
const BRIEF_PART_OF_SOURCE: u64 = 12;
const BRIEF_PART_OF_DAY: u64 = 24;
/// A jump repeats or undoes another if it has this part of that one's size, and this score.
const ECHO_SIZE: f64 = 0.6;
pub const ECHO_SCORE: f64 = 0.7 * SIGNIFICANT;
/// A ramp must leave less unexplained than a step does, by this many times a bin's variance.
const RAMP_GAIN: f64 = 16.0;
const SHORTEST_RAMP: usize = 3;
/// The least [`Jump::flatness`] of a ramp.
const RAMP_FLATNESS: f64 = 12.0;

/// A jump in one series.
pub struct Sign {
    /// An index of [`History::series`].
    pub series: usize,
    pub subject: Subject,
    /// The bins in a block of the scan that found it.
    pub scale: usize,
    pub jump: Jump,
}

/// A bin of a series.
pub struct Point {
    pub bin: usize,
    /// 0 at the level before a jump, and 1 at the level after it.
    pub progress: f64,
    weight: f64,
}

impl Sign {
    /// The bins of the step or the ramp that fits the series best: from the first that has changed
    /// to the first that has changed in full.
    pub fn time(&self, history: &History) -> Range<usize> {
        let Jump { hole, window, .. } = &self.jump;
        let margin = 2 * self.scale;
        let searched = hole.start.saturating_sub(margin).max(window.start)
            ..(hole.end + margin).min(window.end);
        let points = self.points(history, searched.clone());
        let misfit = |ramp: &Range<usize>| -> f64 {
            let expected = |bin: usize| {
                ((bin as f64 + 0.5 - ramp.start as f64) / ramp.len() as f64).clamp(0.0, 1.0)
            };
            points
                .iter()
                .map(|point| point.weight * self.deviance(point.progress, expected(point.bin)))
                .sum()
        };
        let best = |ramps: Vec<Range<usize>>| {
            let misfits = ramps.into_iter().map(|ramp| (misfit(&ramp), ramp));
            misfits.min_by(|a, b| a.0.total_cmp(&b.0))
        };
        // Of the bins in a gap, which fit equally, the last is taken.
        let Some((step_misfit, step)) = best(searched.clone().rev().map(|bin| bin..bin).collect())
        else {
            return hole.clone();
        };
        let stride = self.scale.div_ceil(8);
        let ramps = (searched.start..searched.end).step_by(stride).flat_map(|start| {
            (start + SHORTEST_RAMP..=searched.end).step_by(stride).map(move |end| start..end)
        });
        let coarsest = history.resolutions[searched.clone()].iter().max().copied().unwrap_or(0);
        // A step inside a long interval looks like a ramp.
        let is_resolved =
            |ramp: &Range<usize>| ramp.len() as u64 * history.bins.length > 2 * coarsest;
        match best(ramps.filter(is_resolved).collect()) {
            Some((misfit, ramp))
                if step_misfit - misfit > RAMP_GAIN * misfit / points.len() as f64 =>
            {
                ramp
            }
            _ => step,
        }
    }

    /// How badly a [`Point::progress`] fits the expected one. Samples are counts, so a few where none are
    /// expected say much more than a few too many do.
    fn deviance(&self, seen: f64, expected: f64) -> f64 {
        let Jump { before, size, .. } = self.jump;
        let seen = (before + seen * size).max(0.0);
        let expected = (before + expected * size).max(size.abs() / 100.0);
        expected - seen + if seen > 0.0 { seen * (seen / expected).ln() } else { 0.0 }
    }

    /// Long blocks can't tell a step from the steep part of a rhythm, so this looks at the bins. A step
    /// must be there at close range. A ramp must have level ground on both sides.
    pub fn is_no_rhythm(&self, history: &History, time: &Range<usize>) -> bool {
        if is_short(history) {
            return true;
        }
        if !time.is_empty() {
            return self.jump.flatness >= RAMP_FLATNESS || time.len() <= self.scale / 2;
        }
        let reach = self.scale.max(2);
        self.progress_in(history, time.end..history.bins.count(), reach)
            - self.progress_in(history, (0..time.start).rev(), reach)
            >= 0.6
    }

    /// The mean [`Point::progress`] of the first `count` of `bins` that count.
    fn progress_in(
        &self,
        history: &History,
        bins: impl Iterator<Item = usize>,
        count: usize,
    ) -> f64 {
        let points =
            self.points(history, bins.filter(|bin| history.recorded[*bin] != 0).take(count));
        let weights: f64 = points.iter().map(|point| point.weight).sum();
        points.iter().map(|point| point.weight * point.progress).sum::<f64>() / weights
    }

    /// Whether the series is back at this jump's other level on the far side of `other`.
    fn is_undone_by(&self, history: &History, other: &Jump) -> bool {
        let count = other.window.len();
        if other.hole.start > self.jump.hole.start {
            self.progress_in(history, other.hole.end..history.bins.count(), count) < 0.4
        } else {
            self.progress_in(history, (0..other.hole.start).rev(), count) > 0.6
        }
    }

    /// Those of `bins` in which anything was sampled.
    pub fn points(&self, history: &History, bins: impl Iterator<Item = usize>) -> Vec<Point> {
        let (_, weights) = &history.series[self.series];
        let point = |bin: usize| {
            let base = Some(history.base(self.subject, bin)).filter(|base| *base > 0.0)?;
            Some(Point {
                bin,
                progress: (weights[bin] / base - self.jump.before) / self.jump.size,
                weight: base,
            })
        };
        bins.filter_map(point).collect()
    }

    /// Why it is no change, if the rest of its series shows that.
    pub fn passing(&self, history: &History) -> Option<Passing> {
        let Self { jump, scale, .. } = self;
        let bins = history.bins;
        let distance =
            |other: &Jump| other.hole.start.abs_diff(jump.hole.start) as u64 * bins.length;
        let mut others = Scan::new(history, self.series, *scale).jumps(ECHO_SCORE);
        others.retain(|other| other.hole.start.abs_diff(jump.hole.start) > 2 * scale);
        let ratio = |other: &Jump| other.size / jump.size;
        let is_like = |ratio: f64| (ECHO_SIZE..1.0 / ECHO_SIZE).contains(&ratio);
        // Steps that each start where the last one ended are a series of changes, and no rhythm.
        let starts_alike =
            |other: &Jump| (other.before - jump.before).abs() < jump.size.abs() / 2.0;
        // The bins until a jump is undone, or until the end.
        let life = |of: &Jump| {
            let is_reversal =
                |other: &&Jump| other.hole.start > of.hole.start && is_like(-other.size / of.size);
            let end =
                others.iter().chain([jump]).filter(is_reversal).map(|other| other.hole.start).min();
            end.unwrap_or(bins.count()) - of.hole.start
        };
        // A step that stays repeats none that were undone, as a rollout doesn't repeat its canaries.
        let lasts_alike = |other: &Jump| life(jump) <= 2 * (life(other) + scale);
        let is_echo =
            |other: &&Jump| is_like(ratio(other)) && starts_alike(other) && lasts_alike(other);
        let echoes: Vec<&Jump> = others.iter().filter(is_echo).collect();

        let slack = DAILY_SLACK.max(2 * *scale as u64 * bins.length);
        let is_daily = |echo: &&Jump| {
            distance(echo) + slack >= DAY && (distance(echo) + slack) % DAY <= 2 * slack
        };
        let brief = (bins.time(0..bins.count()).length() / BRIEF_PART_OF_SOURCE)
            .min(DAY / BRIEF_PART_OF_DAY);
        if echoes.iter().any(is_daily) {
            Some(Passing::Daily)
        } else if echoes.iter().filter(|echo| echo.score >= jump.score / 2.0).count() >= 2 {
            Some(Passing::Recurring)
        } else {
            let mut reversals =
                others.iter().filter(|other| is_like(-ratio(other)) && distance(other) < brief);
            reversals.any(|other| self.is_undone_by(history, other)).then_some(Passing::Brief)
        }
    }
}
