use std::collections::BTreeMap;

use proptest::prelude::*;

use super::*;
use crate::*;

const START: u64 = 1_800_000_000;
const LIMITS: Limits = Limits { age: u64::MAX / 2, bytes: u64::MAX, thin_after: 3600 * SECOND };

/// Each entry is a second of the window, a process, a function and a weight.
fn window(start: u64, entries: &[(u64, u32, u8, u64)]) -> Profile {
    let mut tables = ProfileBuilder::default();
    tables.profile.data = Data::new(1);
    for &(second, pid, function, weight) in entries {
        let process = Process { pid, name: format!("p{}", pid % 2), ..Process::default() };
        let thread = tables.thread(process, Thread { tid: pid, ..Thread::default() });
        let function = tables.function(Function {
            symbol: format!("f{function}"),
            binary: None,
            offset: 0,
            size: 0,
        });
        let frame = tables.frame(
            Frame { binary: None, offset: 0 },
            vec![Line { function, source: None, number: 0 }],
        );
        let root = tables.root(COMPLETE);
        let (stack, data) = (tables.node(root, frame), &mut tables.profile.data);
        let interval = data.intervals.push(Interval::around(second * SECOND, SECOND));
        data.samples.push(Sample {
            interval,
            thread,
            attributes: None,
            stack,
            event: EventId::FIRST,
            count: 1,
            weight,
        });
        let row = data.push_row(interval, thread);
        data.columns[0].set(row, Reading::exact(weight as f64));
    }
    let mut profile = tables.profile;
    (profile.meta.events, profile.meta.counters) =
        (vec![Event::new("cpu-clock")], vec![Event::new("task-clock")]);
    (profile.meta.start_unix_ns, profile.meta.interval_ns, profile.span.end) =
        (start * SECOND, SECOND, 10 * SECOND);
    profile.accounts.lost.insert("full".into(), 1);
    profile.data.normalize();
    profile.code.complete();
    profile
}

/// Weights by process and function, and counts by process.
fn add_totals(totals: &mut BTreeMap<String, u64>, profile: &Profile) {
    let Profile { data, code, .. } = profile;
    let process = |owner: Owner| profile.label(owner, "process").unwrap();
    for sample in &data.samples {
        let function = &code.names[code.calls(sample.stack).next().unwrap().function];
        *totals.entry(format!("{} {function}", process(sample.owner()))).or_default() +=
            sample.weight;
    }
    for row in 0..data.row_count() {
        *totals.entry(process(data.row(row).owner).into()).or_default() +=
            data.columns[0].get(row).value as u64;
    }
    *totals.entry("lost".into()).or_default() += profile.accounts.lost_samples();
}

fn stored(folder: &Path) -> BTreeMap<String, u64> {
    let mut totals = BTreeMap::new();
    add_totals(&mut totals, &read(folder, |whole| whole).unwrap());
    totals
}

proptest! {
    #![proptest_config(proptest::test_runner::Config::with_cases(12))]
    #[test]
    fn thinning_keeps_every_total(
        // The clock may also go back.
        windows in prop::collection::vec((-700i64..1500, prop::collection::vec((0..10u64, 1..6u32, 0..4u8, 1..1u64 << 40), 1..9)), 1..12),
    ) {
        let folder = tempfile::tempdir().unwrap();
        let (keeper, mut written, mut start) = (Keeper::open(folder.path(), LIMITS).unwrap(), BTreeMap::new(), START);
        for (step, entries) in &windows {
            start = start.saturating_add_signed(*step);
            add_totals(&mut written, &window(start, entries));
            keeper.add(&window(start, entries)).unwrap();
        }
        for (level, age) in [(0, 0), (1, 30_000), (2, 200_000)] {
            while age != 0 && !keeper.thin(START + age, u64::MAX).unwrap().is_empty() {}
            prop_assert!(keeper.entries().iter().all(|entry| entry.level == level));
            prop_assert_eq!(&stored(folder.path()), &written);
        }
    }
}

#[test]
fn a_crash_while_thinning_counts_nothing_twice() {
    let folder = tempfile::tempdir().unwrap();
    let keeper = Keeper::open(folder.path(), LIMITS).unwrap();
    (0..3).for_each(|turn| keeper.add(&window(START + 10 * turn, &[(0, 1, 1, 5)])).unwrap());
    let (before, first) = (stored(folder.path()), folder.path().join(keeper.entries()[0].name()));
    let bytes = fs::read(&first).unwrap();
    assert!(
        keeper.thin(START + 30_000, START + 10).unwrap().is_empty(),
        "a sink lacks the last one"
    );
    assert_eq!(keeper.thin(START + 30_000, u64::MAX).unwrap().len(), 3);
    fs::write(&first, bytes).unwrap();
    assert_eq!(stored(folder.path()), before);
    let id = keeper.id;
    drop(keeper);
    assert!(Keeper::open(folder.path(), LIMITS).unwrap().id == id && !first.exists());
}

#[test]
fn the_oldest_go_first() {
    let folder = tempfile::tempdir().unwrap();
    let mut bytes = Vec::new();
    crate::store::write_whole(&mut bytes, &window(START, &[(0, 1, 1, 5)])).unwrap();
    let limits = Limits { age: 100 * SECOND, bytes: bytes.len() as u64 * 7 / 2, ..LIMITS };
    let keeper = Keeper::open(folder.path(), limits).unwrap();
    (0..5).for_each(|turn| keeper.add(&window(START + 10 * turn, &[(0, 1, 1, 5)])).unwrap());
    let expired = |now| {
        keeper.expire(START + now).iter().map(|entry| entry.start - START).collect::<Vec<_>>()
    };
    assert_eq!([expired(50), expired(135), expired(9999)], [vec![0, 10], vec![20], vec![30]]);
    assert_eq!(stored(folder.path())["lost"], 1);
}

#[test]
fn thinned_data_keeps_its_time() {
    let folder = tempfile::tempdir().unwrap();
    let keeper = Keeper::open(folder.path(), LIMITS).unwrap();
    [370, 500].iter().for_each(|at| keeper.add(&window(START + at, &[(0, 1, 1, 5)])).unwrap());
    while !keeper.thin(START + 200_000, u64::MAX).unwrap().is_empty() {}
    let Profile { meta, span, .. } = read(folder.path(), |whole| whole).unwrap();
    assert_eq!([meta.start_unix_ns, span.length()], [(START + 370) * SECOND, 140 * SECOND]);
}

#[test]
fn every_frame_of_a_cut_window_has_a_function() {
    let folder = tempfile::tempdir().unwrap();
    let keeper = Keeper::open(folder.path(), LIMITS).unwrap();
    keeper.add(&window(START, &[(0, 1, 1, 5)])).unwrap();
    let entry = keeper.entries()[0];
    let file = File::options().write(true).open(folder.path().join(entry.name())).unwrap();
    for length in (0..entry.bytes).rev() {
        file.set_len(length).unwrap();
        if let Ok(Some(Profile { code, .. })) = keeper.load(&entry) {
            let named = code.lines.iter().filter(|lines| !lines.is_empty());
            assert_eq!(named.count(), code.frames.len());
        }
    }
}
