//! What detection knows of a phase: its sums over the whole source, whatever is selected later.

use std::ops::Range;

use palpatine_profile::Interval;

use super::ids::GroupId;
use super::piece::{MS, Piece};
use super::reader::Reader;
use super::timeline::Stay;

/// About how many stretches of a phase are tried for the most typical one.
const TRIED_STRETCHES: usize = 64;
/// The length of a typical stretch, if it has to hold enough samples to show the code.
const TYPICAL_TIME: f64 = 100.0 * MS;

/// A phase as detection left it. Phases are named and matched by this.
#[derive(Clone)]
pub struct Prototype {
    pub group: GroupId,
    /// All its segments together.
    pub whole: Piece,
    /// The short stretch that is most like the whole.
    pub typical: Interval,
}

/// One prototype for each phase of `stays`, in the order of their numbers.
pub fn prototypes(reader: &mut Reader, stays: &[Stay], group: GroupId) -> Vec<Prototype> {
    let count = stays.iter().map(|stay| stay.phase + 1).max().unwrap_or(0);
    let mut by_phase = vec![Vec::new(); count];
    for stay in stays {
        by_phase[stay.phase].push(stay.steps.clone());
    }
    by_phase.into_iter().map(|stays| Prototype::new(reader, &stays, group)).collect()
}

impl Prototype {
    fn new(reader: &mut Reader, stays: &[Range<usize>], group: GroupId) -> Self {
        let mut whole = Piece::default();
        for steps in stays {
            whole.add(&reader.piece(steps.clone()));
        }
        let typical = typical_stretch(reader, stays, &whole).unwrap_or_default();
        Self { group, whole, typical }
    }
}

/// A stretch that is tried as a phase's typical one.
struct Candidate {
    span: Interval,
    /// Whether its stay ended before it had the wanted length.
    is_cut_short: bool,
    /// Its distance from the whole phase.
    distance: f64,
}

/// Tries stretches that start at even distances through the `stays`. One of full length always
/// beats one that was cut short.
fn typical_stretch(reader: &mut Reader, stays: &[Range<usize>], whole: &Piece) -> Option<Interval> {
    let timeline = reader.timeline;
    let wanted_time = if reader.has_code() { TYPICAL_TIME } else { 0.0 };
    let stride = stays.iter().map(Range::len).sum::<usize>() / TRIED_STRETCHES + 1;
    // Each of these runs from one step to the end of its stay.
    let tails = stays.iter().flat_map(|stay| stay.clone().map(|start| start..stay.end));
    let candidates = tails.step_by(stride).map(|tail| {
        let is_long_enough = |end: &usize| timeline.duration(&(tail.start..*end)) >= wanted_time;
        let end = (tail.start + 1..tail.end).find(is_long_enough).unwrap_or(tail.end);
        let piece = reader.piece(tail.start..end);
        Candidate {
            span: timeline.span_of(&piece.steps),
            is_cut_short: piece.time < wanted_time,
            distance: reader.distance(&piece, whole),
        }
    });
    let best = candidates
        .min_by(|a, b| a.is_cut_short.cmp(&b.is_cut_short).then(a.distance.total_cmp(&b.distance)));
    best.map(|best| best.span)
}
