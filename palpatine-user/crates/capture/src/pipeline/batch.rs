//! The batch that is being filled.

use std::mem;

use palpatine_common::maps::Attributes;
use palpatine_common::mix;
use palpatine_profile::limits::missed;
use palpatine_profile::recent::TABLES_FORGOTTEN;
use palpatine_profile::units::SECOND;
use palpatine_profile::{
    Accounts, AttributesId, Batch, CounterId, Data, EventId, FrameId, Interval, Owner, ProcessId,
    Reading, Residence, Sample, StackId, StepWindow,
};

use super::aging::Aging;
use super::catalog::{CodeCatalog, Forgotten, OwnerCatalog};
use super::naming::Unnamed;
use super::regions::RegionNames;
use super::sightings::Sightings;
use super::stacks::{RawStack, StackResolver};
use super::subjects::{Subject, Subjects, make_coarse, wait_labels};
use crate::events::records::TaskAt;
use crate::events::registry::Registry;
use crate::process::image::StackCache;
use crate::process::processes::Processes;
use crate::runtimes::{Code, Step};

/// Between an agent's windows, frames and stacks are forgotten when they are this old or this many.
const CODE_LIFE: u64 = 600 * SECOND;
const MOST_CODE: usize = 1 << 18;
/// The most entries in the stack caches of all processes. Many may have the same stacks.
const MOST_CACHED_STACKS: usize = 1 << 18;
/// About this many waiting threads get a sample in each interval. More take turns.
const WAITING_THREADS_PER_INTERVAL: u64 = 16;

/// Some samples of one event that have the same thread, attributes and stack.
pub struct Samples {
    /// The thread, at the first of them.
    pub at: TaskAt,
    pub attributes: Attributes,
    pub event: EventId,
    pub stack: StackId,
    pub count: u32,
    /// The sum of their periods, or how long the thread waited from `at` on.
    pub weight: u64,
}

/// Books samples and readings, and defines what they refer to.
pub struct BatchBuilder {
    pub registry: Registry,
    pub processes: Processes,
    pub code: CodeCatalog,
    owners: OwnerCatalog,
    /// What the ids in runtime frames stand for.
    pub runtime_code: Aging<Box<dyn Code>>,
    pub regions: RegionNames,
    pub subjects: Subjects,
    /// The stretches of resident memory that this batch is to carry.
    pub residences: Vec<Residence>,
    /// Whether each batch stands alone, and numbers its processes and threads from 0.
    pub has_windows: bool,
    /// `None` unless time steps are counted.
    pub sightings: Option<Sightings>,
    /// The windows of counted loops that have closed in this batch.
    pub steps: Vec<StepWindow>,
    data: Data,
    /// Totals since the start.
    pub accounts: Accounts,
    /// The monotonic time of time 0, or 0 until that is known.
    pub origin: u64,
    /// The length of an interval.
    pub interval: u64,
    /// The target's CPU time so far, in nanoseconds.
    pub cpu_time: f64,
    /// The samples that the collector has made by cutting up long waits, less those that the kernel
    /// then counted again. They are added to [`Accounts::reached`], which must match the samples kept.
    pub extra_samples: i64,
    /// How many threads are in a long wait.
    pub waiting_threads: usize,
    /// When frames and stacks were last forgotten, counted from time 0.
    code_renewed: u64,
}

impl BatchBuilder {
    pub fn new(registry: Registry, processes: Processes, interval: u64) -> Self {
        Self {
            data: Data::new(registry.counter_count()),
            registry,
            processes,
            code: CodeCatalog::default(),
            owners: OwnerCatalog::default(),
            runtime_code: Aging::default(),
            regions: RegionNames::default(),
            subjects: Subjects::default(),
            residences: Vec::new(),
            has_windows: false,
            sightings: None,
            steps: Vec::new(),
            accounts: Accounts::default(),
            origin: 0,
            interval,
            cpu_time: 0.0,
            extra_samples: 0,
            waiting_threads: 0,
            code_renewed: 0,
        }
    }

    /// The interval that holds a monotonic time. Its bounds count from time 0.
    pub fn interval_at(&self, time: u64) -> Interval {
        Interval::around(time.saturating_sub(self.origin), self.interval)
    }

    /// The id of a thread's stack. `hits` samples ran in its leaf, which is none for a wait.
    pub fn stack(&mut self, at: TaskAt, stack: RawStack, hits: u32) -> StackId {
        let image = self.processes.image_at(at);
        let resolver = StackResolver::new(&mut self.code, &mut self.runtime_code, image, at.time);
        let resolved = resolver.resolve(stack);
        self.code.count_leaf(resolved.leaf, hits);
        let unnamed = mem::take(&mut self.code.unnamed_runtime_frames);
        self.add_missed(missed::RUNTIME_NAMES, unnamed);
        if let Some(sightings) = &mut self.sightings
            && hits != 0
        {
            sightings.add(at, stack, hits);
        }
        resolved.stack
    }

