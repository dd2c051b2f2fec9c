//! Ties the bodies of OpenMP's parallel regions to the code that starts them.
//!
//! The thread that starts a region runs the body below its caller. The workers run it below nothing
//! but the runtime, so their time would be missing from every caller's total.

use palpatine_profile::{
    Code, FrameId, FunctionId, IdVec, IntervalId, Line, Node, ProcessId, Profile, StackId,
};
use rustc_hash::FxHashMap;

use super::activity::Activity;

/// How far a stack has got on its way into a region.
#[derive(Clone, Copy)]
enum Way {
    /// It is outside the runtime. `caller` is its innermost call of the program's, if it has any.
    Outside {
        caller: Option<Line>,
    },
    /// It has entered the runtime from there.
    InRuntime {
        caller: Option<Line>,
    },
    InBody(Body),
}

/// The outermost function that the runtime has called.
#[derive(Clone, Copy)]
struct Body {
    /// The stack that ends in it.
    stack: StackId,
    function: FunctionId,
    /// `None` in a worker.
    caller: Option<Line>,
}

/// For each stack, the body that it is in. `None` if the profile has nothing of OpenMP.
fn bodies(code: &Code) -> Option<IdVec<StackId, Option<Body>>> {
    let activities = Activity::of_functions(code);
    if !activities.contains(&Some(Activity::OpenMp)) {
        return None;
    }
    let mut ways: IdVec<StackId, Way> = IdVec::default();
    for (stack, node) in code.nodes.enumerate() {
        let Node::Call { parent, frame } = *node else {
            ways.push(Way::Outside { caller: None });
            continue;
        };
        let function = code.holder(frame).function;
        ways.push(match (ways[parent], activities[function]) {
            (Way::Outside { caller }, Some(Activity::OpenMp)) => Way::InRuntime { caller },
            (Way::Outside { .. }, Some(Activity::Computing)) => {
                Way::Outside { caller: Some(code.lines[frame][0]) }
            }
            (Way::InRuntime { caller }, Some(Activity::Computing)) => {
                Way::InBody(Body { stack, function, caller })
            }
            (way, _) => way,
        });
    }
    Some(ways.map(|way| if let Way::InBody(body) = way { Some(*body) } else { None }))
}

/// The line that starts the region of each function that `is_outlined`, where a stack shows it.
pub(crate) fn region_holders(
    code: &Code,
    is_outlined: impl Fn(FunctionId) -> bool,
) -> FxHashMap<FunctionId, Line> {
    let mut holders = FxHashMap::default();
    for (stack, body) in bodies(code).unwrap_or_default().enumerate() {
        if let Some(Body { caller: Some(caller), stack: start, .. }) = *body
            && let Node::Call { parent, frame } = code.nodes[stack]
            // With debug information, Clang wraps the body in a second outlined function.
            && (stack == start || parent == start && !code.names[code.lines[frame][0].function].contains("_omp_fn"))
        {
            let outlined = code.lines[frame].iter().filter(|line| is_outlined(line.function));
            holders.extend(outlined.map(|line| (line.function, caller)));
        }
    }
    holders
}

/// The stacks below which one body has been started, each with its samples so far added up.
#[derive(Default)]
struct Starts(Vec<(StackId, u64)>);

impl Starts {
    fn add(&mut self, stack: StackId, samples: u64) {
        match self.0.iter_mut().find(|(known, _)| *known == stack) {
            Some((_, sum)) => *sum = sum.saturating_add(samples),
            None => self.0.push((stack, samples)),
        }
    }

    /// One of the stacks, in proportion to their samples as `turn` goes up.
    fn pick(&self, turn: usize) -> Option<StackId> {
        const GOLDEN_RATIO: f64 = 0.618_033_988_749_895;
        let whole: f64 = self.0.iter().map(|(_, samples)| *samples as f64).sum();
        let mut left = (turn as f64 * GOLDEN_RATIO).fract() * whole;
        let picked = self.0.iter().find(|(_, samples)| {
            left -= *samples as f64;
            left < 0.0
        });
        picked.or(self.0.last()).map(|(stack, _)| *stack)
    }
}

/// Moves the workers' samples in a region's body below the caller of that region. A region with
/// several callers goes to the one that the starting thread was in at the time, or if that had no
/// sample then, to each in proportion.
pub fn join_workers(profile: &mut Profile) {
    let Profile { code, data, threads, .. } = profile;
    let Some(bodies) = bodies(code) else { return };
    type Key = (Option<ProcessId>, FunctionId, Option<IntervalId>);
    let mut starts: FxHashMap<Key, Starts> = FxHashMap::default();
    for sample in &data.samples {
        if let Some(Body { stack, function, caller: Some(_) }) = bodies[sample.stack]
            && let Some(start) = code.nodes[stack].parent()
        {
            for interval in [Some(sample.interval), None] {
                let key = (threads[sample.thread].process, function, interval);
                starts.entry(key).or_default().add(start, sample.count);
            }
        }
    }
    if starts.is_empty() {
        return;
    }

    let mut nodes: FxHashMap<Node, StackId> =
        code.nodes.enumerate().map(|(id, node)| (*node, id)).collect();
    for (turn, sample) in data.samples.iter_mut().enumerate() {
        let Some(Body { stack: body, function, caller: None }) = bodies[sample.stack] else {
            continue;
        };
        let key = |interval| (threads[sample.thread].process, function, interval);
        let known = starts.get(&key(Some(sample.interval))).or_else(|| starts.get(&key(None)));
        let Some(start) = known.and_then(|starts| starts.pick(turn)) else { continue };
        let inner = std::iter::successors(Some(sample.stack), |stack| code.nodes[*stack].parent());
        let frames: Vec<FrameId> = inner
            .take_while(|stack| *stack >= body)
            .filter_map(|stack| code.nodes[stack].frame())
            .collect();
        sample.stack = frames.into_iter().rev().fold(start, |parent, frame| {
            let node = Node::Call { parent, frame };
            *nodes.entry(node).or_insert_with(|| code.nodes.push(node))
        });
    }
    data.normalize();
}

/// For each stack, whether it is inside the OpenMP runtime or a region.
pub(super) fn in_regions(code: &Code) -> IdVec<StackId, bool> {
    let activities = Activity::of_functions(code);
    code.stacks_with(|line| activities[line.function] == Some(Activity::OpenMp))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::table::{By, Table};
    use crate::testing::{sampled, samples};

    #[test]
    fn a_workers_time_goes_below_the_regions_caller() {
        let mut profile = sampled(&[
            ("main;solve;GOMP_parallel;solve._omp_fn.0;flux", 4),
            ("gomp_thread_start;solve._omp_fn.0;flux", 5),
            ("gomp_thread_start;gomp_barrier_wait", 1),
        ]);
        join_workers(&mut profile);
        let rows = Table::new(&profile, &By::Function).unwrap().rows;
        assert!(samples(&rows).contains(&("solve", 0, 9)));
        assert!(samples(&rows).contains(&("gomp_thread_start", 0, 1)));
    }
}
