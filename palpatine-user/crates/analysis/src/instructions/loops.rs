//! A function's loops with their samples, and one summary of all their measurements.

use std::ops::Range;

use palpatine_loops::flow::LoopId;
use palpatine_loops::routine::Routine;
use palpatine_profile::{MeasuredLoop, Measurement, SharedStore};

use super::instruction::Instruction;

/// A loop that has samples in its own code.
#[derive(Debug)]
pub struct Loop {
    /// The indexes from its first instruction to its last, without cold code that lies apart.
    pub body: Range<usize>,
    /// The first event's weight in its own code, without that of the loops inside it.
    pub weight: f64,
    /// Whether no other loop is inside it.
    pub is_innermost: bool,
    pub(crate) id: LoopId,
    /// The measurements that stand for its samples, as one.
    pub(crate) measured: Option<MeasuredLoop>,
}

/// The first event's weight at one instruction, in the time that one measurement stands for.
pub(super) struct MeasuredWeight<'a> {
    pub measurement: &'a Measurement,
    pub at: usize,
    pub weight: f64,
}

/// The loops that have samples, the hottest first.
pub(super) fn with_samples(
    routine: &Routine,
    instructions: &[Instruction],
    weights: &[MeasuredWeight],
) -> Vec<Loop> {
    let graph = &routine.graph;
    let describe = |id: LoopId| {
        let weight: f64 = graph.own_instructions(id).map(|at| instructions[at].weight()).sum();
        let is_warm = |at: &usize| {
            instructions[*at].weight() != 0.0 || graph.always_runs_instruction(id, *at)
        };
        let blocks = graph.own_instructions(id).filter(is_warm).filter_map(|at| graph.block_of(at));
        let ranges = blocks.map(|block| graph.blocks[block].instructions.clone());
        Some(Loop {
            body: ranges
                .reduce(|a, b| a.start.min(b.start)..a.end.max(b.end))
                .filter(|_| weight != 0.0)?,
            weight,
            is_innermost: graph.loops[id].is_innermost,
            id,
            measured: summarize(routine, id, weights),
        })
    };
    let mut loops: Vec<Loop> = graph.loops.ids().filter_map(describe).collect();
    loops.sort_by(|a, b| b.weight.total_cmp(&a.weight));
    loops
}

/// Weighs a loop's measurements by its samples, so that a choice of time or phase chooses among them.
fn summarize(routine: &Routine, id: LoopId, weights: &[MeasuredWeight]) -> Option<MeasuredLoop> {
    let head = routine.offset_of(routine.graph.head_of(id));
    let own = weights.iter().filter(|part| routine.graph.loop_of(part.at) == Some(id));
    let parts: Vec<(&MeasuredLoop, f64)> = own
        .filter_map(|part| {
            Some((part.measurement.loops.iter().find(|l| l.head == head)?, part.weight))
        })
        .collect();
    let median_by = |figure: fn(&MeasuredLoop) -> Option<f64>| {
        let is_sound = |value: &f64| value.is_finite() && *value > 0.0;
        let known = parts
            .iter()
            .filter_map(|&(part, weight)| Some((figure(part).filter(is_sound)?, weight, part)));
        weighted_median(known.collect())
    };
    // The rate is a mean, since iterations add up.
    let rates = parts.iter().filter_map(|(part, weight)| Some((part.rate? * weight, *weight)));
    let (iterations, time) =
        rates.fold((0.0, 0.0), |sums, part| (sums.0 + part.0, sums.1 + part.1));
    let typical = median_by(|part| part.footprint).or(median_by(|_| Some(1.0)))?;
    Some(MeasuredLoop {
        trip_count: median_by(|part| part.trip_count).and_then(|part| part.trip_count),
        rate: Some(iterations / time).filter(|rate| rate.is_finite() && *rate > 0.0),
        ..typical.clone()
    })
}

/// The entry at which half of the weight is reached. Each has a key, a weight and what is returned.
fn weighted_median<T>(mut entries: Vec<(f64, f64, T)>) -> Option<T> {
    entries.sort_by(|a, b| a.0.total_cmp(&b.0));
    let mut rest = entries.iter().map(|(_, weight, _)| weight).sum::<f64>() / 2.0;
    entries.into_iter().find_map(|(_, weight, entry)| {
        rest -= weight;
        (rest <= 0.0).then_some(entry)
    })
}

/// The stores that were shared during most of a function's time.
pub(super) fn shared_stores(weights: &[MeasuredWeight]) -> Vec<SharedStore> {
    /// A measurement can miss the other thread, if few snapshots of the two came together.
    const MIN_SHARE: f64 = 0.3;

    let mut stores: Vec<(&SharedStore, f64)> = Vec::new();
    for part in weights {
        for store in &part.measurement.shared_stores {
            match stores.iter_mut().find(|(known, _)| known.offset == store.offset) {
                Some((_, weight)) => *weight += part.weight,
                None => stores.push((store, part.weight)),
            }
        }
    }
    let whole: f64 = weights.iter().map(|part| part.weight).sum();
    stores
        .into_iter()
        .filter(|(_, weight)| *weight >= MIN_SHARE * whole)
        .map(|(store, _)| store.clone())
        .collect()
}
