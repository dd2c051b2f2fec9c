//! Capture with BPF: the kernel filters, unwinds and aggregates.

mod btf;
mod counters;
mod feeds;
mod join;
mod load;
mod probes;
mod sheets;
mod spaces;
mod waits;

use std::os::fd::{AsRawFd, RawFd};
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use aya::maps::{MapData, RingBuf};
use bytemuck::Zeroable;
use palpatine_common::config::{Config, MAX_COUNTERS, MAX_PROBES, target};
use palpatine_common::maps::{TABLE_BLOCK, WaitStack};
use palpatine_common::unwind::Ending;
use rustc_hash::FxHashMap;
use tokio::sync::Notify;

pub use self::btf::PATH as BTF_PATH;
#[cfg(feature = "fuzz")]
pub use self::btf::offsets as fuzz_types;
use self::feeds::Feeds;
use self::join::{Join, Ticket};
use self::load::{CALL_PROBE, EDGE_PROBE, Programs};
use self::probes::Probes;
pub use self::probes::Wanted;
use self::sheets::{Capacity, Plan, Sheets};
use self::spaces::Spaces;
use self::waits::Waits;
use super::waits::Peeked;
use crate::events::perf::{self, Rate};
use crate::events::records::{Layout, Origin, Record};
use crate::events::spec::EventSpec;
use crate::host::{cpus, procfs, sys};
use crate::pipeline::tracker::Tracker;
use crate::process::copies::{Copies, FUTILE};
use crate::process::processes::Processes;
use crate::process::tables::{Memory, Tables};
use crate::runtimes::python::CodeObject;
use crate::{Backend, Settings, Supervisor, TASK_COUNTERS, Target, Unwind};
use palpatine_objects::symbols::Request;
use palpatine_profile::Batch;
use palpatine_profile::units::SECOND;

/// The bound on stack copies: this many a second on all CPUs together, and as many at once.
const COPY_RATE: u64 = 4000;
/// Entries a second that a CPU's sheet has room for with `--off-cpu`, before it wakes the collector.
const WAIT_RATE: u64 = 4000;
const COPY_RECORD: usize = 64 << 10;

/// Why the programs didn't load, in one line: without the verifier's log.
pub fn brief(error: &anyhow::Error) -> String {
    let cause = error.root_cause().to_string();
    let first_line = |text: &str| text.lines().next().unwrap_or_default().to_owned();
    format!("{}: {}", first_line(&error.to_string()), first_line(&cause))
}

/// The kernel programs, loaded but not yet fed.
pub struct Loaded {
    programs: Programs,
    plan: Plan,
    cpus: Vec<usize>,
    table_words: u32,
}

impl Loaded {
    /// If this fails, capture without BPF may still work.
    pub fn new(settings: &Settings, counters: usize, probes: &Wanted) -> Result<Self> {
        let cpus = [settings.target.cpus()?, cpus::offline()].concat();
        let possible = aya::util::nr_cpus().map_err(|(_, error)| error)?;
        let rate = |event| match Rate::of(event, settings.frequency) {
            Rate::Period(period) if event.is_clock() => 1_000_000_000 / period,
            Rate::Period(_) => u64::from(u32::MAX),
            // The kernel's adjustment overshoots when an event comes in bursts.
            Rate::Frequency(frequency) => 4 * frequency,
        };
        let rate = settings.events.iter().map(rate).sum::<u64>()
            + if settings.off_cpu { WAIT_RATE } else { 0 };
        let (has_calls, has_regions) = (!probes.calls.is_empty(), !probes.edges.probes.is_empty());
        let plan = Plan::new(
            possible,
            &cpus,
            Capacity::new(cpus.len(), rate, 1_000_000_000 / settings.interval, counters),
        );

        let tables = settings.unwind != Unwind::FramePointers;
        let (kind, cgroup) = match &settings.target {
            Target::Command(_) => (target::COMMAND, 0),
            Target::Processes(_) => (target::PROCESSES, 0),
            Target::Cgroup(cgroup) => (target::CGROUP, cgroup.id()?),
            Target::All => (target::ALL, 0),
        };
        let config = Config {
            interval: settings.interval,
            cgroup,
            target: kind,
            counters: if settings.estimates_counters { 0 } else { counters as u32 },
            tables: tables.into(),
            wait_event: if settings.off_cpu { settings.events.len() as u32 } else { 0 },
            regions: has_regions.into(),
            ..Config::zeroed()
        };
        let threads = if kind == target::COMMAND { 0 } else { 2 * procfs::thread_count() };
        let growth = if settings.window.is_some() {
            (4096 * cpus.len()).clamp(16_384, 32_768)
        } else {
            8192
        };
        let threads = (threads + growth + 64 * cpus.len()) as u32;
        let blocks = if tables {
            (settings.table_memory as usize / 4).div_ceil(TABLE_BLOCK) as u32
        } else {
            1
        };
        let others = [
            ("THREADS", threads),
            ("SPACES", threads / 2),
            ("ROOTS", settings.target.roots().len().max(1) as u32),
            ("MAPPINGS", spaces::MAPPINGS),
            ("TABLES", blocks),
            ("NESTS", if has_regions { threads / 2 } else { 1 }),
            ("NOTES", (cpus.len().clamp(2, 32).next_power_of_two() as u32) << 18),
            ("CALLS", if has_calls { (possible * MAX_PROBES) as u32 } else { 1 }),
        ];
        let mut programs = Programs::load(config, &[&plan.sizes()[..], &others].concat())?;
        for (name, _) in
            [(CALL_PROBE, has_calls), (EDGE_PROBE, has_regions)].iter().filter(|probe| probe.1)
        {
            programs.load_probe(name)?;
        }
        if settings.estimates_counters && counters != 0 {
            programs.load_estimator()?;
        }
        Ok(Self { programs, plan, cpus, table_words: blocks * TABLE_BLOCK as u32 })
    }
}

