//! What both modes of capture share: the processes, their tables, and the batch being filled.

use std::mem;
use std::rc::Rc;

use palpatine_objects::symbols::Request;
use palpatine_profile::{
    Accounts, Batch, Data, EventId, Interval, IntervalId, Owner, Reading, Sample, StackId,
    ThreadId, position_or_push,
};

use crate::events::records::{Origin, Record};
use crate::events::rings::Rings;
use crate::pipeline::catalog::{Catalog, RawStack};
use crate::process::copies::LONGEST_WAIT;
use crate::process::files::MappedFile;
use crate::process::processes::Processes;
use crate::process::tables::{TableState, Tables};
use crate::sources::waits;

/// How long after its end a process or a mapping may still be asked for.
const MEMORY: u64 = LONGEST_WAIT + 2_000_000_000;

/// Between windows, frames and stacks are forgotten when they are this old or this many.
const CODE_LIFE: u64 = 600_000_000_000;
const MOST_CODE: usize = 1 << 18;

pub struct Tracker {
    pub side_band: Rings,
    pub processes: Processes,
    pub tables: Tables,
    pub catalog: Catalog,
    pub accounts: Accounts,
    data: Data,
    /// The monotonic time of time 0.
    pub origin: u64,
    pub interval: u64,
    /// The sum of the first counter, in nanoseconds.
    pub cpu_time: f64,
    /// When frames and stacks were last forgotten, counted from time 0.
    renewed: u64,
    /// Samples that the collector has made out of long waits, less those that it had made already.
    pub further_samples: i64,
    /// How many threads are in a long wait.
    pub waiting: usize,
    /// Whether the kernel programs walk CPython's frames.
    pub walks_python: bool,
}

impl Tracker {
    pub fn new(
        side_band: Rings,
        processes: Processes,
        tables: Tables,
        interval: u64,
        counters: usize,
    ) -> Self {
        let (catalog, accounts) = Default::default();
        Self {
            side_band,
            processes,
            tables,
            catalog,
            accounts,
            data: Data::new(counters),
            origin: 0,
            interval,
            cpu_time: 0.0,
            renewed: 0,
            further_samples: 0,
            waiting: 0,
            walks_python: false,
        }
    }

    /// Catches up with the processes, to the time `until`, and takes in finished tables. `quiesce`
    /// must withdraw changed processes from the kernel, and wait until it no longer reads them.
    pub fn follow(&mut self, until: u64, mut quiesce: impl FnMut(&mut Self)) {
        let (mut changes, mut lost) = (Vec::new(), 0);
        let mut take = |_, record: Record| match record {
            Record::Change(origin, change) => changes.push((origin, change)),
            Record::Lost(count) => lost += count,
            _ => {}
        };
        self.side_band.read(until, &mut take);
        let was_crowded = self.side_band.was_crowded();
        if was_crowded {
            let unreached = self.side_band.provoke_losses();
            self.losses_unknown(unreached);
            self.side_band.read(until, &mut take);
        }
        changes.sort_by_key(|(origin, _)| origin.time);
        changes.into_iter().for_each(|(origin, change)| self.processes.apply(origin, change));
        if lost != 0 {
            self.missed("records of processes and mappings", lost);
        }
        if lost != 0 || was_crowded {
            self.processes.rescan(until);
        }
        while let Some((file, words)) = self.tables.finished() {
            let size = words.as_ref().map_or(0, |words| words.len() as u32);
            if !self.tables.has_room(size) && self.tables.could_hold(size) {
                self.evict_unmapped(until, &mut quiesce);
            }
            self.tables.install(&file, words);
        }
    }

    fn evict_unmapped(&mut self, now: u64, quiesce: &mut impl FnMut(&mut Self)) {
        let mapped = self.processes.prune_mappings(now);
        quiesce(self);
        let is_loaded =
            |file: &&Rc<MappedFile>| matches!(*file.table.borrow(), TableState::Ready(_));
        for file in self
            .processes
            .files
            .all()
            .filter(is_loaded)
            .filter(|file| !mapped.contains(&Rc::as_ptr(file)))
        {
            self.tables.evict(file);
        }
    }

    pub fn counters(&self) -> usize {
        self.data.columns.len()
    }

    pub fn missed(&mut self, what: &str, count: u64) {
        *self.accounts.missed.entry(what.to_owned()).or_default() += count;
    }

    /// Notes the CPUs that [`Rings::provoke_losses`] couldn't reach.
    pub fn losses_unknown(&mut self, cpus: u64) {
        if cpus != 0 {
            self.missed(
                "reports of what a full buffer lost, from CPUs that palpatine may not run on",
                cpus,
            );
        }
    }

    /// The index of the interval that holds a monotonic time.
    fn interval_at(&mut self, time: u64) -> IntervalId {
        self.data.intervals.push(Interval::around(time.saturating_sub(self.origin), self.interval))
    }

