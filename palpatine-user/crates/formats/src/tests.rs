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