pub struct Sampler {
    tracker: Tracker,
    programs: Programs,
    sheets: Sheets,
    spaces: Spaces,
    doorbell: RingBuf<MapData>,
    notes: RingBuf<MapData>,
    probes: Probes,
    join: Join,
    /// Those that have sheets.
    cpus: Vec<usize>,
    feeds: Feeds,
    /// The state of the CPUs that the feeds were opened in.
    incarnation: Vec<(usize, u64)>,
    counters: Vec<EventSpec>,
    slowdown: u32,
    /// Each event's full rate.
    rates: Vec<Rate>,
    copies: Copies<Ticket>,
    /// How many copies have arrived, by CPU and event, and by CPU.
    copy_numbers: FxHashMap<(usize, u32), u32>,
    copies_read: Vec<u64>,
    /// The time up to which the allowance for copies is spent.
    copy_clock: u64,
}

impl Sampler {
    pub fn new(
        loaded: Loaded,
        settings: &Settings,
        counters: &[EventSpec],
        Wanted { calls, edges }: Wanted,
        wake: &Arc<Notify>,
    ) -> Result<Self> {
        let Loaded { mut programs, plan, cpus, table_words } = loaded;
        ensure!(
            counters.len() <= MAX_COUNTERS,
            "at most {MAX_COUNTERS} perf counters can be read at once; count fewer"
        );
        let mut sheets = Sheets::new(&mut programs, &plan)?;
        let first_probe = TASK_COUNTERS.len() + counters.len();
        let (visits, has_regions) = (first_probe + calls.len(), !edges.probes.is_empty());
        let probes = Probes::new(calls, &edges, first_probe, &mut programs, &settings.target)?;

        let incarnation = cpus::incarnation();
        let (feeds, side_band) =
            Feeds::open(&mut programs, settings, counters, settings.target.cpus()?)?;
        let rates: Vec<Rate> =
            settings.events.iter().map(|event| Rate::of(event, settings.frequency)).collect();
        rates.iter().enumerate().for_each(|(event, rate)| sheets.set_period(event, rate.fixed()));
        let waits = settings
            .off_cpu
            .then(|| Waits::new(settings.events.len() as u32, &mut programs))
            .transpose()?;
        let tables =
            Tables::new(Memory::Kernel(programs.share("TABLES", table_words)?), table_words, wake)?;
        let mut processes = Processes::new(settings.target.scope());
        processes.names_services = matches!(settings.target, Target::Cgroup(_) | Target::All);
        let mut tracker = Tracker::new(
            side_band,
            processes,
            tables,
            settings.interval,
            visits + usize::from(has_regions),
        );
        (tracker.catalog.regions, tracker.walks_python) =
            (edges.names, settings.unwind != Unwind::FramePointers);
        programs.set_roots(&settings.target.roots())?;
        programs.attach_hooks()?;
        for pid in settings.target.running() {
            tracker.processes.scan(pid, perf::now());
        }
        Ok(Self {
            tracker,
            spaces: Spaces::new(&mut programs)?,
            doorbell: programs.take_map("DOORBELL")?.try_into()?,
            notes: programs.take_map("NOTES")?.try_into()?,
            programs,
            sheets,
            probes,
            join: Join::new(waits, visits),
            copies_read: vec![0; cpus.iter().max().map_or(0, |last| last + 1)],
            cpus,
            feeds,
            incarnation,
            rates,
            counters: counters.to_vec(),
            slowdown: 1,
            copies: Copies::new(false),
            copy_numbers: FxHashMap::default(),
            copy_clock: 0,
        })
    }

