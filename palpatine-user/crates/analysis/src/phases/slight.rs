//! The functions that phases can do without. In a large program they are most of the work.

use palpatine_profile::{FunctionId, IdVec, Node, Profile};

use super::groups::has_services;
use super::piece::LEAST_EXCESS;

/// About this many of the heaviest functions are never slight.
const ALWAYS_KEPT: usize = 4096;

/// For each function, whether it has too little time in the whole profile to make a phase anywhere.
pub fn slight_functions(profile: &Profile) -> IdVec<FunctionId, bool> {
    let Profile { code, data, meta, .. } = profile;
    // A small service has phases too, and the weights of several events can't be compared.
    if code.functions.len() <= ALWAYS_KEPT || has_services(&meta.scope) || meta.events.len() != 1 {
        return code.functions.map(|_| false);
    }
    let whole: f64 = data.samples.iter().map(|sample| sample.weight as f64).sum();
    // A function is taken for as long as its CPU time, or as its share of the run if that is more.
    let least_scale = if meta.events[0].is_time() { 1.0 } else { 0.0 };
    let time_of_weight = (profile.span.length() as f64 / whole.max(1.0)).max(least_scale);

    let mut in_stack = code.nodes.map(|_| 0.0f32);
    for sample in &data.samples {
        in_stack[sample.stack] += (sample.weight as f64 * time_of_weight) as f32;
    }
    let mut in_frame = code.frames.map(|_| 0.0f32);
    for (stack, node) in code.nodes.enumerate().rev() {
        if let Node::Call { parent, frame } = *node {
            let time = in_stack[stack];
            in_stack[parent] += time;
            in_frame[frame] += time;
        }
    }
    // A recursion counts several times, which only errs towards keeping it.
    let mut in_function = code.functions.map(|_| 0.0f32);
    for (lines, time) in code.lines.iter().zip(&in_frame) {
        for line in lines {
            in_function[line.function] += time;
        }
    }

    let mut times = in_function.to_vec();
    let (_, first_left, _) = times.select_nth_unstable_by(ALWAYS_KEPT, |a, b| b.total_cmp(a));
    let least = first_left.min(LEAST_EXCESS as f32);
    in_function.map(|time| *time <= least)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::sampled;

    #[test]
    fn only_the_least_of_many_functions_are_slight() {
        let stacks: Vec<String> = (0..5000).map(|number| format!("main;f{number}")).collect();
        let weight = |number: usize| if number < 4000 { 2 } else { 1 };
        let stacks: Vec<_> =
            stacks.iter().enumerate().map(|(number, stack)| (&**stack, weight(number))).collect();
        let mut profile = sampled(&stacks);
        let count = |profile: &Profile| slight_functions(profile).iter().filter(|is| **is).count();
        profile.span.end = 1_000_000_000;
        assert_eq!(count(&profile), 1000);
        // In so long a run, even they have 110 ms each.
        profile.span.end *= 1000;
        assert_eq!(count(&profile), 0);
    }
}
