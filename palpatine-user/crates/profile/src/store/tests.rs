use std::io::Cursor;

use proptest::prelude::*;

use super::*;
use crate::*;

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
    for (at, (count, weight, value)) in entries.iter().copied().enumerate() {
        let mut data = Data::new(1);
        let interval = data.intervals.push(Interval::around(at as u64 * 10, 10));
        data.samples.push(Sample {
            interval,
            thread: ThreadId::new(at),
            attributes: None,
            stack: StackId::new(2 * at + 1),
            event: EventId::FIRST,
            count,
            weight,
        });
        let row = data.push_row(interval, ThreadId::new(at));
        data.columns[0].set(row, Reading::new(value, count, count - count / 2));
        let definitions = Definitions {
            frames: vec![Frame { binary: None, offset: weight }],
            nodes: vec![
                Node::Root(EndingId::COMPLETE),
                Node::Call { parent: StackId::new(2 * at), frame: FrameId::new(at) },
            ],
            threads: vec![Thread::default()],
            ..Definitions::default()
        };
        let accounts = Accounts { finished: at + 1 == entries.len(), ..Accounts::default() };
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
    #![proptest_config(proptest::test_runner::Config::with_cases(200))]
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

#[test]
fn attributes_come_back_on_their_samples_and_leave_the_threads_whole() {
    let mut builder = ProfileBuilder::default();
    builder.profile.meta.events.push(Event::new("cpu-clock"));
    let stack = builder.root(COMPLETE);
    let written = [(7, Some("solve"), 1), (7, None, 2), (8, Some("solve"), 3), (7, Some("io"), 4)];
    for (tid, region, count) in written {
        let thread = builder.thread(Process::default(), Thread { tid, ..Thread::default() });
        let attributes =
            builder.attributes(region.map(|r| (REGION.into(), r.into())).into_iter().collect());
        let data = &mut builder.profile.data;
        let interval = data.intervals.push(Interval::around(0, 10));
        let event = EventId::FIRST;
        data.samples.push(Sample { interval, thread, attributes, stack, event, count, weight: 1 });
    }
    let mut bytes = Vec::new();
    write_whole(&mut bytes, &builder.profile).unwrap();

    let profile = read(Cursor::new(bytes), ALL).unwrap();
    assert_eq!((profile.threads.len(), profile.attributes.len()), (2, 2));
    assert_eq!(profile.data.samples.len(), written.len());
    for sample in &profile.data.samples {
        let region = profile.label(sample.owner(), REGION);
        let found = (profile.threads[sample.thread].tid, region.as_deref(), sample.count);
        assert!(written.contains(&found), "{found:?}");
    }
}

#[test]
fn entries_that_were_defined_again_are_joined() {
    let mut profile =
        read(Cursor::new(write(&[(1, 5, 1.0), (2, 7, 2.0), (3, 5, 4.0)])), ALL).unwrap();
    let sizes = |profile: &Profile| {
        [profile.code.frames.len(), profile.code.nodes.len(), profile.threads.len()]
    };
    assert_eq!(sizes(&profile), [3, 6, 3]);
    profile.accounts.work.insert(recent::TABLES_FORGOTTEN.into(), 1);
    let mut bytes = Vec::new();
    write_whole(&mut bytes, &profile).unwrap();

    let joined = read(Cursor::new(bytes), ALL).unwrap();
    assert_eq!(sizes(&joined), [2, 3, 1]);
    assert_eq!(entries(&joined), entries(&profile));
}

#[test]
fn a_part_of_the_time_brings_only_its_own_stacks() {
    let part = read(Cursor::new(write(&ten())), Interval { start: 41, end: 59 }).unwrap();
    assert_eq!(entries(&part), ten()[4..6]);
    assert_eq!([part.code.frames.len(), part.code.nodes.len()], [2, 4]);
    for sample in &part.data.samples {
        let offsets: Vec<_> =
            part.code.stack(sample.stack).map(|frame| part.code.frames[frame].offset).collect();
        assert_eq!(offsets, [sample.weight]);
    }
}
