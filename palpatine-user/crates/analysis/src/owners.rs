//! Remembers what follows from an owner's labels, since looking a label up is too slow to do for
//! every sample.

use palpatine_profile::{IdVec, Owner, Profile, ThreadId};
use rustc_hash::FxHashMap;

/// One value for each [`Owner`], computed when it is first needed.
pub(crate) struct OwnerCache<T> {
    /// Most samples have no attributes, and are served from here without hashing.
    of_threads: IdVec<ThreadId, Option<T>>,
    others: FxHashMap<Owner, T>,
}

impl<T: Copy> OwnerCache<T> {
    pub fn new(profile: &Profile) -> Self {
        Self { of_threads: profile.threads.map(|_| None), others: FxHashMap::default() }
    }

    #[inline]
    pub fn get_or_insert_with(&mut self, owner: Owner, compute: impl FnOnce() -> T) -> T {
        match owner {
            Owner { thread: Some(thread), attributes: None } => {
                *self.of_threads[thread].get_or_insert_with(compute)
            }
            _ => *self.others.entry(owner).or_insert_with(compute),
        }
    }
}
