//! Sampling without BPF. The kernel copies each sample's stack, and the collector unwinds it.
//!
//! Events are inherited by the target's children. A command inherits them from this very thread,
//! where they stay disabled until an `exec` that never comes.

use std::os::fd::RawFd;

use anyhow::Result;
use bytes::Buf;
use palpatine_common::in_kernel;
use palpatine_common::snapshot::{STACK_BYTES, Snapshot};
use palpatine_profile::units::SECOND;
use palpatine_profile::{EventId, Interval, Reading};
use perf_event::SampleFlag;
use rustc_hash::FxHashMap;

use super::events::{self, Sampled};
use crate::events::perf::{self, Dither, Modes};
use crate::events::records::{Layout, Record, Sample, Switch, TaskAt};
use crate::events::ring_budget::{self, RingBudget};
use crate::events::rings::Rings;
use crate::events::trees::TreeRoot;
use crate::pipeline::{Collector, Delivery};
use crate::settings::Settings;
use crate::sources::plan::{Opening, Plan};
use crate::sources::source::{Source, WindDown};

/// The room that a sample takes in a ring.
const SAMPLE_RECORD: usize = 64 << 10;
/// An inherited event can't change its rate, so each has a twin that is this much slower.
const SLOW: u32 = 10;

pub fn plan(plan: &mut Plan) -> Result<()> {
    let events = events::register(plan);
    plan.add(move |opening| {
        let settings = opening.settings;
        let mut dither = Dither::default();
        let mut source = CopiedSamples {
            rings: Rings::default(),
            sees_kernel: perf::may_observe_kernel(),
            records_waits: settings.off_cpu,
            recorded: Interval { start: u64::MAX, end: u64::MAX },
            last_read: 0,
            full_period: SECOND / settings.frequency,
            slow_since: None,
            dithers: [1, SLOW]
                .map(|times| dither.next(events::lowest_frequency(&events) / u64::from(times))),
            events,
        };
        source.reopen_cpus(opening)?;
        Ok(source)
    });
    Ok(())
}

/// How full a ring of this size gets before it wakes the collector. A small one needs more slack.
fn watermark(size: usize) -> usize {
    if size >= 2 << 20 { size.min(4 << 20) / 8 * 5 } else { size / 4 }
}

struct CopiedSamples {
    /// The samplers, and the events that report context switches.
    rings: Rings,
    events: Vec<Sampled>,
    /// Whether this user may sample the kernel.
    sees_kernel: bool,
    records_waits: bool,
    /// Records outside this time are ignored.
    recorded: Interval,
    /// The time up to which the rings were read.
    last_read: u64,
    /// The nanoseconds between a CPU's samples at the full rate.
    full_period: u64,
    /// When the slow twins took over, if they have.
    slow_since: Option<u64>,
    /// The factors for the rates of the events and of their twins, which hold for the whole run.
    dithers: [f64; 2],
}

impl CopiedSamples {
    fn attach(&mut self, root: TreeRoot, settings: &Settings) -> Result<()> {
        if !self.sees_kernel || self.records_waits {
            let added =
                self.rings.add_writer(root.follow(perf::dummy()).context_switch(true), None);
            added.map_err(|error| perf::explain(error, "count context switches", None))?;
        }
        for event in 0..self.events.len() {
            self.attach_sampler(root, event, false)?;
            if settings.adaptive {
                self.attach_sampler(root, event, true)?;
            }
        }
        Ok(())
    }

    fn attach_sampler(&mut self, root: TreeRoot, event: usize, is_slow: bool) -> Result<()> {
        let event = &self.events[event];
        let Sampled { id, spec, .. } = event;
        let slowdown = if is_slow { SLOW } else { 1 };
        let rate = event.actual_rate(slowdown, self.dithers[usize::from(is_slow)]);
        let modes = if self.sees_kernel { Modes::UserAndKernel } else { Modes::UserOnly };
        let mut builder = root.follow(spec.sampler(rate, modes));
        if is_slow != self.slow_since.is_some() {
            builder.enabled(false).enable_on_exec(false);
        }
        if self.sees_kernel {
            builder.sample(SampleFlag::CALLCHAIN).exclude_callchain_user(true);
        }
        let layout = Layout {
            has_kernel_stack: self.sees_kernel,
            is_slow,
            ..Layout::plain(*id, rate.fixed())
        };
        self.rings.add_sampler(spec, &mut builder, layout).map(drop)
    }
}

/// Books the switches away from each thread as its context switches. The kernel counts a switch as
/// its own work, so a user who can't observe the kernel would read 0 from the counter.
fn count_switches(switches: &[(TaskAt, Switch)], collector: &mut Collector) {
    let batch = &collector.batch;
    let counter = batch.registry.task.switches;
    let mut counts: FxHashMap<(u32, u64), (TaskAt, u32)> = FxHashMap::default();
    for (at, _) in switches.iter().filter(|(_, switch)| *switch != Switch::In) {
        let interval = at.time.saturating_sub(batch.origin) / batch.interval;
        let (_first, count) = counts.entry((at.tid, interval)).or_insert((*at, 0));
        *count += 1;
    }
    for (at, count) in counts.into_values() {
        let readings = &[(counter, Reading::exact(count.into()))];
        collector.deliver(Delivery::Readings { time: at.time, thread: Some(at), readings });
    }
}

