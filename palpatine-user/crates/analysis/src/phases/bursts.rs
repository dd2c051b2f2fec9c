//! Finds a function that runs in short bursts at a steady beat, as a neighbour-list build does in a
//! time-step loop. One such burst is too short to be a segment, but the train is beyond doubt.

use std::ops::Range;

use super::piece::{Cause, EXCESS, MS, Piece};
use super::reader::Reader;

const SHORTEST_BURST: f64 = 20.0 * MS;
/// What repeats faster than this is one steady mixture.
const SHORTEST_PERIOD: f64 = 150.0 * MS;
const FEWEST_BURSTS: usize = 6;
/// The share of the function's time that must be in bursts, and of gaps that must be regular.
const NEARLY_ALL: f64 = 0.8;
const CANDIDATES: usize = 12;

/// Cuts `pieces` at the edges of the heaviest such train.
pub fn cut_out(reader: &mut Reader, pieces: Vec<Piece>) -> Vec<Piece> {
    let mut whole = Piece::default();
    pieces.iter().for_each(|piece| whole.add(piece));
    let shares = whole.code.entries.iter().map(|entry| (whole.code.share_of(entry), entry.feature));
    let mut candidates: Vec<_> = shares.filter(|(share, _)| (0.02..0.45).contains(share)).collect();
    candidates.sort_by(|a, b| b.0.total_cmp(&a.0));
    candidates.dedup_by(|a, b| a.0 == b.0);
    let Some(bursts) = candidates
        .into_iter()
        .take(CANDIDATES)
        .find_map(|(_, feature)| train(reader, Cause::Function(feature)))
    else {
        return pieces;
    };
    let timeline = reader.timeline;
    // An old boundary near a burst was drawn for that burst.
    let is_near_a_burst = |cut: &usize| {
        let (time, next) =
            (timeline.span(*cut).start, bursts.partition_point(|burst| burst.end <= *cut));
        let near =
            bursts[next.saturating_sub(1)..].iter().take(2).map(|burst| timeline.span_of(burst));
        near.into_iter().any(|burst| {
            (burst.start.saturating_sub(time).max(time.saturating_sub(burst.end)) as f64)
                < EXCESS / 2.0
        })
    };
    let old = pieces.iter().map(|piece| piece.steps.start).filter(|cut| !is_near_a_burst(cut));
    let mut cuts: Vec<usize> = old
        .chain(bursts.iter().flat_map(|burst| [burst.start, burst.end]))
        .chain([0, timeline.len()])
        .collect();
    cuts.sort_unstable();
    cuts.dedup();
    let is_burst = |start: usize| bursts.binary_search_by_key(&start, |burst| burst.start).is_ok();
    cuts.windows(2)
        .map(|cut| Piece { is_burst: is_burst(cut[0]), ..reader.piece(cut[0]..cut[1]) })
        .collect()
}

fn train(reader: &mut Reader, function: Cause) -> Option<Vec<Range<usize>>> {
    let timeline = reader.timeline;
    let (mut runs, mut total, mut open): (Vec<(Range<usize>, f64)>, f64, bool) =
        (Vec::new(), 0.0, false);
    for step in 0..timeline.len() {
        let (share, weight) = reader.reading(function, step);
        total += share * weight;
        match runs.last_mut() {
            // The program may be off the CPU in the middle of a burst.
            _ if weight == 0.0 => continue,
            Some(run) if open && share >= 0.5 => {
                *run = (run.0.start..step + 1, run.1 + share * weight)
            }
            _ if share >= 0.5 => runs.push((step..step + 1, share * weight)),
            _ => {}
        }
        open = share >= 0.5;
    }
    let length = |steps: &Range<usize>| timeline.span_of(steps).length() as f64;
    let samples = |steps: &Range<usize>| {
        steps
            .clone()
            .flat_map(|step| timeline.samples(step))
            .map(|sample| sample.count as f64)
            .sum::<f64>()
    };
    runs.retain(|(steps, _)| length(steps) >= SHORTEST_BURST && samples(steps) >= 8.0);
    if runs.len() < FEWEST_BURSTS || runs.iter().map(|run| run.1).sum::<f64>() < NEARLY_ALL * total
    {
        return None;
    }
    let median = |mut values: Vec<f64>| {
        values.sort_by(f64::total_cmp);
        values[values.len() / 2]
    };
    let periods: Vec<f64> =
        runs.windows(2).map(|pair| length(&(pair[0].0.start..pair[1].0.start))).collect();
    let regular =
        periods.windows(2).filter(|pair| (0.7..1.4).contains(&(pair[0] / pair[1]))).count();
    let is_train = regular as f64 >= NEARLY_ALL * (periods.len() - 1) as f64
        && median(periods) >= SHORTEST_PERIOD;
    let is_short = median(runs.iter().map(|run| length(&run.0)).collect()) < 1.5 * EXCESS;
    (is_train && is_short).then(|| runs.into_iter().map(|run| run.0).collect())
}
