//! One process between two `exec`s: its threads, and its mappings as they changed.

use std::collections::BTreeMap;
use std::ops::Range;
use std::rc::Rc;

use rustc_hash::FxHashMap;

use crate::host::labels::Identity;
use crate::process::files::MappedFile;
use crate::process::jit::Generator;

#[derive(Clone)]
pub struct Mapping {
    pub addresses: Range<u64>,
    /// The file offset of the first address.
    pub offset: u64,
    /// `None` if it is anonymous.
    pub file: Option<Rc<MappedFile>>,
}

impl Mapping {
    pub fn offset_of(&self, address: u64) -> u64 {
        self.offset.wrapping_add(address.wrapping_sub(self.addresses.start))
    }

    fn part(&self, addresses: Range<u64>) -> Self {
        Self { offset: self.offset_of(addresses.start), addresses, file: self.file.clone() }
    }

    /// Whether both give each address the same meaning.
    fn agrees_with(&self, other: &Self) -> bool {
        match (&self.file, &other.file) {
            (Some(own), Some(theirs)) => {
                Rc::ptr_eq(own, theirs) && self.offset_of(0) == other.offset_of(0)
            }
            (own, theirs) => own.is_none() && theirs.is_none(),
        }
    }
}

/// A mapping that is gone, kept for the samples that were taken before.
struct Former {
    mapping: Mapping,
    /// From its end until the kernel's unwinder knew of that.
    stale: Range<u64>,
}

pub struct Thread {
    pub name: String,
    /// When it exited.
    pub end: Option<u64>,
    /// By region, its index in the recording under its present name.
    pub indexes: FxHashMap<u32, u32>,
}

#[derive(Default)]
pub struct Image {
    pub start: u64,
    /// When its last thread exited, or the next image began.
    pub end: Option<u64>,
    pub name: String,
    pub identity: Identity,
    /// Set once it has generated code.
    pub generator: Option<Generator>,
    /// Whether it maps a file that is named like CPython.
    pub has_python: bool,
    /// Its index in the recording, under its present name.
    pub index: Option<u32>,
    pub threads: FxHashMap<u32, Thread>,
    live_threads: usize,
    /// By start address. A fork shares them until either side maps something.
    mappings: Rc<BTreeMap<u64, Mapping>>,
    /// In the order of their ends.
    former: Vec<Former>,
    /// Counts changes of the mappings.
    pub version: u64,
    /// The stack that each chain hash and ending came to.
    pub chains: FxHashMap<(u64, u32), u32>,
    /// The same for a whole stack's hash, with its leaf's frame.
    pub stacks: FxHashMap<u64, (u32, u32)>,
    /// Stack copies in a row that didn't complete a stack.
    pub futile_copies: u32,
}

impl Image {
    pub fn new(start: u64, name: String) -> Self {
        Self { start, name, ..Self::default() }
    }

    pub fn fork(&self, start: u64, name: String) -> Self {
        Self {
            mappings: self.mappings.clone(),
            identity: self.identity.clone(),
            has_python: self.has_python,
            ..Self::new(start, name)
        }
    }

    /// Makes the process and its threads new entries in the recording.
    pub fn reindex(&mut self) {
        self.index = None;
        self.threads.values_mut().for_each(|thread| thread.indexes.clear());
    }

    pub fn add_thread(&mut self, tid: u32, name: String) {
        let old =
            self.threads.insert(tid, Thread { name, end: None, indexes: FxHashMap::default() });
        self.live_threads += usize::from(old.is_none_or(|old| old.end.is_some()));
    }

    pub fn end_thread(&mut self, tid: u32, time: u64) {
        if let Some(thread) = self.threads.get_mut(&tid).filter(|thread| thread.end.is_none()) {
            thread.end = Some(time);
            self.live_threads -= 1;
        }
        if self.live_threads == 0 {
            self.end.get_or_insert(time);
        }
    }

    pub fn mappings(&self) -> impl ExactSizeIterator<Item = &Mapping> {
        self.mappings.values()
    }

    /// Adds a mapping. There is no record of `munmap`, so an overlap is the first sign of one.
    /// Returns whether addresses changed their meaning.
    pub fn map(&mut self, new: Mapping, time: u64) -> bool {
        let changed = self.clear(&new.addresses, time, |old| old.agrees_with(&new));
        Rc::make_mut(&mut self.mappings).insert(new.addresses.start, new);
        self.futile_copies = 0;
        changed
    }

    pub fn unmap(&mut self, addresses: &Range<u64>, time: u64) {
        self.clear(addresses, time, |_| false);
    }

    fn clear(
        &mut self,
        range: &Range<u64>,
        time: u64,
        harmless: impl Fn(&Mapping) -> bool,
    ) -> bool {
        self.version += 1;
        let mappings = Rc::make_mut(&mut self.mappings);
        let below = mappings.range(..range.end).rev().map(|(_, old)| old);
        let overlapping: Vec<Mapping> =
            below.take_while(|old| old.addresses.end > range.start).cloned().collect();
        let former = self.former.len();
        for old in overlapping {
            let Range { start, end } = old.addresses;
            mappings.remove(&start);
            let rest =
                [start..range.start, range.end..end].into_iter().filter(|rest| !rest.is_empty());
            mappings.extend(rest.map(|rest| (rest.start, old.part(rest))));
            if !harmless(&old) {
                let mapping = old.part(start.max(range.start)..end.min(range.end));
                self.former.push(Former { mapping, stale: time..u64::MAX });
            }
        }
        self.former.len() != former
    }

    /// The mapping that held `address` at `time`.
    pub fn lookup(&self, address: u64, time: u64) -> Option<&Mapping> {
        let later =
            &self.former[self.former.partition_point(|former| former.stale.start <= time)..];
        let current = self.mappings.range(..=address).next_back().map(|(_, mapping)| mapping);
        (later.iter().map(|former| &former.mapping))
            .chain(current)
            .find(|mapping| mapping.addresses.contains(&address))
    }

    /// Whether every address has had one meaning in all samples that are still to come.
    pub fn is_steady(&self) -> bool {
        self.former.is_empty()
    }

    /// Whether the kernel, at `time`, still had the table of an earlier mapping for `address`.
    pub fn was_stale(&self, address: u64, time: u64) -> bool {
        self.former.iter().any(|former| {
            former.stale.contains(&time) && former.mapping.addresses.contains(&address)
        })
    }

    /// Notes that from `time` on, the kernel knows of all changes.
    pub fn published(&mut self, time: u64) {
        let unpublished =
            self.former.iter_mut().rev().take_while(|former| former.stale.end == u64::MAX);
        unpublished.for_each(|former| former.stale.end = time);
    }

    /// Forgets what only samples from before `time` would need.
    pub fn forget_before(&mut self, time: u64) {
        if !self.is_steady() {
            self.chains.clear();
            self.stacks.clear();
            self.former.retain(|former| former.stale.end >= time);
        }
        self.threads.retain(|_, thread| thread.end.is_none_or(|end| end >= time));
    }
}
