//! How many turns a loop does in a second of its own time.
//!
//! Two samples in one pass of a loop show how far its counter has moved. A short loop starts many
//! passes between two samples, so its count comes from a loop further out, which may be a caller's:
//! each turn of that one stands for the product of the trip counts inside it.
//!
//! The danger is a counter that has gone round unseen. So a loop serves only if its counter never
//! seems to go backwards, or if it plainly can't do a whole pass between two samples.

use palpatine_common::mix;
use rustc_hash::FxHashMap;

use super::frame::Frame;
use super::trips::{PassLength, Progress};
use super::{MIN_SNAPSHOTS, Process, Sample};
use crate::flow::LoopId;
use crate::instruction::Flow;

/// Further samples would add little but time.
const MOST_SAMPLES: usize = 400;
/// How many callers are searched for a counter.
const MOST_CALLERS: usize = 3;
/// How many counters of a loop are read. Each snapshot may have lost some of them.
const COUNTERS: usize = 4;
/// No core does a turn of any loop in less time, in nanoseconds.
const FASTEST_TURN: f64 = 0.17;
/// With a larger share of steps backwards, passes may be about as long as the sampling period.
const MOST_BACKWARDS: f64 = 0.03;
/// The fewest turns of the counted loop that give a rate to within about a tenth.
const MIN_TURNS: f64 = 10.0;

/// One loop around a sample.
struct Level {
    /// Identifies the loop, and the calls that lead from it to the sample.
    path: u64,
    /// The value and the step of each counter.
    counters: [Option<(i64, i64)>; COUNTERS],
    progress: Progress,
    may_break: bool,
    /// Whether the level inside it begins once in each of its turns.
    is_regular: bool,
}

/// A sample of the measured loop, with the loops around it from the inside out.
struct Position<'s, 'a> {
    sample: &'s Sample<'a>,
    levels: Vec<Level>,
    /// The outermost frame so far, unless unwinding has failed.
    frame: Option<Frame<'a>>,
    path: u64,
    /// Whether the last level begins once each time that `frame`'s function is called.
    is_regular: bool,
}

impl<'s, 'a> Position<'s, 'a> {
    fn new(sample: &'s Sample<'a>) -> Self {
        let mut position = Self { sample, levels: Vec::new(), frame: None, path: 0, is_regular: true };
        position.add_loops_of(sample.frame.clone());
        position
    }

    fn add_loops_of(&mut self, frame: Frame<'a>) {
        let routine = frame.routine();
        for id in routine.graph.nest(frame.innermost_loop()) {
            let facts = &routine.facts[id];
            let mut counters = [None; COUNTERS];
            let all = facts.exits.iter().map(|exit| &exit.difference).take(1).chain(facts.counters.values());
            for (read, counter) in counters.iter_mut().zip(all) {
                *read = frame.value(counter.value).zip(frame.value(counter.step));
            }
            self.path = mix(self.path, frame.address_of(routine.graph.head_of(id)));
            self.levels.push(Level {
                path: self.path,
                counters,
                progress: Progress::of(&frame, id),
                may_break: facts.may_break,
                is_regular: self.is_regular,
            });
            self.is_regular = routine.is_loop_unconditional(id);
        }
        self.frame = Some(frame);
    }

    fn add_caller(&mut self, process: &mut dyn Process) {
        let Some(caller) = self.frame.take().and_then(|frame| frame.caller(process)) else { return };
        let routine = caller.routine();
        let Some(call) = caller.at.checked_sub(1).filter(|at| routine.instructions[*at].flow == Flow::Call) else {
            return;
        };
        self.path = mix(self.path, caller.address_of(call));
        self.is_regular &= routine.is_call_unconditional(call);
        self.add_loops_of(caller);
    }
}

/// How far one level has moved between two samples, if both know.
fn turns_between(before: &Level, after: &Level) -> Option<i64> {
    before.counters.iter().zip(&after.counters).find_map(|(before, after)| {
        let ((from, step), (to, _)) = before.zip(*after)?;
        // A counter that is off its grid has begun another pass, which counts as a step backwards.
        let moved = to.wrapping_sub(from);
        Some(if moved.checked_rem(step)? == 0 { moved / step } else { -1 })
    })
}

/// Two successive samples of the measured loop that may be in one pass of the counted one.
struct Pair {
    /// The counted loop's turns between them.
    turns: f64,
    /// The sampled time between them, over the measured loop's turns in one of the counted loop.
    nanoseconds: f64,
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
    let mut positions: Vec<Position> = own.iter().take(MOST_SAMPLES).map(|sample| Position::new(sample)).collect();
    positions.sort_by_key(|position| (position.sample.observation.snapshot.tid, position.sample.sequence));
    let nest: Vec<LoopId> = own[0].frame.routine().graph.nest(Some(id)).collect();
    let neighbours: FxHashMap<(u32, usize), &Sample> =
        function.iter().map(|sample| ((sample.observation.snapshot.tid, sample.sequence), sample)).collect();

