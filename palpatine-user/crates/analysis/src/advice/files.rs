//! Many tiny calls, a sync after each write, and one rank that writes while the others wait.

use std::collections::BTreeMap;

use palpatine_profile::units::{count, duration, percent, size};
use palpatine_profile::{EventId, IntervalId, Sample, io};

use super::finding::{Finding, Gain, Kind, UNBOUNDED};
use super::run::Run;
use crate::balance::{Activity, RANK};
use crate::resources::{FileUse, Transfers, files};

/// Calls are tiny below this many bytes on average, where their own cost is most of the time.
const TINY_BYTES: u64 = 1024;
const LEAST_TINY_CALLS: u64 = 1000;
const LEAST_SYNCS: u64 = 10;
/// A file is synced too often from one sync for this many writes on.
const WRITES_PER_SYNC: u64 = 4;
/// One rank writes for all if it has this share of the bytes.
const LONE_SHARE: f64 = 0.9;
/// The other ranks wait if they compute for less than this share of the time that the writer spends
/// in its writes and syncs.
const MOST_COMPUTING: f64 = 0.5;

pub(super) fn findings(run: &Run) -> Vec<Finding> {
    let files = files(run.profile);
    // How much a socket or a device gives at a time isn't the program's choice.
    let buffered = files
        .iter()
        .filter(|file| is_on_disk(&file.path) || file.path == "[pipe]" || file.path == "/dev/null");
    let directions =
        buffered.flat_map(|file| [(file, &file.reads, "read"), (file, &file.writes, "written")]);
    let tiny =
        directions.filter(|(_, calls, _)| is_tiny(calls)).max_by_key(|(_, calls, _)| calls.time);
    let synced =
        files.iter().filter(|file| is_synced_often(file)).max_by_key(|file| file.syncs.time);
    let tiny = tiny.map(|(file, calls, verb)| tiny_calls(run, file, calls, verb));
    let lone = if files.is_empty() { None } else { lone_writer(run, &files) };
    tiny.into_iter().chain(synced.map(|file| frequent_syncs(run, file))).chain(lone).collect()
}

fn is_on_disk(path: &str) -> bool {
    !["[", "/dev/", "/proc/", "/sys/"].iter().any(|start| path.starts_with(start))
        || path.starts_with("/dev/shm/")
}

/// Calls that move nothing are polling, which no buffer helps.
fn is_tiny(transfers: &Transfers) -> bool {
    transfers.calls >= LEAST_TINY_CALLS
        && (1..TINY_BYTES).contains(&(transfers.bytes / transfers.calls))
}

fn is_synced_often(file: &FileUse) -> bool {
    let FileUse { syncs, writes, .. } = file;
    syncs.calls >= LEAST_SYNCS && writes.calls != 0 && writes.calls / syncs.calls <= WRITES_PER_SYNC
}

fn tiny_calls(run: &Run, file: &FileUse, transfers: &Transfers, verb: &str) -> Finding {
    let share = run.share_of_time(transfers.time);
    Finding {
        kind: Kind::SmallIo,
        title: "A file is read or written in many tiny calls",
        evidence: format!(
            "{} is {verb} in {} calls of {} on average, which take {}, or {} of the time",
            file.path,
            count(transfers.calls as f64),
            size(transfers.bytes / transfers.calls),
            duration(transfers.time as f64),
            percent(share)
        ),
        place: transfers.place.clone(),
        remedy:
            "move 64 KB or more at a time: go through a buffer, and don't flush it after each line \
                 (`std::endl`, `fflush`, `flush=True`)"
                .into(),
        share,
        gain: Gain::AtMost(UNBOUNDED),
    }
}

fn frequent_syncs(run: &Run, file: &FileUse) -> Finding {
    let share = run.share_of_time(file.syncs.time);
    Finding {
        kind: Kind::FrequentSync,
        title: "A file is synced after nearly every write",
        evidence: format!(
            "{} has {} syncs for {} writes; they take {}, or {} of the time",
            file.path,
            count(file.syncs.calls as f64),
            count(file.writes.calls as f64),
            duration(file.syncs.time as f64),
            percent(share)
        ),
        place: file.syncs.place.clone(),
        remedy: "sync once, when the file is complete, or once for a batch of writes that must survive a \
                 crash together"
            .into(),
        share,
        gain: Gain::AtMost(UNBOUNDED),
    }
}

fn lone_writer(run: &Run, files: &[FileUse]) -> Option<Finding> {
    let profile = run.profile;
    let [write, io_time] = [io::WRITE, io::TIME].map(|name| profile.meta.event(name));
    profile.meta.events.first().filter(|event| event.is_time() && event.stands_for_time())?;
    let label = |sample: &Sample, name| profile.label(sample.owner(), name);
    let is_output = |sample: &Sample| {
        label(sample, io::PATH).is_some_and(|path| is_on_disk(&path))
            && label(sample, io::CALL).is_some_and(|call| call != "read")
    };
    let mut bytes_by_rank: BTreeMap<_, f64> = BTreeMap::new();
    for sample in &profile.data.samples {
        let Some(rank) = label(sample, RANK) else { continue };
        let is_written = Some(sample.event) == write && is_output(sample);
        *bytes_by_rank.entry(rank).or_default() +=
            if is_written { sample.weight as f64 } else { 0.0 };
    }
    let others = bytes_by_rank.len().checked_sub(1).filter(|others| *others != 0)?;
    let (writer, bytes) = bytes_by_rank.iter().max_by(|a, b| a.1.total_cmp(b.1))?;
    if *bytes <= LONE_SHARE * bytes_by_rank.values().sum::<f64>() {
        return None;
    }

    // For each interval, the writer's time in those calls and the others' time in their own work.
    let activities = Activity::of_stacks(&profile.code);
    let mut times: BTreeMap<IntervalId, (f64, f64)> = BTreeMap::new();
    for sample in &profile.data.samples {
        let Some(rank) = label(sample, RANK) else { continue };
        let (writing, computing) = times.entry(sample.interval).or_default();
        if rank == *writer && Some(sample.event) == io_time && is_output(sample) {
            *writing += sample.weight as f64;
        } else if rank != *writer
            && sample.event == EventId::FIRST
            && activities[sample.stack] == Activity::Computing
        {
            *computing += sample.weight as f64;
        }
    }
    let writing: f64 = times.values().map(|(writing, _)| writing).sum();
    let meanwhile = |(interval, (writing, computing)): (&IntervalId, &(f64, f64))| {
        computing * writing / profile.data.intervals.get(*interval).length().max(1) as f64
    };
    let busy = times.iter().map(meanwhile).sum::<f64>() / (writing * others as f64);
    let file =
        files.iter().filter(|file| is_on_disk(&file.path)).max_by_key(|file| file.writes.bytes)?;
    (busy < MOST_COMPUTING).then(|| Finding {
        kind: Kind::SerialIo,
        title: "One rank writes while the others wait",
        evidence: format!(
            "rank {writer} writes {} in {}, most to {}; the other ranks compute for only {} of that time",
            size(*bytes as u64),
            duration(writing),
            file.path,
            percent(busy)
        ),
        place: file.writes.place.clone(),
        remedy: "let each rank write its own part (MPI-IO, parallel HDF5, or a file for each), write from \
                 another thread, or write less often"
            .into(),
        share: (writing / profile.duration().max(1) as f64).min(1.0),
        gain: Gain::AtMost((others + 1) as f64),
    })
}
