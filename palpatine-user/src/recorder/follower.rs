//! Follows a recording's phases as it is written, to pace the sampling and to keep the file small.
//!
//! Every batch goes to the file at once, so that `kill -9` loses little. The same data is merged in
//! memory, and from time to time a new file with the merged version replaces the old one.

use std::collections::VecDeque;
use std::{io, mem};

use palpatine_analysis::phases::{Features, Merger, Pacer};
use palpatine_profile::store::Writer;
use palpatine_profile::units::SECOND;
use palpatine_profile::{Accounts, Batch, Data, Definitions, Interval, Meta, Symbols};

use super::threads::Threads;
use crate::output::Output;

/// A recording this long is merged. A shorter one keeps all its intervals.
const SHORTEST_MERGED: u64 = 60 * SECOND;
/// Rewriting is worth it once the file's unmerged tail has this many bytes.
const LEAST_UNMERGED_BYTES: u64 = 256 << 10;
/// The file is rewritten in any case once this many merged bytes wait in memory.
const MOST_BUFFERED_BYTES: usize = 4 << 20;
/// The most stacks that wait to be encoded for the merged file.
const MOST_BUFFERED_STACKS: usize = 1 << 17;
/// The most samples and rows that wait for their symbols. Four stacks take the room of one.
const MOST_UNSYMBOLIZED: usize = 1 << 19;
/// The nanoseconds between samples that the pacer assumes if the event has no fixed period.
const DEFAULT_PERIOD: u64 = SECOND / 1000;

/// Sees each batch and its symbols right after the file's writer does.
pub struct Follower {
    /// Batches whose symbols are still to come. Phases are told by function, so these have to wait.
    unsymbolized: VecDeque<Batch>,
    /// How many batches were followed without waiting for their symbols, which are still to come.
    ahead_of_symbols: usize,
    features: Features,
    /// How many stacks have been defined since the merger last handed data on.
    stacks_since_merge: usize,
    threads: Threads,
    /// `None` if the sampling rate is fixed.
    pacer: Option<Pacer>,
    /// The sampling period at the full rate.
    period: u64,
    /// Runs even if the file isn't merged, since the pacer needs the lengths of its segments.
    merger: Merger,
    /// `None` if the file keeps all its intervals.
    merged: Option<MergedFile>,
}

impl Follower {
    /// With `paces` it works out a [`slowdown`](Self::slowdown), and with `merges` it can
    /// [shrink](Self::shrink_if_due) the file.
    pub fn new(meta: &Meta, paces: bool, merges: bool) -> io::Result<Self> {
        let period = match meta.events.first() {
            Some(event) if event.period != 0 => event.period,
            _ => DEFAULT_PERIOD,
        };
        Ok(Self {
            unsymbolized: VecDeque::new(),
            ahead_of_symbols: 0,
            features: Features::default(),
            stacks_since_merge: 0,
            threads: Threads::new(meta),
            pacer: paces.then(Pacer::default),
            period,
            merger: Merger::new(meta),
            merged: if merges { Some(MergedFile::new(meta)?) } else { None },
        })
    }

    /// Takes a batch. A call of [`symbols`](Self::symbols) must follow for each, in the same order.
    pub fn batch(&mut self, batch: Batch) -> io::Result<()> {
        self.unsymbolized.push_back(batch);
        let size = |batch: &Batch| batch.data.len() + batch.definitions.nodes.len() / 4;
        // A symbolizer that is stuck, as on a download, must not make the samples pile up here.
        if self.unsymbolized.iter().map(size).sum::<usize>() > MOST_UNSYMBOLIZED
            && let Some(oldest) = self.unsymbolized.pop_front()
        {
            self.ahead_of_symbols += 1;
            self.merger.keep_intervals_until(oldest.accounts.end_ns);
            self.follow(oldest, Symbols::default())?;
        }
        Ok(())
    }

    /// Takes the symbols of the oldest batch that lacks them. The symbolizer's last delivery
    /// belongs to no batch.
    pub fn symbols(&mut self, symbols: Symbols) -> io::Result<()> {
        if self.ahead_of_symbols != 0 {
            self.ahead_of_symbols -= 1;
        } else if let Some(batch) = self.unsymbolized.pop_front() {
            return self.follow(batch, symbols);
        }
        self.features.extend(&Definitions::default(), &symbols);
        if let Some(merged) = &mut self.merged {
            merged.symbols.append(symbols);
        }
        Ok(())
    }

