//! A program's time steps: its main loop, and the loops inside that.
//!
//! `counted`, `regions` and `periodic` each give [series](series::Series) of iterations. This file
//! chooses the main one, and `causes` says what its slow steps did. Times are in nanoseconds.

mod causes;
mod counted;
mod periodic;
mod regions;
mod series;
mod unwatched;

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use palpatine_profile::{IdVec, Interval, Profile, ThreadId};

use self::causes::Inquiry;
pub use self::causes::{Cause, Growth, SlowStep};
use self::counted::{CountedLoop, counted_loops};
pub use self::series::Method;
use self::series::Series;
use crate::place::Place;
use crate::table::first_event_samples;

/// A main loop has at least this many steps.
const LEAST_STEPS: u64 = 3;
/// A main loop has more than this share of its thread's time.
const LEAST_THREAD_SHARE: f64 = 0.5;
/// A main loop's process has, with those that run the same loop, this share of the profile.
const LEAST_PROFILE_SHARE: f64 = 0.3;
/// No step of a main loop has this share of their time, as one command of an input file may.
const LARGEST_STEP_SHARE: f64 = 0.5;
/// A main loop's median step is at least this part of its mean one.
const LEAST_MEDIAN: f64 = 0.1;
/// A loop with a larger share of estimated iterations was too hot to be watched for long.
const MOST_ESTIMATED: f64 = 0.97;
/// A nested loop is listed if it has this many iterations for each step, and this share of the time.
const LEAST_NESTED: f64 = 1.5;
const LEAST_NESTED_SHARE: f64 = 0.2;

/// The iterations of one loop.
pub struct Iterations {
    /// The one function that the loop calls, or else the one that holds it, or a region's path.
    pub function: String,
    /// Where the loop is, if a breakpoint counted it.
    pub place: Option<Place>,
    /// How the iterations were found.
    pub method: Method,
    /// Whether it is inside the main loop.
    pub is_nested: bool,
    /// How many processes run it side by side, as ranks do. The figures are those of one.
    pub processes: usize,
    /// How many iterations there were, with the estimated ones.
    pub count: u64,
    /// How many of them weren't counted.
    pub estimated: u64,
    /// From the first one's start to the last one's end.
    pub span: Interval,
    /// Its share of its thread's time.
    pub share: f64,
    /// The mean length of an iteration.
    pub mean: f64,
    /// The median length.
    pub median: f64,
    /// The length that 95% don't exceed.
    pub p95: f64,
    /// The typical length at the start.
    pub first: f64,
    /// The typical length at the end.
    pub last: f64,
    /// Only for the main loop: the slowest of the steps that stand out.
    pub slowest: Vec<SlowStep>,
    /// Only for the main loop, and only if its steps get much slower: what does.
    pub growth: Option<Growth>,
}

/// The main loop first, and then those inside it. It is empty for a program without a main loop.
pub fn iterations(profile: &Profile) -> Vec<Iterations> {
    // Which steps belong to a choice of phases isn't known.
    if profile.left_out != 0 || profile.meta.interval_ns == 0 {
        return Vec::new();
    }
    let activity = ThreadActivity::new(profile);
    let mut found = of_counted_loops(profile, &activity);
    for region in of_regions(profile, &activity) {
        // A region that is visited once a step only gives the counted loop its name and exact count.
        let is_same = |old: &Iterations| {
            old.method == Method::Breakpoint
                && old.count.abs_diff(region.count) <= 1 + old.estimated / 4
        };
        match found.iter().position(is_same) {
            Some(same) if !region.is_nested => {
                found[same].function = region.function;
                found[same].count = region.count;
                found[same].estimated = 0;
            }
            Some(_) => {}
            None if found.is_empty() || region.is_nested => found.push(region),
            // The user has said what a step is.
            None => found = vec![region],
        }
    }
    if found.is_empty()
        && !profile.accounts.uncounted_steps.is_empty()
        && let Some(series) =
            periodic::periodic_series(profile).filter(|series| activity.is_main(series))
    {
        found.push(describe(profile, &activity, &series, 1, false));
    }
    found
}

/// When each thread ran, and how much.
struct ThreadActivity {
    spans: IdVec<ThreadId, Option<Interval>>,
    /// The share of the profile that each thread's process has.
    process_shares: IdVec<ThreadId, f64>,
    weights: IdVec<ThreadId, f64>,
}

impl ThreadActivity {
    fn new(profile: &Profile) -> Self {
        let mut spans: IdVec<ThreadId, Option<Interval>> = profile.threads.map(|_| None);
        let mut weights = profile.threads.map(|_| 0.0);
        for sample in first_event_samples(profile) {
            let time = profile.data.intervals.get(sample.interval);
            spans[sample.thread] = Some(spans[sample.thread].map_or(time, |span| span.hull(time)));
            weights[sample.thread] += sample.weight as f64;
        }
        let mut of_processes = BTreeMap::new();
        for (thread, weight) in profile.threads.iter().zip(&weights) {
            *of_processes.entry(thread.process).or_insert(0.0) += weight;
        }
        let whole = weights.iter().sum::<f64>().max(1.0);
        let process_shares = profile.threads.map(|thread| of_processes[&thread.process] / whole);
        Self { spans, process_shares, weights }
    }

