//! A function's callers and callees.

use palpatine_profile::{Profile, Sample, TRUNCATED};
use rustc_hash::FxHashMap;

use super::table::Cost;

/// For each, the first event's cost in the stacks where it is next to the function.
pub struct Neighbours {
    pub name: String,
    pub callers: Vec<(String, Cost)>,
    pub callees: Vec<(String, Cost)>,
}

impl Neighbours {
    pub fn new(profile: &Profile, name: &str) -> Self {
        Self::of_samples(
            profile,
            name,
            profile.data.samples.iter().filter(|sample| sample.event == 0),
        )
    }

    pub fn of_samples<'a>(
        profile: &Profile,
        name: &str,
        samples: impl Iterator<Item = &'a Sample>,
    ) -> Self {
        let (code, endings) = (&profile.code, profile.code.endings());
        let mut sides: [FxHashMap<&str, Cost>; 2] = Default::default();
        for ((stack, _), cost) in super::table::by_stack(samples) {
            let mut names: Vec<&str> =
                code.calls(stack).map(|line| code.names[line.function as usize].as_str()).collect();
            names.extend((endings[stack as usize] != 0).then_some(TRUNCATED));
            for (side, own) in sides.iter_mut().zip([0, 1]) {
                // In a recursion, each neighbour counts once.
                let mut found: Vec<&str> = names
                    .windows(2)
                    .filter(|pair| pair[own] == name)
                    .map(|pair| pair[1 - own])
                    .collect();
                found.sort_unstable();
                found.dedup();
                found.into_iter().for_each(|neighbour| *side.entry(neighbour).or_default() += cost);
            }
        }
        let [callers, callees] = sides.map(|side| {
            let mut list: Vec<_> =
                side.into_iter().map(|(name, cost)| (name.to_owned(), cost)).collect();
            list.sort_by(|a, b| b.1.weight.cmp(&a.1.weight).then(a.0.cmp(&b.0)));
            list
        });
        Self { name: name.to_owned(), callers, callees }
    }
}
