//! Capture without BPF: the kernel copies each sample's stack, and the collector unwinds it.
//!
//! Events are inherited by the target's children. A command inherits them from this very thread,
//! where they stay disabled until an `exec` that never comes.

use std::io;
use std::os::fd::RawFd;
use std::sync::Arc;

use anyhow::Result;
use palpatine_common::in_kernel;
use palpatine_objects::symbols::Request;
use palpatine_profile::{Batch, Interval, Reading};
use perf_event::SampleFlag;
use rustc_hash::FxHashMap;
use tokio::sync::Notify;

use crate::Backend;
use crate::Settings;
use crate::Supervisor;
use crate::TASK_COUNTERS;
use crate::Target;
use crate::Unwind;
use crate::events::perf::{self, Rate};
use crate::events::records::{Layout, Origin, Record, Switch};
use crate::events::rings::Rings;
use crate::events::spec::EventSpec;
use crate::events::totals::{self, Gain, Totals};
use crate::host::procfs;
use crate::pipeline::catalog::RawStack;
use crate::pipeline::tracker::Tracker;
use crate::process::copies::{Copies, Unwound};
use crate::process::jit;
use crate::process::processes::{Processes, Scope};
use crate::process::tables::{Memory, Tables};
use crate::sources::switches::Switches;

/// A sample takes 64 KiB of a ring.
const RING: std::ops::RangeInclusive<usize> = (128 << 10)..=(8 << 20);
const ALL_RINGS: usize = 256 << 20;
const SWITCHES: usize = 2;
/// An inherited event can't change its rate, so each has a twin that is this much slower.
const SLOW: u32 = 10;

/// What a sample holds besides its user stack.
struct Head {
    event: u32,
    weight: u64,
    ip: u64,
    kernel: Vec<u64>,
}

pub struct Sampler {
    tracker: Tracker,
    samplers: Rings,
    copies: Copies<Head>,
    totals: Totals,
    /// Which of the recording's counters each of the totals is.
    columns: Vec<usize>,
    /// When the totals were last read.
    read_at: u64,
    /// When the rings were last read, and the nanoseconds between a CPU's samples.
    caught_up: u64,
    period: u64,
    /// Records outside this time are ignored.
    wanted: Interval,
    /// When the slow twins took over, if they have.
    slow_since: Option<u64>,
    pub sees_kernel: bool,
    /// With `--off-cpu`.
    switches: Option<Switches>,
}

impl Sampler {
    pub fn new(settings: &Settings, counters: &[EventSpec], wake: &Arc<Notify>) -> Result<Self> {
        let is_command = matches!(settings.target, Target::Command(_));
        let sees_kernel = perf::may_observe_kernel();
        let cpus = settings.target.cpus()?;
        // The side band goes first: it is small, and the samples take all the memory that is left.
        let side_band = Rings::side_band(&cpus, perf::dummy(), false)?;
        let largest = (ALL_RINGS / cpus.len()).min(*RING.end());
        let samplers = Rings::open(&cpus, *RING.start()..=largest, perf::dummy(), |size| {
            if size >= 2 << 20 { size.min(4 << 20) / 8 * 5 } else { size / 4 }
        })?;
        let words = (settings.table_memory / 4) as u32;
        let tables = Tables::new(Memory::Own(vec![0; words as usize]), words, wake)?;

        let task_counters = EventSpec::parse_list(&format!("{{{}}}", TASK_COUNTERS.join(",")))?;
        let all = task_counters.into_iter().chain(counters.iter().cloned()).enumerate();
        // The kernel counts a context switch as its own work, so most users would read 0.
        let (columns, counted) = all.filter(|(index, _)| *index != SWITCHES || sees_kernel).unzip();
        let mut sampler = Self {
            tracker: Tracker::new(
                side_band,
                Processes::new(Scope::All),
                tables,
                settings.interval,
                TASK_COUNTERS.len() + counters.len(),
            ),
            samplers,
            copies: Copies::new(settings.unwind == Unwind::FramePointers),
            totals: Totals::new(counted),
            columns,
            read_at: 0,
            caught_up: 0,
            period: 1_000_000_000 / settings.frequency,
            wanted: Interval { start: u64::MAX, end: u64::MAX },
            slow_since: None,
            switches: settings.off_cpu.then(|| Switches::new(settings.events.len() as u32)),
            sees_kernel,
        };
        if is_command {
            sampler.attach(None, settings)?;
        }
        for pid in settings.target.running() {
            procfs::each_thread(pid, |tid| sampler.attach(Some(tid), settings))?;
            sampler.tracker.processes.scan(pid, perf::now());
        }
        Ok(sampler)
    }

