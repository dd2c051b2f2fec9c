//! The truth is the workloads' source, and the times and addresses in the kernel's own records.

use std::collections::BTreeMap;

use palpatine_common::in_kernel;
use palpatine_profile::{COMPLETE, Profile};

use super::player::play;
use super::system::{FakeSystem, region};
use super::transcript::{Entry, Event, load};
use crate::events::records::{Change, TaskAt};

const MODES: [&str; 2] = ["bpf", "perf"];
/// Where the workload maps each of its libraries.
const LIBRARY: std::ops::Range<u64> = 0x1000_0000..0x1000_1000;

/// Sample counts by `process;outermost;...;innermost`, without kernel frames. An unfinished stack
/// has its ending after the process.
fn folded(profile: &Profile) -> BTreeMap<String, u64> {
    let code = &profile.code;
    let endings = code.endings();
    let mut stacks = BTreeMap::new();
    for sample in &profile.data.samples {
        let user_calls = code.calls(sample.stack).filter(|line| !code.in_kernel(line.function));
        let mut names: Vec<&str> = user_calls.map(|line| &*code.names[line.function]).collect();
        let ending = &profile.meta.endings[endings[sample.stack].index()];
        if ending != COMPLETE {
            names.push(ending);
        }
        names.push(&profile.process_of(sample.thread).unwrap().name);
        names.reverse();
        *stacks.entry(names.join(";")).or_default() += sample.count;
    }
    stacks
}

fn replayed(entries: Vec<Entry>) -> BTreeMap<String, u64> {
    folded(&play(entries, FakeSystem::default()))
}

/// The samples whose innermost user function is this one.
fn self_samples(stacks: &BTreeMap<String, u64>, function: &str) -> u64 {
    stacks.iter().filter(|(stack, _)| stack.ends_with(function)).map(|(_, count)| count).sum()
}

/// How many samples the kernel delivered that `is_wanted`, given their task and innermost user address.
fn delivered(entries: &[Entry], is_wanted: impl Fn(TaskAt, Option<u64>) -> bool) -> u64 {
    let count = |entry: &Entry| match entry {
        Entry::Event(at, Event::Sample { user, .. }) => {
            u64::from(is_wanted(*at, user.as_ref().map(|user| user.ip)))
        }
        Entry::Event(at, Event::Count { leaf, callers, samples, .. }) => {
            let address =
                [leaf].into_iter().chain(callers).copied().find(|address| !in_kernel(*address));
            if is_wanted(*at, address) { u64::from(*samples) } else { 0 }
        }
        _ => 0,
    };
    entries.iter().map(count).sum()
}

/// The position and the task of the record that maps a fixture.
fn mapping_of(entries: &[Entry], name: &str) -> (usize, TaskAt) {
    let found = entries.iter().enumerate().find_map(|(position, entry)| match entry {
        Entry::Event(at, Event::Change(Change::Mapped(region))) if region.path.ends_with(name) => {
            Some((position, *at))
        }
        _ => None,
    });
    found.unwrap()
}

/// The transcript of a collector that woke up only once, after the workload had ended.
fn in_one_round(mut entries: Vec<Entry>) -> Vec<Entry> {
    let last = entries.pop();
    entries.retain(|entry| !matches!(entry, Entry::EndOfRound(_)));
    entries.extend(last);
    entries
}

#[test]
fn every_sample_gets_the_stack_of_its_own_program() {
    for mode in MODES {
        let entries = load(&format!("family-{mode}"));
        let stacks = replayed(entries.clone());
        assert_eq!(stacks.values().sum::<u64>(), delivered(&entries, |_, _| true), "{mode}");
        // Both programs have their function at the same address.
        for program in ["parent", "child"] {
            let work = format!("{program}_work");
            let samples = stacks[&format!("{program};_start;run;{work}")];
            assert!(samples >= 5 && samples == self_samples(&stacks, &work), "{mode}: {stacks:?}");
        }
    }
}

#[test]
fn without_bpf_a_sample_inside_execve_has_no_user_stack() {
    let profile = play(load("family-perf"), FakeSystem::default());
    let code = &profile.code;
    let endings = code.endings();
    let samples = &profile.data.samples;
    assert!(
        samples.iter().all(|sample| endings[sample.stack].index() == 0),
        "{:?}",
        folded(&profile)
    );
    assert!(
        samples
            .iter()
            .any(|sample| code.calls(sample.stack).all(|line| code.in_kernel(line.function)))
    );
}

