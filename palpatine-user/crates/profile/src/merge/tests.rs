//! Merging and splitting keep totals and ratios, whatever the order is.

use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};

use super::*;
use crate::{Data, Event, Overlaps, Owner, Reading, Window, find_event};

/// A trace's cycles in each row, which are missing where the flag is false.
type Rows = Vec<(u32, [bool; 2])>;

/// A trace with an IPC of 2 wherever it has both counters.
fn trace(names: &[&str], rows: &Rows, row_ms: u64) -> Profile {
    let mut data = Data::new(names.len());
    let length = row_ms * 1_000_000;
    for (index, (cycles, is_present)) in (0..).zip(rows) {
        let interval =
            data.intervals.push(Interval { start: index * length, end: (index + 1) * length });
        let row = data.push_row(interval, Owner::WHOLE_TARGET);
        for (counter, column) in data.columns.iter_mut().enumerate() {
            let count = Reading::exact(f64::from(*cycles) * (counter + 1) as f64);
            column
                .set(row, if is_present[counter] || index == 0 { count } else { Reading::UNKNOWN });
        }
    }
    let counters = names.iter().map(|name| Event::new(name)).collect();
    let meta = Meta { counters, interval_ns: length, ..Meta::default() };
    let span = Interval { start: 0, end: rows.len() as u64 * length };
    Profile { meta, data, span, ..Profile::default() }
}

fn merged<'a>(parts: impl Iterator<Item = &'a Profile>, most_entries: usize) -> Profile {
    let mut merge = Merge { most_entries, ..Merge::default() };
    for part in parts {
        let mut part = part.clone();
        part.meta.labels.insert("source".into(), format!("{:?}", part.data));
        part.give_rows_a_thread();
        merge.add(&part);
    }
    merge.finish()
}

fn total(profile: &Profile, name: &str) -> f64 {
    let column = &profile.data.columns[find_event(&profile.meta.counters, name).unwrap()];
    column.total(0..profile.data.row_count()).value().unwrap()
}

fn ipc(profile: &Profile) -> f64 {
    let [cycles, instructions] =
        ["cycles", "instructions"].map(|name| find_event(&profile.meta.counters, name).unwrap());
    let rows = 0..profile.data.row_count();
    let overlap = Overlaps::of_rows(&profile.data, rows.clone()).of([cycles, instructions]);
    let totals = overlap.map_or(profile.data.totals(rows), |overlap| overlap.totals);
    totals[instructions].value().unwrap() / totals[cycles].value().unwrap()
}

#[test]
fn rows_without_a_reading_leave_the_coverage_of_a_counter_that_takes_turns() {
    let blank = trace(&["cycles"], &vec![(0, [true; 2]); 3], 100);
    let mut halved = blank.clone();
    halved.data.columns[0].set(1, Reading::scaled(7, 100_000_000, 50_000_000));
    for parts in [[&blank, &halved], [&halved, &blank]] {
        let whole = merged(parts.into_iter(), MOST_ENTRIES);
        let total = whole.data.columns[0].total(0..whole.data.row_count());
        assert_eq!((total.value(), total.coverage()), (Some(14.0), 0.5));
    }
}

fn is_near(a: f64, b: f64) -> bool {
    (a - b).abs() <= 1e-6 * b.abs()
}

/// The arguments of [`trace`].
type Shape = (&'static [&'static str], Rows, u64);

fn traces(shapes: &[Shape]) -> Vec<Profile> {
    shapes.iter().map(|(names, rows, ms)| trace(names, rows, *ms)).collect()
}

fn shapes() -> impl Strategy<Value = Vec<Shape>> {
    let names = prop::sample::select(vec![
        &["cycles", "instructions"][..],
        &["cpu-cycles", "inst_retired.any"],
        &["CPU_CLK_UNHALTED.THREAD"],
    ]);
    let rows = prop::collection::vec((1..1_000_000u32, any::<[bool; 2]>()), 1..20);
    let one = (names, rows, prop::sample::select(vec![10, 100, 1000]));
    prop::collection::vec(one, 1..5)
}

