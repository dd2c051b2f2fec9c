//! Sorts a timeline's pieces into phases, so that a returning phase gets its old id.

use std::ops::Range;

use super::piece::Piece;
use super::reader::Reader;

/// Most phases that are told apart by code, and by signals alone. A level can be cut into any
/// number of bands, so only a few are worth reading.
const MOST: [usize; 2] = [8, 64];
/// Without code, a phase must account for this share of the differences between all of them...
const LEAST_GAIN: f64 = 0.015;
/// ...and for this mean square of relative difference: a tenth of the time at 7% off.
const LEAST_DIFFERENCE: f64 = 5e-4;

/// Steps with their phase's number.
pub type Labelled = Vec<(Range<usize>, u32)>;

pub fn run(reader: &Reader, pieces: Vec<Piece>) -> Labelled {
    let mut order: Vec<usize> = (0..pieces.len()).collect();
    order.sort_by(|a, b| pieces[*b].time.total_cmp(&pieces[*a].time));
    // The longest pieces are the best known, so they found the phases.
    let (mut phases, mut labels) = (Vec::<Piece>::new(), vec![0; pieces.len()]);
    for at in order {
        let piece = &pieces[at];
        let is_alike = |phase: &Piece| piece.is_burst || reader.contrast(phase, piece).0 < 1.0;
        let has_room = phases.len() < MOST[1] || piece.is_burst;
        labels[at] = nearest(reader, &phases, piece, |phase| {
            phase.is_burst == piece.is_burst && (!has_room || is_alike(phase))
        })
        .unwrap_or_else(|| {
            phases.push(Piece { is_burst: piece.is_burst, ..Piece::default() });
            phases.len() - 1
        });
        phases[labels[at]].add(piece);
    }
    while let Some((kept, gone)) = redundant(reader, &phases) {
        let joined = phases.swap_remove(gone);
        phases[kept].add(&joined);
        labels.iter_mut().for_each(|label| {
            *label = if *label == gone {
                kept
            } else if *label == phases.len() {
                gone
            } else {
                *label
            }
        });
    }
    // Signals drift, so a piece that came early may be nearer to a phase that came later.
    for _ in 0..if reader.has_code() { 0 } else { 4 } {
        let mut next = vec![Piece::default(); phases.len()];
        for (piece, label) in pieces.iter().zip(&mut labels) {
            *label = nearest(reader, &phases, piece, |phase| phase.time != 0.0).unwrap_or(*label);
            next[*label].add(piece);
        }
        phases = next;
    }

    let (mut labelled, mut seen) = (Labelled::new(), Vec::new());
    for (piece, label) in pieces.iter().zip(labels) {
        let number = seen.iter().position(|other| *other == label).unwrap_or_else(|| {
            seen.push(label);
            seen.len() - 1
        }) as u32;
        match labelled.last_mut() {
            Some((steps, last)) if *last == number => steps.end = piece.steps.end,
            _ => labelled.push((piece.steps.clone(), number)),
        }
    }
    labelled
}

fn nearest(
    reader: &Reader,
    phases: &[Piece],
    piece: &Piece,
    allowed: impl Fn(&Piece) -> bool,
) -> Option<usize> {
    let candidates = phases.iter().enumerate().filter(|(_, phase)| allowed(phase));
    candidates
        .map(|(at, phase)| (reader.distance(phase, piece), at))
        .min_by(|a, b| a.0.total_cmp(&b.0))
        .map(|best| best.1)
}

/// Two phases that should be one, the earlier first.
fn redundant(reader: &Reader, phases: &[Piece]) -> Option<(usize, usize)> {
    let pairs = || (0..phases.len()).flat_map(|b| (0..b).map(move |a| (a, b)));
    let time: f64 = phases.iter().map(|phase| phase.time).sum();
    // What joining them adds to the mean square of each moment's distance from its phase.
    let cost = |(a, b): (usize, usize)| {
        let (a, b) = (&phases[a], &phases[b]);
        reader.distance(a, b).powi(2) * a.time * b.time / (a.time + b.time) / time
    };
    let cheapest = |pairs: &mut dyn Iterator<Item = (usize, usize)>| {
        pairs.map(|pair| (cost(pair), pair)).min_by(|a, b| a.0.total_cmp(&b.0))
    };
    let alike =
        cheapest(&mut pairs().filter(|(a, b)| reader.contrast(&phases[*a], &phases[*b]).0 < 1.0));
    let least_useful = || {
        let spread: f64 =
            pairs().map(|(a, b)| cost((a, b)) * (phases[a].time + phases[b].time) / time).sum();
        let is_marginal = |cost: f64| {
            !reader.has_code() && cost < LEAST_DIFFERENCE.max(LEAST_GAIN * spread.min(0.1))
        };
        cheapest(&mut pairs()).filter(|(cost, _)| {
            phases.len() > MOST[usize::from(reader.has_code())] || is_marginal(*cost)
        })
    };
    alike.or_else(least_useful).map(|(_, pair)| pair)
}
