//! How far a sink has come.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use palpatine_profile::store::folder::Entry;

use super::sink::Sink;

/// What the rest of the agent sees of a sink. Each number stands alone, so none needs ordering.
pub struct Progress {
    name: &'static str,
    holds_back_thinning: bool,
    /// The number of the last window that the sink is done with.
    position: AtomicU64,
    failures: AtomicU64,
    dropped: AtomicU64,
}

impl Progress {
    pub(super) fn new(sink: &dyn Sink, position: u64) -> Self {
        Self {
            name: sink.name(),
            holds_back_thinning: sink.holds_back_thinning(),
            position: position.into(),
            failures: 0.into(),
            dropped: 0.into(),
        }
    }

    /// See [`Sink::name`].
    pub fn name(&self) -> &'static str {
        self.name
    }

    /// Whether a file of the store has yet to be sent. A thinned file never is, since the sink may
    /// have some of its windows already.
    pub(super) fn awaits(&self, entry: &Entry) -> bool {
        entry.level == 0 && entry.last_window > self.position.load(Relaxed)
    }

    /// How many of these files have yet to be sent.
    pub fn backlog(&self, entries: &[Entry]) -> u64 {
        entries.iter().filter(|entry| self.awaits(entry)).count() as u64
    }

    /// The number of the last window that may be thinned, if this sink sets such a limit.
    pub fn thinning_limit(&self) -> Option<u64> {
        self.holds_back_thinning.then(|| self.position.load(Relaxed))
    }

    pub(super) fn advance_to(&self, window: u64) {
        self.position.store(window, Relaxed);
    }

    /// How many attempts have failed and had to be repeated.
    pub fn failures(&self) -> u64 {
        self.failures.load(Relaxed)
    }

    pub(super) fn add_failure(&self) {
        self.failures.fetch_add(1, Relaxed);
    }

    /// How many windows the sink will never get.
    pub fn dropped(&self) -> u64 {
        self.dropped.load(Relaxed)
    }

    /// Counts windows that the sink will never get, and returns the count from before.
    pub fn add_dropped(&self, windows: u64) -> u64 {
        self.dropped.fetch_add(windows, Relaxed)
    }
}
