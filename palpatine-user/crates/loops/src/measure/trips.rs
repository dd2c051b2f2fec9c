//! How long the passes of a loop are, and how far a snapshot has got in one. All in turns of the
//! machine code.

use palpatine_profile::statistics::median;

use super::MIN_SNAPSHOTS;
use super::frame::Frame;
use crate::flow::{BlockId, LoopId};
use crate::instruction::Condition;
use crate::routine::{Counter, Exit, MOST_NESTED_OPERATIONS, Routine};
use crate::values::{AtomId, Origin, Value};

/// No pass is this long. A larger count comes from a wrong equation, or from a loop without an end.
const MOST_TURNS: i64 = 1 << 40;

/// Where one snapshot is in a pass.
#[derive(Clone, Copy, Default)]
pub struct Progress {
    /// The turns before the present one.
    pub done: Option<i64>,
    /// The turns still to come, with the present one.
    pub left: Option<i64>,
    /// The turns of the whole pass.
    pub turns: Option<i64>,
    /// If those are unknown, the turns that the pass has if it began as one of the ways into the loop does.
    presumed_turns: Option<i64>,
}

impl Progress {
    pub fn of(frame: &Frame, id: LoopId) -> Self {
        let facts = &frame.routine().facts[id];
        // With several exits, such as checks of an array's bounds, the nearest ends the pass.
        let nearest = |difference: fn(&Exit) -> Value| {
            facts.exits.iter().filter_map(|exit| turns_until(frame, exit, difference(exit))).min()
        };
        let left = nearest(|exit| exit.difference.value);
        let turns = nearest(|exit| exit.difference.first);
        let done = match (turns, left) {
            (Some(turns), Some(left)) => Some(turns - left),
            _ => facts.counters.values().find_map(|counter| turns_since_first(frame, counter)),
        };
        let done = done.filter(|done| (0..MOST_TURNS).contains(done));
        let turns = turns.or(done.zip(left).map(|(done, left)| done + left));
        let presumed_turns =
            left.filter(|_| turns.is_none()).and_then(|left| presumed_turns(frame, id, left));
        Self { done, left, turns, presumed_turns }
    }

    /// The turns before the present one, in a pass that is taken to have `turns` in all.
    pub fn done_of(self, turns: f64) -> Option<f64> {
        self.done.map(|done| done as f64).or(self.left.map(|left| turns - left as f64))
    }
}

/// The turns from the one in which an exit tests `difference`, up to the last.
fn turns_until(frame: &Frame, exit: &Exit, difference: Value) -> Option<i64> {
    let step = frame.value(exit.difference.step)?;
    let distance = frame.value(difference)?.checked_mul(-step.signum())?;
    let step = step.checked_abs().filter(|step| *step != 0)?;
    let further = match exit.goes_on {
        Condition::NotEqual if distance % step == 0 && distance >= 0 => distance / step,
        Condition::Strict => {
            (distance.max(0).cast_unsigned()).div_ceil(step.cast_unsigned()) as i64
        }
        Condition::Inclusive if distance < 0 => 0,
        Condition::Inclusive => (distance / step).saturating_add(1),
        _ => return None,
    };
    (0..MOST_TURNS).contains(&further).then(|| further + i64::from(!exit.is_at_top))
}

fn turns_since_first(frame: &Frame, counter: &Counter) -> Option<i64> {
    let moved = frame.value(counter.value)?.wrapping_sub(frame.value(counter.first)?);
    let step = frame.value(counter.step)?;
    (moved.checked_rem(step)? == 0).then(|| moved / step)
}

/// Ways in that only differ by the odd iterations which they do first are less than a turn apart.
fn presumed_turns(frame: &Frame, id: LoopId, left: i64) -> Option<i64> {
    let turns = counts_by_entry(frame, id, left, 1);
    let most = *turns.iter().max()?;
    turns.iter().all(|other| most.abs_diff(*other) <= 1).then_some(most)
}

