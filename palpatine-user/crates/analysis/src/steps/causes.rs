//! What slow steps did differently, and what grows from the first steps to the last.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use palpatine_profile::{Interval, Line, Profile, Sample, StackId};

use super::series::{Series, Timed};
use crate::balance::mpi_call_name;
use crate::own::{Ownership, is_runtime};
use crate::table::{StackCost, by_stack, first_event_samples};

/// About the most stacks that are walked for one span of time.
const MOST_WALKED_STACKS: f64 = 5000.0;
/// A step is slow if it takes this many times as long as those around it.
const SLOW_FACTOR: f64 = 1.3;
/// How many slow steps are looked into, how many are listed, and how many of those with one cause.
const EXAMINED_STEPS: usize = 40;
const LISTED_STEPS: usize = 5;
const LISTED_OF_ONE_CAUSE: usize = 3;
/// A cause must explain this share of the extra time, with at least this many samples.
const EXPLAINED_SHARE: f64 = 0.5;
const LEAST_SAMPLES: f64 = 3.0;
/// If only a function with this share of all steps explains it, one is sought for this part of the extra time.
const WHOLE_STEP_SHARE: f64 = 0.97;
const SHARED_EXTRA: f64 = 0.6;
/// A function is new in a step if this share of its time there is extra.
const NEW_SHARE: f64 = 0.7;
/// Samples say nothing of a step if their intervals cover this many times its length.
const COARSEST: f64 = 6.0;
/// Steps have got slower if the last take this many times as long as the first. A shared machine
/// alone can change them by less.
const DRIFT_FACTOR: f64 = 1.5;
const LEAST_DRIFTING_STEPS: u64 = 8;

/// A function whose time in a step has risen.
#[derive(Clone)]
pub struct Growth {
    /// Its time includes that of its callees.
    pub function: String,
    /// Nanoseconds in a usual or an early step.
    pub before: f64,
    /// Nanoseconds in the slow or a late step.
    pub after: f64,
}

/// Why a step was slow.
#[derive(Clone)]
pub enum Cause {
    /// It ran this function, or ran it for longer.
    Function(Growth),
    /// For most of the extra time the thread was blocked, or had no CPU.
    OffCpu,
    /// The samples are too few or too coarse to tell.
    Unknown,
}

/// One of the slowest iterations.
pub struct SlowStep {
    /// It counts from 1, and is off by as much as the estimate of the uncounted steps.
    pub number: u64,
    /// When it began.
    pub start: u64,
    /// In nanoseconds.
    pub length: f64,
    /// What it did differently.
    pub cause: Cause,
}

/// A function's time in some samples, with its callees.
#[derive(Clone, Copy)]
struct Spent {
    time: f64,
    /// Its least number of callers.
    depth: usize,
    /// Whether it is the program's own. If not, the program calls it.
    is_own: bool,
}

#[derive(Default)]
struct Spending<'a> {
    functions: BTreeMap<&'a str, Spent>,
    time: f64,
    samples: f64,
    /// The intervals that the samples may be in.
    covered: Interval,
}

/// The samples of one loop's thread.
pub(super) struct Inquiry<'a> {
    profile: &'a Profile,
    series: &'a Series,
    /// In the order of time.
    samples: Vec<&'a Sample>,
    /// `None` for a program from a package, in which all but the runtimes counts as its own.
    ownership: Option<Ownership>,
}

impl<'a> Inquiry<'a> {
    pub fn new(profile: &'a Profile, series: &'a Series) -> Self {
        let is_time = profile.meta.events.first().is_some_and(|event| event.is_time());
        let samples: Vec<&Sample> = first_event_samples(profile)
            .filter(|sample| is_time && series.threads.contains(&sample.thread))
            .collect();
        let ownership = Ownership::new(&profile.code);
        let is_in_own_code = profile.code.stacks_with(|line| ownership.is_own(line));
        let has_own_code = samples.iter().any(|sample| is_in_own_code[sample.stack]);
        Self { profile, series, samples, ownership: has_own_code.then_some(ownership) }
    }

    fn is_own(&self, line: &Line) -> bool {
        match &self.ownership {
            Some(ownership) => ownership.is_own(line),
            None => !is_runtime(&self.profile.code, line.function),
        }
    }