    /// Opens all events on one thread, or for the command.
    fn attach(&mut self, tid: Option<u32>, settings: &Settings) -> Result<()> {
        let aimed = |builder| totals::aimed(builder, tid);
        let side_band = self.tracker.side_band.feed(&mut aimed(perf::side_band()), None);
        side_band.map_err(|error| perf::explain(error, "follow processes", None))?;
        if !self.sees_kernel || settings.off_cpu {
            let switches = self.samplers.feed(aimed(perf::dummy()).context_switch(true), None);
            switches.map_err(|error| perf::explain(error, "count context switches", None))?;
        }
        let speeds = [false, true].into_iter().filter(|is_slow| settings.adaptive || !is_slow);
        for (is_slow, (index, event)) in speeds.flat_map(|is_slow| {
            settings.events.iter().enumerate().map(move |event| (is_slow, event))
        }) {
            let rate = Rate::of(event, settings.frequency).slowed(if is_slow { SLOW } else { 1 });
            let mut builder = aimed(perf::sampler(event, rate, self.sees_kernel));
            if is_slow {
                builder.enabled(false).enable_on_exec(false);
            }
            if self.sees_kernel {
                builder.sample(SampleFlag::CALLCHAIN).exclude_callchain_user(true);
            }
            let layout = Layout {
                event: index as u32,
                period: rate.fixed(),
                kernel_stack: self.sees_kernel,
                is_slow,
                has_number: false,
            };
            let opened = self.samplers.feed(&mut builder, Some(layout));
            opened.map_err(|error| {
                perf::explain(error, &format!("sample `{}`", event.name), Some(event))
            })?;
        }
        self.totals.attach(tid)
    }

    fn catch_up(&mut self, now: u64) {
        self.caught_up = now;
        let Self { tracker, copies, wanted, slow_since, sees_kernel, .. } = self;
        tracker.follow(now, |_| {});
        for pid in std::mem::take(&mut tracker.processes.changed) {
            tracker.processes.latest(pid).into_iter().for_each(|image| image.published(now));
        }
        if tracker.origin == 0 {
            tracker.origin = tracker.processes.first_exec.unwrap_or(0);
        }
        // Enabling a command's events enables them on this thread too.
        let own_pid = std::process::id();
        let is_wanted = |origin: Origin| {
            (wanted.start..wanted.end).contains(&origin.time) && origin.pid != own_pid
        };
        let mut switches: FxHashMap<(u32, u64), (Origin, u32)> = FxHashMap::default();
        let mut waits = Vec::new();
        self.samplers.read(now, |_, record| match record {
            // An `exec` enables the fast events again, even while the slow ones are in charge.
            Record::Sample(origin, sample)
                if !sample.is_slow && slow_since.is_some_and(|time| origin.time > time) => {}
            Record::Sample(origin, sample) if is_wanted(origin) => {
                tracker.accounts.reached += 1;
                let head = Head {
                    event: sample.event,
                    weight: sample.weight,
                    ip: sample.ip,
                    kernel: sample.kernel,
                };
                copies.add(
                    head,
                    origin,
                    sample.user.as_ref(),
                    &mut tracker.processes,
                    &mut tracker.tables,
                );
            }
            Record::Switched(origin, switch) if is_wanted(origin) => {
                waits.extend(self.switches.is_some().then_some((origin, switch)));
                if switch != Switch::In && !*sees_kernel {
                    let interval = origin.time.saturating_sub(tracker.origin) / tracker.interval;
                    switches.entry((origin.tid, interval)).or_insert((origin, 0)).1 += 1;
                }
            }
            Record::Lost(count) => {
                tracker.accounts.reached += count;
                *tracker.accounts.lost.entry("ring buffer full".into()).or_default() += count;
            }
            Record::Throttled => tracker.missed(crate::THROTTLED, 1),
            _ => {}
        });
        for (origin, count) in switches.into_values() {
            let thread = tracker.thread(origin);
            tracker.readings(origin.time, Some(thread), [(SWITCHES, Reading::exact(count.into()))]);
        }
        if let Some(switches) = &mut self.switches {
            waits.sort_by_key(|(origin, _)| origin.time);
            waits
                .into_iter()
                .for_each(|(origin, switch)| switches.apply(origin, switch, tracker.interval));
            for (origin, peeked) in switches.peek(now, tracker) {
                let head = Head { event: switches.event, weight: 0, ip: 0, kernel: Vec::new() };
                copies.add(
                    head,
                    origin,
                    Some(&peeked.stack()),
                    &mut tracker.processes,
                    &mut tracker.tables,
                );
            }
        }
        copies.retry(now, &mut tracker.processes, &mut tracker.tables);
        self.book_unwound();
    }

    fn book_unwound(&mut self) {
        for Unwound { ticket: head, origin, mut addresses, ending, .. } in
            self.copies.done.drain(..)
        {
            if let Some(switches) = &mut self.switches {
                // A thread's time without a CPU goes to where it was last seen in user mode.
                let is_peeked = head.event == switches.event;
                switches.note_stack(
                    origin.tid,
                    self.tracker.stack(origin, RawStack::new(&addresses, ending), 0),
                    is_peeked,
                );
                if is_peeked {
                    continue;
                }
            }
            // The leaf is the instruction that the event blames, which need not be the next one.
            let user_leaf = usize::from(!in_kernel(head.ip)).min(addresses.len());
            addresses
                .splice(..user_leaf, [head.ip].into_iter().chain(head.kernel.into_iter().skip(1)));
            let stack = self.tracker.stack(origin, RawStack::new(&addresses, ending), 1);
            self.tracker.sample(origin, head.event, stack, 1, head.weight);
        }
    }

