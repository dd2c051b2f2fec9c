//! Finds a function that runs in short bursts at a steady beat, as a neighbour-list build does in a
//! time-step loop. One such burst is too short to be a segment, but the train is beyond doubt.

use std::ops::Range;

use palpatine_profile::statistics::median;

use super::features::Feature;
use super::piece::{LEAST_EXCESS, MS, Measure, Piece};
use super::reader::Reader;
use super::timeline::Timeline;

/// The shares of the whole timeline that a function with bursts may have.
const CANDIDATE_SHARES: Range<f64> = 0.02..0.45;
/// How many functions are tried. Each takes a pass over the timeline.
const MOST_CANDIDATES: usize = 12;
/// A step is in a burst if the function has at least this share of it.
const LEAST_STEP_SHARE: f64 = 0.5;
/// A shorter run is no burst.
const SHORTEST_BURST: f64 = 20.0 * MS;
/// Bursts that are typically this long are segments already.
const LONGEST_BURST: f64 = 1.5 * LEAST_EXCESS;
/// A run with fewer samples may be chance.
const FEWEST_SAMPLES: f64 = 8.0;
/// Fewer bursts are no train.
const FEWEST_BURSTS: usize = 6;
/// What repeats faster than this is one steady mixture.
const SHORTEST_PERIOD: f64 = 150.0 * MS;
/// The ratios of one period to the next that count as a steady beat.
const REGULAR_RATIOS: Range<f64> = 0.7..1.4;
/// The share of the function's weight that must be in bursts, and of periods that must be regular.
const NEARLY_ALL: f64 = 0.8;

/// Consecutive steps that one function has most of.
struct Run {
    steps: Range<usize>,
    /// The function's inclusive weight in those steps.
    weight: f64,
}

/// Cuts `pieces` at the edges of the bursts of the heaviest function that has a train.
pub fn cut_out(reader: &mut Reader, pieces: Vec<Piece>) -> Vec<Piece> {
    let Some(bursts) = candidates(&pieces).into_iter().find_map(|feature| train(reader, feature))
    else {
        return pieces;
    };
    let timeline = reader.timeline;
    let mut cuts = vec![0, timeline.len()];
    cuts.extend(bursts.iter().flat_map(|burst| [burst.start, burst.end]));
    // A boundary near a burst was drawn for that burst, and less exactly than the burst's own edges.
    let boundaries = pieces.iter().map(|piece| piece.steps.start);
    cuts.extend(boundaries.filter(|step| !is_near_a_burst(timeline, &bursts, *step)));
    cuts.sort_unstable();
    cuts.dedup();

    let piece_between = |edges: &[usize]| {
        let is_burst = bursts.binary_search_by_key(&edges[0], |burst| burst.start).is_ok();
        Piece { is_burst, ..reader.piece(edges[0]..edges[1]) }
    };
    cuts.windows(2).map(piece_between).collect()
}

/// The functions that are worth a look, the heaviest first.
fn candidates(pieces: &[Piece]) -> Vec<Feature> {
    let mut whole = Piece::default();
    for piece in pieces {
        whole.add(piece);
    }
    let code = &whole.code;
    let mut entries = code.entries.clone();
    entries.retain(|entry| CANDIDATE_SHARES.contains(&code.share_of(entry)));
    entries.sort_by(|a, b| code.share_of(b).total_cmp(&code.share_of(a)));
    // Functions with exactly the same share are a chain of calls, so one stands for all.
    entries.dedup_by_key(|entry| code.share_of(entry));
    entries.iter().take(MOST_CANDIDATES).map(|entry| entry.feature).collect()
}

fn is_near_a_burst(timeline: &Timeline, bursts: &[Range<usize>], step: usize) -> bool {
    let time = timeline.span(step).start;
    let next = bursts.partition_point(|burst| burst.end <= step);
    let mut on_either_side = bursts[next.saturating_sub(1)..].iter().take(2);
    on_either_side.any(|burst| {
        let span = timeline.span_of(burst);
        let distance = span.start.saturating_sub(time).max(time.saturating_sub(span.end));
        (distance as f64) < LEAST_EXCESS / 2.0
    })
}

/// The steps of each of a function's bursts, if it runs in hardly anything else and they are regular.
fn train(reader: &mut Reader, feature: Feature) -> Option<Vec<Range<usize>>> {
    let timeline = reader.timeline;
    let (mut runs, total_weight) = runs_of(reader, feature);
    runs.retain(|run| is_long_enough(timeline, &run.steps));
    let burst_weight: f64 = runs.iter().map(|run| run.weight).sum();
    if runs.len() < FEWEST_BURSTS || burst_weight < NEARLY_ALL * total_weight {
        return None;
    }

    let bursts: Vec<Range<usize>> = runs.into_iter().map(|run| run.steps).collect();
    let mut lengths: Vec<f64> = bursts.iter().map(|burst| timeline.duration(burst)).collect();
    let mut periods: Vec<f64> =
        bursts.windows(2).map(|pair| timeline.duration(&(pair[0].start..pair[1].start))).collect();
    let regular = periods.windows(2).filter(|pair| REGULAR_RATIOS.contains(&(pair[0] / pair[1])));
    let is_train = regular.count() as f64 >= NEARLY_ALL * (periods.len() - 1) as f64
        && median(&mut periods)? >= SHORTEST_PERIOD
        && median(&mut lengths)? < LONGEST_BURST;
    is_train.then_some(bursts)
}

/// A function's runs, and its inclusive weight in the whole timeline.
fn runs_of(reader: &mut Reader, feature: Feature) -> (Vec<Run>, f64) {
    let mut runs: Vec<Run> = Vec::new();
    let mut total_weight = 0.0;
    let mut was_inside = false;
    for step in 0..reader.timeline.len() {
        let share = reader.observe(Measure::Function(feature), step);
        // The program may be off the CPU in the middle of a burst.
        if share.weight == 0.0 {
            continue;
        }
        let weight = share.value * share.weight;
        total_weight += weight;
        let is_inside = share.value >= LEAST_STEP_SHARE;
        if is_inside {
            match runs.last_mut() {
                Some(run) if was_inside => {
                    run.steps.end = step + 1;
                    run.weight += weight;
                }
                _ => runs.push(Run { steps: step..step + 1, weight }),
            }
        }
        was_inside = is_inside;
    }
    (runs, total_weight)
}

fn is_long_enough(timeline: &Timeline, steps: &Range<usize>) -> bool {
    let samples = steps.clone().flat_map(|step| timeline.samples(step));
    timeline.duration(steps) >= SHORTEST_BURST
        && samples.map(|sample| sample.count as f64).sum::<f64>() >= FEWEST_SAMPLES
}
