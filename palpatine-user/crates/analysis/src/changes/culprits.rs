//! Says what changed at a moment, from the stacks before and after it.
//!
//! One function's change moves its callers' and its callees' shares too, and in the other direction all
//! the rest. So the function whose share moved most surely is taken first, the stacks that hold it are put
//! aside, and what is left is examined again.

use std::ops::Range;

use palpatine_profile::origin::is_runtime_library;
use palpatine_profile::{Labels, StackId};
use rustc_hash::FxHashMap;

use super::history::{History, Name, Subject};
use super::jumps::SIGNIFICANT;
use super::moments::{Moment, Sign};
use super::{Change, Kind, Pattern};
use crate::diff::Sides;

/// A window grows until it has this many samples, if the neighbouring moments leave it room.
const WANTED_SAMPLES: f64 = 3000.0;
/// A change of work is at least this part of the service's cost, and one of load this part.
const LEAST_WORK: f64 = 0.02;
const LEAST_LOAD: f64 = 0.04;
/// The least G statistic of a function's share, which is the square of five standard errors.
const LEAST_SURPRISE: f64 = 25.0;
/// When the load moves by much, a function may move by this part of its cost more or less than the others.
const MIX_SHIFT: f64 = 0.15;
/// If more of a service than this stands still while the rest moves, that may be work as well as load.
const MOST_BACKGROUND: f64 = 0.2;
const MOST_FUNCTIONS: usize = 5;
/// A function stands for a change if it has this part of it.
const MOST_OF_IT: f64 = 0.75;
/// A function with this share on both sides is one like `main`, and a leaf with it is all of its service.
const NEARLY_ALL: f64 = 0.9;
/// A service that had less than this part of its later cost has started.
const NEXT_TO_NOTHING: f64 = 0.03;

/// Some samples' cost before and after.
type Costs = Sides<f64>;
const ZERO: Costs = Sides { before: 0.0, after: 0.0 };

/// The stacks on both sides of a moment that nothing has explained so far.
struct Scene<'a> {
    history: &'a History<'a>,
    /// Each one's names from the innermost out, and its cost.
    stacks: Vec<(&'a [Name], Costs)>,
    /// The samples for each unit of cost.
    density: Costs,
    /// The cost of all stacks, the explained ones too.
    whole: Costs,
}

/// The changes at one of a service's moments.
pub fn explain(history: &History, service: &str, moments: &[Moment], index: usize) -> Vec<Change> {
    let moment = &moments[index];
    let windows = windows(history, moments, index);
    let Some(mut scene) = Scene::new(history, &windows) else { return Vec::new() };
    let whole = scene.whole;
    let time = history.bins.time(moment.bins.clone());
    let change = |kind, function: Option<Name>, cost, sign: &Sign| Change {
        time,
        service: service.into(),
        kind,
        function: function
            .map(|name| history.profile.code.names[history.functions.by_name[name]].clone()),
        cost,
        service_cost: whole,
        windows: Sides {
            before: history.bins.time(windows.before.clone()),
            after: history.bins.time(windows.after.clone()),
        },
        passing: sign.passing(history),
        pattern: if time.length() == 0 { Pattern::AtOnce } else { Pattern::Gradual },
        labels: Labels::new(),
        hosts: Vec::new(),
    };
    let load = moment.signs.iter().find(|sign| sign.subject == Subject::Whole);
    if let Some(sign) = load {
        if whole.before < NEXT_TO_NOTHING * whole.after {
            return vec![change(Kind::Started, None, whole, sign)];
        } else if whole.after < NEXT_TO_NOTHING * whole.before {
            return vec![change(Kind::Stopped, None, whole, sign)];
        }
    }

    let mut changes = Vec::new();
    let mut unexplained = load.map_or(0.0, |sign| sign.jump.size);
    // What the load has gone through, and the earlier cost of what has stood still.
    let mut carrier = None;
    let mut still = 0.0;
    for _ in 0..MOST_FUNCTIONS {
        let Some((sign, suspect)) = scene.suspect(&moment.signs) else { break };
        let name = scene.best_name(suspect);
        let cost = scene.cost_of(name);
        match scene.verdict(name, load.is_some()) {
            Verdict::Work(excess) => {
                unexplained -= excess;
                changes.push(change(Kind::Work, Some(name), cost, sign));
            }
            Verdict::Load => {
                carrier = Some(name).filter(|_| !scene.is_nearly_all(cost));
                still += scene.rest().before - cost.before;
                break;
            }
            Verdict::Bystander
                if (rise(cost) / cost.before).abs() < (rise(whole) / whole.before).abs() / 2.0 =>
            {
                still += cost.before;
            }
            Verdict::Bystander => {}
        }
        scene.stacks.retain(|(names, _)| !names.contains(&name) && !names.contains(&suspect));
    }
    if let Some(sign) = load
        && unexplained * sign.jump.size.signum() >= (SIGNIFICANT - 1.0) * sign.jump.noise()
        && rise(scene.rest()) * unexplained.signum() >= LEAST_LOAD * whole.before.min(whole.after)
    {
        let is_partial = still >= MOST_BACKGROUND * whole.before;
        let leading = carrier.or_else(|| scene.leading_leaf()).filter(|_| is_partial);
        let only = scene.only_leaf().or(leading);
        changes.push(change(
            if only.is_some() { Kind::LoadOrWork } else { Kind::Load },
            only,
            whole,
            sign,
        ));
    }
    changes
}

