//! What was done with each file.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use palpatine_profile::{Line, Owner, Profile, find_event, io};

use super::{Blame, Weights, samples_of};
use crate::place::Place;

/// The calls of one kind on one file.
#[derive(Clone, Default)]
pub struct Transfers {
    /// How many they were.
    pub calls: u64,
    /// What they moved, which is nothing for syncs.
    pub bytes: u64,
    /// Their nanoseconds.
    pub time: u64,
    /// The line that spent most of those.
    pub place: Option<Place>,
}

/// A file, or all sockets of a protocol, or all pipes.
#[derive(Default)]
pub struct FileUse {
    /// Its path, or a name in square brackets.
    pub path: String,
    /// Its reads.
    pub reads: Transfers,
    /// Its writes.
    pub writes: Transfers,
    /// Its syncs.
    pub syncs: Transfers,
}

impl FileUse {
    /// The nanoseconds of all its calls.
    pub fn time(&self) -> u64 {
        self.reads.time.saturating_add(self.writes.time).saturating_add(self.syncs.time)
    }

    fn transfers(&mut self, call: &str) -> &mut Transfers {
        match call {
            "read" => &mut self.reads,
            io::SYNC => &mut self.syncs,
            _ => &mut self.writes,
        }
    }
}

/// The files whose calls took longest come first. It is empty without `--io`.
pub fn files(profile: &Profile) -> Vec<FileUse> {
    if io::EVENTS.iter().all(|name| profile.meta.event(name).is_none()) {
        return Vec::new();
    }
    let blame = Blame::new(&profile.code);
    let key_of = |owner: Owner| {
        let label = |name| profile.label(owner, name);
        Some((label(io::PATH)?, label(io::CALL)?))
    };
    let mut sums: BTreeMap<_, (Transfers, Weights<Line>)> = BTreeMap::new();
    for sample in samples_of(profile, io::READ).chain(samples_of(profile, io::WRITE)) {
        let Some(key) = key_of(sample.owner()) else { continue };
        let (sum, _) = sums.entry(key).or_default();
        sum.calls = sum.calls.saturating_add(sample.count);
        sum.bytes = sum.bytes.saturating_add(sample.weight);
    }
    for sample in samples_of(profile, io::TIME) {
        let Some(key) = key_of(sample.owner()) else { continue };
        let (sum, lines) = sums.entry(key).or_default();
        sum.time = sum.time.saturating_add(sample.weight);
        if let Some(line) = blame.line(sample.stack) {
            lines.add(line, sample.weight);
        }
    }
    if let Some(counter) = find_event(&profile.meta.counters, io::SYNCS) {
        for (index, row) in profile.data.rows().enumerate() {
            let syncs = profile.data.columns[counter].get(index).value.round() as u64;
            if let Some(key) = (syncs != 0).then(|| key_of(row.owner)).flatten() {
                let (sum, _) = sums.entry(key).or_default();
                sum.calls = sum.calls.saturating_add(syncs);
            }
        }
    }

    let mut by_path: BTreeMap<String, FileUse> = BTreeMap::new();
    for ((path, call), (sum, lines)) in sums {
        let place = lines.heaviest().map(|(line, _)| Place::at_line(&profile.code, line));
        *by_path.entry(path.into_owned()).or_default().transfers(&call) =
            Transfers { place, ..sum };
    }
    let mut all: Vec<FileUse> =
        by_path.into_iter().map(|(path, file)| FileUse { path, ..file }).collect();
    all.sort_by_key(|file| Reverse(file.time()));
    all
}
