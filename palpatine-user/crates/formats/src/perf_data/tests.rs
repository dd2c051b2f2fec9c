//! Layouts that the installed perf doesn't write, built by the rules of `perf_event_open(2)`.

use std::io::Cursor;

use palpatine_profile::{Profile, Window};

const SAMPLE_IP_TID_TIME: u64 = 0b111;
const SAMPLE_READ: u64 = 1 << 4;
const SAMPLE_CALLCHAIN: u64 = 1 << 5;
const SAMPLE_ID: u64 = 1 << 6;
const SAMPLE_ID_ALL: u64 = 1 << 18;
const USER: u64 = -512_i64 as u64;
const THREAD: u64 = 7 << 32 | 7;

fn record(kind: u64, words: &[u64]) -> Vec<u64> {
    [&[kind | (8 + 8 * words.len() as u64) << 48], words].concat()
}

/// A software event with one id.
fn attribute(config: u64, sample_type: u64, read_format: u64, id: u64) -> Vec<u64> {
    record(64, &[1 | 64 << 32, config, 1000, sample_type, read_format, SAMPLE_ID_ALL, 0, 0, id])
}

fn load(records: &[Vec<u64>]) -> Profile {
    let header = [u64::from_le_bytes(*b"PERFILE2"), 16];
    let bytes: Vec<u8> =
        header.into_iter().chain(records.concat()).flat_map(u64::to_le_bytes).collect();
    crate::read(Cursor::new(bytes), Window::default()).unwrap()
}

/// Each event's name and weight, with the depth of its stacks.
fn weights(profile: &Profile) -> Vec<(&str, u64, usize)> {
    let samples = profile.data.samples.iter();
    let name = |index: usize| profile.meta.events[index].name.as_str();
    samples
        .map(|s| (name(s.event.index()), s.weight, profile.code.calls(s.stack).count()))
        .collect()
}

#[test]
fn counts_become_weights_in_every_read_format() {
    for format in 0..32 {
        let [enabled, running, id, group, lost] = [1, 2, 4, 8, 16].map(|bit| format & bit != 0);
        let present = |fields: &[(bool, u64)]| -> Vec<u64> {
            fields.iter().filter(|field| field.0).map(|field| field.1).collect()
        };
        let times = present(&[(enabled, 99), (running, 98)]);
        let tail = |number| present(&[(id, number), (lost, 0)]);
        let sample = |time, clock, faults| {
            let counts = if group {
                [vec![2], times.clone(), vec![clock], tail(50), vec![faults], tail(51)].concat()
            } else {
                [vec![clock], times.clone(), tail(50)].concat()
            };
            record(9, &[&[0x10, THREAD, time, 50], &counts[..], &[3, USER, 0x10, 0x20]].concat())
        };
        let fields = SAMPLE_IP_TID_TIME | SAMPLE_ID | SAMPLE_READ | SAMPLE_CALLCHAIN;
        let profile = load(&[
            attribute(0, fields, format, 50),
            attribute(2, fields, format, 51),
            sample(1, 1000, 5),
            sample(2, 2500, 5),
            sample(3, 3000, 12),
        ]);
        let all = [("cpu-clock", 3000, 2), ("page-faults", 12, 2)];
        assert_eq!(weights(&profile), all[..if group { 2 } else { 1 }], "format {format}");
        assert!(profile.warnings.is_empty());
    }
}

#[test]
fn a_deferred_call_chain_completes_its_samples() {
    let [kernel, deferred] = [-128_i64 as u64, -640_i64 as u64];
    let sample = |time, cookie| record(9, &[0x10, THREAD, time, 4, kernel, 0x10, deferred, cookie]);
    let profile = load(&[
        attribute(0, SAMPLE_IP_TID_TIME | SAMPLE_CALLCHAIN, 0, 50),
        sample(1, 77),
        sample(2, 77),
        record(22, &[77, 3, 0x20, 0x30, 0x40, THREAD, 3]),
        sample(4, 78),
    ]);
    assert_eq!(weights(&profile), [("cpu-clock", 2000, 4), ("cpu-clock", 1000, 1)]);
}