    /// The id of a place in a thread's code, which need not be in any stack.
    pub fn frame(&mut self, at: TaskAt, place: Step) -> Option<FrameId> {
        let image = self.processes.image_at(at);
        StackResolver::new(&mut self.code, &mut self.runtime_code, image, at.time).frame(place)
    }

    /// The id of a thread's process.
    pub fn process(&mut self, at: TaskAt) -> ProcessId {
        self.owners.process(self.processes.image_at(at), at.pid)
    }

    /// Books samples. A wait is spread over the intervals that it reaches through.
    pub fn add_samples(&mut self, samples: Samples) {
        let Samples { at, attributes, event, stack, count, weight } = samples;
        let thread = self.owners.thread(self.processes.image_at(at), at);
        let attributes = self.attributes(at, attributes, None);
        let mut push = |time: u64, count: u64, weight: u64| {
            let interval = self.data.intervals.push(Interval::around(time, self.interval));
            self.data.samples.push(Sample {
                interval,
                thread,
                attributes,
                stack,
                event,
                count,
                weight,
            });
        };

        let start = at.time.saturating_sub(self.origin);
        if !self.registry.is_lasting(event) {
            return push(start, count.into(), weight);
        }
        let wait = Interval { start, end: start + weight };
        for piece in wait_pieces(wait, self.interval, self.waiting_threads, at.tid) {
            let is_first = piece.start == start;
            let middle = piece.start + piece.length() / 2;
            push(middle, if is_first { count.into() } else { 1 }, piece.length());
            self.extra_samples += i64::from(!is_first);
        }
    }

    /// The owner of a thread's counter readings.
    pub fn owner(&mut self, at: TaskAt, attributes: Attributes) -> Owner {
        Owner {
            thread: Some(self.owners.thread(self.processes.image_at(at), at)),
            attributes: self.attributes(at, attributes, None),
        }
    }

    /// Whether [`Self::attributes`] has been called for these.
    pub fn knows_attributes(&self, raw: Attributes) -> bool {
        self.owners.known_attributes(raw).is_some()
    }

    /// The entry for the kernel programs' attributes, unless they come to no label. The first call
    /// for a wait has to bring the stack of its `waker`.
    pub fn attributes(
        &mut self,
        at: TaskAt,
        raw: Attributes,
        waker: Option<StackId>,
    ) -> Option<AttributesId> {
        if raw == Attributes::NONE {
            return None;
        }
        if let Some(known) = self.owners.known_attributes(raw) {
            return Some(known);
        }
        let mut labels = self.regions.labels(raw);
        match self.subjects.by_id.get(raw.subject.into()) {
            Some(Subject::File(own)) => labels.extend(own.clone()),
            Some(Subject::Wait(note)) => {
                labels.extend(wait_labels(note, waker, self.processes.image_at(at)));
            }
            None => {}
        }
        if raw.subject != 0 && self.owners.is_short_of_attributes(&labels) {
            self.add_missed(missed::SUBJECTS, 1);
            make_coarse(&mut labels);
        }
        self.owners.add_attributes(raw, labels)
    }

    /// Books one sample that the collector has made itself.
    pub fn push_sample(
        &mut self,
        time: u64,
        owner: Owner,
        event: EventId,
        stack: StackId,
        weight: u64,
    ) {
        let Owner { thread: Some(thread), attributes } = owner else { return };
        let interval = self.interval_at(time);
        let interval = self.data.intervals.push(interval);
        self.data.samples.push(Sample {
            interval,
            thread,
            attributes,
            stack,
            event,
            count: 1,
            weight,
        });
        self.extra_samples += 1;
    }

    /// Books what some counters gained in the interval that holds `time`.
    pub fn add_readings(
        &mut self,
        time: u64,
        owner: Owner,
        readings: impl IntoIterator<Item = (CounterId, Reading)>,
    ) {
        let interval = self.interval_at(time);
        let interval = self.data.intervals.push(interval);
        let row = self.data.push_row(interval, owner);
        for (counter, reading) in readings {
            if counter == self.registry.task.cpu_time {
                self.cpu_time += reading.value;
            }
            self.data.columns[counter.index()].set(row, reading);
        }
    }

    /// Like [`Self::add_readings`], for one of a thread's perf counters. Those come one by one, and
    /// share a row where they can, since each row has room for dozens.
    pub fn add_reading(&mut self, time: u64, owner: Owner, counter: CounterId, reading: Reading) {
        let interval = self.interval_at(time);
        if let Some(last) = self.data.row_count().checked_sub(1)
            && self.data.row(last).owner == owner
            && self.data.row_interval(last) == interval
            && self.data.columns[counter.index()].get(last) == Reading::default()
        {
            self.data.columns[counter.index()].set(last, reading);
        } else {
            self.add_readings(time, owner, [(counter, reading)]);
        }
    }

