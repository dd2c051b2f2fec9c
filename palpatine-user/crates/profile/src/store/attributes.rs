//! Sample attributes in format 1, which has no column for them.
//!
//! The file has a thread entry for each thread and set of attributes that occur together, with the
//! attributes among its labels. Writers split threads in that way, and readers join them again.

use std::io;

use rustc_hash::FxHashMap;

use crate::{
    ATTRIBUTES, AttributesId, Data, Definitions, Event, IdVec, Interner, Labels, Meta, Owner,
    Profile, Thread, ThreadId, VISITS,
};

/// Numbers the thread entries of a file that is being written.
#[derive(Clone, Default)]
pub struct ThreadSplitter {
    /// Whether the profile has attributes, or will. If not, an entry's number is its thread's id,
    /// and the memory for a copy of each thread is spared.
    expects_attributes: bool,
    entry_count: u32,
    /// Each of the profile's threads, and its entry without attributes.
    threads: IdVec<ThreadId, (Thread, u32)>,
    attributes: IdVec<AttributesId, Labels>,
    /// The entries of threads with attributes.
    split: FxHashMap<(ThreadId, AttributesId), u32>,
}

impl ThreadSplitter {
    pub fn new(meta: &Meta) -> Self {
        // A session with regions counts their visits, and so announces them from its start.
        let expects_attributes = meta.counters.iter().any(|counter| counter.name == VISITS)
            || meta.events.iter().any(|event| Event::flag(&event.name).is_some());
        Self { expects_attributes, ..Self::default() }
    }

    /// How many entries the file has so far.
    pub fn entry_count(&self) -> u32 {
        self.entry_count
    }

    /// The entries that the file needs for a batch: its new threads, then its new combinations.
    pub fn new_entries(
        &mut self,
        definitions: &Definitions,
        data: &Data,
    ) -> io::Result<Vec<Thread>> {
        if !definitions.attributes.is_empty() && !self.expects_attributes {
            if self.entry_count != 0 {
                return Err(io::Error::other(
                    "sample attributes have to be defined with the first threads",
                ));
            }
            self.expects_attributes = true;
        }
        let mut entries = definitions.threads.clone();
        if self.expects_attributes {
            self.threads.extend(entries.iter().cloned().zip(self.entry_count..));
            self.attributes.extend(definitions.attributes.iter().cloned());
            self.add_combinations(data, &mut entries);
        }
        self.entry_count += entries.len() as u32;
        Ok(entries)
    }

    fn add_combinations(&mut self, data: &Data, entries: &mut Vec<Thread>) {
        let of_samples = data.samples.iter().map(|sample| sample.owner());
        for owner in of_samples.chain(data.rows().map(|row| row.owner)) {
            if let Some(key @ (thread, attributes)) = owner.thread.zip(owner.attributes)
                && !self.split.contains_key(&key)
            {
                self.split.insert(key, self.entry_count + entries.len() as u32);
                let mut entry = self.threads[thread].0.clone();
                entry.labels.extend(self.attributes[attributes].clone());
                entries.push(entry);
            }
        }
    }

    /// The entry of a thread with these attributes, which [`Self::new_entries`] has seen.
    pub fn entry(&self, thread: ThreadId, attributes: Option<AttributesId>) -> u32 {
        match attributes {
            Some(attributes) => self.split[&(thread, attributes)],
            None if self.expects_attributes => self.threads[thread].1,
            None => thread.index() as u32,
        }
    }
}

/// Moves attributes from the thread entries of a profile that was just read to its samples and rows.
///
/// Those stay in the order of the file's entries, on which the rounding of a selection depends.
pub fn join_threads(profile: &mut Profile) {
    if !ATTRIBUTES.iter().any(|name| profile.has_thread_label(name)) {
        return;
    }
    let mut threads: Interner<Thread, ThreadId> = Interner::default();
    let mut sets: Interner<Labels, AttributesId> = Interner::default();
    let mut owners: IdVec<ThreadId, Owner> = IdVec::default();
    for mut entry in std::mem::take(&mut profile.threads) {
        let set: Labels =
            ATTRIBUTES.iter().filter_map(|name| entry.labels.remove_entry(*name)).collect();
        let thread = threads.intern(entry, |thread| _ = profile.threads.push(thread.clone()));
        let attributes = (!set.is_empty())
            .then(|| sets.intern(set, |set| _ = profile.attributes.push(set.clone())));
        owners.push(Owner { thread: Some(thread), attributes });
    }
    profile.data.replace_owners(|_, owner| owner.thread.map_or(owner, |entry| owners[entry]));
}
