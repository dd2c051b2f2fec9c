//! Sample attributes in format 1, which has no column for them.
//!
//! The file has a thread entry for each thread and set of attributes that occur together, with the
//! attributes among its labels. Writers split threads in that way, and readers join them again.

use rustc_hash::FxHashMap;

use crate::{
    AttributesId, Data, Definitions, IdVec, Interner, Labels, Owner, Profile, REGION, Thread,
    ThreadId,
};

/// The labels of a file's thread entries that are sample attributes.
const ATTRIBUTE_NAMES: [&str; 1] = [REGION];

/// Numbers the thread entries of a file that is being written.
#[derive(Clone, Default)]
pub struct ThreadSplitter {
    /// Each of the profile's threads, and its entry without attributes.
    threads: IdVec<ThreadId, (Thread, u32)>,
    attributes: IdVec<AttributesId, Labels>,
    /// The entries of threads with attributes.
    split: FxHashMap<(ThreadId, AttributesId), u32>,
}

impl ThreadSplitter {
    /// How many entries the file has so far.
    pub fn entry_count(&self) -> u32 {
        (self.threads.len() + self.split.len()) as u32
    }

    /// The entries that the file needs for a batch: its new threads, then its new combinations.
    pub fn new_entries(&mut self, definitions: &Definitions, data: &Data) -> Vec<Thread> {
        let mut entries = definitions.threads.clone();
        for thread in &entries {
            self.threads.push((thread.clone(), self.entry_count()));
        }
        self.attributes.extend(definitions.attributes.iter().cloned());
        if self.attributes.is_empty() {
            return entries;
        }
        let of_samples = data.samples.iter().map(|sample| sample.owner());
        for owner in of_samples.chain(data.rows().map(|row| row.owner)) {
            if let Some(key @ (thread, attributes)) = owner.thread.zip(owner.attributes)
                && !self.split.contains_key(&key)
            {
                let mut entry = self.threads[thread].0.clone();
                entry.labels.extend(self.attributes[attributes].clone());
                entries.push(entry);
                self.split.insert(key, self.entry_count());
            }
        }
        entries
    }

    /// The entry of a thread with these attributes, which [`Self::new_entries`] has seen.
    pub fn entry(&self, thread: ThreadId, attributes: Option<AttributesId>) -> u32 {
        match attributes {
            Some(attributes) => self.split[&(thread, attributes)],
            None => self.threads[thread].1,
        }
    }
}

/// Moves attributes from the thread entries of a profile that was just read to its samples and rows.
pub fn join_threads(profile: &mut Profile) {
    if !ATTRIBUTE_NAMES.iter().any(|name| profile.has_thread_label(name)) {
        return;
    }
    let mut threads: Interner<Thread, ThreadId> = Interner::default();
    let mut sets: Interner<Labels, AttributesId> = Interner::default();
    let mut owners: IdVec<ThreadId, Owner> = IdVec::default();
    for mut entry in std::mem::take(&mut profile.threads) {
        let set: Labels =
            ATTRIBUTE_NAMES.iter().filter_map(|name| entry.labels.remove_entry(*name)).collect();
        let thread = threads.intern(entry, |thread| _ = profile.threads.push(thread.clone()));
        let attributes = (!set.is_empty())
            .then(|| sets.intern(set, |set| _ = profile.attributes.push(set.clone())));
        owners.push(Owner { thread: Some(thread), attributes });
    }
    profile.data.move_owners(|_, owner| owner.thread.map_or(owner, |entry| owners[entry]));
}