/// The snapshot of a sample, if that is of the first event, in user mode and in a burst.
fn snapshot_if_due(
    at: TaskAt,
    cpu: usize,
    sample: &Sample,
    collector: &Collector,
) -> Option<Snapshot> {
    let burst = collector.observations.as_ref()?.burst();
    let is_due = sample.event == EventId::FIRST && (burst.start..burst.end).contains(&at.time);
    let copy =
        sample.user.as_ref().filter(|copy| is_due && copy.is_64_bit && !in_kernel(sample.ip))?;
    let mut stack = [0; STACK_BYTES];
    let stack_length = copy.size().min(STACK_BYTES);
    copy.bytes[0].chain(copy.bytes[1]).copy_to_slice(&mut stack[..stack_length]);
    Some(Snapshot {
        time: at.time,
        weight: sample.weight,
        address: copy.cursor.address,
        pid: at.pid,
        tid: at.tid,
        cpu: cpu as u32,
        stack_length: stack_length as u32,
        stack_start: copy.cursor.stack_pointer(),
        registers: sample.registers,
        stack,
    })
}

impl Source for CopiedSamples {
    fn descriptors(&self) -> Vec<RawFd> {
        self.rings.descriptors()
    }

    /// The events themselves run from the start, since an inherited one can't be enabled in time.
    fn enable(&mut self, _: &mut Collector) -> Result<()> {
        self.recorded.start = perf::now();
        Ok(())
    }

    fn read(&mut self, until: u64, collector: &mut Collector) {
        self.last_read = until;
        if collector.batch.origin == 0
            && let Some(exec) = collector.batch.processes.first_exec
        {
            collector.deliver(Delivery::Origin(exec));
        }
        // Enabling a command's events enables them on this thread too.
        let own_pid = std::process::id();
        let recorded = self.recorded.start..self.recorded.end;
        let is_wanted = |at: TaskAt| recorded.contains(&at.time) && at.pid != own_pid;
        let is_slow_at = |at: TaskAt| self.slow_since.is_some_and(|since| at.time > since);

        let mut switches = Vec::new();
        self.rings.read(until, |cpu, record| match record {
            // An `exec` enables the fast events again, even while the slow ones are in charge.
            Record::Sample(at, sample) if !sample.is_slow && is_slow_at(at) => {}
            Record::Sample(at, sample) if is_wanted(at) => {
                if let Some(snapshot) = snapshot_if_due(at, cpu, &sample, collector) {
                    collector.deliver(Delivery::Snapshot(&snapshot));
                }
                collector.deliver(Delivery::Sample(at, sample))
            }
            Record::Switched(at, switch) if is_wanted(at) => switches.push((at, switch)),
            Record::Lost(count) => collector.deliver(Delivery::LostSamples(count)),
            Record::Throttled => collector.deliver(Delivery::THROTTLED),
            _ => {}
        });
        if !self.sees_kernel {
            count_switches(&switches, collector);
        }
        if self.records_waits {
            switches.sort_by_key(|(at, _)| at.time);
            collector.deliver(Delivery::Switches(&switches));
        }
    }

    fn needs_ticks(&self) -> bool {
        true
    }

    /// A wake-up costs as much as 20 samples, so this one is used if a ring may be two fifths full.
    fn tick(&mut self, now: u64, _: &mut Collector) -> Result<bool> {
        let period = self.full_period * u64::from(if self.slow_since.is_some() { SLOW } else { 1 });
        let time_to_fill = (self.rings.bytes / SAMPLE_RECORD) as u64 * period;
        Ok(now - self.last_read >= time_to_fill * 2 / 5)
    }

    fn slow_down(&mut self, times: u32) -> Result<()> {
        let is_slow = times >= SLOW;
        if is_slow == self.slow_since.is_some() {
            return Ok(());
        }
        for (sampler, layout) in self.rings.samplers() {
            if layout.is_slow == is_slow {
                sampler.enable()?;
            } else {
                sampler.disable()?;
            }
        }
        self.slow_since = is_slow.then(perf::now);
        Ok(())
    }

    fn disable(&mut self) -> Result<()> {
        self.rings.disable()?;
        self.recorded.end = perf::now();
        Ok(())
    }

    fn close_cpus(&mut self) {
        self.rings = Rings::default();
    }

    fn reopen_cpus(&mut self, opening: &Opening) -> Result<()> {
        let largest = RingBudget::own().sizes(opening.cpus.len()).samples;
        let sizes = *ring_budget::SAMPLES.start()..=largest;
        self.rings = Rings::open(opening.cpus, sizes, perf::dummy(), watermark)?;
        opening.trees.for_each(|root| self.attach(root, opening.settings))
    }

    /// The round of the last batch reads the losses that this brings out.
    fn wind_down(&mut self, _: u64, collector: &mut Collector) -> Result<WindDown> {
        collector.deliver(Delivery::unreported_losses(self.rings.provoke_losses()));
        Ok(WindDown::Done)
    }
}
