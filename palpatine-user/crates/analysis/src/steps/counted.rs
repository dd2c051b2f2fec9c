//! The loops that breakpoints counted, from a recording's windows.

use std::collections::{BTreeMap, BTreeSet};

use palpatine_profile::{Code, FrameId, Interval, Line, Pauses, Profile, StepWindow, ThreadId};
use rustc_hash::FxHashMap;

use super::series::{Method, Series, Timed};
use super::unwatched;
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
    let (timed, timed_ns) = (sum(|window| window.timed), sum(|window| window.timed_ns));
    let timed_mean = Some(timed_ns / timed).filter(|mean| *mean > 0.0 && mean.is_finite())?;

    let mut steps = Vec::new();
    let mut counted = 0.0;
    let mut estimated = 0.0;
    for (index, window) in windows.iter().enumerate() {
        let pace = unwatched::pace(&windows, index).unwrap_or(timed_mean);
        let weight = (window.timed as f64 + window.unwatched_ns as f64 / pace)
            / window.steps.len().max(1) as f64;
        let pauses = Pauses::of(window);
        let slowest = window.slowest.iter().filter(|slow| !window.steps.contains(slow));
        for (step, weight) in
            window.steps.iter().map(|step| (step, weight)).chain(slowest.map(|step| (step, 0.0)))
        {
            let missed = pauses.before(step.after_ns) / pace;
            let before = (counted + estimated + missed).round() as u64;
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
        mean: (timed_ns + sum(|window| window.unwatched_ns)) / (timed + estimated),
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

    const STEPS: usize = 3200;

    /// Steps 50 to 199 of every 600 are watched, and every other one of those is kept.
    fn is_watched(step: usize) -> bool {
        (50..200).contains(&(step % 600))
    }

    /// The loop whose steps have these lengths, in windows of so many turns, and its steps' starts.
    fn watched_in_turns(length: impl Fn(usize) -> u64, turns: usize) -> (Series, Vec<u64>) {
        let starts: Vec<u64> = (0..=STEPS).map(|steps| (0..steps).map(&length).sum()).collect();
        let bounds: Vec<usize> = [0]
            .into_iter()
            .chain((50..STEPS).step_by(600 * turns).skip(1))
            .chain([STEPS])
            .collect();
        let window = |bounds: &[usize]| {
            let (start_ns, end_ns) = (starts[bounds[0]], starts[bounds[1]]);
            let step = |(index, step): (u32, usize)| Step {
                index,
                after_ns: starts[step] - start_ns,
                length_ns: length(step),
            };
            let watched = (bounds[0]..bounds[1]).filter(|step| is_watched(*step));
            let mut all: Vec<Step> = (0..).zip(watched).map(step).collect();
            let steps = all.iter().copied().step_by(2).collect();
            let (count, timed_ns) = (all.len() as u64, all.iter().map(|step| step.length_ns).sum());
            all.sort_by_key(|step| step.length_ns);
            StepWindow {
                start_ns,
                end_ns,
                count,
                unwatched_ns: end_ns - start_ns - timed_ns,
                timed: count,
                timed_ns,
                steps,
                slowest: all.split_off(all.len() - 3),
                ..StepWindow::default()
            }
        };
        let windows: Vec<StepWindow> = bounds.windows(2).map(window).collect();
        let mut profile = sampled(&[("main", 1000)]);
        profile.span = Interval { start: 0, end: starts[STEPS] };
        (of_windows(&profile, windows.iter().collect()).unwrap().series, starts)
    }

    #[test]
    fn steps_that_are_watched_in_turns_keep_their_count_and_numbers() {
        for (growth, turns, tolerance) in [(0, 1, 0), (0, 2, 0), (400, 1, 30), (40, 2, 15)] {
            let (series, starts) = watched_in_turns(|step| 600_000 + growth * step as u64, turns);
            assert!(series.count.abs_diff(STEPS as u64) <= tolerance, "{}", series.count);
            assert_eq!(series.count - series.estimated, 6 * 150);
            assert!((series.mean * STEPS as f64 / starts[STEPS] as f64 - 1.0).abs() < 0.02);
            for step in series.steps {
                let number = starts.binary_search(&step.start).unwrap() as u64 + 1;
                assert!(step.number.abs_diff(number) <= tolerance, "{} for {number}", step.number);
            }
        }
    }

    #[test]
    fn the_steps_after_a_slow_one_follow_its_number() {
        let length = |step| if step == 701 { 200_000_000 } else { 1_000_000 };
        let (series, starts) = watched_in_turns(length, 2);
        let number_of = |step: usize| {
            series.steps.iter().find(|found| found.start == starts[step]).unwrap().number
        };
        assert_eq!([702, 798].map(|step| number_of(step) - number_of(701)), [1, 97]);
        assert!(series.steps.is_sorted_by(|a, b| a.number < b.number));
    }
}