    /// What a counter has gained in this batch so far.
    pub fn counted(&self, counter: CounterId) -> f64 {
        let total = self.data.columns[counter.index()].total(0..self.data.row_count());
        total.value().unwrap_or(0.0)
    }

    /// Counts something other than samples that the recording lacks.
    pub fn add_missed(&mut self, what: &str, count: u64) {
        if count != 0 {
            *self.accounts.missed.entry(what.to_owned()).or_default() += count;
        }
    }

    /// Tells every reader of the recording something, once.
    pub fn add_warning(&mut self, warning: String) {
        if !self.accounts.warnings.contains(&warning) {
            self.accounts.warnings.push(warning);
        }
    }

    /// Closes the batch at the monotonic time `now`, and starts the next.
    pub fn take(&mut self, now: u64) -> Unnamed {
        let mut data = mem::replace(&mut self.data, Data::new(self.registry.counter_count()));
        data.normalize();
        self.accounts.end_ns = now.saturating_sub(self.origin);
        let reached = self.accounts.reached.saturating_add_signed(self.extra_samples);
        let accounts = Accounts { reached, ..self.accounts.clone() };
        let mut definitions = self.owners.take_new();
        definitions.steps = mem::take(&mut self.steps);
        definitions.residences = mem::take(&mut self.residences);
        let request = self.code.take_new(&mut definitions);
        Unnamed { batch: Batch { definitions, data, accounts }, request, observed: Vec::new() }
    }

    /// Forgets the stacks, frames and threads of a recording when they have become many, as
    /// [`palpatine_profile::recent`] describes. It must come right after [`Self::take`].
    pub fn forget_full_tables(&mut self) {
        let forgotten = self.code.forget_if_full();
        let forgets_owners = self.owners.take_fullness();
        let cached: usize = self.processes.images().map(|image| image.stack_cache.size()).sum();
        for image in self.processes.images() {
            if forgotten != Forgotten::Nothing || cached > MOST_CACHED_STACKS {
                image.stack_cache = StackCache::default();
            }
            if forgets_owners {
                image.forget_ids();
            }
        }
        if forgotten == Forgotten::StacksAndFrames || forgets_owners {
            *self.accounts.work.entry(TABLES_FORGOTTEN.into()).or_default() += 1;
        }
    }

    /// Numbers processes and threads from the start again, and from time to time code too, so that
    /// no table of an agent grows for ever. It must come right after [`Self::take`]. Code is renewed
    /// by its age only for an agent, since all debug information is then read again.
    ///
    /// Returns whether code was renewed, which makes all earlier ids of frames and stacks invalid.
    pub(super) fn start_window(&mut self, is_agent: bool) -> bool {
        self.owners = OwnerCatalog::default();
        for image in self.processes.images() {
            image.forget_ids();
        }
        let now = self.accounts.end_ns;
        let is_old = is_agent && now - self.code_renewed >= CODE_LIFE;
        if !is_old && self.code.size() < MOST_CODE {
            return false;
        }
        self.code_renewed = now;
        self.code = CodeCatalog::starting_anew();
        for image in self.processes.images() {
            image.stack_cache = StackCache::default();
        }
        for file in self.processes.files.all() {
            file.binary.set(None);
        }
        true
    }
}

/// Cuts a wait into pieces that each count in one interval.
///
/// While few threads are waiting, the pieces are the intervals themselves. With more they are longer,
/// and shifted by the tid, so that the data doesn't grow with the threads and no interval gets them all.
pub fn wait_pieces(
    wait: Interval,
    interval: u64,
    waiting_threads: usize,
    tid: u32,
) -> impl Iterator<Item = Interval> {
    let turns = waiting_threads as u64 / WAITING_THREADS_PER_INTERVAL + 1;
    let length = turns * interval;
    let shift = mix(1, tid.into()) % turns * interval;
    let piece_from = move |start: u64| {
        let end = (Interval::around(start + shift, length).end - shift).min(wait.end);
        (start < wait.end).then_some(Interval { start, end })
    };
    std::iter::successors(piece_from(wait.start), move |piece| piece_from(piece.end))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn pieces_cover_a_wait_and_get_fewer_in_a_crowd() {
        let wait = Interval { start: 15, end: 10_003 };
        let lengths =
            |waiting| wait_pieces(wait, 10, waiting, 7).map(Interval::length).collect::<Vec<_>>();
        assert_eq!(
            [1, 1600].map(|waiting| lengths(waiting).iter().sum::<u64>()),
            [wait.length(); 2]
        );
        assert!(lengths(1).len() == 1000 && lengths(1600).len() <= 11);
    }
}