    /// The samples whose intervals overlap `span`.
    fn spending(&self, span: Interval) -> Spending<'a> {
        let Profile { code, data, meta, .. } = self.profile;
        let time_of = |sample: &Sample| data.intervals.get(sample.interval);
        let from = self.samples.partition_point(|sample| time_of(sample).end <= span.start);
        let grid = meta.interval_ns.max(1);
        let covered = Interval::around(span.start, grid).hull(Interval::around(span.end, grid));
        let mut spending = Spending { covered, ..Spending::default() };
        let within = self.samples[from..]
            .iter()
            .copied()
            .take_while(|sample| time_of(sample).start < span.end);
        for sample in within.clone() {
            spending.time += sample.weight as f64;
            spending.samples += sample.count as f64;
            spending.covered = spending.covered.hull(time_of(sample));
        }
        for (stack, time) in thinned(by_stack(within), spending.time / MOST_WALKED_STACKS) {
            let mut calls: Vec<&Line> = code.calls(stack).collect();
            calls.reverse();
            let innermost_own = calls.iter().rposition(|line| self.is_own(line));
            let mut charged = Vec::new();
            for (depth, line) in
                calls.iter().enumerate().take(innermost_own.map_or(0, |own| own + 2))
            {
                let name = &*code.names[line.function];
                let is_own = self.is_own(line) || mpi_call_name(code, line.function).is_some();
                let is_callee = Some(depth) > innermost_own && !code.in_kernel(line.function);
                if (is_own || is_callee) && !charged.contains(&name) {
                    charged.push(name);
                    let spent = spending.functions.entry(name).or_insert(Spent {
                        time: 0.0,
                        depth,
                        is_own,
                    });
                    spent.time += time;
                    spent.depth = spent.depth.min(depth);
                }
            }
        }
        spending
    }

    /// The slowest of the steps that stand out from those around them, the slowest first.
    pub fn slowest_steps(&self) -> Vec<SlowStep> {
        let steps = &self.series.steps;
        let mut slow: Vec<(&Timed, f64)> = steps
            .iter()
            .enumerate()
            .map(|(index, step)| (step, self.series.usual_length_at(index)))
            .collect();
        slow.retain(|(step, usual)| step.length >= SLOW_FACTOR * usual);
        slow.sort_by(|(a, _), (b, _)| b.length.total_cmp(&a.length));
        slow.truncate(EXAMINED_STEPS);
        if slow.is_empty() {
            return Vec::new();
        }

        let whole = self.spending(self.series.span);
        let mut listed: Vec<SlowStep> = Vec::new();
        for (step, usual) in slow {
            let cause = self.cause_of(step, usual, &whole);
            let alike = listed.iter().filter(|other| other.cause.is_like(&cause)).count();
            if alike < LISTED_OF_ONE_CAUSE && listed.len() < LISTED_STEPS {
                listed.push(SlowStep {
                    number: step.number,
                    start: step.start,
                    length: step.length,
                    cause,
                });
            }
        }
        listed
    }

    /// Compares a step's intervals with what they would hold if it had the `usual` length.
    fn cause_of(&self, step: &Timed, usual: f64, whole: &Spending) -> Cause {
        let spending = self.spending(Interval {
            start: step.start,
            end: step.start.saturating_add(step.length as u64),
        });
        let covered = spending.covered.length() as f64;
        let extra = step.length - usual;
        let period = if spending.samples == 0.0 {
            whole.time / whole.samples
        } else {
            spending.time / spending.samples
        };
        if covered > COARSEST * step.length
            || whole.samples == 0.0
            || extra < LEAST_SAMPLES * period
        {
            return Cause::Unknown;
        }
        let rate = |time: f64| time / whole.covered.length().max(1) as f64;
        if spending.time - rate(whole.time) * (covered - extra) < EXPLAINED_SHARE * extra {
            return Cause::OffCpu;
        }
        let growths = spending.functions.iter().map(|(name, spent)| {
            let rate = rate(whole.functions.get(name).map_or(0.0, |usually| usually.time));
            let after = spent.time - rate * (covered - step.length);
            (
                Growth {
                    function: (*name).into(),
                    before: rate * usual,
                    after: after.min(step.length),
                },
                *spent,
            )
        });
        // A function that holds the whole step says little. Its callees then share the extra time.
        let holds_all =
            |growth: &Growth| growth.before >= WHOLE_STEP_SHARE * rate(whole.time) * usual;
        let found = explanation(growths.clone(), extra);
        let found = if found.as_ref().is_some_and(holds_all) {
            explanation(growths, SHARED_EXTRA * extra)
        } else {
            found
        };
        found.map_or(Cause::Unknown, Cause::Function)
    }

    /// The function that explains why the last steps take much longer than the `first`, if they do.
    pub fn growth(&self, first: f64, last: f64) -> Option<Growth> {
        let Series { steps, count, .. } = self.series;
        if *count < LEAST_DRIFTING_STEPS || last < DRIFT_FACTOR * first {
            return None;
        }
        let fifth = (steps.len() / 5).max(1);
        let per_step = |from: &Timed, to: &Timed| {
            let spending = self.spending(Interval { start: from.start, end: to.start });
            let steps = to.number.saturating_sub(from.number).max(1) as f64;
            let scale =
                (to.start - from.start) as f64 / spending.covered.length().max(1) as f64 / steps;
            (spending, scale)
        };
        let (early, early_scale) = per_step(steps.first()?, steps.get(fifth)?);
        let (late, late_scale) = per_step(&steps[steps.len() - 1 - fifth], steps.last()?);
        // Steps that only wait longer for a CPU aren't the program's doing.
        let extra = late.time * late_scale - early.time * early_scale;
        if extra < EXPLAINED_SHARE * (DRIFT_FACTOR - 1.0) * early.time * early_scale {
            return None;
        }
        let growths = late.functions.iter().map(|(name, spent)| {
            let before = early.functions.get(name).map_or(0.0, |spent| spent.time * early_scale);
            (Growth { function: (*name).into(), before, after: spent.time * late_scale }, *spent)
        });
        explanation(growths, extra)
    }
}