/// The length of a loop's passes.
#[derive(Clone, Copy)]
pub enum PassLength {
    /// Each snapshot says how long its own pass is. This is their median.
    Stated(f64),
    /// Snapshots know only one end of their passes, but those are all about this long.
    Constant(f64),
    /// They know only one end, and the passes differ. This is the mean of the passes that samples are in.
    Varying(f64),
}

impl PassLength {
    /// `may_break` says that a pass can end before its bound.
    pub fn of(progress: &[Progress], may_break: bool) -> Option<Self> {
        /// Samples are spread evenly over a pass that runs to its bound, so their mean is in its middle.
        const LEAST_MEAN_POSITION: f64 = 0.35;

        let stated =
            || progress.iter().filter_map(|p| Some((p.done? as f64 + 0.5, p.turns? as f64)));
        let count = stated().count();
        let mean_position =
            stated().map(|(done, turns)| done / turns.max(1.0)).sum::<f64>() / count as f64;
        let reaches_bound = !may_break || mean_position >= LEAST_MEAN_POSITION;
        if reaches_bound {
            let mut turns: Vec<f64> =
                progress.iter().filter_map(|p| Some(p.turns? as f64)).collect();
            if turns.len() >= MIN_SNAPSHOTS / 2 {
                return median(&mut turns).map(Self::Stated);
            }
        }
        let begun: Vec<f64> = progress.iter().filter_map(|p| Some(p.done? as f64 + 1.0)).collect();
        let left: Vec<f64> = progress.iter().filter_map(|p| Some(p.left? as f64)).collect();
        let length =
            Self::of_positions(if may_break || begun.len() > left.len() { begun } else { left })?;
        Some(if may_break { length } else { length.unless_skewed(progress) })
    }

    /// A core may hardly ever be interrupted in the first turns of a pass, and then equal passes seem to
    /// vary. They are equal if all snapshots presume one length, which their positions nearly bear out.
    fn unless_skewed(self, progress: &[Progress]) -> Self {
        /// The passes of a triangular nest, which do vary, come to two thirds of the longest.
        const LEAST_PART: f64 = 0.75;

        let Self::Varying(mean) = self else { return self };
        let presumed = progress.iter().filter(|p| p.left.is_some()).map(|p| p.presumed_turns);
        match presumed.reduce(|a, b| a.filter(|_| a == b)).flatten().map(|turns| turns as f64) {
            Some(turns) if (LEAST_PART * turns..=turns).contains(&mean) => Self::Constant(turns),
            _ => self,
        }
    }

    /// From the distances of snapshots to one end of their passes, which count from 1. They
    /// are in the order of their times.
    fn of_positions(mut positions: Vec<f64>) -> Option<Self> {
        /// The largest of this many positions is within 1% of the end, on average.
        const MIN_POSITIONS: f64 = 100.0;
        /// A short pass needs only this many snapshots for each of its turns.
        const PER_TURN: f64 = 3.0;
        const SHORT_PASS: f64 = 8.0;

        // Snapshots that all lie in one long pass haven't seen its other end.
        let rises = positions.windows(2).filter(|pair| pair[0] < pair[1]).count();
        let falls = positions.windows(2).filter(|pair| pair[0] > pair[1]).count();
        if rises.min(falls) < 2 && rises + falls != 0 {
            return None;
        }
        positions.sort_by(f64::total_cmp);
        let count = positions.len() as f64;
        let largest = *positions.last()?;
        if count < MIN_POSITIONS.min(PER_TURN * largest).max(2.0 * MIN_SNAPSHOTS as f64) {
            return None;
        }
        // Snapshots that all lie in one long turn haven't seen the pass's other end either.
        if positions[0] == largest && largest > 1.0 {
            return None;
        }
        let near_end =
            positions.iter().filter(|position| **position >= 0.85 * largest).count() as f64;
        // Samples favour some turns of a short pass, such as the one with the mispredicted branch.
        if near_end < count * if largest <= SHORT_PASS { 0.01 } else { 0.06 } {
            return Some(Self::Varying(2.0 * positions.iter().sum::<f64>() / count - 1.0));
        }
        // In a long pass, the last sample misses the end by the mean gap between samples.
        Some(Self::Constant((largest + largest / count).floor()))
    }

