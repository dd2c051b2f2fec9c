//! The loops that breakpoints counted, from a recording's windows.

use std::collections::{BTreeMap, BTreeSet};

use palpatine_profile::{Code, FrameId, Interval, Line, Profile, StepWindow, ThreadId};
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
    let mean = Some(sum(|window| window.timed_ns) / sum(|window| window.timed))
        .filter(|mean| *mean > 0.0 && mean.is_finite())?;

    let mut steps = Vec::new();
    let mut counted = 0.0;
    let mut estimated = 0.0;
    for (index, window) in windows.iter().enumerate() {
        let pace = unwatched::pace(&windows, index).unwrap_or(mean);
        let weight = (window.timed as f64 + window.unwatched_ns as f64 / pace)
            / window.steps.len().max(1) as f64;
        let slowest = window.slowest.iter().filter(|slow| !window.steps.contains(slow));
        for (step, weight) in
            window.steps.iter().map(|step| (step, weight)).chain(slowest.map(|step| (step, 0.0)))
        {
            let missed = unwatched::time_before(window, step) / pace;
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

    /// The windows of steps with these starts, of which the first `watched` of each `turn` are watched.
    fn watched_in_turns(starts: &[u64], watched: usize, turn: usize) -> Vec<StepWindow> {
        let window = |first: usize| {
            let own = &starts[first..starts.len().min(first + turn + 1)];
            let step = |(index, pair): (u32, &[u64])| Step {
                index,
                after_ns: pair[0] - own[0],
                length_ns: pair[1] - pair[0],
            };
            let end_ns = own[own.len() - 1];
            StepWindow {
                start_ns: own[0],
                end_ns,
                count: watched as u64,
                unwatched_ns: end_ns - own[watched],
                timed: watched as u64,
                timed_ns: own[watched] - own[0],
                steps: (0..).zip(own.windows(2)).take(watched).map(step).collect(),
                ..StepWindow::default()
            }
        };
        (0..starts.len() - watched).step_by(turn).map(window).collect()
    }

    #[test]
    fn steps_that_are_watched_in_turns_keep_their_count_and_numbers() {
        for growth in [0, 400] {
            let length = |step: u64| 600_000 + growth * step;
            let starts: Vec<u64> = (0..=3150).map(|steps| (0..steps).map(length).sum()).collect();
            let windows = watched_in_turns(&starts, 150, 600);
            let mut profile = sampled(&[("main", 1000)]);
            profile.span = Interval { start: 0, end: starts[3150] };
            let series = of_windows(&profile, windows.iter().collect()).unwrap().series;
            assert!(series.count.abs_diff(3150) <= 30, "{}", series.count);
            assert_eq!(series.count - series.estimated, 6 * 150);
            for step in series.steps {
                let number = starts.binary_search(&step.start).unwrap() as u64 + 1;
                assert!(step.number.abs_diff(number) <= 30, "{} for {number}", step.number);
            }
        }
    }
}