#[test]
fn an_exit_that_is_read_before_its_mapping_record_changes_nothing() {
    for mode in MODES {
        let entries = load(&format!("family-{mode}"));
        let mut backwards = in_one_round(entries.clone());
        let round_end = backwards.len() - 1;
        backwards[..round_end].reverse();
        let exit = backwards
            .iter()
            .position(|entry| matches!(entry, Entry::Event(_, Event::Change(Change::Exited))));
        assert!(exit.unwrap() < mapping_of(&backwards, "child").0);
        assert_eq!(replayed(backwards), replayed(entries), "{mode}");
    }
}

#[test]
fn a_reused_pid_is_another_process() {
    for mode in MODES {
        let first = load(&format!("family-{mode}"));
        let mut second = load(&format!("plugins-{mode}"));
        let mut expected = replayed(in_one_round(first.clone()));
        for (stack, count) in replayed(in_one_round(second.clone())) {
            *expected.entry(stack).or_default() += count;
        }

        // The second run takes the pid of the first one's child, half a second after that began.
        let (_, child) = mapping_of(&first, "child");
        let (_, start) = mapping_of(&second, "parent");
        let shift = (child.time + 500_000_000).wrapping_sub(start.time);
        for entry in &mut second {
            match entry {
                Entry::Event(at, event) => {
                    *at = TaskAt { time: at.time.wrapping_add(shift), ..child };
                    // Within one session, no two copies of a CPU have the same number.
                    if let Event::Count { copy: number @ 1.., .. } | Event::Copy { number, .. } =
                        event
                    {
                        *number += 1000;
                    }
                }
                Entry::EndOfRound(time) => *time = time.wrapping_add(shift),
                Entry::Lost(_) => {}
            }
        }
        assert_eq!(replayed(in_one_round([first, second].concat())), expected, "{mode}");
    }
}

#[test]
fn a_library_that_is_replaced_between_drains_keeps_its_own_samples() {
    for mode in MODES {
        let entries = load(&format!("plugins-{mode}"));
        let (_, replaced) = mapping_of(&entries, "second.so");
        let in_library =
            |address: Option<u64>| address.is_some_and(|address| LIBRARY.contains(&address));
        let before =
            delivered(&entries, |at, address| at.time < replaced.time && in_library(address));
        let after =
            delivered(&entries, |at, address| at.time >= replaced.time && in_library(address));
        assert!(before >= 5 && after >= 5);
        for entries in [entries.clone(), in_one_round(entries)] {
            let stacks = replayed(entries);
            let found =
                ["first_work", "second_work"].map(|function| self_samples(&stacks, function));
            assert_eq!(found, [before, after], "{mode}: {stacks:?}");
        }
    }
}

#[test]
fn a_lost_mapping_record_is_counted_and_made_up_for_from_proc() {
    for mode in MODES {
        let mut entries = load(&format!("plugins-{mode}"));
        let whole = replayed(entries.clone());
        let (position, at) = mapping_of(&entries, "first.so");
        // The collector hears of the loss at once, while the library is still mapped.
        entries.splice(position..=position, [Entry::Lost(1), Entry::EndOfRound(at.time)]);

        let system = FakeSystem::default();
        system.set_process(at.pid, "parent", vec![region("first.so", LIBRARY)]);
        let profile = play(entries.clone(), system);
        assert_eq!(profile.accounts.missed["records of processes and mappings"], 1);
        assert_eq!(
            self_samples(&folded(&profile), "first_work"),
            self_samples(&whole, "first_work"),
            "{mode}"
        );

        // If `/proc` has nothing either, the samples stay, and none of them gets a wrong name.
        let stacks = replayed(entries);
        assert_eq!(stacks.values().sum::<u64>(), whole.values().sum::<u64>());
        assert_eq!(self_samples(&stacks, "first_work"), 0);
        assert!(
            self_samples(&stacks, "second_work") <= self_samples(&whole, "second_work"),
            "{mode}: {stacks:?}"
        );
    }
}
