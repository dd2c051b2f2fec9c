use std::collections::BTreeMap;
use std::fs::{self, File};
use std::path::Path;

use proptest::prelude::*;

use super::{Limits, Store, read};
use crate::units::SECOND;
use crate::*;

const START: u64 = 1_800_000_000;
const LIMITS: Limits = Limits { age: u64::MAX / 2, bytes: u64::MAX, thin_after: 3600 * SECOND };

/// One sample, and a counter reading of the same weight.
#[derive(Clone, Copy, Debug)]
struct Work {
    /// From the window's start.
    second: u64,
    pid: u32,
    function: u8,
    weight: u64,
}

fn any_work() -> impl Strategy<Value = Work> {
    (0..10u64, 1..6u32, 0..4u8, 1..1u64 << 40).prop_map(|(second, pid, function, weight)| Work {
        second,
        pid,
        function,
        weight,
    })
}

/// A window of ten seconds, in which one sample was lost.
fn window(start_s: u64, work: &[Work]) -> Profile {
    let mut builder = ProfileBuilder::default();
    builder.profile.data = Data::new(1);
    for &Work { second, pid, function, weight } in work {
        let process = Process { pid, name: format!("p{}", pid % 2), ..Process::default() };
        let thread = builder.thread(process, Thread { tid: pid, ..Thread::default() });
        let function = Function { symbol: format!("f{function}"), ..Function::default() };
        let line = Line { function: builder.function(function), source: None, number: 0 };
        let frame = builder.frame(Frame { binary: None, offset: 0 }, vec![line]);
        let root = builder.root(COMPLETE);
        let stack = builder.node(root, frame);

        let data = &mut builder.profile.data;
        let interval = data.intervals.push(Interval::around(second * SECOND, SECOND));
        let event = EventId::FIRST;
        data.samples.push(Sample {
            interval,
            thread,
            attributes: None,
            stack,
            event,
            count: 1,
            weight,
        });
        let row = data.push_row(interval, thread);
        data.columns[0].set(row, Reading::exact(weight as f64));
    }
    let mut profile = builder.profile;
    profile.meta.events = vec![Event::new("cpu-clock")];
    profile.meta.counters = vec![Event::new("task-clock")];
    profile.meta.start_unix_ns = start_s * SECOND;
    profile.meta.interval_ns = SECOND;
    profile.span.end = 10 * SECOND;
    profile.accounts.lost.insert("full".into(), 1);
    profile.data.normalize();
    profile.code.complete();
    profile
}

fn small_window(start_s: u64) -> Profile {
    window(start_s, &[Work { second: 0, pid: 1, function: 1, weight: 5 }])
}

/// A store with a small window at each of these seconds after [`START`].
fn store_with(folder: &Path, limits: Limits, offsets: &[u64]) -> Store {
    let store = Store::open(folder, limits).unwrap();
    for offset in offsets {
        store.add(&small_window(START + offset)).unwrap();
    }
    store
}

/// Adds weights by process and function, counts by process, and the lost samples.
fn add_totals(totals: &mut BTreeMap<String, u64>, profile: &Profile) {
    let Profile { data, code, .. } = profile;
    let process = |owner: Owner| profile.label(owner, "process").unwrap();
    for sample in &data.samples {
        let function = &code.names[code.calls(sample.stack).next().unwrap().function];
        let key = format!("{} {function}", process(sample.owner()));
        *totals.entry(key).or_default() += sample.weight;
    }
    for (index, row) in data.rows().enumerate() {
        let count = data.columns[0].get(index).value as u64;
        *totals.entry(process(row.owner).into()).or_default() += count;
    }
    *totals.entry("lost".into()).or_default() += profile.accounts.lost_samples();
}

fn stored_totals(folder: &Path) -> BTreeMap<String, u64> {
    let mut totals = BTreeMap::new();
    add_totals(&mut totals, &read(folder, |whole| whole).unwrap());
    totals
}