    /// Reads the counters and books their gains up to `until`. If that spans several intervals,
    /// because the collector was late, each gets its share.
    fn book_totals(&mut self, until: u64) -> io::Result<()> {
        let (origin, length) = (self.tracker.origin, self.tracker.interval);
        let mut from = self.read_at.max(origin);
        if origin == 0 || until <= from {
            return Ok(());
        }
        let mut gains = self.totals.read()?;
        while from < until && gains.iter().any(|gain| gain[0] != 0) {
            let to = until.min(origin + Interval::around(from - origin, length).end);
            let share = |(at, gain): (usize, &mut Gain)| {
                let part = gain.map(|whole| {
                    (u128::from(whole) * u128::from(to - from) / u128::from(until - from)) as u64
                });
                *gain = [0, 1, 2].map(|field| gain[field] - part[field]);
                (self.columns[at], self.totals.reading(at, part))
            };
            self.tracker.readings(from, None, gains.iter_mut().enumerate().map(share));
            from = to;
        }
        self.read_at = until;
        Ok(())
    }
}

impl Backend for Sampler {
    fn tracker(&mut self) -> &mut Tracker {
        &mut self.tracker
    }

    fn descriptors(&self) -> Vec<RawFd> {
        self.tracker.side_band.descriptors().chain(self.samplers.descriptors()).collect()
    }

    fn set_origin(&mut self, now: u64) {
        self.tracker.origin = now;
    }

    fn origin(&mut self) -> Option<u64> {
        self.poll();
        Some(self.tracker.origin).filter(|origin| *origin != 0)
    }

    fn launch(&mut self, supervisor: &mut Supervisor, words: &[std::ffi::OsString]) -> Result<()> {
        if std::env::var_os(jit::TRAMPOLINES).is_none() {
            supervisor.environment.push((jit::TRAMPOLINES, "1"));
            self.tracker.processes.asks_for_trampolines = true;
        }
        supervisor.start(words, None)
    }

    fn enable(&mut self) -> Result<()> {
        self.totals.read()?;
        self.read_at = perf::now();
        self.wanted.start = self.read_at;
        if let Some(switches) = &mut self.switches {
            for pid in self.tracker.processes.live_pids() {
                for task in procfs::threads(pid).into_iter().filter(|task| task.is_blocked) {
                    switches.apply(Origin::new(pid, task.tid, self.read_at), Switch::Blocked, 0);
                }
            }
        }
        Ok(())
    }

    fn poll(&mut self) {
        self.catch_up(perf::now());
    }

    fn slow_down(&mut self, times: u32) -> Result<()> {
        let is_slow = times >= SLOW;
        if is_slow != self.slow_since.is_some() {
            self.poll();
            for (sampler, layout) in self.samplers.samplers() {
                if layout.is_slow == is_slow { sampler.enable() } else { sampler.disable() }?;
            }
            self.slow_since = is_slow.then(perf::now);
            self.period =
                if is_slow { self.period * u64::from(SLOW) } else { self.period / u64::from(SLOW) };
        }
        Ok(())
    }

    fn needs_ticks(&self) -> bool {
        true
    }

    fn tick(&mut self) -> Result<()> {
        let (now, origin) = (perf::now(), self.tracker.origin);
        if now >= self.wanted.start {
            self.book_totals(origin + Interval::around(now - origin, self.tracker.interval).start)?;
        }
        // A wake-up costs as much as 20 samples, so use this one before a ring asks for its own.
        if self.switches.is_some()
            || now - self.caught_up >= (self.samplers.bytes >> 16) as u64 * self.period * 2 / 5
        {
            self.catch_up(now);
        }
        Ok(())
    }

    fn disable(&mut self) -> Result<()> {
        self.samplers.disable()?;
        self.wanted.end = perf::now();
        self.catch_up(self.wanted.end);
        let unreached = self.samplers.provoke_losses();
        self.tracker.losses_unknown(unreached);
        if self.wanted.length() != 0 {
            self.book_totals(self.wanted.end)?;
        }
        Ok(())
    }

    fn is_waiting(&self) -> bool {
        self.copies.any_waiting()
    }

    fn batch(&mut self, _last: bool) -> (Batch, Request) {
        let now = perf::now();
        self.catch_up(now);
        self.switches
            .iter_mut()
            .for_each(|switches| switches.book(now.min(self.wanted.end), &mut self.tracker));
        self.tracker.batch(now, |_| {})
    }
}