    pub fn turns(self) -> f64 {
        match self {
            Self::Stated(turns) | Self::Constant(turns) | Self::Varying(turns) => turns,
        }
    }

    /// The turns of one snapshot's own pass.
    pub fn turns_of(self, progress: Progress) -> Option<f64> {
        match self {
            Self::Stated(_) => progress.turns.map(|turns| turns as f64),
            Self::Constant(turns) => Some(turns),
            Self::Varying(_) => None,
        }
    }
}

/// The source's own count, where the machine loop does `turns` of `per_turn` iterations each and
/// leaves a few to other code, before it or after it. `turns` may be a few percent too low, if it is
/// the furthest that a sample has got.
pub fn source_count(frame: &Frame, id: LoopId, turns: i64, per_turn: i64) -> Option<i64> {
    let fits = |count: &i64| (turns..=turns + 1 + turns / 20).contains(&(count / per_turn));
    before_rounding(frame, id, fits).or_else(|| before_peeling(frame, id, per_turn, fits))
}

/// Where the odd iterations are done first, one way into the loop skips them all. A counter's value
/// on that way is the source's first, whichever way was taken.
fn before_peeling(
    frame: &Frame,
    id: LoopId,
    per_turn: i64,
    fits: impl Fn(&i64) -> bool,
) -> Option<i64> {
    let left = Progress::of(frame, id).left?.checked_mul(per_turn)?;
    counts_by_entry(frame, id, left, per_turn).into_iter().filter(fits).max()
}

/// The iterations that a pass has in all, with `left` to come, for each way into the loop and each counter
/// whose first value on that way is known.
fn counts_by_entry(frame: &Frame, id: LoopId, left: i64, per_turn: i64) -> Vec<i64> {
    let Routine { graph, values, facts, .. } = frame.routine();
    let count = |atom: AtomId, counter: &Counter, entry: BlockId| {
        let Origin::Merge(location) = values.arena.atoms[atom].origin else { return None };
        let first = frame.value(values.block_ends[entry][location].value)?;
        let moved = frame.value(counter.value)?.wrapping_sub(first);
        let done = moved.checked_mul(per_turn)?.checked_div(frame.value(counter.step)?)?;
        done.checked_add(left)
    };
    let counts = graph.entries_of(id).into_iter().flat_map(|entry| {
        facts[id].counters.iter().filter_map(move |(atom, counter)| count(*atom, counter, entry))
    });
    counts.collect()
}

/// Where the odd iterations are done last, the loop's bound was rounded down from the count.
fn before_rounding(frame: &Frame, id: LoopId, fits: impl Fn(&i64) -> bool) -> Option<i64> {
    let routine = frame.routine();
    let arena = &routine.values.arena;
    let mut values: Vec<Value> = routine.facts[id]
        .exits
        .iter()
        .flat_map(|exit| [exit.difference.first, exit.difference.value])
        .collect();
    // A loop that is vectorized and then unrolled is rounded twice, so the innermost input counts.
    let mut innermost = None;
    for _ in 0..MOST_NESTED_OPERATIONS {
        let atoms = values.iter().flat_map(|value| arena.atoms_of(*value));
        let rounded = atoms.filter_map(|atom| match arena.atoms[atom].origin {
            Origin::And(input, _) | Origin::Shift(input, _) => Some(input),
            _ => None,
        });
        values = rounded.collect();
        let mut counts = values.iter().filter_map(|value| frame.value(*value));
        innermost = counts.find(&fits).or(innermost);
    }
    innermost
}