/// The bins before and after a moment that its costs are measured in. They are short where samples
/// abound, since a rhythm moves the cost too.
fn windows(history: &History, moments: &[Moment], index: usize) -> Sides<Range<usize>> {
    let Moment { bins, signs } = &moments[index];
    let earliest = moments[..index].last().map_or(0, |earlier| earlier.bins.end + 1);
    let latest = moments
        .get(index + 1)
        .map_or(history.bins.count(), |later| later.bins.start.saturating_sub(1));
    let least = (signs[0].jump.window.len() - signs[0].jump.hole.len()) / 2;
    let length = |outwards: &mut dyn Iterator<Item = usize>| {
        let mut samples = 0.0;
        let mut recorded = 0;
        let is_wanted = |bin: &usize| {
            let is_wanted = recorded < least || samples < WANTED_SAMPLES && recorded < 16 * least;
            samples += history.counts[*bin];
            recorded += usize::from(history.recorded[*bin] != 0);
            is_wanted
        };
        outwards.take_while(is_wanted).count()
    };
    // The bins at the moment itself may have some of both sides.
    let end = bins.start.saturating_sub(1);
    let start = bins.end + 1;
    Sides {
        before: end - length(&mut (earliest..end).rev())..end,
        after: start..start + length(&mut (start..latest)),
    }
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
enum Verdict {
    /// It costs this much more than the rest of the service would suggest.
    Work(f64),
    /// It is what the load goes through, and its parts have all moved alike.
    Load,
    /// Its own cost has hardly moved, or only with the load.
    Bystander,
}

impl<'a> Scene<'a> {
    /// `None` if a window is empty.
    fn new(history: &'a History, windows: &Sides<Range<usize>>) -> Option<Self> {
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

    fn rest(&self) -> Costs {
        sum(self.stacks.iter().map(|(_, cost)| *cost))
    }

    fn is_untouched(&self) -> bool {
        self.rest() == self.whole
    }

    fn holding(&self, name: Name) -> impl Iterator<Item = &(&'a [Name], Costs)> {
        self.stacks.iter().filter(move |(names, _)| names.contains(&name))
    }

    fn cost_of(&self, name: Name) -> Costs {
        sum(self.holding(name).map(|(_, cost)| *cost))
    }

    /// The function among `signs` whose share of what is left has moved most surely.
    fn suspect<'s>(&self, signs: &'s [Sign]) -> Option<(&'s Sign, Name)> {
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

    fn verdict(&self, name: Name, has_load_moved: bool) -> Verdict {
        let cost = self.cost_of(name);
        let excess = cost.after - cost.before * self.growth_beside(name);
        let is_major = cost.before > self.whole.before / 2.0;
        let has_moved_itself = rise(cost) / excess >= 0.3;
        if excess.abs() < LEAST_WORK * self.whole.before
            || (has_load_moved || is_major) && !has_moved_itself
        {
            Verdict::Bystander
        } else if is_major && self.has_moved_evenly(name) {
            Verdict::Load
        } else if rise(self.whole).abs() > 3.0 * excess.abs()
            && excess.abs() < MIX_SHIFT * cost.before
        {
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
    fn leading_leaf(&self) -> Option<Name> {
        let leaves =
            by_leaf(self.stacks.iter()).into_iter().filter(|(name, _)| !self.is_placeholder(*name));
        leaves
            .max_by(|(_, a), (_, b)| rise(*a).abs().total_cmp(&rise(*b).abs()))
            .map(|(name, _)| name)
    }

    fn only_leaf(&self) -> Option<Name> {
        let is_all = |cost: &Costs| cost.before.min(cost.after) > 0.0 && self.is_nearly_all(*cost);
        let found = by_leaf(self.stacks.iter()).into_iter().find(|(_, cost)| is_all(cost));
        found.map(|(name, _)| name).filter(|name| !self.is_placeholder(*name))
    }

    fn is_nearly_all(&self, cost: Costs) -> bool {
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
    fn best_name(&self, mut name: Name) -> Name {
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

fn rise(cost: Costs) -> f64 {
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
