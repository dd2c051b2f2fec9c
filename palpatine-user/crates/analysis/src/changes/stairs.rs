//! Widens a moment to the flight of stairs that it is a part of.
//!
//! A deployment to a few hosts moves a function's share in steps that are too close to be found one by
//! one, and too far apart to look like a ramp. Only the sharpest is found, with a part of the change.

use std::ops::Range;

use palpatine_profile::statistics::{MeanAndDeviation, mean_and_deviation};

use super::history::{History, Subject};
use super::moments::Moment;
use super::sign::{Point, Sign};

/// The most bins that a moment grows by at each end.
const REACH: usize = 120;
/// The most and the fewest bins that show a level.
const LANDING: usize = 12;
const SHORTEST_LANDING: usize = 5;
/// The landings must be this many times their deviation apart, or a rhythm might explain them.
const LEAST_FLATNESS: f64 = 18.0;
/// The stairs must rise this many times as far as the moment does.
const LEAST_GROWTH: f64 = 1.1;

/// The level of a series next to a bin, in units of [`Point::progress`].
struct Landing {
    edge: usize,
    level: f64,
    deviation: f64,
}

impl Landing {
    /// `outwards` are the points on one side of `edge`, the nearest first.
    fn new<'a>(edge: usize, outwards: impl Iterator<Item = &'a Point>) -> Option<Self> {
        let values: Vec<f64> = outwards.take(LANDING).map(|point| point.progress).collect();
        if values.len() < SHORTEST_LANDING {
            return None;
        }
        let MeanAndDeviation { mean, deviation } = mean_and_deviation(&values)?;
        Some(Self { edge, level: mean, deviation: deviation? })
    }
}

/// The bins between two landings.
struct Flight {
    bins: Range<usize>,
    rise: f64,
    noise: f64,
}

/// Widens each of a service's `moments`, which are in the order of time, without reaching the next.
pub fn widen(history: &History, moments: &mut [Moment]) {
    for index in 0..moments.len() {
        let earliest = moments[..index].last().map_or(0, |earlier| earlier.bins.end + 1);
        let latest = moments.get(index + 1).map_or(history.bins.count(), |later| later.bins.start);
        let moment = &mut moments[index];
        let start = moment.bins.start.saturating_sub(REACH).max(earliest);
        let end = (moment.bins.end + REACH).min(latest);
        if let Some(stairs) = stairs_around(history, moment, start..end) {
            moment.bins = stairs;
        }
    }
}

/// The shortest bins within `room` that hold the moment and lie between two levels, if those are
/// further apart than the moment's own.
fn stairs_around(history: &History, moment: &Moment, room: Range<usize>) -> Option<Range<usize>> {
    // The whole cost has a rhythm, whose slopes would pass for stairs.
    let shares = moment.signs.iter().filter(|sign| sign.subject != Subject::Whole);
    // The share that moves most for its size has the least noise.
    let contrast =
        |Sign { jump, .. }: &Sign| jump.size.abs() / jump.before.max(jump.before + jump.size);
    let sign = shares.max_by(|a, b| contrast(a).total_cmp(&contrast(b)))?;
    let points = sign.points(history, room.clone());
    let before = |edge| Landing::new(edge, points.iter().rev().filter(|point| point.bin < edge));
    let after = |edge| Landing::new(edge, points.iter().filter(|point| point.bin >= edge));
    let feet: Vec<Landing> = (room.start..=moment.bins.start).filter_map(before).collect();
    let heads: Vec<Landing> = (moment.bins.end..room.end).filter_map(after).collect();
    let own_rise = heads.first()?.level - feet.last()?.level;

    let mut flights = Vec::new();
    for foot in &feet {
        for head in &heads {
            let rise = head.level - foot.level;
            let noise = foot.deviation.max(head.deviation);
            if rise >= LEAST_FLATNESS * noise {
                flights.push(Flight { bins: foot.edge..head.edge, rise, noise });
            }
        }
    }
    // The highest of many owes something to chance.
    let sure_rises = flights.iter().map(|flight| flight.rise - flight.noise);
    let sure_rise = sure_rises.max_by(f64::total_cmp)?;
    flights.retain(|flight| flight.rise >= sure_rise);
    let shortest = flights.into_iter().map(|flight| flight.bins).min_by_key(Range::len);
    shortest.filter(|_| sure_rise >= LEAST_GROWTH * own_rise)
}
