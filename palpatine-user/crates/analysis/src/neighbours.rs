//! A function's callers and callees.

use palpatine_profile::{EndingId, Profile, Sample, TRUNCATED};
use rustc_hash::FxHashMap;

use crate::table::{Cost, StackCost, by_stack, first_event_samples};

/// The functions that are next to one function in some stack. Both lists are by falling cost.
pub struct Neighbours {
    /// The function in the middle.
    pub name: String,
    /// Those that call it. [`TRUNCATED`] stands for the callers that an unfinished stack lacks.
    pub callers: Vec<Neighbour>,
    /// Those that it calls.
    pub callees: Vec<Neighbour>,
}

/// A direct caller or callee.
pub struct Neighbour {
    /// The function's name for people.
    pub name: String,
    /// The cost of the stacks that hold this call.
    pub cost: Cost,
}

impl Neighbours {
    /// The neighbours of the functions called `name`, with the cost of the first event.
    pub fn new(profile: &Profile, name: &str) -> Self {
        Self::of_samples(profile, name, first_event_samples(profile))
    }

    /// The neighbours in some of the profile's samples, which should all be of one event.
    pub fn of_samples<'a>(
        profile: &Profile,
        name: &str,
        samples: impl Iterator<Item = &'a Sample>,
    ) -> Self {
        let code = &profile.code;
        let ending_of = code.endings();
        let mut callers = Tally::default();
        let mut callees = Tally::default();
        for StackCost { stack, cost, .. } in by_stack(samples) {
            let mut leaf_first: Vec<&str> =
                code.calls(stack).map(|line| code.names[line.function].as_str()).collect();
            if ending_of[stack] != EndingId::COMPLETE {
                leaf_first.push(TRUNCATED);
            }
            let calls = leaf_first.iter().copied().zip(leaf_first.iter().copied().skip(1));
            let incoming = calls.clone().filter(|(callee, _)| *callee == name);
            callers.charge(incoming.map(|(_, caller)| caller), cost);
            let outgoing = calls.filter(|(_, caller)| *caller == name);
            callees.charge(outgoing.map(|(callee, _)| callee), cost);
        }
        Self { name: name.to_owned(), callers: callers.ranked(), callees: callees.ranked() }
    }
}

/// The cost of the neighbours on one side, by name.
#[derive(Default)]
struct Tally<'a> {
    costs: FxHashMap<&'a str, Cost>,
}

impl<'a> Tally<'a> {
    /// Charges one stack to its neighbours, once each even if a recursion repeats them.
    fn charge(&mut self, neighbours: impl Iterator<Item = &'a str>, cost: Cost) {
        let mut neighbours: Vec<&str> = neighbours.collect();
        neighbours.sort_unstable();
        neighbours.dedup();
        for neighbour in neighbours {
            *self.costs.entry(neighbour).or_default() += cost;
        }
    }

    fn ranked(self) -> Vec<Neighbour> {
        let neighbour = |(name, cost): (&str, Cost)| Neighbour { name: name.to_owned(), cost };
        let mut ranked: Vec<Neighbour> = self.costs.into_iter().map(neighbour).collect();
        ranked.sort_by(|a, b| b.cost.weight.cmp(&a.cost.weight).then(a.name.cmp(&b.name)));
        ranked
    }
}