proptest! {
    #![proptest_config(proptest::test_runner::Config::with_cases(12))]
    #[test]
    fn thinning_keeps_every_total(
        // The clock may also go back between two windows.
        windows in prop::collection::vec((-700i64..1500, prop::collection::vec(any_work(), 1..9)), 1..12),
    ) {
        let folder = tempfile::tempdir().unwrap();
        let store = Store::open(folder.path(), LIMITS).unwrap();
        let mut written = BTreeMap::new();
        let mut start_s = START;
        for (step, work) in &windows {
            start_s = start_s.saturating_add_signed(*step);
            let window = window(start_s, work);
            add_totals(&mut written, &window);
            store.add(&window).unwrap();
        }
        for (level, age) in [(0, 0), (1, 30_000), (2, 200_000)] {
            while age != 0 && !store.thin(START + age, u64::MAX).unwrap().is_empty() {}
            prop_assert!(store.entries().iter().all(|entry| entry.level == level));
            prop_assert_eq!(&stored_totals(folder.path()), &written);
        }
    }
}

#[test]
fn a_crash_while_thinning_counts_nothing_twice() {
    let folder = tempfile::tempdir().unwrap();
    let store = store_with(folder.path(), LIMITS, &[0, 10, 20]);
    let before = stored_totals(folder.path());
    let first = store.entries()[0].path(folder.path());
    let bytes = fs::read(&first).unwrap();
    assert!(
        store.thin(START + 30_000, START + 10).unwrap().is_empty(),
        "a sink lacks the last one"
    );
    assert_eq!(store.thin(START + 30_000, u64::MAX).unwrap().len(), 3);

    fs::write(&first, bytes).unwrap();
    assert_eq!(stored_totals(folder.path()), before);
    let id = store.id();
    drop(store);
    assert_eq!(Store::open(folder.path(), LIMITS).unwrap().id(), id);
    assert!(!first.exists());
}

#[test]
fn the_oldest_go_first() {
    let folder = tempfile::tempdir().unwrap();
    let mut bytes = Vec::new();
    store::write_whole(&mut bytes, &small_window(START)).unwrap();
    let limits = Limits { age: 100 * SECOND, bytes: bytes.len() as u64 * 7 / 2, ..LIMITS };
    let store = store_with(folder.path(), limits, &[0, 10, 20, 30, 40]);
    let expired = |now| -> Vec<u64> {
        store.expire(START + now).iter().map(|entry| entry.start_s - START).collect()
    };
    assert_eq!(expired(50), [0, 10]);
    assert_eq!(expired(135), [20]);
    assert_eq!(expired(9999), [30]);
    assert_eq!(stored_totals(folder.path())["lost"], 1);
}

#[test]
fn thinned_data_keeps_its_time() {
    let folder = tempfile::tempdir().unwrap();
    let store = store_with(folder.path(), LIMITS, &[370, 500]);
    while !store.thin(START + 200_000, u64::MAX).unwrap().is_empty() {}
    let Profile { meta, span, .. } = read(folder.path(), |whole| whole).unwrap();
    assert_eq!(meta.start_unix_ns, (START + 370) * SECOND);
    assert_eq!(span.length(), 140 * SECOND);
}

#[test]
fn every_frame_of_a_cut_window_has_a_function() {
    let folder = tempfile::tempdir().unwrap();
    let store = store_with(folder.path(), LIMITS, &[0]);
    let entry = store.entries()[0];
    let file = File::options().write(true).open(entry.path(folder.path())).unwrap();
    for length in (0..entry.bytes).rev() {
        file.set_len(length).unwrap();
        if let Ok(Some(Profile { code, .. })) = store.load(&entry) {
            let named = code.lines.iter().filter(|lines| !lines.is_empty());
            assert_eq!(named.count(), code.frames.len());
        }
    }
}

#[test]
fn a_job_that_fails_waits_and_holds_up_no_other() {
    let folder = tempfile::tempdir().unwrap();
    let store = store_with(folder.path(), LIMITS, &[0, 10, 600]);
    let before = stored_totals(folder.path());
    // A link to itself can't be opened, for a reason that may pass.
    let first = store.entries()[0].path(folder.path());
    let aside = folder.path().join("aside");
    fs::rename(&first, &aside).unwrap();
    std::os::unix::fs::symlink(&first, &first).unwrap();
    let now = START + 30_000;
    assert!(store.thin(now, u64::MAX).is_err());
    fs::rename(&aside, &first).unwrap();

    // The next agent knows of the failure, as it would of a crash.
    drop(store);
    let store = Store::open(folder.path(), LIMITS).unwrap();
    let thinned_at = |time: u64| store.thin(time, u64::MAX).unwrap().len();
    assert_eq!([now, now + 599, now + 600].map(thinned_at), [1, 0, 2]);
    assert_eq!(stored_totals(folder.path()), before);
    assert!(!folder.path().join(super::attempts::FILE).exists());
}
