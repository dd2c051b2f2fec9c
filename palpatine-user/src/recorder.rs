//! Takes a session's batches to the file, and their new frames through the symbolizer.
//!
//! Each has a thread of its own. Samples are written at once and their names when they are known,
//! so neither a slow disk nor a large debug file holds up the draining.

use std::io;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::mpsc;
use std::thread::{self, JoinHandle};

use anyhow::{Context, Result, anyhow};

use crate::profile::{Batch, Meta, Symbols};
use crate::store::{Output, Writer};
use crate::symbols::{Request, Symbolizer};

/// Entries that may wait for the disk: a minute's worth.
const BACKLOG: usize = 300;

enum Entry {
    Batch(Box<Batch>),
    Symbols(Symbols),
}

pub struct Recorder {
    entries: mpsc::SyncSender<Entry>,
    requests: mpsc::Sender<Request>,
    symbolizer: JoinHandle<()>,
    writer: JoinHandle<io::Result<()>>,
}

impl Recorder {
    pub fn new(output: Output, meta: &Meta) -> Result<Self> {
        let mut writer = Writer::new(output, meta)?;
        let (entries, queue) = mpsc::sync_channel(BACKLOG);
        let writer = thread::Builder::new().name("writer".into()).spawn(move || {
            queue.into_iter().try_for_each(|entry| match entry {
                Entry::Batch(batch) => writer.batch(*batch),
                Entry::Symbols(symbols) => writer.symbols(symbols),
            })
        })?;
        let (requests, queue) = mpsc::channel();
        let named = entries.clone();
        let symbolizer = thread::Builder::new().name("symbols".into()).spawn(move || {
            // If the writer has stopped, `finish` reports why.
            let send = |symbols: Symbols| {
                symbols.is_empty() || named.send(Entry::Symbols(symbols)).is_ok()
            };
            let work = || {
                let mut symbolizer = Symbolizer::default();
                if queue.into_iter().all(|request| send(symbolizer.resolve(request))) {
                    send(symbolizer.finish());
                }
            };
            if catch_unwind(AssertUnwindSafe(work)).is_err() {
                log::warn!(
                    "the symbolizer failed; code that is first seen from now on stays unnamed"
                );
            }
        })?;
        Ok(Self { entries, requests, symbolizer, writer })
    }

    /// Fails once the file can't be written any more.
    pub fn add(&self, batch: Batch, request: Request) -> Result<()> {
        self.entries.send(Entry::Batch(Box::new(batch))).ok().context("the recording stopped")?;
        // A symbolizer that has failed said so.
        self.requests.send(request).ok();
        Ok(())
    }

    pub fn finish(self) -> Result<()> {
        drop((self.entries, self.requests));
        self.symbolizer.join().ok();
        Ok(self.writer.join().map_err(|_| anyhow!("the writer failed"))??)
    }
}
