//! Takes a session's batches to the file, and their new frames through the symbolizer.
//!
//! Each has a thread of its own. Samples are written at once and their names when they are known,
//! so neither a slow disk nor a large debug file holds up the draining.

mod follower;

use std::io;
use std::sync::mpsc;
use std::thread::{self, JoinHandle};

use anyhow::{Context, Result, anyhow};
use palpatine_capture::Pace;
use palpatine_objects::symbols::{Request, Symbolizer};
use palpatine_profile::store::Writer;
use palpatine_profile::{Batch, Meta, Symbols};

use self::follower::Follower;
use crate::output::Output;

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
    /// With a `pace` it steers the sampling rate. With `merges` it merges the intervals of long runs.
    pub fn new(output: Output, meta: &Meta, pace: Option<Pace>, merges: bool) -> Result<Self> {
        let merges = merges && output.is_regular();
        let (writer, meta) = (Writer::new(output, meta)?, meta.clone());
        let (entries, queue) = mpsc::sync_channel(BACKLOG);
        let writer = thread::Builder::new().name("writer".into()).spawn(move || {
            let follower =
                (merges || pace.is_some()).then(|| Follower::new(&meta, pace.is_some(), merges));
            write(queue, writer, follower.transpose()?, pace)
        })?;
        let (requests, queue) = mpsc::channel::<Request>();
        let named = entries.clone();
        let symbolizer = thread::Builder::new().name("symbols".into()).spawn(move || {
            // If the writer has stopped, `finish` reports why.
            let send = |symbols| named.send(Entry::Symbols(symbols)).is_ok();
            let mut symbolizer = Symbolizer::default();
            if queue.iter().all(|request| send(symbolizer.resolve(request))) {
                send(symbolizer.finish());
            }
        })?;
        Ok(Self { entries, requests, symbolizer, writer })
    }

    /// Fails once the file can't be written any more.
    pub fn add(&self, batch: Batch, request: Request) -> Result<()> {
        self.entries.send(Entry::Batch(Box::new(batch))).ok().context("the recording stopped")?;
        // The symbolizer stops only after the writer.
        self.requests.send(request).ok();
        Ok(())
    }

    pub fn finish(self) -> Result<()> {
        drop((self.entries, self.requests));
        self.symbolizer.join().ok();
        Ok(self.writer.join().map_err(|_| anyhow!("the writer failed"))??)
    }
}

fn write(
    queue: mpsc::Receiver<Entry>,
    mut writer: Writer<Output>,
    mut follower: Option<Follower>,
    pace: Option<Pace>,
) -> io::Result<()> {
    for entry in queue {
        match entry {
            Entry::Batch(batch) => {
                writer.batch(&batch)?;
                if let Some(follower) = &mut follower {
                    follower.batch(*batch);
                }
            }
            Entry::Symbols(symbols) => {
                if !symbols.is_empty() {
                    writer.symbols(&symbols)?;
                }
                if let Some(follower) = &mut follower {
                    follower.symbols(symbols)?;
                    pace.iter().for_each(|pace| pace.set(follower.slowdown()));
                    follower.shrink(writer.output(), false);
                }
            }
        }
    }
    follower.iter_mut().for_each(|follower| follower.shrink(writer.output(), true));
    Ok(())
}
