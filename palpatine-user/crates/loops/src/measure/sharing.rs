//! Finds the cache lines that threads on different CPUs write at the same time.

use std::collections::{BTreeMap, BTreeSet};

use palpatine_profile::{SharedStore, Sharing};

use super::{MIN_SNAPSHOTS, Process, Sample};
use crate::CACHE_LINE;
use crate::routine::Pattern;

/// Two writes count as simultaneous within this many sampling periods.
const PERIODS_APART: u64 = 2;
/// The period of a sample that doesn't say, in nanoseconds.
const USUAL_PERIOD: u64 = 1_000_000;
/// A store is shared if this share of its snapshots meets another thread's.
const MIN_SHARE: f64 = 0.2;
/// How many later writes to a line each is compared with.
const NEIGHBOURS: usize = 16;

/// A store that a snapshot was at or near.
struct Write<'s, 'a> {
    sample: &'s Sample<'a>,
    at: usize,
    address: u64,
    bytes: u64,
}

/// What is known of one store instruction.
#[derive(Default)]
struct Tally {
    snapshots: usize,
    /// The snapshots in which another thread wrote other words of the line, and the same word.
    beside: usize,
    on_top: usize,
    threads: usize,
    distance: Option<u64>,
    /// The address and the time of one conflict.
    example: (u64, u64),
}

/// The stores that a sample stands for: the one that it waited for, those of its block, and those
/// that its loop makes to one place in every iteration.
fn writes_of<'s, 'a>(sample: &'s Sample<'a>) -> impl Iterator<Item = Write<'s, 'a>> {
    let frame = &sample.frame;
    let routine = frame.routine();
    let graph = &routine.graph;
    let own_block = graph.block_of(frame.at);
    let candidates: Vec<usize> = match frame.innermost_loop() {
        Some(id) => {
            graph.own_instructions(id).filter(|at| routine.instructions[*at].stores()).collect()
        }
        None => own_block
            .into_iter()
            .flat_map(|block| graph.blocks[block].instructions.clone())
            .collect(),
    };
    let waited = routine.waited_access(frame.at);
    candidates.into_iter().filter_map(move |at| {
        let access = routine.instructions[at].access.as_ref().filter(|access| access.stores)?;
        let block = graph.block_of(at)?;
        let runs = Some(block) == own_block
            || frame.innermost_loop().is_some_and(|id| graph.always_runs(id, block));
        let is_wanted = match routine.pattern(at)? {
            Pattern::Local => false,
            Pattern::Constant => waited == Some(at),
            _ => runs || waited == Some(at),
        };
        let address = frame.value(routine.values.addresses[at].filter(|_| is_wanted)?)? as u64;
        Some(Write { sample, at, address, bytes: access.bytes.into() })
    })
}

/// The shared stores of each function, by the address of its first instruction.
pub(super) fn find<'s, 'a: 's>(
    samples: impl Iterator<Item = &'s Sample<'a>> + Clone,
    process: &mut dyn Process,
) -> BTreeMap<u64, Vec<SharedStore>> {
    let mut threads = samples.clone().map(|sample| sample.observation.snapshot.tid);
    let first = threads.next();
    if threads.all(|tid| Some(tid) == first) {
        return BTreeMap::new();
    }
    let mut writes: Vec<Write> = samples.flat_map(writes_of).collect();
    writes
        .sort_by_key(|write| (write.address / CACHE_LINE, write.sample.observation.snapshot.time));

    // By function and offset.
    let mut tallies: BTreeMap<(u64, u32), Tally> = BTreeMap::new();
    for line in writes.chunk_by(|a, b| a.address / CACHE_LINE == b.address / CACHE_LINE) {
        let threads: BTreeSet<u32> =
            line.iter().map(|write| write.sample.observation.snapshot.tid).collect();
        for (index, write) in line.iter().enumerate() {
            let frame = &write.sample.frame;
            let tally = tallies
                .entry((frame.address_of(0), frame.routine().offset_of(write.at)))
                .or_default();
            let near = &line[index.saturating_sub(NEIGHBOURS)..line.len().min(index + NEIGHBOURS)];
            tally.add(write, near, threads.len());
        }
    }

    let mut shared: BTreeMap<u64, Vec<SharedStore>> = BTreeMap::new();
    for ((function, offset), tally) in tallies {
        let conflicts = tally.beside + tally.on_top;
        if conflicts < MIN_SNAPSHOTS || (conflicts as f64) < MIN_SHARE * tally.snapshots as f64 {
            continue;
        }
        // Threads that pick words of a small table at random meet on the same word now and then,
        // and padding wouldn't help them.
        let sharing =
            if 20 * tally.on_top < conflicts { Sharing::False } else { Sharing::Contention };
        let (address, time) = tally.example;
        shared.entry(function).or_default().push(SharedStore {
            offset,
            sharing: sharing.into(),
            threads: tally.threads as u32,
            distance: tally.distance.unwrap_or(0) as u32,
            object: process
                .object_at(address, time)
                .map(|object| object.name.to_string())
                .unwrap_or_default(),
        });
    }
    shared
}

impl Tally {
    /// Counts one write. `near` are those to its line just before and after it.
    fn add(&mut self, write: &Write, near: &[Write], threads: usize) {
        self.snapshots += 1;
        let own = &write.sample.observation.snapshot;
        let window = PERIODS_APART * write.sample.observation.period.unwrap_or(USUAL_PERIOD);
        let of_others =
            near.iter().filter(|other| other.sample.observation.snapshot.tid != own.tid);
        let is_simultaneous = |other: &Write| {
            let other = &other.sample.observation.snapshot;
            other.cpu != own.cpu && other.time.abs_diff(own.time) <= window
        };
        if !of_others.clone().any(is_simultaneous) {
            return;
        }
        let overlaps = |other: &Write| {
            other.address < write.address.saturating_add(write.bytes)
                && write.address < other.address.saturating_add(other.bytes)
        };
        if of_others.clone().any(overlaps) {
            self.on_top += 1;
        } else {
            self.beside += 1;
        }
        self.distance =
            of_others.map(|other| other.address.abs_diff(write.address)).chain(self.distance).min();
        self.threads = self.threads.max(threads);
        self.example = (write.address, own.time);
    }
}
