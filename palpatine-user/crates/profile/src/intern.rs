//! Interning: each distinct value gets one id.

use std::borrow::Borrow;
use std::hash::Hash;

use rustc_hash::FxHashMap;

use crate::Id;

/// Numbers distinct keys in the order in which they first come.
///
/// It keeps only the keys. The caller stores each new entry where it likes, which may be a table in
/// memory or the next batch of a recording.
#[derive(Clone)]
pub struct Interner<K, I> {
    ids: FxHashMap<K, I>,
    /// How many ids have been handed out, with or without a key.
    count: usize,
}

impl<K, I> Default for Interner<K, I> {
    fn default() -> Self {
        Self { ids: FxHashMap::default(), count: 0 }
    }
}

impl<K: Hash + Eq, I: Id> Interner<K, I> {
    /// The id of `key`. If the key is new, `define` is called once, and has to append its entry.
    pub fn intern(&mut self, key: K, define: impl FnOnce(&K)) -> I {
        *self.ids.entry(key).or_insert_with_key(|key| {
            define(key);
            self.count += 1;
            I::new(self.count - 1)
        })
    }

    /// The id of a key that was interned before. It spares the caller from making an owned key.
    pub fn get<Q: Hash + Eq + ?Sized>(&self, key: &Q) -> Option<I>
    where
        K: Borrow<Q>,
    {
        self.ids.get(key).copied()
    }

    /// Hands out the next id for an entry that has no key, and so equals no other.
    pub fn fresh(&mut self) -> I {
        self.count += 1;
        I::new(self.count - 1)
    }

    /// How many keys it holds.
    pub fn known(&self) -> usize {
        self.ids.len()
    }

    /// Drops the keys that aren't `wanted`. One that comes again gets a new id.
    pub fn retain(&mut self, mut wanted: impl FnMut(I) -> bool) {
        self.ids.retain(|_, id| wanted(*id));
    }

    /// Drops one key. If it comes again, it gets a new id.
    pub fn remove(&mut self, key: &K) {
        self.ids.remove(key);
    }

    /// Drops all keys. Ids go on counting, so a key that comes again is defined a second time.
    pub fn forget(&mut self) {
        self.ids.clear();
    }

    /// How many ids have been handed out.
    pub fn count(&self) -> usize {
        self.count
    }
}

/// Interns in a list too short to need an index: the position of the first entry that `matches`.
/// If there is none, `make` gives one to append.
pub fn position_or_push<T>(
    list: &mut Vec<T>,
    matches: impl Fn(&T) -> bool,
    make: impl FnOnce() -> T,
) -> usize {
    list.iter().position(matches).unwrap_or_else(|| {
        list.push(make());
        list.len() - 1
    })
}
