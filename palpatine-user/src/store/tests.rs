use std::io::Cursor;

use proptest::prelude::*;

use super::*;
use crate::profile::*;

const ALL: Interval = Interval::ALL;

/// Each entry is a batch with one new stack: its sample count, its weight and a counter's value.
fn write(entries: &[(u64, u64, f64)]) -> Vec<u8> {
    let meta = Meta {
        events: vec![Event::new("cpu-clock")],
        counters: vec![Event::new("cycles")],
        ..Meta::default()
    };
    let mut bytes = Vec::new();
    let mut writer = Writer::new(&mut bytes, &meta).unwrap();
    for (at, (count, weight, value)) in (0u32..).zip(entries.iter().copied()) {
        let mut data = Data::new(1);
        let interval = data.intervals.push(Interval::around(u64::from(at) * 10, 10));
        data.samples.push(Sample {
            interval,
            thread: at,
            stack: 2 * at + 1,
            event: 0,
            count,
            weight,
        });
        let row = data.push_row(interval, at);
        data.columns[0].set(row, Reading { value, enabled: count, running: count - count / 2 });
        let definitions = Definitions {
            frames: vec![Frame { binary: NONE, offset: weight }],
            nodes: vec![Node { parent: NONE, frame: 0 }, Node { parent: 2 * at, frame: at }],
            threads: vec![Thread::default()],
            ..Definitions::default()
        };
        let accounts =
            Accounts { finished: at as usize + 1 == entries.len(), ..Accounts::default() };
        writer.batch(&Batch { definitions, data, accounts }).unwrap();
    }
    bytes
}

fn entries(profile: &Profile) -> Vec<(u64, u64, f64)> {
    let samples = profile.data.samples.iter().enumerate();
    samples
        .map(|(row, sample)| (sample.count, sample.weight, profile.data.columns[0].get(row).value))
        .collect()
}

fn ten() -> Vec<(u64, u64, f64)> {
    (1..=10).map(|n| (n, n * 1000, n as f64)).collect()
}

proptest! {
    #![proptest_config(crate::seeded(200))]
    #[test]
    fn any_values_come_back(written in prop::collection::vec((any::<u64>(), any::<u64>(), prop_oneof![0.0..1e18, Just(7.0)]), 1..9)) {
        let profile = read(Cursor::new(write(&written)), ALL).unwrap();
        prop_assert_eq!((entries(&profile), profile.warnings), (written, vec![]));
    }
}

#[test]
fn a_cut_file_gives_all_that_came_before_the_cut() {
    let bytes = write(&ten());
    let mut kept = 0;
    for length in write(&[]).len()..bytes.len() {
        let profile = read(Cursor::new(&bytes[..length]), ALL).unwrap();
        assert!(entries(&profile).len() >= kept && ten().starts_with(&entries(&profile)));
        kept = entries(&profile).len();
    }
    assert_eq!(kept, 9);
}

#[test]
fn one_damaged_byte_costs_at_most_one_batch() {
    let bytes = write(&ten());
    for at in write(&[]).len()..bytes.len() {
        let mut damaged = bytes.clone();
        damaged[at] ^= 0x55;
        let profile = read(Cursor::new(damaged), ALL).unwrap();
        let found = entries(&profile);
        assert!(found.len() >= 9 && found.iter().all(|entry| ten().contains(entry)), "{at}");
        assert!(profile.warnings[0].contains("damaged"));
    }
}

#[test]
fn chunks_outside_the_wanted_time_are_skipped() {
    let profile = read(Cursor::new(write(&ten())), Interval { start: 35, end: 55 }).unwrap();
    assert_eq!(entries(&profile), ten()[3..6]);
}