    fn follow(&mut self, batch: Batch, symbols: Symbols) -> io::Result<()> {
        let Batch { definitions, data, accounts } = batch;
        self.features.extend(&definitions, &symbols);
        self.threads.extend(&definitions);
        self.stacks_since_merge += definitions.nodes.len();

        let span = recorded_span(&accounts);
        if let Some(pacer) = &mut self.pacer {
            let process_of = |thread| self.threads.process_of(thread);
            pacer.add(&data, span.length(), process_of, &mut self.features);
        }
        let ready =
            self.merger.add(&data, span, accounts.finished, &self.threads, &mut self.features);
        if ready.is_some() {
            // What is still pending has come since the merge before.
            self.features.keep_recent(mem::take(&mut self.stacks_since_merge));
        }

        if let Some(merged) = &mut self.merged {
            merged.definitions.append(definitions);
            merged.symbols.append(symbols);
            merged.accounts = accounts;
            if ready.is_some() || merged.definitions.nodes.len() > MOST_BUFFERED_STACKS {
                merged.append(ready.unwrap_or_default())?;
            }
        }
        Ok(())
    }

    /// The factor by which the sampling may slow down at present.
    pub fn slowdown(&self) -> u32 {
        match self.pacer.as_ref().filter(|_| self.ahead_of_symbols == 0) {
            Some(pacer) => pacer.slowdown(self.period, self.merger.short_segment()),
            None => 1,
        }
    }

    /// Replaces a long recording's file with its merged version, if enough has piled up.
    pub fn shrink_if_due(&mut self, output: &mut Output) {
        if self.merged.as_mut().is_some_and(|merged| merged.is_worth_rewriting(output)) {
            self.rewrite(output);
        }
    }

    /// Replaces a long recording's file with its merged version for the last time.
    pub fn finish(mut self, output: &mut Output) {
        self.rewrite(output);
    }

    /// A failure only ends the merging, since the file still has all the data.
    fn rewrite(&mut self, output: &mut Output) {
        let Some(merged) = &mut self.merged else { return };
        if recorded_span(&merged.accounts).length() < SHORTEST_MERGED {
            return;
        }
        if let Err(error) = merged.replace(output, self.merger.pending(), &self.unsymbolized) {
            let path = output.path().display();
            log::warn!("can't rewrite {path}, so its intervals are no longer merged: {error}");
            self.merged = None;
        }
    }
}

fn recorded_span(accounts: &Accounts) -> Interval {
    Interval { start: accounts.start_ns, end: accounts.end_ns }
}

/// The merged version of the recording. Its start is on disk already, and the rest is in memory.
struct MergedFile {
    /// How many bytes at the start of the file on disk are merged.
    bytes_on_disk: u64,
    /// Holds the bytes that follow those on disk.
    writer: Writer<Vec<u8>>,
    /// The definitions that the writer hasn't been given yet.
    definitions: Definitions,
    /// The symbols that the writer hasn't been given yet.
    symbols: Symbols,
    /// The totals of the latest batch that has its symbols.
    accounts: Accounts,
}

impl MergedFile {
    fn new(meta: &Meta) -> io::Result<Self> {
        Ok(Self {
            bytes_on_disk: 0,
            writer: Writer::new(Vec::new(), meta)?,
            definitions: Definitions::default(),
            symbols: Symbols::default(),
            accounts: Accounts::default(),
        })
    }

    /// Writes merged data, with the definitions and symbols that have come since the last call.
    fn append(&mut self, data: Data) -> io::Result<()> {
        let definitions = mem::take(&mut self.definitions);
        self.writer.batch(&Batch { definitions, data, accounts: self.accounts.clone() })?;
        let symbols = mem::take(&mut self.symbols);
        if !symbols.is_empty() {
            self.writer.symbols(&symbols)?;
        }
        Ok(())
    }

    /// Each rewrite copies the merged part, so the unmerged tail has to reach a quarter of that.
    /// The cost of copying then stays in proportion to what is recorded.
    fn is_worth_rewriting(&mut self, output: &Output) -> bool {
        let unmerged = output.length() - self.bytes_on_disk;
        unmerged > LEAST_UNMERGED_BYTES.max(self.bytes_on_disk / 4)
            || self.writer.output().len() > MOST_BUFFERED_BYTES
    }

    /// Puts this version in place of `output`'s file, followed by what isn't merged yet: the
    /// merger's `pending` data and the `unsymbolized` batches.
    fn replace(
        &mut self,
        output: &mut Output,
        pending: &Data,
        unsymbolized: &VecDeque<Batch>,
    ) -> io::Result<()> {
        self.append(Data::default())?;
        // The next rewrite drops the unmerged tail again, so a copy of the writer writes it.
        let mut tail = self.writer.fork()?;
        let mut data = pending.clone();
        data.normalize();
        let accounts = self.accounts.clone();
        tail.batch(&Batch { definitions: Definitions::default(), data, accounts })?;
        for batch in unsymbolized {
            tail.batch(batch)?;
        }
        output.replace(self.bytes_on_disk, &[self.writer.output(), tail.output()])?;
        self.bytes_on_disk += mem::take(self.writer.output()).len() as u64;
        Ok(())
    }
}
