//! Follows a recording's phases as it is written, to pace the sampling and to keep the file small.
//!
//! Every batch goes to the file at once, so that `kill -9` loses little. The same data is merged in
//! memory, and from time to time a new file with the merged version replaces the old one.

use std::collections::VecDeque;
use std::io;

use palpatine_analysis::phases::{Features, Merger, Pacer, has_services};
use palpatine_profile::store::{Output, Writer};
use palpatine_profile::{Accounts, Batch, Data, Definitions, Interval, Meta, Symbols};
use rustc_hash::FxHashMap;

/// A recording this long, in nanoseconds, is merged. A shorter one keeps all its intervals.
const LONG: u64 = 60_000_000_000;
/// The file is replaced when what isn't merged is this large, and a quarter of the rest.
const WORTH_REPLACING: u64 = 256 << 10;
/// Merged bytes that may wait in memory.
const MOST_WAITING: usize = 8 << 20;

pub struct Follower {
    /// Batches whose symbols are still to come.
    unnamed: VecDeque<Batch>,
    features: Features,
    has_services: bool,
    services: FxHashMap<String, u32>,
    /// Each process's group, and each thread's process and group.
    groups: Vec<u32>,
    process_of: Vec<u32>,
    group_of: Vec<u32>,
    pacer: Option<Pacer>,
    period: u64,
    merger: Merger,
    merged: Option<Merged>,
}

/// The merged version of the file.
struct Merged {
    /// Its first bytes are the file's own, and the next are the writer's.
    in_file: u64,
    writer: Writer<Vec<u8>>,
    /// What the writer hasn't been given yet.
    definitions: Definitions,
    symbols: Symbols,
    accounts: Accounts,
}

impl Follower {
    pub fn new(meta: &Meta, paces: bool, merges: bool) -> io::Result<Self> {
        let (definitions, symbols, accounts) = Default::default();
        let merged = Merged {
            in_file: 0,
            writer: Writer::new(Vec::new(), meta)?,
            definitions,
            symbols,
            accounts,
        };
        Ok(Self {
            unnamed: VecDeque::new(),
            features: Features::default(),
            has_services: has_services(&meta.scope),
            services: FxHashMap::default(),
            groups: Vec::new(),
            process_of: Vec::new(),
            group_of: Vec::new(),
            pacer: paces.then(Pacer::default),
            period: meta
                .events
                .first()
                .map(|event| event.period)
                .filter(|period| *period != 0)
                .unwrap_or(1_000_000),
            merger: Merger::new(meta),
            merged: merges.then_some(merged),
        })
    }

    pub fn batch(&mut self, batch: Batch) {
        self.unnamed.push_back(batch);
    }

    /// Takes the symbols of the oldest batch that lacks them, or the last ones of all.
    pub fn symbols(&mut self, symbols: Symbols) -> io::Result<()> {
        let Some(Batch { definitions, data, accounts }) = self.unnamed.pop_front() else {
            self.merged.iter_mut().for_each(|merged| merged.symbols.append(symbols.clone()));
            return Ok(());
        };
        self.features.extend(&definitions.nodes, &symbols);
        for process in &definitions.processes {
            let (service, next) = (
                if self.has_services { process.service() } else { "" },
                self.services.len() as u32,
            );
            self.groups.push(*self.services.entry(service.to_owned()).or_insert(next));
        }
        self.process_of.extend(definitions.threads.iter().map(|thread| thread.process));
        self.group_of
            .extend(definitions.threads.iter().map(|thread| self.groups[thread.process as usize]));

        let span = Interval { start: accounts.start_ns, end: accounts.end_ns };
        if let Some(pacer) = &mut self.pacer {
            pacer.add(&data, span.length(), &self.process_of, &mut self.features);
        }
        let ready =
            self.merger.add(&data, span, accounts.finished, &self.group_of, &mut self.features);
        let Some(merged) = &mut self.merged else { return Ok(()) };
        merged.definitions.append(definitions);
        merged.symbols.append(symbols);
        merged.accounts = accounts;
        ready.map_or(Ok(()), |data| merged.flush(data))
    }

    /// By how many times the sampling may slow down now.
    pub fn slowdown(&self) -> u32 {
        self.pacer
            .as_ref()
            .map_or(1, |pacer| pacer.slowdown(self.period, self.merger.short_segment()))
    }

    /// Replaces the file with its merged version, if that is due. A failure only ends the merging.
    pub fn shrink(&mut self, output: &mut Output, is_last: bool) {
        let Some(merged) = &mut self.merged else { return };
        let unmerged = output.length() - merged.in_file;
        let is_large = unmerged > WORTH_REPLACING.max(merged.in_file / 4)
            || merged.writer.output().len() > MOST_WAITING;
        if merged.accounts.end_ns.saturating_sub(merged.accounts.start_ns) < LONG
            || !(is_last || is_large)
        {
            return;
        }
        if let Err(error) = merged.replace(output, &self.merger.waiting, &self.unnamed) {
            log::warn!(
                "can't rewrite {}, so its intervals are no longer merged: {error}",
                output.path().display()
            );
            self.merged = None;
        }
    }
}

impl Merged {
    fn flush(&mut self, data: Data) -> io::Result<()> {
        let definitions = std::mem::take(&mut self.definitions);
        self.writer.batch(&Batch { definitions, data, accounts: self.accounts.clone() })?;
        let symbols = std::mem::take(&mut self.symbols);
        if symbols.is_empty() { Ok(()) } else { self.writer.symbols(&symbols) }
    }

    fn replace(
        &mut self,
        output: &mut Output,
        waiting: &Data,
        unnamed: &VecDeque<Batch>,
    ) -> io::Result<()> {
        self.flush(Data::default())?;
        let mut rest = self.writer.fork()?;
        let mut data = waiting.clone();
        data.normalize();
        rest.batch(&Batch {
            definitions: Definitions::default(),
            data,
            accounts: self.accounts.clone(),
        })?;
        unnamed.iter().try_for_each(|batch| rest.batch(batch))?;
        output.replace(self.in_file, &[self.writer.output(), rest.output()])?;
        self.in_file += std::mem::take(self.writer.output()).len() as u64;
        Ok(())
    }
}
