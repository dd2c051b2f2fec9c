//! Thins the store on a thread of its own, so that neither its time nor its failures cost a window.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::{Arc, mpsc};
use std::{io, thread};

use anyhow::anyhow;
use palpatine_capture as capture;

use crate::monitor::Monitor;

pub struct Thinner {
    /// Carries the present time, in seconds since 1970.
    requests: mpsc::SyncSender<u64>,
    thread: thread::JoinHandle<()>,
}

impl Thinner {
    pub fn start(monitor: Arc<Monitor>) -> io::Result<Self> {
        let (requests, times) = mpsc::sync_channel(1);
        let run = move || times.into_iter().for_each(|now_s| thin(&monitor, now_s));
        Ok(Self { requests, thread: thread::Builder::new().name("thinning".into()).spawn(run)? })
    }

    /// Asks for one step of thinning, if one is due. It never waits.
    pub fn request(&self, now_s: u64) {
        // A full queue means that a step is about to be done anyway.
        self.requests.try_send(now_s).ok();
    }

    /// Waits for the step that is under way, which would otherwise count as failed.
    pub fn finish(self) {
        drop(self.requests);
        self.thread.join().ok();
    }
}

fn thin(monitor: &Monitor, now_s: u64) {
    let last_thinnable = monitor.sinks.iter().filter_map(|sink| sink.thinning_limit()).min();
    let step = AssertUnwindSafe(|| monitor.store.thin(now_s, last_thinnable.unwrap_or(u64::MAX)));
    match catch_unwind(step).unwrap_or_else(|_| Err(anyhow!("it has met a fault of palpatine's"))) {
        Ok(replaced) if replaced.is_empty() => return,
        Ok(replaced) => monitor.count_as_dropped(&replaced),
        // That a store can't be written has been said already.
        Err(error) if monitor.status().store_error.is_some() => {
            log::debug!("can't thin: {error:#}")
        }
        Err(error) => {
            log::warn!("some old windows stay whole until thinning is tried again: {error:#}")
        }
    }
    capture::trim_heap();
}
