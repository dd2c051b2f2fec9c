//! The stacks on both sides of a moment, and what they say of each function.

use std::ops::Range;

use palpatine_profile::StackId;
use palpatine_profile::origin::is_runtime_library;
use rustc_hash::FxHashMap;

use super::history::{History, Name, Subject};
use super::jumps::SIGNIFICANT;
use super::sign::Sign;
use crate::diff::Sides;

/// A change of work is at least this part of the service's cost.
const LEAST_WORK: f64 = 0.025;
/// The least G statistic of a function's share, which is the square of five standard errors.
const LEAST_SURPRISE: f64 = 25.0;
/// When the load moves by a quarter, a function may move by this part of its cost more or less than the
/// others do. With a wider swing it may move further.
const MIX_SHIFT: f64 = 0.15;
/// A function stands for a change if it has this part of it.
const MOST_OF_IT: f64 = 0.75;
/// A function with this share on both sides is one like `main`, and a leaf with it is all of its service.
const NEARLY_ALL: f64 = 0.9;

/// Some samples' cost before and after.
pub type Costs = Sides<f64>;
const ZERO: Costs = Sides { before: 0.0, after: 0.0 };

/// The stacks on both sides of a moment that nothing has explained so far.
pub struct Scene<'a> {
    history: &'a History<'a>,
    /// Each one's names from the innermost out, and its cost.
    stacks: Vec<(&'a [Name], Costs)>,
    /// The samples for each unit of cost.
    density: Costs,
    /// The cost of all stacks, the explained ones too.
    pub whole: Costs,
}

/// A function whose share has moved.
struct Suspect<'a> {
    sign: &'a Sign,
    name: Name,
    /// As [`Scene::surprise`] gives it.
    surprise: f64,
    /// By how much its cost has moved in the direction of its share.
    own_move: f64,
}

/// What has become of a function whose share has moved.
pub enum Verdict {
    /// It costs this much more than the rest of the service would suggest.
    Work(f64),
    /// It is what the load goes through, and its parts have all moved alike.
    Load,
    /// Its own cost has hardly moved, or only with the load.
    Bystander,
}

impl<'a> Scene<'a> {
    /// `None` if a window is empty.
    pub fn new(history: &'a History, windows: &Sides<Range<usize>>) -> Option<Self> {
        let recorded = |window: &Range<usize>| {
            let time: u64 = history.recorded.get(window.clone())?.iter().sum();
            (time != 0).then_some(time as f64)
        };
        let time = Sides { before: recorded(&windows.before)?, after: recorded(&windows.after)? };
        let mut by_stack: FxHashMap<StackId, Costs> = FxHashMap::default();
        let mut samples = ZERO;
        for same_time in history.samples.chunk_by(|a, b| a.interval == b.interval) {
            let interval = history.profile.data.intervals.get(same_time[0].interval);
            let before = history.share_in(interval, &windows.before);
            let after = history.share_in(interval, &windows.after);
            for sample in same_time.iter().filter(|_| before + after > 0.0) {
                let cost = by_stack.entry(sample.stack).or_insert(ZERO);
                cost.before += before * sample.weight as f64 / time.before;
                cost.after += after * sample.weight as f64 / time.after;
                samples.before += before * sample.count as f64;
                samples.after += after * sample.count as f64;
            }
        }
        let stacks: Vec<_> =
            by_stack.into_iter().map(|(stack, cost)| (&history.stacks[&stack][..], cost)).collect();
        let whole = sum(stacks.iter().map(|(_, cost)| *cost));
        let density =
            Sides { before: samples.before / whole.before, after: samples.after / whole.after };
        Some(Self { history, stacks, density, whole })
    }

    pub fn rest(&self) -> Costs {
        sum(self.stacks.iter().map(|(_, cost)| *cost))
    }

    /// Puts aside the stacks that hold any of these functions.
    pub fn explain_by(&mut self, functions: [Name; 2]) {
        self.stacks.retain(|(names, _)| !functions.iter().any(|function| names.contains(function)));
    }

    fn is_untouched(&self) -> bool {
        self.rest() == self.whole
    }

