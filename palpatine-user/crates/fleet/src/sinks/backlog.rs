//! The windows that wait for a sink.

use palpatine_profile::store::folder::{Entry, Store, is_transient};

use super::progress::Progress;
use super::sink::Window;

/// Loads the waiting windows one by one, as a sink takes them, so a long outage costs no memory.
pub struct Backlog<'a> {
    store: &'a Store,
    sink_name: &'static str,
    waiting: std::vec::IntoIter<Entry>,
    /// The number of the last window that was handed out or skipped.
    pub last_taken: Option<u64>,
    /// How many files were skipped because they are damaged.
    pub damaged: u64,
    /// The failure that ended the iteration early. Its file is to be tried again later.
    pub transient_error: Option<anyhow::Error>,
}

impl<'a> Backlog<'a> {
    pub fn new(store: &'a Store, progress: &Progress) -> Self {
        let mut waiting = store.entries();
        waiting.retain(|entry| progress.awaits(entry));
        Self {
            store,
            sink_name: progress.name(),
            waiting: waiting.into_iter(),
            last_taken: None,
            damaged: 0,
            transient_error: None,
        }
    }
}

impl Iterator for Backlog<'_> {
    type Item = Window;

    fn next(&mut self) -> Option<Window> {
        while self.transient_error.is_none() {
            let entry = self.waiting.next()?;
            let number = entry.last_window;
            match self.store.load(&entry) {
                Ok(Some(profile)) => {
                    self.last_taken = Some(number);
                    return Some(Window { number, profile });
                }
                // The file has been deleted since the list was made.
                Ok(None) => self.last_taken = Some(number),
                Err(error) if is_transient(&error) => self.transient_error = Some(error),
                Err(error) => {
                    log::warn!("{}: a window is left out: {error:#}", self.sink_name);
                    self.damaged += 1;
                    self.last_taken = Some(number);
                }
            }
        }
        None
    }
}