    /// Lets each CPU fill its ring with copies, as far as the overall rate allows.
    fn allow_copies(&mut self, now: u64, spent: u64) {
        self.copy_clock =
            self.copy_clock.max(now.saturating_sub(SECOND)) + spent * SECOND / COPY_RATE;
        let allowance = now.saturating_sub(self.copy_clock) * COPY_RATE / SECOND;
        let room = (self.feeds.samplers.bytes / COPY_RECORD).saturating_sub(1) as u64;
        for cpu in &self.feeds.cpus {
            self.sheets.set_copy_limit(*cpu, self.copies_read[*cpu] + room.min(allowance));
        }
    }

    fn catch_up(&mut self, now: u64) {
        let Self { tracker, spaces, sheets, copies, .. } = self;
        tracker.origin = sheets.origin();
        while let Some(note) = self.notes.next() {
            match CodeObject::parse(&note) {
                Some((id, code)) => self.join.note_code(id, code, tracker),
                None => bytemuck::try_pod_read_unaligned(&note)
                    .into_iter()
                    .for_each(|region| tracker.catalog.regions.add(region)),
            }
        }
        tracker.follow(now, |tracker| spaces.update(tracker, sheets, now, true));
        if std::mem::take(&mut tracker.processes.replaced) {
            sheets.set_barrier(now);
        }
        spaces.update(tracker, sheets, now, false);

        let mut arrived = 0;
        let mut asking = FxHashMap::default();
        self.feeds.samplers.read(now, |cpu, record| match record {
            Record::Sample(origin, sample) => {
                let ticket = sample
                    .number
                    .map(|number| Ticket::Wait(origin.tid, number))
                    .unwrap_or_else(|| {
                        let number = self.copy_numbers.entry((cpu, sample.event)).or_default();
                        *number = number.wrapping_add(1);
                        Ticket::Sample(cpu, sample.event, *number)
                    });
                self.copies_read[cpu] += 1;
                arrived += 1;
                asking.insert(origin.pid, origin.time);
                copies.add(
                    ticket,
                    origin,
                    sample.user.as_ref(),
                    &mut tracker.processes,
                    &mut tracker.tables,
                );
            }
            Record::Throttled => tracker.missed(crate::THROTTLED, 1),
            _ => {}
        });
        copies.retry(now, &mut tracker.processes, &mut tracker.tables);
        for copy in copies.done.drain(..) {
            asking.entry(copy.origin.pid).or_insert(0);
            // Copies ask for the tables that they need, but these can't tell what lies further up.
            if copy.ending == Ending::CopyTooShort
                && let Some(image) = tracker.processes.live(copy.origin.pid)
                && image.futile_copies >= FUTILE
            {
                for mapping in image.mappings() {
                    if let Some(file) = &mapping.file {
                        let _ = tracker.tables.rule(file, mapping.offset);
                    }
                }
            }
            self.join.unwound.insert(copy.ticket, (copy, now));
        }
        for (pid, asked) in asking {
            if let Some(image) = tracker.processes.live(pid) {
                spaces.publish(pid, image, tracker.tables.version, sheets, now, asked);
            }
        }
        self.allow_copies(now, arrived);
    }

    /// Starts the waits of the threads that are off their CPUs already, and reads their stacks.
    fn adopt_waits(&mut self) -> Result<()> {
        self.programs.sweep()?;
        let Tracker { processes, tables, .. } = &mut self.tracker;
        for pid in processes.live_pids().collect::<Vec<_>>() {
            for task in procfs::threads(pid) {
                if let Some(peeked) = Peeked::take(&task.folder) {
                    let origin = Origin::new(pid, task.tid, perf::now());
                    self.copies.add(
                        Ticket::Wait(task.tid, WaitStack::ADOPTED),
                        origin,
                        Some(&peeked.stack()),
                        processes,
                        tables,
                    );
                }
            }
        }
        Ok(())
    }

    /// Returns the time up to which everything is drained.
    fn drain_sheets(&mut self) -> u64 {
        let (seed, is_new) = self.join.next_seed();
        self.sheets.flip(seed);
        let now = perf::now();
        self.catch_up(now);
        self.sheets.drain(|drained| self.join.add(&drained, now, &mut self.tracker));
        if is_new {
            self.join.forget_unused(&mut self.tracker);
        }
        self.join.settle(now, &mut self.tracker);
        self.programs.flush_log();
        now
    }
}

impl Backend for Sampler {
    fn tracker(&mut self) -> &mut Tracker {
        &mut self.tracker
    }

    fn descriptors(&self) -> Vec<RawFd> {
        self.tracker
            .side_band
            .descriptors()
            .chain(self.feeds.samplers.descriptors())
            .chain([self.doorbell.as_raw_fd(), self.notes.as_raw_fd()])
            .collect()
    }

