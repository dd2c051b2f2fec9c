//! The loops that breakpoints counted, from a recording's windows.

use std::collections::{BTreeMap, BTreeSet};

use palpatine_profile::{Code, FrameId, Interval, Line, Profile, StepWindow, ThreadId};
use rustc_hash::FxHashMap;

use super::series::{Method, Series, Timed};
use crate::names::starts_with_any;
use crate::place::Place;
use crate::table::first_event_samples;

/// A step is named after a function that the loop calls, if that has this share of its samples.
const SOLE_CALLEE_SHARE: f64 = 0.97;

/// One loop of one thread.
pub(super) struct CountedLoop {
    pub series: Series,
    /// The process's index and the tid.
    pub thread: (u32, u32),
    pub head: u32,
    pub outer_heads: BTreeSet<u32>,
    /// Whether its thread spent most of the time between its hits in it. A helper's loop that comes round
    /// once for each call doesn't, however regular the calls are.
    pub holds_its_steps: bool,
    exits: Vec<FrameId>,
    /// The line that holds it.
    line: Line,
}

/// The loops of the selected threads in the selected time.
pub(super) fn counted_loops(profile: &Profile) -> Vec<CountedLoop> {
    let mut by_loop: BTreeMap<(u32, u32, u32), Vec<&StepWindow>> = BTreeMap::new();
    for window in &profile.steps {
        by_loop.entry((window.process, window.tid, window.head)).or_default().push(window);
    }
    let mut loops: Vec<CountedLoop> =
        by_loop.into_values().filter_map(|windows| of_windows(profile, windows)).collect();
    let is_split: Vec<bool> = loops
        .iter()
        .map(|outer| loops.iter().any(|inner| is_part_of(&profile.code, outer, inner)))
        .collect();
    let mut is_split = is_split.into_iter();
    loops.retain(|_| is_split.next() == Some(false));
    loops
}

/// Whether a compiler has made a nest of one loop: an `inner` one for the usual iterations, and an
/// `outer` one for those that take a rare branch. Both then end at the same test.
fn is_part_of(code: &Code, outer: &CountedLoop, inner: &CountedLoop) -> bool {
    let line_of = |frame: &FrameId| Some(code.holder(*frame)).filter(|line| line.number != 0);
    let is_inner_exit = |exit: &FrameId| {
        inner.exits.contains(exit)
            || inner.exits.iter().any(|own| line_of(own).is_some() && line_of(own) == line_of(exit))
    };
    outer.thread == inner.thread
        && inner.outer_heads.contains(&outer.head)
        && outer.exits.iter().any(|exit| inner.exits.contains(exit))
        && outer.exits.iter().all(is_inner_exit)
}

fn of_windows(profile: &Profile, windows: Vec<&StepWindow>) -> Option<CountedLoop> {
    let mut windows: Vec<StepWindow> =
        windows.into_iter().filter_map(|window| window.within(profile.span)).collect();
    windows.sort_by_key(|window| window.start_ns);
    let first = windows.first()?;
    let sum = |figure: fn(&StepWindow) -> u64| {
        windows.iter().map(|window| figure(window) as f64).sum::<f64>()
    };
    let mean = Some(sum(|window| window.timed_ns) / sum(|window| window.timed))
        .filter(|mean| *mean > 0.0 && mean.is_finite())?;

    let mut steps = Vec::new();
    let mut counted = 0.0;
    let mut estimated = 0.0;
    for (index, window) in windows.iter().enumerate() {
        let pace = pace_of_unwatched(&windows, index).unwrap_or(mean);
        let weight = (window.timed as f64 + window.unwatched_ns as f64 / pace)
            / window.steps.len().max(1) as f64;
        let slowest = window.slowest.iter().filter(|slow| !window.steps.contains(slow));
        for (step, weight) in
            window.steps.iter().map(|step| (step, weight)).chain(slowest.map(|step| (step, 0.0)))
        {
            let unwatched = unwatched_before(window, step.after_ns) / pace;
            let before = (counted + estimated + unwatched).round() as u64;
            let number = before.saturating_add(u64::from(step.index) + 1);
            let start = window.start_ns.saturating_add(step.after_ns);
            steps.push(Timed { number, start, length: step.length_ns as f64, weight });
        }
        counted += window.count as f64;
        estimated += window.unwatched_ns as f64 / pace;
    }
    steps.sort_by_key(|step| step.start);
    steps.iter().find(|step| step.weight > 0.0)?;

    let pid = profile.processes[first.process_id()].pid;
    let is_own = |id: &ThreadId| {
        profile.threads[*id].tid == first.tid
            && profile.process_of(*id).is_some_and(|process| {
                // A process that is renamed gets a new entry. One with other labels is another host's.
                process.pid == pid && process.labels == profile.processes[first.process_id()].labels
            })
    };
    let line = holding_line(&profile.code, first);
    let end = windows.iter().map(|window| window.end_ns).max()?;
    let series = Series {
        method: Method::Breakpoint,
        function: profile.code.names[line.function].clone(),
        place: Some(Place::at_line(&profile.code, line)),
        threads: profile.threads.ids().filter(is_own).collect(),
        span: Interval { start: first.start_ns, end },
        count: (counted + estimated).round() as u64,
        estimated: estimated.round() as u64,
        mean,
        steps,
    };
    Some(CountedLoop {
        series,
        thread: (first.process, first.tid),
        head: first.head,
        outer_heads: windows.iter().flat_map(|window| &window.outer_heads).copied().collect(),
        holds_its_steps: sum(|window| window.samples_outside) <= sum(|window| window.samples) / 2.0,
        exits: first.own_frames().skip(1).collect(),
        line,
    })
}