    let mut best: Option<Estimate> = None;
    for callers in 0..=MOST_CALLERS {
        if callers != 0 {
            positions.iter_mut().for_each(|position| position.add_caller(process));
        }
        let counting = Counting { positions: &positions, nest: &nest, neighbours: &neighbours, passes: pass_lengths(&positions) };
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

/// The length of each level's passes, by its path.
fn pass_lengths(positions: &[Position]) -> FxHashMap<u64, PassLength> {
    let mut progress: FxHashMap<u64, (bool, Vec<Progress>)> = FxHashMap::default();
    for level in positions.iter().flat_map(|position| &position.levels) {
        progress.entry(level.path).or_insert((level.may_break, Vec::new())).1.push(level.progress);
    }
    let lengths = progress.into_iter().map(|(path, (may_break, all))| (path, PassLength::of(&all, may_break)));
    lengths.filter_map(|(path, length)| Some((path, length?))).collect()
}

/// Tries each level of the nest as the one to count.
struct Counting<'c, 's, 'a> {
    positions: &'c [Position<'s, 'a>],
    /// The levels that are in the sampled function.
    nest: &'c [LoopId],
    /// The function's samples, by thread and sequence.
    neighbours: &'c FxHashMap<(u32, usize), &'c Sample<'a>>,
    passes: FxHashMap<u64, PassLength>,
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
        let turns: f64 = pairs.iter().map(|pair| pair.turns).sum();
        let nanoseconds: f64 = pairs.iter().map(|pair| pair.nanoseconds).sum();
        (pairs.len() >= 2 * MIN_SNAPSHOTS && turns >= MIN_TURNS).then(|| Estimate {
            turns_per_second: 1e9 * turns / nanoseconds,
            coverage: pairs.len() as f64 / self.positions.len() as f64,
        })
    }

    /// `None` unless both are of one thread and one burst, and no outer counter has moved.
    fn pair(&self, before: &Position, after: &Position, level: usize) -> Option<Pair> {
        let (first, second) = (before.sample.observation, after.sample.observation);
        if first.snapshot.tid != second.snapshot.tid || first.burst != second.burst {
            return None;
        }
        let (from, to) = (&before.levels[level], &after.levels[level]);
        let mut outer = before.levels.iter().zip(&after.levels).skip(level + 1);
        let has_moved = |(a, b): (&Level, &Level)| a.path != b.path || turns_between(a, b).is_some_and(|n| n != 0);
        let differs = from.progress.turns.zip(to.progress.turns).is_some_and(|(a, b)| a != b);
        if differs || outer.any(has_moved) {
            return None;
        }
        let period = second.period? as f64;
        let inside = [self.turns_inside(before, level)?, self.turns_inside(after, level)?];
        let distance = second.snapshot.time.saturating_sub(first.snapshot.time) as f64;
        let shortest_pass = to.progress.turns.map_or(0.0, |turns| turns as f64 * inside[1] * FASTEST_TURN);
        Some(Pair {
            turns: turns_between(from, to)? as f64,
            nanoseconds: period * (1.0 / inside[0]).midpoint(1.0 / inside[1]),
            is_unbroken: self.is_unbroken(before.sample, after.sample, level),
            is_pass_longer: shortest_pass > distance,
        })
    }

    /// The measured loop's turns in one turn of a level, as one sample has it.
    fn turns_inside(&self, position: &Position, level: usize) -> Option<f64> {
        let inner = position.levels[..level].iter().zip(&position.levels[1..]);
        let turns = inner.map(|(inner, outer)| {
            self.passes.get(&inner.path).filter(|_| outer.is_regular)?.turns_of(inner.progress)
        });
        turns.product::<Option<f64>>().filter(|turns| *turns > 0.0)
    }

    /// A sample in another function may be in a callee of the level, or outside it. Leaving such
    /// pairs out would bias the rate, so only a level without calls can tell.
    fn is_unbroken(&self, before: &Sample, after: &Sample, level: usize) -> bool {
        let Some(id) = self.nest.get(level) else { return false };
        let routine = before.frame.routine();
        let blocks = routine.graph.loops[*id].blocks.iter().map(|block| &routine.graph.blocks[*block]);
        let mut instructions = blocks.flat_map(|block| block.instructions.clone());
        let tid = before.observation.snapshot.tid;
        let is_inside = |sequence: usize| {
            let sample = self.neighbours.get(&(tid, sequence));
            sample.is_some_and(|sample| routine.graph.nest(sample.frame.innermost_loop()).any(|l| l == *id))
        };
        (before.sequence + 1..after.sequence).all(is_inside)
            && (level == 0 || !instructions.any(|at| routine.instructions[at].flow == Flow::Call))
    }
}
