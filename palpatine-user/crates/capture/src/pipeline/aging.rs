//! A map that forgets what isn't used.

use rustc_hash::FxHashMap;

/// Values by the kernel programs' ids. An entry goes once [`Aging::age`] has been called twice since
/// it was last used.
pub struct Aging<V> {
    young: FxHashMap<u64, V>,
    old: FxHashMap<u64, V>,
}

impl<V> Default for Aging<V> {
    fn default() -> Self {
        Self { young: FxHashMap::default(), old: FxHashMap::default() }
    }
}

impl<V> Aging<V> {
    /// Adds an entry, and returns whether its key is new since the last aging.
    pub fn insert(&mut self, key: u64, value: V) -> bool {
        self.young.insert(key, value).is_none()
    }

    /// Finds an entry, which counts as using it.
    pub fn get(&mut self, key: u64) -> Option<&V> {
        if !self.old.is_empty()
            && let Some(value) = self.old.remove(&key)
        {
            self.young.entry(key).or_insert(value);
        }
        self.young.get(&key)
    }

    /// Drops the entries that weren't used since the call before.
    pub fn age(&mut self) {
        self.old = std::mem::take(&mut self.young);
    }
}