proptest! {
    #![proptest_config(Config { cases: 200, rng_seed: RngSeed::Fixed(16), ..Config::default() })]
    #[test]
    fn merging_keeps_totals_and_ratios_in_any_order(shapes in shapes()) {
        let mut parts = traces(&shapes);
        parts.push(trace(&["cycles", "instructions"], &vec![(5, [true; 2])], 10));
        let cycles: f64 = parts.iter().map(|part| total(part, "cycles")).sum();
        let forwards = merged(parts.iter(), MOST_ENTRIES);
        let backwards = merged(parts.iter().rev(), MOST_ENTRIES);
        let (left, right) = parts.split_at(1);
        let halves = [left, right].map(|half| merged(half.iter(), MOST_ENTRIES));
        let nested = merged(halves.iter(), MOST_ENTRIES);
        for whole in [&forwards, &backwards, &nested] {
            prop_assert_eq!(whole.meta.counters.len(), 2);
            prop_assert!(is_near(total(whole, "cycles"), cycles));
            prop_assert!(is_near(ipc(whole), 2.0));
        }
        prop_assert!(is_near(total(&forwards, "instructions"), total(&backwards, "instructions")));
        prop_assert!(is_near(total(&merged(parts.iter(), 4), "cycles"), cycles));
    }

    #[test]
    fn the_parts_of_a_merge_add_up_to_it(shapes in shapes(), cut in 0.01..0.99) {
        let whole = merged(traces(&shapes).iter(), MOST_ENTRIES);
        let cut = Some((whole.span.end as f64 * cut) as u64);
        let mut sum = 0.0;
        for window in [Window { from: None, to: cut }, Window { from: cut, to: None }] {
            let mut part = whole.clone();
            part.keep_window(window).unwrap();
            sum += total(&part, "cycles");
        }
        prop_assert!(is_near(sum, total(&whole, "cycles")));
    }
}

#[test]
fn modes_and_kinds_of_core_stay_apart() {
    let mut known = Vec::new();
    let mut positions = |names: &[&str]| {
        positions_in(&mut known, &names.iter().map(|name| Event::new(name)).collect::<Vec<_>>())
    };
    assert_eq!(positions(&["cycles", "cycles:u", "cpu_atom/cycles/", "task-clock"]), [0, 1, 2, 3]);
    assert_eq!(
        positions(&["cpu-cycles:u", "cpu_core/cycles/", "cpu/cpu-cycles/", "cpu-clock"]),
        [1, 4, 0, 3]
    );
    assert_eq!(positions(&["cpu-cycles", "cycles"]), [5, 0]);
}

/// A profile of these stacks, from the root in. Each number is a frame of a function of its own,
/// into which one of four others is inlined.
fn of_stacks(stacks: &[(Vec<u8>, u64)]) -> Profile {
    use crate::{COMPLETE, Frame, Function, Line, Process, Thread};
    let mut builder = ProfileBuilder::default();
    let thread = builder.thread(Process::default(), Thread::default());
    let interval = builder.profile.data.intervals.push(Interval { start: 0, end: SECOND });
    for (frames, count) in stacks {
        let mut stack = builder.root(COMPLETE);
        for number in frames {
            let lines =
                [format!("inlined{}", number % 4), format!("f{number}")].map(|symbol| Line {
                    function: builder.function(Function { symbol, ..Function::default() }),
                    source: None,
                    number: 1,
                });
            let frame =
                builder.frame(Frame { binary: None, offset: (*number).into() }, lines.into());
            stack = builder.node(stack, frame);
        }
        let event = EventId::FIRST;
        let sample = Sample {
            interval,
            thread,
            attributes: None,
            stack,
            event,
            count: *count,
            weight: 7 * count,
        };
        builder.profile.data.samples.push(sample);
    }
    let mut profile = builder.profile;
    profile.meta.events = vec![Event::new("cycles")];
    profile.span.end = SECOND;
    profile.code.complete();
    profile
}

/// The weight of each stack, by its names from the root in.
fn by_names(profile: &Profile) -> BTreeMap<Vec<&str>, u64> {
    let code = &profile.code;
    let mut weights = BTreeMap::new();
    for sample in &profile.data.samples {
        let mut names: Vec<&str> =
            code.calls(sample.stack).map(|line| &*code.names[line.function]).collect();
        names.reverse();
        *weights.entry(names).or_default() += sample.weight;
    }
    weights
}

proptest! {
    #![proptest_config(Config { cases: 48, rng_seed: RngSeed::Fixed(17), ..Config::default() })]
    #[test]
    fn folding_keeps_totals_and_marks_every_gap(
        parts in prop::collection::vec(
            prop::collection::vec((prop::collection::vec(0..9u8, 1..7), 1..4u64), 1..80), 1..6),
        budget in 2000..40_000usize,
    ) {
        let mut merge = Merge::default().with_budget(budget);
        for part in &parts {
            merge.add(&of_stacks(part));
        }
        let folded = merge.finish();
        let whole = of_stacks(&parts.concat());
        let [before, after] = [&whole, &folded].map(by_names);
        prop_assert!(folding::bytes_of(&folded.code) <= budget);
        prop_assert_eq!(after.values().sum::<u64>(), before.values().sum::<u64>());
        for (names, weight) in &after {
            // What it says is true of at least so much of the original.
            let parts: Vec<_> = names.split(|name| *name == crate::RARE_STACKS).collect();
            let fits = |original: &[&str]| match parts[..] {
                [all] => original == all,
                [callers, leaf] => original.starts_with(callers) && original.ends_with(leaf),
                _ => false,
            };
            let possible: u64 = before.iter().filter(|(original, _)| fits(original)).map(|(_, weight)| weight).sum();
            prop_assert!(*weight <= possible, "{names:?}");
        }
    }
}