/// How much of a window's unwatched time has passed `after_ns` from its start. What doesn't fit before its
/// first step lay between the turns in which the loop was watched, and is taken to be spread evenly.
fn unwatched_before(window: &StepWindow, after_ns: u64) -> f64 {
    let first = window.steps.first().map_or(0, |step| step.after_ns);
    let at_start = window.unwatched_ns.min(first);
    let rest = window.end_ns.saturating_sub(window.start_ns).saturating_sub(first).max(1);
    let passed = after_ns.saturating_sub(first).min(rest) as f64 / rest as f64;
    at_start as f64 + (window.unwatched_ns - at_start) as f64 * passed
}

/// The length that the unwatched steps of one window are taken to have had: that of the nearest
/// timed ones. Those before the first breakpoint are compared with as long a time after them.
fn pace_of_unwatched(windows: &[StepWindow], index: usize) -> Option<f64> {
    const LEAST_COMPARED: usize = 3;
    let mut by_distance = windows[index..].iter().chain(windows[..index].iter().rev());
    let nearest = by_distance.find(|window| window.timed_ns != 0)?;
    let unwatched = windows[index].unwatched_ns;
    let start = nearest.steps.first()?.after_ns;
    if index != 0 || unwatched > start {
        return Some(nearest.timed_ns as f64 / nearest.timed.max(1) as f64);
    }
    let as_long =
        nearest.steps.partition_point(|step| step.after_ns < start.saturating_add(unwatched));
    let compared = &nearest.steps[..as_long.max(LEAST_COMPARED).min(nearest.steps.len())];
    let pace =
        compared.iter().map(|step| step.length_ns as f64).sum::<f64>() / compared.len() as f64;
    (pace > 0.0).then_some(pace)
}

/// The innermost function, inlined or not, that holds a loop's head and all its exits, with the
/// first line at which it can end.
fn holding_line(code: &Code, window: &StepWindow) -> Line {
    let frames: Vec<&[Line]> = window.own_frames().map(|frame| &code.lines[frame][..]).collect();
    let at_depth = |lines: &[Line], depth: usize| lines.iter().rev().nth(depth).copied();
    let is_shared = |depth: &usize| {
        let function = at_depth(frames[0], *depth).map(|line| line.function);
        // An iterator's own functions may hold the head and the test alike.
        let is_standard = |function| {
            starts_with_any(code.names[function].trim_start_matches('<'), &["std::", "core::"])
        };
        function.is_some_and(|function| !is_standard(function))
            && frames
                .iter()
                .all(|lines| at_depth(lines, *depth).map(|line| line.function) == function)
    };
    let depth = (1..).take_while(is_shared).last().unwrap_or(0);
    let exits = frames[1..].iter().filter_map(|lines| at_depth(lines, depth));
    let head = frames[0][frames[0].len() - 1 - depth];
    exits.filter(|line| line.number != 0).min_by_key(|line| line.number).unwrap_or(head)
}

/// About the most samples that are searched for a loop's callees.
const SEARCHED_SAMPLES: usize = 10_000;

impl CountedLoop {
    /// The series, named after the loop's callee if it has only one that matters.
    pub fn named_series(&self, profile: &Profile) -> Series {
        let Profile { code, data, .. } = profile;
        let holder = &code.names[self.line.function];
        // The intervals at the ends hold what came before and after the loop too.
        let is_inside = |time: Interval| {
            self.series.span.start <= time.start && time.end <= self.series.span.end
        };
        let is_holder = code.names.map(|name| name == holder);
        let mut calls: Vec<&Line> = Vec::new();
        let mut callees: FxHashMap<Option<&str>, f64> = FxHashMap::default();
        for sample in
            first_event_samples(profile).step_by(data.samples.len() / SEARCHED_SAMPLES + 1)
        {
            if self.series.threads.contains(&sample.thread)
                && is_inside(data.intervals.get(sample.interval))
            {
                calls.clear();
                calls.extend(code.calls(sample.stack));
                if let Some(at) = calls.iter().rposition(|line| is_holder[line.function]) {
                    let callee = at.checked_sub(1).map(|callee| calls[callee].function);
                    let named = callee.filter(|callee| !code.functions[*callee].symbol.is_empty());
                    *callees.entry(named.map(|callee| &*code.names[callee])).or_default() +=
                        sample.weight as f64;
                }
            }
        }
        let whole: f64 = callees.values().sum();
        let sole = callees.into_iter().find(|(_, weight)| *weight >= SOLE_CALLEE_SHARE * whole);
        let function = sole.and_then(|(callee, _)| callee).unwrap_or(holder).to_owned();
        Series { function, ..self.series.clone() }
    }
}

#[cfg(test)]
mod tests {
    use palpatine_profile::Step;

    use super::*;
    use crate::testing::sampled;

    #[test]
    fn steps_that_are_watched_in_turns_keep_their_numbers() {
        const MS: u64 = 1_000_000;
        // Of 1,000 steps of 1 ms, the first 200 are missed, and then 15 of each 20.
        let watched = (200..1000).filter(|step| step % 20 < 5);
        let step = |(index, step)| Step { index, after_ns: step * MS, length_ns: MS };
        let window = StepWindow {
            end_ns: 1000 * MS,
            count: 200,
            unwatched_ns: 800 * MS,
            timed: 200,
            timed_ns: 200 * MS,
            steps: (0..).zip(watched).map(step).collect(),
            ..StepWindow::default()
        };
        let series = of_windows(&sampled(&[("main", 1000)]), vec![&window]).unwrap().series;
        assert_eq!((series.count, series.estimated), (1000, 800));
        for step in series.steps {
            assert!(step.number.abs_diff(step.start / MS + 1) <= 5, "{}", step.number);
        }
    }
}