    /// A series' share of its thread's time, or 0 if that thread isn't in the selection.
    fn share(&self, series: &Series) -> f64 {
        let life =
            series.threads.iter().filter_map(|thread| self.spans[*thread]).reduce(Interval::hull);
        life.map_or(0.0, |life| (series.time() / life.length().max(1) as f64).min(1.0))
    }

    fn process_share(&self, series: &Series) -> f64 {
        series.threads.iter().map(|thread| self.process_shares[*thread]).fold(0.0, f64::max)
    }

    fn is_main(&self, series: &Series) -> bool {
        let longest = series.steps.iter().map(|step| step.length).fold(0.0, f64::max);
        series.count >= LEAST_STEPS
            && self.share(series) > LEAST_THREAD_SHARE
            && longest < LARGEST_STEP_SHARE * series.count as f64 * series.mean
            && series.quantile(0.5) >= LEAST_MEDIAN * series.mean
    }
}

fn of_counted_loops(profile: &Profile, activity: &ThreadActivity) -> Vec<Iterations> {
    let mut loops = counted_loops(profile);
    loops.retain(|found| {
        found.series.estimated as f64 <= MOST_ESTIMATED * found.series.count as f64
    });
    let is_inside = |inner: &CountedLoop, outer: &CountedLoop| {
        inner.thread == outer.thread
            && inner.outer_heads.contains(&outer.head)
            && !outer.outer_heads.contains(&inner.head)
    };
    let fit: Vec<&CountedLoop> = loops
        .iter()
        .filter(|found| found.holds_its_steps && activity.is_main(&found.series))
        .collect();
    // Ranks run the same loop, at the same place in the same binary.
    let mut by_head: BTreeMap<u32, Vec<&CountedLoop>> = BTreeMap::new();
    for main in fit.iter().filter(|inner| !fit.iter().any(|outer| is_inside(inner, outer))) {
        by_head.entry(main.head).or_default().push(main);
    }
    let share = |loops: &[&CountedLoop]| {
        loops.iter().map(|found| activity.process_share(&found.series)).sum::<f64>()
    };
    let heaviest = by_head.into_values().max_by(|a, b| share(a).total_cmp(&share(b)));
    let Some(copies) = heaviest.filter(|copies| share(copies) >= LEAST_PROFILE_SHARE) else {
        return Vec::new();
    };
    let Some(main) =
        copies.iter().max_by_key(|found| found.series.count.saturating_sub(found.series.estimated))
    else {
        return Vec::new();
    };

    let beside = copies
        .iter()
        .filter(|other| other.series.span.intersect(main.series.span).length() != 0)
        .count();
    let mut nested: Vec<&CountedLoop> =
        loops.iter().filter(|inner| is_inside(inner, main)).collect();
    nested.retain(|inner| {
        inner.series.count as f64 >= LEAST_NESTED * main.series.count as f64
            && inner.series.time() >= LEAST_NESTED_SHARE * main.series.time()
    });
    nested.sort_by_key(|inner| (inner.outer_heads.len(), Reverse(inner.series.time() as u64)));
    let all = [*main].into_iter().chain(nested).enumerate();
    all.map(|(index, found)| {
        describe(profile, activity, &found.named_series(profile), beside.max(1), index != 0)
    })
    .collect()
}

/// The outermost region that is like a main loop, and then the regions inside it that come more often.
fn of_regions(profile: &Profile, activity: &ThreadActivity) -> Vec<Iterations> {
    let regions = regions::visited_regions(profile);
    let fit = regions.iter().filter(|region| {
        activity.is_main(&region.series)
            && region.cpu_time > LEAST_THREAD_SHARE * activity.weights[region.series.threads[0]]
            && activity.process_share(&region.series) > 0.0
    });
    let depth = |series: &Series| series.function.matches('/').count();
    let Some(main) = fit.min_by(|a, b| {
        depth(&a.series).cmp(&depth(&b.series)).then(b.cpu_time.total_cmp(&a.cpu_time))
    }) else {
        return Vec::new();
    };
    let main = &main.series;
    let prefix = format!("{}/", main.function);
    let all = regions.iter().map(|region| &region.series);
    let nested = all.clone().filter(|inner| {
        inner.threads == main.threads
            && inner.function.starts_with(&prefix)
            && inner.count as f64 >= LEAST_NESTED * main.count as f64
    });
    let same = all.filter(|other| other.function == main.function);
    let processes: BTreeSet<_> =
        same.map(|other| profile.threads[other.threads[0]].process).collect();
    let chosen = [main].into_iter().chain(nested).enumerate();
    chosen
        .map(|(index, series)| describe(profile, activity, series, processes.len(), index != 0))
        .collect()
}

fn describe(
    profile: &Profile,
    activity: &ThreadActivity,
    series: &Series,
    processes: usize,
    is_nested: bool,
) -> Iterations {
    let [first, last] = series.ends();
    let inquiry = (!is_nested).then(|| Inquiry::new(profile, series));
    Iterations {
        function: series.function.clone(),
        place: series.place.clone(),
        method: series.method,
        is_nested,
        processes,
        count: series.count,
        estimated: series.estimated,
        span: series.span,
        share: activity.share(series),
        mean: series.mean,
        median: series.quantile(0.5),
        p95: series.quantile(0.95),
        first,
        last,
        slowest: inquiry.as_ref().map(Inquiry::slowest_steps).unwrap_or_default(),
        growth: inquiry.and_then(|inquiry| inquiry.growth(first, last)),
    }
}
