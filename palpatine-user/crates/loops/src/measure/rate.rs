//! How many turns a loop does in a second of its own time.
//!
//! Two samples in one pass of a loop show how far its counter has moved. A short loop starts many
//! passes between two samples, so its count comes from a loop further out, which may be a caller's:
//! each turn of that one stands for the product of the trip counts inside it.
//!
//! The danger is a counter that has gone round unseen. So a loop serves only if its counter never
//! seems to go backwards, or if it plainly can't do a whole pass between two samples.

use std::ops::Range;

use rustc_hash::{FxHashMap, FxHashSet};

use super::position::{Level, Position, may_share_pass, turns_between};
use super::trips::{PassLength, Progress};
use super::{Process, Sample};
use crate::flow::LoopId;
use crate::instruction::Flow;

/// Of a loop's samples, this many runs of this length are used. More would add little but time.
const RUNS: usize = 4;
const RUN_LENGTH: usize = 120;
/// How many callers are searched for a counter.
const MOST_CALLERS: usize = 3;
/// No core has a faster clock.
const FASTEST_GHZ: f64 = 6.0;
/// With a larger share of steps backwards, passes may be about as long as the sampling period.
const MOST_BACKWARDS: f64 = 0.03;
/// The fewest pairs of samples, and turns of the counted loop, that give a rate to within about a tenth.
const MIN_PAIRS: usize = 16;
const MIN_TURNS: f64 = 10.0;
/// A rate that needs a larger correction for the ends of its rows of pairs is too uncertain.
const MOST_SHORTENING: f64 = 0.2;
/// In a pass of this many turns, one more or less doesn't matter.
const LONG_PASS: f64 = 20.0;

/// Two successive samples of the measured loop that may be in one pass of the counted one.
struct Pair {
    run: usize,
    /// The sequence numbers of the two in their thread.
    sequences: Range<usize>,
    /// The counted loop's turns between them.
    turns: f64,
    /// The sampled time between them, over the measured loop's turns in one of the counted loop.
    nanoseconds: f64,
    /// The share of a whole pass of the counted loop that `turns` are, if that is known.
    share_of_pass: Option<f64>,
    /// Whether every sample between them was in the counted loop too.
    is_unbroken: bool,
    /// Whether a whole pass of the counted loop must take longer than their distance.
    is_pass_longer: bool,
}

/// A rate, and the share of the samples that it rests on.
struct Estimate {
    turns_per_second: f64,
    coverage: f64,
}

/// `own` are the loop's samples, and `function` all of its function's.
pub(super) fn turns_per_second(
    id: LoopId,
    own: &[&Sample],
    function: &[Sample],
    process: &mut dyn Process,
) -> Option<f64> {
    let mut by_thread = own.to_vec();
    by_thread.sort_by_key(|sample| (sample.observation.snapshot.tid, sample.sequence));
    let parts = by_thread.chunks(own.len().div_ceil(RUNS).max(RUN_LENGTH)).enumerate();
    let mut positions: Vec<Position> = parts
        .flat_map(|(run, part)| {
            part.iter().take(RUN_LENGTH).map(move |sample| Position::new(sample, run))
        })
        .collect();
    let nest: Vec<LoopId> = own[0].frame.routine().graph.nest(Some(id)).collect();
    let neighbours: FxHashMap<(u32, usize), &Sample> = function
        .iter()
        .map(|sample| ((sample.observation.snapshot.tid, sample.sequence), sample))
        .collect();

    let fastest_turn = own[0].frame.function.code.fewest_cycles(id) / FASTEST_GHZ;

    let mut best: Option<Estimate> = None;
    // The first caller is always needed, since two calls of the function can come close together.
    for _ in 0..MOST_CALLERS {
        for position in &mut positions {
            position.add_caller(process);
        }
        let counting = Counting {
            positions: &positions,
            nest: &nest,
            neighbours: &neighbours,
            passes: pass_lengths(&positions),
            fastest_turn,
        };
        let depth = positions.iter().map(|position| position.levels.len()).max()?;
        for estimate in (0..depth).filter_map(|level| counting.estimate(level)) {
            // Where few pairs are in one pass, those that are were slower than the rest.
            if estimate.coverage >= 0.5 {
                return Some(estimate.turns_per_second);
            }
            if best.as_ref().is_none_or(|best| estimate.coverage > best.coverage) {
                best = Some(estimate);
            }
        }
    }
    best.map(|best| best.turns_per_second)
}

