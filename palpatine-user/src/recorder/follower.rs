//! Follows a recording's phases as it is written, to pace the sampling and to keep the file small.
//!
//! Every batch goes to the file at once, so that `kill -9` loses little. The same data is merged in
//! memory, and from time to time a new file with the merged version replaces the old one.

use std::collections::VecDeque;
use std::{io, mem};

use palpatine_analysis::phases::{Features, GroupId, Merger, Pacer, has_services};
use palpatine_profile::store::Writer;
use palpatine_profile::units::SECOND;
use palpatine_profile::{
    Accounts, Batch, Data, Definitions, IdVec, Interner, Interval, Meta, ProcessId, Symbols,
    ThreadId,
};

use crate::output::Output;

/// A recording this long is merged. A shorter one keeps all its intervals.
const SHORTEST_MERGED: u64 = 60 * SECOND;
/// Rewriting is worth it once the file's unmerged tail has this many bytes.
const LEAST_UNMERGED_BYTES: u64 = 256 << 10;
/// The file is rewritten in any case once this many merged bytes wait in memory.
const MOST_BUFFERED_BYTES: usize = 8 << 20;
/// The nanoseconds between samples that the pacer assumes if the event has no fixed period.
const DEFAULT_PERIOD: u64 = SECOND / 1000;

/// Sees each batch and its symbols right after the file's writer does.
pub struct Follower {
    /// Batches whose symbols are still to come. Phases are told by function, so these have to wait.
    unsymbolized: VecDeque<Batch>,
    features: Features,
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
            features: Features::default(),
            threads: Threads { has_services: has_services(&meta.scope), ..Threads::default() },
            pacer: paces.then(Pacer::default),
            period,
            merger: Merger::new(meta),
            merged: if merges { Some(MergedFile::new(meta)?) } else { None },
        })
    }

    /// Takes a batch. A call of [`symbols`](Self::symbols) must follow for each, in the same order.
    pub fn batch(&mut self, batch: Batch) {
        self.unsymbolized.push_back(batch);
    }

    /// Takes the symbols of the oldest batch that lacks them. The symbolizer's last delivery
    /// belongs to no batch, and only goes to the merged file.
    pub fn symbols(&mut self, symbols: Symbols) -> io::Result<()> {
        let Some(Batch { definitions, data, accounts }) = self.unsymbolized.pop_front() else {
            if let Some(merged) = &mut self.merged {
                merged.symbols.append(symbols);
            }
            return Ok(());
        };
        self.features.extend(&definitions.nodes, &symbols);
        self.threads.extend(&definitions);

        let Threads { process_of, group_of, .. } = &self.threads;
        let span = recorded_span(&accounts);
        if let Some(pacer) = &mut self.pacer {
            pacer.add(&data, span.length(), process_of, &mut self.features);
        }
        let ready = self.merger.add(&data, span, accounts.finished, group_of, &mut self.features);

        if let Some(merged) = &mut self.merged {
            merged.definitions.append(definitions);
            merged.symbols.append(symbols);
            merged.accounts = accounts;
            if let Some(data) = ready {
                merged.append(data)?;
            }
        }
        Ok(())
    }

    /// The factor by which the sampling may slow down at present.
    pub fn slowdown(&self) -> u32 {
        match &self.pacer {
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

/// Each thread's process, which the pacer watches, and its group, which the merger segments.
#[derive(Default)]
struct Threads {
    /// Whether each service is a group. Otherwise all threads are in one.
    has_services: bool,
    services: Interner<String, GroupId>,
    group_of_process: IdVec<ProcessId, GroupId>,
    process_of: IdVec<ThreadId, Option<ProcessId>>,
    group_of: IdVec<ThreadId, GroupId>,
}

impl Threads {
    fn extend(&mut self, definitions: &Definitions) {
        for process in &definitions.processes {
            let service = if self.has_services { process.service() } else { "" };
            self.group_of_process.push(self.services.intern(service.to_owned(), |_| {}));
        }
        for thread in &definitions.threads {
            let group = thread.process.map(|process| self.group_of_process[process]);
            self.process_of.push(thread.process);
            self.group_of.push(group.unwrap_or(GroupId::FIRST));
        }
    }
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
