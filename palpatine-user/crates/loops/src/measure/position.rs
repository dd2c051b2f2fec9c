//! Where a sample is in the loops around it, those of its callers included.

use palpatine_common::mix;

use super::frame::Frame;
use super::trips::Progress;
use super::{Process, Sample};
use crate::instruction::Flow;

/// How many counters of a loop are read. Each snapshot may have lost some of them.
const COUNTERS: usize = 4;

/// The value and the step of a counter, if a snapshot has them.
pub(super) type Reading = Option<(i64, i64)>;

/// One loop around a sample.
pub(super) struct Level {
    /// The address of the loop's first instruction.
    pub head: u64,
    /// Identifies the loop, and the calls that lead from it to the sample.
    pub path: u64,
    /// The distance to its bound, and then its counters.
    pub counters: [Reading; COUNTERS],
    pub progress: Progress,
    pub may_break: bool,
    /// Whether the lengths of its passes come from the program's data.
    pub has_loaded_bounds: bool,
    /// Whether another loop of its function is around it.
    is_nested: bool,
    /// Whether the level inside it begins once in each of its turns.
    pub is_regular: bool,
}

/// A sample of the measured loop, with the loops around it from the inside out.
pub(super) struct Position<'s, 'a> {
    pub sample: &'s Sample<'a>,
    /// Which run of successive samples it is in.
    pub run: usize,
    pub levels: Vec<Level>,
    /// The outermost frame so far, unless unwinding has failed.
    frame: Option<Frame<'a>>,
    path: u64,
    /// Whether the last level begins once each time that `frame`'s function is called.
    is_regular: bool,
}

impl<'s, 'a> Position<'s, 'a> {
    pub fn new(sample: &'s Sample<'a>, run: usize) -> Self {
        let mut position =
            Self { sample, run, levels: Vec::new(), frame: None, path: 0, is_regular: true };
        position.add_loops_of(sample.frame.clone());
        position
    }

    fn add_loops_of(&mut self, frame: Frame<'a>) {
        let routine = frame.routine();
        for id in routine.graph.nest(frame.innermost_loop()) {
            let facts = &routine.facts[id];
            let shape = frame.function.code.shape(id);
            let mut counters = [None; COUNTERS];
            let all = facts
                .exits
                .iter()
                .map(|exit| &exit.difference)
                .take(1)
                .chain(facts.counters.values());
            for (read, counter) in counters.iter_mut().zip(all) {
                *read = frame.value(counter.value).zip(frame.value(counter.step));
            }
            let head = frame.address_of(routine.graph.head_of(id));
            self.path = mix(self.path, head);
            self.levels.push(Level {
                head,
                path: self.path,
                counters,
                progress: Progress::of(&frame, id),
                may_break: facts.may_break,
                has_loaded_bounds: shape.has_loaded_bounds,
                is_nested: routine.graph.loops[id].parent.is_some(),
                is_regular: self.is_regular,
            });
            self.is_regular = shape.is_unconditional;
        }
        self.frame = Some(frame);
    }

    pub fn add_caller(&mut self, process: &mut dyn Process) {
        let Some(caller) = self.frame.take().and_then(|frame| frame.caller(process)) else {
            return;
        };
        let routine = caller.routine();
        let Some(call) =
            caller.at.checked_sub(1).filter(|at| routine.instructions[*at].flow == Flow::Call)
        else {
            return;
        };
        self.path = mix(self.path, caller.address_of(call));
        self.is_regular &= routine.is_call_unconditional(call);
        self.add_loops_of(caller);
    }
}

/// How far a level's counters have moved between two samples, if both know one of them.
pub(super) fn turns_between(before: &[Reading], after: &[Reading]) -> Option<i64> {
    before.iter().zip(after).find_map(|(before, after)| {
        let ((from, step), (to, _)) = before.zip(*after)?;
        // A counter that is off its grid has begun another pass, which counts as a step backwards.
        let moved = to.wrapping_sub(from);
        Some(if moved.checked_rem(step)? == 0 { moved / step } else { -1 })
    })
}

/// Whether two samples may be in one pass of a level. Each list has that level, and those around it.
pub(super) fn may_share_pass(before: &[Level], after: &[Level]) -> bool {
    let from = &before[0];
    let to = &after[0];
    let mut outer_turns = before.iter().zip(after).skip(1).map(|(a, b)| match a.path == b.path {
        true => turns_between(&a.counters, &b.counters),
        false => Some(1),
    });
    // Compilers turn a loop with a condition in it into two that share its counter. The inner one
    // ends whenever the condition fails, and nothing counts the turns that are skipped then.
    let is_uncounted =
        from.may_break && from.is_nested && outer_turns.clone().next().flatten().is_none();
    let differs = from.progress.turns.zip(to.progress.turns).is_some_and(|(a, b)| a != b);
    !is_uncounted && !differs && outer_turns.all(|turns| turns.is_none_or(|turns| turns == 0))
}