    /// The index of a stack, whose leaf `samples` have hit.
    pub fn stack(&mut self, origin: Origin, stack: RawStack, samples: u32) -> u32 {
        self.catalog.stack(self.processes.at(origin.pid, origin.time), origin.time, stack, samples)
    }

    pub fn sample(&mut self, origin: Origin, event: u32, stack: u32, count: u32, weight: u64) {
        let (interval, thread) = (self.interval_at(origin.time), self.thread(origin));
        self.data.samples.push(Sample {
            interval,
            thread,
            attributes: None,
            stack: StackId::new(stack as usize),
            event: EventId::new(event as usize),
            count: count.into(),
            weight,
        });
    }

    /// Books `count` waits that take `length` from the origin's time on. Each further interval that
    /// they reach into counts as a sample.
    pub fn wait(&mut self, origin: Origin, event: u32, stack: u32, count: u32, length: u64) {
        let (thread, start) = (self.thread(origin), origin.time.saturating_sub(self.origin));
        let whole = Interval { start, end: start + length };
        for piece in waits::pieces(whole, self.interval, self.waiting, origin.tid) {
            let is_first = piece.start == start;
            self.further_samples += i64::from(!is_first);
            let interval = self
                .data
                .intervals
                .push(Interval::around(piece.start + piece.length() / 2, self.interval));
            self.data.samples.push(Sample {
                interval,
                thread,
                attributes: None,
                stack: StackId::new(stack as usize),
                event: EventId::new(event as usize),
                count: if is_first { count.into() } else { 1 },
                weight: piece.length(),
            });
        }
    }

    /// Says what the sampled interpreters' stacks lack.
    fn warn_of_interpreters(&mut self) {
        let sampled = self.processes.files.all().filter(|file| file.binary.get().is_some());
        for warning in sampled.filter_map(|file| file.interpreter()?.shortfall(self.walks_python)) {
            position_or_push(
                &mut self.accounts.warnings,
                |known| *known == warning,
                || warning.clone(),
            );
        }
    }

    pub fn thread(&mut self, origin: Origin) -> ThreadId {
        ThreadId::new(
            self.catalog.thread(self.processes.at(origin.pid, origin.time), origin) as usize
        )
    }

    /// Books readings, by counter, to a thread or to the whole target.
    pub fn readings(
        &mut self,
        time: u64,
        thread: Option<ThreadId>,
        readings: impl IntoIterator<Item = (usize, Reading)>,
    ) {
        let interval = self.interval_at(time);
        let row = self.data.push_row(interval, Owner { thread, attributes: None });
        for (counter, reading) in readings {
            self.cpu_time += if counter == 0 { reading.value } else { 0.0 };
            self.data.columns[counter].set(row, reading);
        }
    }

    /// Closes the batch, and lets go of what is no longer needed. `quiesce` is as for `follow`.
    pub fn batch(&mut self, now: u64, mut quiesce: impl FnMut(&mut Self)) -> (Batch, Request) {
        self.warn_of_interpreters();
        if let count @ 1.. = mem::take(&mut self.processes.files.crowded_out) {
            self.missed("mapped files, for want of descriptors (raise `ulimit -n`)", count);
        }
        self.processes.forget_before(now.saturating_sub(MEMORY));
        let expired = self.processes.files.expire(now);
        if !expired.is_empty() {
            quiesce(self);
        }
        for file in expired {
            self.tables.evict(&file);
            self.catalog.close(&file);
        }
        self.retry_refused_tables(now, &mut quiesce);

        let fresh = Data::new(self.data.columns.len());
        let mut data = mem::replace(&mut self.data, fresh);
        data.normalize();
        self.accounts.end_ns = now.saturating_sub(self.origin);
        self.accounts.work.insert("table_evictions".into(), self.tables.evictions);
        let (definitions, request) = self.catalog.take();
        let accounts = Accounts {
            reached: self.accounts.reached.saturating_add_signed(self.further_samples),
            ..self.accounts.clone()
        };
        (Batch { definitions, data, accounts }, request)
    }

    /// Starts a window after a batch, so that no table grows for ever.
    pub fn renew(&mut self) {
        let now = self.accounts.end_ns;
        let code = now - self.renewed >= CODE_LIFE || self.catalog.size() >= MOST_CODE;
        self.renewed = if code { now } else { self.renewed };
        self.catalog.renew(&mut self.processes, code);
    }

    /// A table that found no room gets another chance once others could make way for it.
    fn retry_refused_tables(&mut self, now: u64, quiesce: &mut impl FnMut(&mut Self)) {
        let refused = |file: &Rc<MappedFile>| match *file.table.borrow() {
            TableState::NoRoom(words) if self.tables.could_hold(words) => {
                Some((file.clone(), words))
            }
            _ => None,
        };
        let refused: Vec<_> = self.processes.files.all().filter_map(refused).collect();
        if !refused.is_empty() {
            self.evict_unmapped(now, quiesce);
        }
        for (file, words) in refused {
            if self.tables.has_room(words) {
                self.tables.evict(&file);
            }
        }
    }
}