    fn set_origin(&mut self, now: u64) {
        self.sheets.set_origin(now);
    }

    fn origin(&mut self) -> Option<u64> {
        Some(self.sheets.origin()).filter(|origin| *origin != 0)
    }

    fn launch(&mut self, supervisor: &mut Supervisor, words: &[std::ffi::OsString]) -> Result<()> {
        self.probes.launch(&mut self.programs, supervisor, words)
    }

    fn enable(&mut self) -> Result<()> {
        self.allow_copies(perf::now(), 0);
        self.programs.sweep()?;
        self.sheets.set_enabled(true);
        self.feeds.samplers.enable()?;
        if self.join.waits.is_some() {
            self.adopt_waits()?;
        }
        Ok(())
    }

    fn poll(&mut self) {
        let mut rang = false;
        while self.doorbell.next().is_some() {
            rang = true;
        }
        if rang {
            self.drain_sheets();
        } else {
            self.catch_up(perf::now());
        }
    }

    fn follow_cpus(&mut self, settings: &Settings) -> Result<bool> {
        let incarnation = cpus::incarnation();
        if incarnation == self.incarnation {
            return Ok(false);
        }
        let cpus =
            settings.target.cpus()?.into_iter().filter(|cpu| self.cpus.contains(cpu)).collect();
        self.feeds.samplers.disable()?;
        self.drain_sheets();
        // The old rings have to go first, or the new ones may not fit in the locked memory.
        (self.feeds, self.tracker.side_band) = Default::default();
        self.tracker
            .missed("spells in which a CPU had come or gone, and may not have been sampled", 1);
        match Feeds::open(&mut self.programs, settings, &self.counters, cpus) {
            Ok(opened) => {
                ((self.feeds, self.tracker.side_band), self.incarnation) = (opened, incarnation)
            }
            // The CPUs may still be changing.
            Err(error) => log::warn!("nothing is sampled until the next try: {error:#}"),
        }
        self.tracker.processes.rescan(perf::now());
        self.slow_down(self.slowdown)?;
        self.feeds.samplers.enable()?;
        Ok(true)
    }

    fn slow_down(&mut self, times: u32) -> Result<()> {
        self.slowdown = times;
        for (sampler, Layout { event, .. }) in
            self.feeds.samplers.samplers().filter(|(_, layout)| !layout.has_number)
        {
            let rate = self.rates[event as usize].slowed(times);
            let (Rate::Period(value) | Rate::Frequency(value)) = rate;
            sys::set_rate(sampler, value)
                .context("can't change the sampling rate; fix it with -F")?;
            self.sheets.set_period(event as usize, rate.fixed());
        }
        Ok(())
    }

    fn disable(&mut self) -> Result<()> {
        self.feeds.samplers.disable()?;
        // A sweep that fills a sheet leaves the other threads for the next one.
        for _ in 0..1000 {
            self.drain_sheets();
            let deferred = self.sheets.tallies().readings_deferred;
            self.programs.sweep()?;
            if self.sheets.tallies().readings_deferred == deferred {
                break;
            }
        }
        self.sheets.set_enabled(false);
        self.sheets.quiesce();
        let now = self.drain_sheets();
        self.join.add_open_waits(now, 0, &mut self.tracker);
        Ok(())
    }

    fn is_waiting(&self) -> bool {
        self.copies.any_waiting()
    }

    fn batch(&mut self, last: bool) -> (Batch, Request) {
        let now = self.drain_sheets();
        if last {
            self.join.settle(u64::MAX, &mut self.tracker);
        } else {
            self.join.add_open_waits(now, self.tracker.interval, &mut self.tracker);
        }
        self.probes.book(now, last, &mut self.tracker);
        let tallies = self.sheets.tallies();
        let accounts = &mut self.tracker.accounts;
        let named = |counts: &[(&str, u64)]| {
            counts.iter().filter(|c| c.1 != 0).map(|c| (c.0.to_owned(), c.1)).collect::<Vec<_>>()
        };
        accounts.reached = tallies.reached;
        accounts.lost.extend(named(&[
            ("count map full", tallies.counts_full),
            ("stack map full", tallies.chains_full),
            ("thread map full", tallies.threads_full),
            ("came while a wait was recorded", tallies.walker_busy),
        ]));
        accounts.missed.extend(named(&[
            ("threads (thread map full)", tallies.threads_missed),
            ("counter readings (counter map full)", tallies.readings_lost),
        ]));
        accounts.work.extend(named(&[
            ("map_entries", self.join.entries),
            ("stack_copies", self.cpus.iter().map(|cpu| self.sheets.copies(*cpu)).sum()),
            ("readings_deferred", tallies.readings_deferred),
        ]));
        self.tracker.batch(now, |tracker| self.spaces.update(tracker, &self.sheets, now, true))
    }
}