/// A row of pairs is made to begin and end with a sample of the loop. Where only some of a thread's
/// samples are such, it thus has more of them than its time accounts for, by nearly one.
/// Returns how many periods were taken off for that.
fn shorten_first_pairs(pairs: &mut [Pair]) -> f64 {
    let mut taken_off = 0.0;
    let share_of_samples =
        pairs.len() as f64 / pairs.iter().map(|pair| pair.sequences.len()).sum::<usize>() as f64;
    let mut ends = FxHashSet::default();
    for pair in pairs {
        if !ends.contains(&(pair.run, pair.sequences.start)) {
            pair.nanoseconds *= share_of_samples;
            taken_off += 1.0 - share_of_samples;
        }
        ends.insert((pair.run, pair.sequences.end));
    }
    taken_off
}

/// The turns in a second. The work of an outer turn may differ from one run to the next, so each run
/// that has enough turns gives a rate of its own.
fn mean_rate(pairs: &[Pair]) -> f64 {
    let turns = |pairs: &[Pair]| pairs.iter().map(|pair| pair.turns).sum::<f64>();
    let rate = |pairs: &[Pair]| {
        1e9 * turns(pairs) / pairs.iter().map(|pair| pair.nanoseconds).sum::<f64>()
    };
    let runs = || pairs.chunk_by(|a, b| a.run == b.run);
    if runs().any(|run| turns(run) < MIN_TURNS) {
        return rate(pairs);
    }
    runs().map(|run| rate(run) * run.len() as f64).sum::<f64>() / pairs.len() as f64
}

/// The length of each level's passes, by its head.
fn pass_lengths(positions: &[Position]) -> FxHashMap<u64, PassLength> {
    let mut by_head: FxHashMap<u64, Vec<&Level>> = FxHashMap::default();
    for level in positions.iter().flat_map(|position| &position.levels) {
        by_head.entry(level.head).or_default().push(level);
    }
    let length_of = |levels: &[&Level]| {
        let progress: Vec<Progress> = levels.iter().map(|level| level.progress).collect();
        Some(match PassLength::of(&progress, levels[0].may_break)? {
            PassLength::Stated(usual)
                if levels[0].has_loaded_bounds && has_short_passes(&progress, usual) =>
            {
                PassLength::Varying(usual)
            }
            length => length,
        })
    };
    by_head.into_iter().filter_map(|(head, levels)| Some((head, length_of(&levels)?))).collect()
}

/// Whether passes that are shorter than the `usual` one matter to the count. Samples can't say how
/// many those are, since a core may finish a short pass in the shadow of a long one.
fn has_short_passes(progress: &[Progress], usual: f64) -> bool {
    /// The samples' passes may stand for this many times as many passes as if all were usual.
    const MOST_CORRECTION: f64 = 1.08;

    let lengths = progress.iter().filter_map(|progress| progress.turns);
    let passes: f64 = lengths.clone().map(|turns| usual / turns.max(1) as f64).sum();
    passes > MOST_CORRECTION * lengths.count() as f64
}

/// Tries each level of the nest as the one to count.
struct Counting<'c, 's, 'a> {
    positions: &'c [Position<'s, 'a>],
    /// The levels that are in the sampled function.
    nest: &'c [LoopId],
    /// The function's samples, by thread and sequence.
    neighbours: &'c FxHashMap<(u32, usize), &'c Sample<'a>>,
    passes: FxHashMap<u64, PassLength>,
    /// No core does a turn of the measured loop in fewer nanoseconds.
    fastest_turn: f64,
}

