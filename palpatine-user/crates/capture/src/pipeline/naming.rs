//! Names the frames of a session's batches, on a thread of its own.
//!
//! Reading a large debug file can take a minute, in which the kernel's buffers must still be drained.

use std::io;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, mpsc};
use std::thread::{self, JoinHandle};

use anyhow::{Context, Result, anyhow};
use palpatine_objects::symbols::{Request, Symbolizer};
use palpatine_profile::{Batch, Symbols, dates};

use super::loops::{Meter, Observed};

/// How many batches may wait with their snapshots.
const MOST_WITH_SNAPSHOTS: usize = 16;

/// A batch as the collector closes it: its new frames are binaries and offsets.
pub struct Unnamed {
    pub batch: Batch,
    /// The open files that those frames' names are in.
    pub(super) request: Request,
    /// The snapshots that its loops are to be measured with.
    pub(super) observed: Vec<Observed>,
}

/// A batch with the names of its new frames.
pub struct Named {
    pub batch: Batch,
    /// They may also name earlier batches' frames, whose JIT has listed them only now.
    pub symbols: Symbols,
    /// Whether its binaries, frames and stacks are numbered from the start again, as an agent's are
    /// from time to time. The tables of earlier batches are then of no more use.
    pub starts_anew: bool,
    /// When the batch entered the pipeline, in nanoseconds since 1970.
    pub sent_at: u64,
}

/// How much debug information the symbolizer may load.
#[derive(Clone, Copy)]
pub enum DebugInfo {
    /// All that there is.
    All,
    /// Little, for an agent that runs for weeks. Large files give functions, but no lines or inlining.
    Frugal,
}

impl DebugInfo {
    fn symbolizer(self) -> Symbolizer {
        match self {
            Self::All => Symbolizer::default(),
            Self::Frugal => Symbolizer::frugal(),
        }
    }
}

struct Job {
    unnamed: Unnamed,
    sent_at: u64,
}

/// The sending end of the thread that names batches. That thread ends with a result of type `T`.
pub struct Pipeline<T> {
    queue: mpsc::SyncSender<Job>,
    /// How many of the waiting batches have snapshots.
    with_snapshots: Arc<AtomicUsize>,
    thread: JoinHandle<T>,
}

impl<T: Send + 'static> Pipeline<T> {
    /// Starts the thread, on which `consume` takes the named batches. [`Self::send`] blocks
    /// while `backlog` batches are waiting.
    pub fn start(
        debug_info: DebugInfo,
        backlog: usize,
        consume: impl FnOnce(NamedBatches) -> T + Send + 'static,
    ) -> io::Result<Self> {
        let (queue, jobs) = mpsc::sync_channel(backlog);
        let with_snapshots = Arc::<AtomicUsize>::default();
        let still_waiting = Arc::clone(&with_snapshots);
        let run = move || {
            consume(NamedBatches {
                jobs,
                with_snapshots: still_waiting,
                debug_info,
                symbolizer: debug_info.symbolizer(),
                meter: Meter::default(),
            })
        };
        Ok(Self {
            queue,
            with_snapshots,
            thread: thread::Builder::new().name("symbols".into()).spawn(run)?,
        })
    }

    /// Hands over a batch. It fails once the consumer has stopped.
    pub fn send(&self, mut unnamed: Unnamed) -> Result<()> {
        // Snapshots are most of a waiting batch, and loops are measured well enough with fewer.
        if self.with_snapshots.load(Ordering::Relaxed) >= MOST_WITH_SNAPSHOTS {
            unnamed.observed = Vec::new();
        }
        self.with_snapshots.fetch_add(usize::from(!unnamed.observed.is_empty()), Ordering::Relaxed);
        let job = Job { unnamed, sent_at: dates::now() };
        self.queue.send(job).ok().context("batches are no longer taken")
    }

    /// Waits until the consumer has had every batch, and returns its result.
    pub fn finish(self) -> Result<T> {
        drop(self.queue);
        self.thread.join().map_err(|_| anyhow!("the thread that names frames failed"))
    }
}

/// The batches of a [`Pipeline`], in their order. Each is named when it is taken.
pub struct NamedBatches {
    jobs: mpsc::Receiver<Job>,
    with_snapshots: Arc<AtomicUsize>,
    debug_info: DebugInfo,
    symbolizer: Symbolizer,
    meter: Meter,
}

impl Iterator for NamedBatches {
    type Item = Named;

    fn next(&mut self) -> Option<Named> {
        let Job { unnamed: Unnamed { batch, request, observed }, sent_at } =
            self.jobs.recv().ok()?;
        self.with_snapshots.fetch_sub(usize::from(!observed.is_empty()), Ordering::Relaxed);
        let starts_anew = request.starts_anew;
        if starts_anew {
            self.symbolizer = self.debug_info.symbolizer();
        }
        let mut symbols = self.symbolizer.resolve(request);
        self.meter.add(observed, &mut self.symbolizer, &mut symbols);
        Some(Named { batch, symbols, starts_anew, sent_at })
    }
}

impl NamedBatches {
    /// What is only known after the last batch: late names of generated code, the machine code of
    /// the functions that were hot in a short run, and the last measurements of loops.
    pub fn last_symbols(mut self) -> Symbols {
        let mut symbols = self.symbolizer.finish();
        self.meter.flush(&mut self.symbolizer, &mut symbols);
        symbols
    }
}
