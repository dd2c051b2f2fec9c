//! Makes the transcripts, from real sessions.

use palpatine_common::in_kernel;
use rustc_hash::FxHashSet;

use super::system::fixture;
use super::transcript::{self, Entry, Event, Recorder};
use crate::{Session, Settings, Supervisor, Target, Unwind};

#[test]
#[ignore = "it needs root and rewrites the fixtures; replays/record.sh runs it"]
fn record_fixtures() {
    for (mode, unwind) in [("bpf", Unwind::Kernel), ("perf", Unwind::User)] {
        transcript::save(
            &format!("plugins-{mode}"),
            &record(&["parent", "first.so", "second.so"], unwind),
        );
        // Without BPF, the fixture is to have a sample with the registers from before an `exec`.
        let is_good =
            |entries: &Vec<Entry>| unwind == Unwind::Kernel || entries.iter().any(is_inside_exec);
        let family = (0..100).map(|_| record(&["parent", "child"], unwind)).find(is_good);
        transcript::save(&format!("family-{mode}"), &family.expect("no sample fell into execve"));
    }
}

fn is_inside_exec(entry: &Entry) -> bool {
    matches!(entry, Entry::Event(_, Event::Sample { ip, user: Some(user), .. })
        if in_kernel(*ip) && user.words.is_empty())
}

fn record(command: &[&str], unwind: Unwind) -> Vec<Entry> {
    let target = Target::Command(command.iter().map(|name| fixture(name).into()).collect());
    let mut session = Session::open(Settings {
        frequency: 2000,
        unwind,
        table_memory: 1 << 20,
        // Another thread of the test program may get the signal of the command's end.
        duration: Some(300_000_000),
        ..Settings::plain(target).unwrap()
    })
    .unwrap();
    let recorder = Recorder::default();
    let entries = recorder.entries.clone();
    session.sources.collector.recorder = Some(recorder);
    let mut supervisor = Supervisor::new().unwrap();
    session.start(&mut supervisor).unwrap();
    session.run(&mut supervisor, |_| Ok(())).unwrap();
    only_sampled_processes(entries.take())
}

/// Drops the side band of the machine's other processes, and the rounds that this leaves empty.
fn only_sampled_processes(mut entries: Vec<Entry>) -> Vec<Entry> {
    let sampled_pid = |entry: &Entry| match entry {
        Entry::Event(at, Event::Sample { .. } | Event::Count { .. }) => Some(at.pid),
        _ => None,
    };
    let pids: FxHashSet<u32> = entries.iter().filter_map(sampled_pid).collect();
    entries.retain(|entry| !matches!(entry, Entry::Event(at, _) if !pids.contains(&at.pid)));
    entries.dedup_by(|a, b| matches!((a, b), (Entry::EndOfRound(_), Entry::EndOfRound(_))));
    entries
}
