//! Tests that take stacks through the readers and writers.

use std::collections::BTreeSet;

use palpatine_profile::{Labels, ProcessId, REGION};
use proptest::prelude::*;

use super::*;

fn load(bytes: &[u8]) -> Result<Profile> {
    read(Cursor::new(bytes), Window::default())
}

fn as_folded(profile: &Profile) -> String {
    let mut out = Vec::new();
    folded::write(&mut out, profile).unwrap();
    String::from_utf8(out).unwrap()
}

const SCRIPT: &str = "# header\nWeb Content 2 7/8 [001] 12.000001: 250 cycles:u: \n\t1a inner (inlined)\n\t1a f(int (*)(int))+0x4 (/a b/lib.so)\n\t2b main+0x10 (/bin/a (deleted))\n\n\
    Web Content 2 7/8 [001] 12.5: 50 cycles:u:  ffffffff81000010 schedule+0x10 ([kernel.kallsyms])\n";

#[test]
fn perf_script_keeps_names_weights_and_times() {
    let profile = load(SCRIPT.as_bytes()).unwrap();
    assert_eq!(
        as_folded(&profile),
        "Web Content 2;main;f(int (*)(int));inner 250\nWeb Content 2;schedule_[k] 50\n"
    );
    assert_eq!(profile.span.end, 499_999_001);
    assert_eq!(profile.processes[ProcessId::FIRST].pid, 7);
    assert_eq!(profile.meta.events[0].name, "cycles:u");
}

#[test]
fn a_region_in_pprof_is_an_attribute_of_the_sample() {
    let mut profile = load(SCRIPT.as_bytes()).unwrap();
    let region = Labels::from([(REGION.into(), "solve".into())]);
    profile.data.samples[0].attributes = Some(profile.attributes.push(region));
    let mut as_pprof = Vec::new();
    pprof::write(&mut as_pprof, &profile, &Marks::default()).unwrap();

    let profile = load(&as_pprof).unwrap();
    assert_eq!(profile.threads.len(), 1);
    let regions: Vec<_> =
        profile.data.samples.iter().map(|sample| profile.label(sample.owner(), REGION)).collect();
    assert_eq!(regions, [None, Some("solve".into())]);
}

#[test]
fn a_label_that_is_zero_survives_pprof() {
    let mut profile = load(b"a;b 5\n").unwrap();
    profile.processes[ProcessId::FIRST].labels.insert("shard_id".into(), "0".into());
    let mut as_pprof = Vec::new();
    pprof::write(&mut as_pprof, &profile, &Marks::default()).unwrap();

    let profile = load(&as_pprof).unwrap();
    let owner = profile.data.samples[0].owner();
    assert_eq!(profile.label(owner, "shard_id").as_deref(), Some("0"));
}

#[test]
fn remarks_among_folded_stacks_are_passed_over_and_counted() {
    let text = "# run 3\n// second\nTotal samples: 10\nmain;parse 3 # see issue 12\n//anon;solve 7\nTotal 10\n";
    let profile = load(text.as_bytes()).unwrap();
    assert_eq!(as_folded(&profile), "//anon;solve 7\nmain;parse 3\n");
    assert_eq!(
        profile.warnings,
        ["passed over 4 lines without a folded stack, first in line 1: `# run 3`"]
    );
    assert_eq!(as_folded(&load(b"a;b 0.25\na;c 0.125\n").unwrap()), "a;b 250\na;c 125\n");
    for (text, doubt) in
        [("made by version 2\na;b 5\n", "line 1 is read as"), ("a;b 5 6\na;c 1 2\n", "two numbers")]
    {
        assert!(load(text.as_bytes()).unwrap().warnings[0].contains(doubt), "{text}");
    }
}

#[test]
fn side_records_of_perf_script_are_no_samples() {
    let sides = "perf-exec 0 0.000000: PERF_RECORD_COMM: perf-exec:7/7\n\
        a 7 1.0: PERF_RECORD_NAMESPACES 7/7 - nr_namespaces: 7\n\t\t[0/net: 4/0xf0000000]\n\
        PERF_RECORD_FINISHED_ROUND\na 7 2.0: PERF_RECORD_LOST lost 12\n";
    let profile =
        load(format!("Warning:\nsome chunks were lost\n{sides}{SCRIPT}").as_bytes()).unwrap();
    assert_eq!(as_folded(&profile), as_folded(&load(SCRIPT.as_bytes()).unwrap()));
    assert_eq!((profile.span.end, profile.accounts.lost_samples()), (499_999_001, 12));
    assert!(profile.warnings[0].contains("4 records") && profile.warnings[1].contains("2 lines"));
}

#[test]
fn pprofs_units_are_converted_and_its_ids_checked() {
    let edited = |edit: &dyn Fn(&mut pprof::schema::Profile)| {
        let mut file = pprof::build(&load(b"a;b 2000\na;c 3").unwrap(), &Marks::default());
        edit(&mut file);
        load(&prost::Message::encode_to_vec(&file))
    };
    for (unit, base, factor) in [
        ("Microseconds", "nanoseconds", 1000),
        ("ms", "nanoseconds", 1_000_000),
        ("kB", "bytes", 1024),
    ] {
        let profile = edited(&|file| {
            file.sample_type.last_mut().unwrap().unit = file.string_table.len() as i64;
            file.string_table.push(unit.into());
        });
        let Profile { meta, data, .. } = profile.unwrap();
        let total: u64 = data.samples.iter().map(|sample| sample.weight).sum();
        assert_eq!((&*meta.events[0].unit, total), (base, 2003 * factor));
    }
    let without_id = edited(&|file| file.function[0].id = 0).unwrap();
    assert!(without_id.warnings[0].contains("a function that isn't in the file"));
    let twice = edited(&|file| file.function[0].id = file.function[1].id).err().unwrap();
    assert!(twice.to_string().contains("two of its functions"));
}

proptest! {
    #![proptest_config(proptest::test_runner::Config::with_cases(100))]
    #[test]
    fn stacks_survive_each_format(stacks in prop::collection::btree_map("[a-c]{1,2}(;[a-c<é]{1,2}(_\\[k\\])?){0,4}", 1u64..1 << 40, 1..12)) {
        let text: String = stacks.iter().map(|(stack, weight)| format!("{stack} {weight}\n")).collect();
        let sorted = |text: String| text.lines().map(str::to_owned).collect::<BTreeSet<_>>();
        let profile = load(text.as_bytes()).unwrap();
        let mut as_pprof = Vec::new();
        let mut as_recording = Vec::new();
        pprof::write(&mut as_pprof, &profile, &Marks::default()).unwrap();
        store::write_whole(&mut as_recording, &profile).unwrap();
        for bytes in [as_pprof, as_recording] {
            prop_assert_eq!(sorted(as_folded(&load(&bytes).unwrap())), sorted(text.clone()));
        }
    }

    #[test]
    fn a_damaged_pprof_is_read_or_refused(at in any::<prop::sample::Index>(), byte in any::<u8>()) {
        let mut bytes = prost::Message::encode_to_vec(&pprof::build(&load(SCRIPT.as_bytes()).unwrap(), &Marks::default()));
        *at.get_mut(&mut bytes) = byte;
        if let Ok(profile) = load(&bytes) {
            prop_assert!(profile.data.samples.iter().all(|sample| profile.code.calls(sample.stack).count() != 0));
        }
    }
}