    fn holding(&self, name: Name) -> impl Iterator<Item = &(&'a [Name], Costs)> {
        self.stacks.iter().filter(move |(names, _)| names.contains(&name))
    }

    pub fn cost_of(&self, name: Name) -> Costs {
        sum(self.holding(name).map(|(_, cost)| *cost))
    }

    /// The function among `signs` whose share of what is left has moved most surely.
    pub fn suspect<'s>(&self, signs: &'s [Sign]) -> Option<(&'s Sign, Name)> {
        let rest = self.rest();
        let mut suspects = Vec::new();
        for sign in signs {
            let Subject::Share(name) = sign.subject else { continue };
            let cost = self.cost_of(name);
            let surprise = self.surprise(cost, rest);
            let shift = cost.after / rest.after - cost.before / rest.before;
            // Its series says how much it moves without a cause. Most of its jump may be another's doing.
            let errors = if self.is_untouched() { SIGNIFICANT / 2.0 } else { SIGNIFICANT };
            let is_beyond_noise = shift * sign.jump.size.signum() >= errors * sign.jump.noise();
            if surprise >= LEAST_SURPRISE && is_beyond_noise && !self.is_placeholder(name) {
                suspects.push(Suspect {
                    sign,
                    name,
                    surprise,
                    own_move: rise(cost) * shift.signum(),
                });
            }
        }
        suspects.sort_by(|a, b| b.surprise.total_cmp(&a.surprise));
        let surest = suspects.first()?;
        // Two halves of a service move each other's shares alike. It is the one whose cost has moved, and
        // under a fixed total the one that has risen.
        let is_other_half = |other: &&Suspect| {
            let needed = if other.sign.jump.size > 0.0 { 0.67 } else { 1.5 };
            other.sign.jump.size * surest.sign.jump.size < 0.0
                && other.surprise >= 0.8 * surest.surprise
                && other.own_move > needed * surest.own_move
        };
        let chosen = suspects.iter().find(is_other_half).unwrap_or(surest);
        Some((chosen.sign, chosen.name))
    }

    /// The G statistic for the share that `part` has of `whole` being the same on both sides.
    fn surprise(&self, part: Costs, whole: Costs) -> f64 {
        let Sides { before, after } = self.density;
        let share = (part.before * before + part.after * after)
            / (whole.before * before + whole.after * after);
        let term = |seen: f64, expected: f64| {
            if seen > 1e-6 { 2.0 * seen * (seen / expected).ln() } else { 0.0 }
        };
        let side = |part: f64, whole: f64| {
            term(part, share * whole) + term(whole - part, (1.0 - share) * whole)
        };
        side(part.before * before, whole.before * before)
            + side(part.after * after, whole.after * after)
    }

    /// By how much the stacks without a function have grown.
    fn growth_beside(&self, name: Name) -> f64 {
        let rest = self.rest();
        let own = self.cost_of(name);
        let growth = (rest.after - own.after) / (rest.before - own.before);
        if growth.is_finite() && growth > 0.0 { growth } else { 1.0 }
    }

    pub fn verdict(&self, name: Name, has_load_moved: bool) -> Verdict {
        let cost = self.cost_of(name);
        let excess = cost.after - cost.before * self.growth_beside(name);
        let is_major = cost.before > self.whole.before / 2.0;
        let swing =
            self.whole.before.max(self.whole.after) / self.whole.before.min(self.whole.after);
        let mix_shift = MIX_SHIFT * cost.before.max(cost.after) * swing.min(2.0) / 1.25;
        let has_moved_itself = rise(cost) / excess >= 0.3;
        if excess.abs() < LEAST_WORK * self.whole.before
            || (has_load_moved || is_major) && !has_moved_itself
        {
            Verdict::Bystander
        } else if is_major && self.has_moved_evenly(name) {
            Verdict::Load
        } else if rise(self.whole).abs() > 3.0 * excess.abs() && excess.abs() < mix_shift {
            Verdict::Bystander
        } else {
            Verdict::Work(excess)
        }
    }

    /// Whether a function's cost is spread over its leaves, and in the same way on both sides.
    fn has_moved_evenly(&self, name: Name) -> bool {
        let cost = self.cost_of(name);
        let leaves = by_leaf(self.holding(name));
        let is_even = |leaf: &Costs| {
            let share = leaf.before / cost.before;
            share < 0.6 && (leaf.after / cost.after - share).abs() < 0.1
        };
        leaves.values().all(is_even)
    }

    /// The innermost function that has the most of the move.
    pub fn leading_leaf(&self) -> Option<Name> {
        let leaves =
            by_leaf(self.stacks.iter()).into_iter().filter(|(name, _)| !self.is_placeholder(*name));
        leaves
            .max_by(|(_, a), (_, b)| rise(*a).abs().total_cmp(&rise(*b).abs()))
            .map(|(name, _)| name)
    }

    pub fn only_leaf(&self) -> Option<Name> {
        let is_all = |cost: &Costs| cost.before.min(cost.after) > 0.0 && self.is_nearly_all(*cost);
        let found = by_leaf(self.stacks.iter()).into_iter().find(|(_, cost)| is_all(cost));
        found.map(|(name, _)| name).filter(|name| !self.is_placeholder(*name))
    }

    pub fn is_nearly_all(&self, cost: Costs) -> bool {
        cost.before >= NEARLY_ALL * self.whole.before && cost.after >= NEARLY_ALL * self.whole.after
    }

    fn is_placeholder(&self, name: Name) -> bool {
        self.history.profile.code.is_placeholder(self.history.functions.by_name[name])
    }

    /// Whether a function's name tells a service's author little.
    fn is_foreign(&self, name: Name) -> bool {
        let code = &self.history.profile.code;
        let function = self.history.functions.by_name[name];
        code.in_kernel(function)
            || is_runtime_library(code.library_of(function))
            || code.functions[function].symbol.is_empty()
    }

    /// The function to tell the user of: a caller of `name` if that has changed as a whole, or if `name` is
    /// a helper of which only this caller's use has changed.
    pub fn best_name(&self, mut name: Name) -> Name {
        let growth = self.growth_beside(name);
        let excess = |cost: Costs| cost.after - cost.before * growth;
        // How much of a function's cost the change is.
        let purity = |cost: Costs| excess(cost).abs() / cost.after.max(cost.before * growth);
        let change = excess(self.cost_of(name));
        let mut visited = vec![name];
        let mut purest = purity(self.cost_of(name));
        loop {
            let own = self.cost_of(name);
            let mut callers: FxHashMap<Name, Costs> = FxHashMap::default();
            for (names, cost) in self.holding(name) {
                let caller = names.iter().skip_while(|inner| **inner != name).nth(1);
                if let Some(caller) = caller.filter(|caller| !self.is_placeholder(**caller)) {
                    let through = callers.entry(*caller).or_insert(ZERO);
                    *through = sum([*through, *cost].into_iter());
                }
            }
            let leading =
                callers.into_iter().find(|(_, through)| excess(*through) / change >= MOST_OF_IT);
            let Some((caller, through)) = leading else { return name };
            let callers_cost = self.cost_of(caller);
            let is_shared =
                own.before - through.before >= 0.2 * own.before.max(LEAST_WORK * self.whole.before);
            let is_better =
                is_shared || self.is_foreign(name) || purity(callers_cost) >= 0.85 * purest;
            if !is_better || self.is_nearly_all(callers_cost) || visited.contains(&caller) {
                return name;
            }
            purest = purest.max(purity(callers_cost));
            visited.push(caller);
            name = caller;
        }
    }
}

pub fn rise(cost: Costs) -> f64 {
    cost.after - cost.before
}

fn sum(costs: impl Iterator<Item = Costs>) -> Costs {
    costs.fold(ZERO, |sum, cost| Sides {
        before: sum.before + cost.before,
        after: sum.after + cost.after,
    })
}

fn by_leaf<'a>(stacks: impl Iterator<Item = &'a (&'a [Name], Costs)>) -> FxHashMap<Name, Costs> {
    let mut leaves = FxHashMap::default();
    for (names, cost) in stacks {
        if let Some(leaf) = names.first() {
            let own = leaves.entry(*leaf).or_insert(ZERO);
            *own = sum([*own, *cost].into_iter());
        }
    }
    leaves
}