impl Counting<'_, '_, '_> {
    fn estimate(&self, level: usize) -> Option<Estimate> {
        let mut pairs = Vec::new();
        // The measured loop may be reached along several paths, and each has its own count.
        let mut last_on_path: FxHashMap<u64, &Position> = FxHashMap::default();
        for position in self.positions {
            let Some(own) = position.levels.get(level) else { continue };
            if let Some(before) = last_on_path.insert(own.path, position) {
                pairs.extend(self.pair(before, position, level));
            }
        }
        let is_sound = |pairs: &[Pair]| {
            let backwards = pairs.iter().filter(|pair| pair.turns < 0.0).count() as f64;
            backwards <= MOST_BACKWARDS * pairs.len() as f64
        };
        if !is_sound(&pairs) {
            pairs.retain(|pair| pair.is_unbroken);
            if !is_sound(&pairs) && !pairs.iter().all(|pair| pair.is_pass_longer) {
                return None;
            }
        }
        pairs.retain(|pair| pair.turns >= 0.0);
        if shorten_first_pairs(&mut pairs) > MOST_SHORTENING * pairs.len() as f64 {
            return None;
        }
        let turns: f64 = pairs.iter().map(|pair| pair.turns).sum();
        let coverage = pairs.len() as f64 / self.positions.len() as f64;
        // If passes really took as long as these pairs say, most samples would have a successor in theirs.
        let expected: f64 = pairs.iter().map(|pair| 1.0 - pair.share_of_pass.unwrap_or(0.0)).sum();
        let is_consistent = coverage >= 0.5 * expected / pairs.len() as f64;
        let turns_per_second = mean_rate(&pairs);
        // A loop that seems faster than any core doesn't run as often as the loops around it turn.
        let is_possible = turns_per_second * self.fastest_turn <= 1e9;
        (pairs.len() >= MIN_PAIRS && turns >= MIN_TURNS && is_consistent && is_possible)
            .then_some(Estimate { turns_per_second, coverage })
    }

    /// `None` unless both are of one thread and one burst, and no outer counter has moved.
    fn pair(&self, before: &Position, after: &Position, level: usize) -> Option<Pair> {
        let first = before.sample.observation;
        let second = after.sample.observation;
        let is_successive = first.snapshot.tid == second.snapshot.tid
            && first.burst == second.burst
            && before.run == after.run;
        if !is_successive || !may_share_pass(&before.levels[level..], &after.levels[level..]) {
            return None;
        }
        let from = &before.levels[level];
        let to = &after.levels[level];
        let outer_turns = turns_between(&from.counters, &to.counters)? as f64;
        let pass = self.passes.get(&to.head).and_then(|pass| pass.turns_of(to.progress));
        let (turns, inside) =
            match (self.turns_inside(before, level), self.turns_inside(after, level)) {
                (Some(first), Some(second)) => {
                    let within =
                        match self.share_done(before, level).zip(self.share_done(after, level)) {
                            Some((from, to)) => to - from,
                            // Whole turns alone miss the last of each pass, which matters in a short one.
                            None if pass.is_some_and(|pass| pass < LONG_PASS) => return None,
                            None => 0.0,
                        };
                    (outer_turns + within, [first, second])
                }
                // The rows of a sparse matrix differ in length, but one counter runs on through all of them.
                _ if level == 1 && before.levels[0].has_loaded_bounds => {
                    let own_turns = turns_between(
                        &before.levels[0].counters[1..],
                        &after.levels[0].counters[1..],
                    )? as f64;
                    let longest_row = self.passes.get(&before.levels[0].head)?.turns();
                    let is_contiguous =
                        (0.0..=4.0 * longest_row * (outer_turns + 1.0)).contains(&own_turns);
                    (if outer_turns >= 0.0 && is_contiguous { own_turns } else { -1.0 }, [1.0; 2])
                }
                _ => return None,
            };
        let distance = second.snapshot.time.saturating_sub(first.snapshot.time) as f64;
        Some(Pair {
            run: after.run,
            sequences: before.sample.sequence..after.sample.sequence,
            turns,
            share_of_pass: pass.map(|pass| outer_turns / pass),
            nanoseconds: second.period? as f64 * (1.0 / inside[0]).midpoint(1.0 / inside[1]),
            is_unbroken: self.is_unbroken(before.sample, after.sample, level),
            is_pass_longer: pass
                .is_some_and(|pass| pass * inside[1] * self.fastest_turn > distance),
        })
    }

    /// The measured loop's turns in one turn of a level, as one sample has it.
    fn turns_inside(&self, position: &Position, level: usize) -> Option<f64> {
        let inner = position.levels[..level].iter().zip(&position.levels[1..]);
        let turns = inner.map(|(inner, outer)| {
            let pass = self.passes.get(&inner.head).filter(|_| outer.is_regular)?;
            // Samples show how long the longest passes are, but not how many short ones there were.
            let is_guessed = inner.has_loaded_bounds && !matches!(pass, PassLength::Stated(_));
            pass.turns_of(inner.progress).filter(|_| !is_guessed)
        });
        turns.product::<Option<f64>>().filter(|turns| *turns > 0.0)
    }

    /// How far the sample is through the present turn of a level, from 0 to 1.
    fn share_done(&self, position: &Position, level: usize) -> Option<f64> {
        position.levels[..level].iter().try_fold(0.0, |inside, Level { head, progress, .. }| {
            let turns = self.passes.get(head)?.turns_of(*progress)?;
            Some((progress.done_of(turns)? + inside) / turns)
        })
    }

    /// A sample in another function may be in a callee of the level, or outside it. Leaving such
    /// pairs out would bias the rate, so only a level without calls can tell.
    fn is_unbroken(&self, before: &Sample, after: &Sample, level: usize) -> bool {
        let Some(id) = self.nest.get(level) else { return false };
        let routine = before.frame.routine();
        let mut instructions = routine.graph.all_instructions(*id);
        let tid = before.observation.snapshot.tid;
        let is_inside = |sequence: usize| {
            let sample = self.neighbours.get(&(tid, sequence));
            sample.is_some_and(|sample| {
                routine.graph.nest(sample.frame.innermost_loop()).any(|l| l == *id)
            })
        };
        (before.sequence + 1..after.sequence).all(is_inside)
            && (level == 0 || !instructions.any(|at| routine.instructions[at].flow == Flow::Call))
    }
}