impl Cause {
    fn is_like(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::Function(a), Self::Function(b)) => a.function == b.function,
            _ => std::mem::discriminant(self) == std::mem::discriminant(other),
        }
    }
}

/// Of the functions that have most of the `extra` time, the outermost that is new. If none is, it is
/// the innermost of the program's own, since all its callers have that time too.
fn explanation(growths: impl Iterator<Item = (Growth, Spent)>, extra: f64) -> Option<Growth> {
    let large: Vec<(Growth, Spent)> = growths
        .filter(|(growth, _)| growth.after - growth.before >= EXPLAINED_SHARE * extra)
        .collect();
    let is_new = |growth: &Growth| growth.after - growth.before >= NEW_SHARE * growth.after;
    // In a very slow step even `main` is mostly extra, but it was there before.
    let least_before = large.iter().map(|(growth, _)| growth.before).fold(f64::MAX, f64::min);
    let most_before = large.iter().map(|(growth, _)| growth.before).fold(0.0, f64::max);
    let was_rare = |growth: &Growth| {
        growth.before <= least_before + (1.0 - NEW_SHARE) * (most_before - least_before)
            && growth.before < NEW_SHARE * most_before
    };
    let new = large.iter().filter(|(growth, _)| is_new(growth) && was_rare(growth));
    let chosen = (new.min_by_key(|(_, spent)| spent.depth)).or_else(|| {
        large.iter().filter(|(_, spent)| spent.is_own).min_by_key(|(_, spent)| Reverse(spent.depth))
    });
    chosen.map(|(growth, _)| growth.clone())
}

/// The time of each stack. One with less than `least_time` is passed over, and its time goes to
/// the next one that is listed, which keeps the shares of functions and spares most of the walking.
fn thinned(costs: impl Iterator<Item = StackCost>, least_time: f64) -> Vec<(StackId, f64)> {
    let mut listed = Vec::new();
    let mut passed_over = 0.0;
    for StackCost { stack, cost, .. } in costs {
        let time = cost.weight as f64;
        if time >= least_time {
            listed.push((stack, time));
        } else if passed_over + time >= least_time {
            listed.push((stack, std::mem::take(&mut passed_over) + time));
        } else {
            passed_over += time;
        }
    }
    listed
}
