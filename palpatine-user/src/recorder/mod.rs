//! Takes a session's batches to the file, and through the pipeline that names their frames.
//!
//! Each has a thread of its own. Samples are written at once and their names when they are known,
//! so neither a slow disk nor a large debug file holds up the draining.

mod follower;
mod threads;

use std::io;
use std::sync::mpsc;
use std::thread::{self, JoinHandle};

use anyhow::{Context, Result, anyhow};
use palpatine_capture::{DebugInfo, NamedBatches, Pace, Pipeline, Unnamed, machine};
use palpatine_profile::store::Writer;
use palpatine_profile::{Batch, Machine, Meta, Symbols};

use self::follower::Follower;
use crate::output::Output;

/// Entries that may wait for the disk: a minute's worth.
const BACKLOG: usize = 300;
/// Batches whose new frames may wait for their names: ten minutes' worth. After that the kernel's
/// buffers fill, and count the loss.
const UNNAMED_BACKLOG: usize = 1000;

/// Something to append to the file.
enum Entry {
    Batch(Box<Batch>),
    Symbols(Box<Symbols>),
}

pub struct Recorder {
    entries: mpsc::SyncSender<Entry>,
    /// Its result is the machine that it has measured loops on.
    pipeline: Pipeline<Option<Machine>>,
    writer: JoinHandle<io::Result<()>>,
}

impl Recorder {
    /// With a `pace` it steers the sampling rate. With `merges` it merges the intervals of long runs.
    pub fn new(output: Output, meta: &Meta, pace: Option<Pace>, merges: bool) -> Result<Self> {
        // Merging replaces the file, which can't be done to a pipe.
        let merges = merges && output.is_replaceable();
        let writer = Writer::new(output, meta)?;
        let meta = meta.clone();
        let (entries, queue) = mpsc::sync_channel(BACKLOG);
        let writer = thread::Builder::new().name("writer".into()).spawn(move || {
            let follows = merges || pace.is_some();
            let follower = follows.then(|| Follower::new(&meta, pace.is_some(), merges));
            write(queue, writer, follower.transpose()?, pace)
        })?;
        let to_writer = entries.clone();
        let pipeline = Pipeline::start(DebugInfo::All, UNNAMED_BACKLOG, move |batches| {
            pass_on_symbols(batches, &to_writer)
        })?;
        Ok(Self { entries, pipeline, writer })
    }

    /// Fails once the file can't be written any more.
    pub fn add(&self, mut unnamed: Unnamed) -> Result<()> {
        // The batch goes straight to the file. The pipeline needs only the frames to name.
        let batch = Box::new(std::mem::take(&mut unnamed.batch));
        self.entries.send(Entry::Batch(batch)).ok().context("the recording stopped")?;
        // The pipeline stops only after the writer, whose failure the next call reports.
        self.pipeline.send(unnamed).ok();
        Ok(())
    }

    /// Waits until all samples and names are in the file. If it has loops, and the core's ceilings
    /// aren't known yet, they are measured now, provided that the machine `is_free`.
    pub fn finish(self, is_free: bool) -> Result<()> {
        // A recording without its last names is still whole.
        let machine = self.pipeline.finish().ok().flatten();
        if is_free && machine.is_some_and(|machine| machine.ceilings.is_none()) {
            let symbols = Symbols { machine: Some(machine::calibrate()), ..Symbols::default() };
            self.entries.send(Entry::Symbols(Box::new(symbols))).ok();
        }
        drop(self.entries);
        Ok(self.writer.join().map_err(|_| anyhow!("the writer failed"))??)
    }
}

/// Returns the machine that loops were measured on, if any were. If the writer has stopped, this
/// stops too, and [`Recorder::finish`] reports why.
fn pass_on_symbols(mut batches: NamedBatches, writer: &mpsc::SyncSender<Entry>) -> Option<Machine> {
    let mut machine = None;
    let mut pass_on = |symbols: Symbols| {
        machine = symbols.machine.clone().or(machine.take());
        writer.send(Entry::Symbols(Box::new(symbols))).ok()
    };
    for named in &mut batches {
        pass_on(named.symbols)?;
    }
    pass_on(batches.last_symbols())?;
    machine
}

/// The writer's thread.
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
                    follower.batch(*batch)?;
                }
            }
            Entry::Symbols(symbols) => {
                if !symbols.is_empty() {
                    writer.symbols(&symbols)?;
                }
                let Some(follower) = &mut follower else { continue };
                follower.symbols(*symbols)?;
                if let Some(pace) = &pace {
                    pace.set(follower.slowdown());
                }
                follower.shrink_if_due(writer.output());
            }
        }
    }
    if let Some(follower) = follower {
        follower.finish(writer.output());
    }
    Ok(())
}
