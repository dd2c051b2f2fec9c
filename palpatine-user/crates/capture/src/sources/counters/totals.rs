//! Counting without BPF. Inherited counters are read at the end of each interval, for the whole target.

use std::io;

use anyhow::Result;
use palpatine_profile::{CounterId, Interval};

use crate::events::perf;
use crate::events::registry::TaskCounters;
use crate::events::spec::EventSpec;
use crate::events::totals::{RawCount, Totals};
use crate::pipeline::{Collector, Delivery};
use crate::sources::plan::Plan;
use crate::sources::side_band::for_each_tree;
use crate::sources::source::{Source, WindDown};

pub fn plan(plan: &mut Plan) -> Result<()> {
    let task = plan.registry.task;
    let task_events = EventSpec::parse_list(&format!("{{{}}}", TaskCounters::NAMES.join(",")))?;
    let mut counted: Vec<(CounterId, EventSpec)> =
        task.ids().into_iter().zip(task_events).collect();
    if !perf::may_observe_kernel() {
        // It would read 0, so the source of samples counts the switch records instead.
        counted.retain(|(counter, _)| *counter != task.switches);
    }
    for event in plan.perf_counters {
        counted.push((plan.registry.add_counted(event.describe()), event.clone()));
    }
    plan.add(|opening| {
        let (counters, events) = counted.into_iter().unzip();
        let mut totals = Totals::new(events);
        for_each_tree(&opening.settings.target, |root| totals.add_tree(root))?;
        Ok(TargetTotals { totals, counters, booked_until: None, end: None })
    });
    Ok(())
}

struct TargetTotals {
    totals: Totals,
    /// The recording's counter for each of the events.
    counters: Vec<CounterId>,
    /// `None` until the recording begins.
    booked_until: Option<u64>,
    /// When the recording ended.
    end: Option<u64>,
}

impl TargetTotals {
    /// Reads the counters and books their gains up to `until`. If that spans several intervals,
    /// each gets its share.
    fn book(&mut self, until: u64, collector: &mut Collector) -> io::Result<()> {
        let origin = collector.batch.origin;
        let length = collector.batch.interval;
        let Some(booked_until) = self.booked_until else { return Ok(()) };
        let mut from = booked_until.max(origin);
        if origin == 0 || until <= from {
            return Ok(());
        }
        let mut gains = self.totals.read_deltas()?;
        while from < until && gains.iter().any(|gain| gain.count != 0) {
            let to = until.min(origin + Interval::around(from - origin, length).end);
            let mut readings = Vec::with_capacity(gains.len());
            for (event, gain) in gains.iter_mut().enumerate() {
                let part = share_of(*gain, to - from, until - from);
                *gain = gain.since(part);
                readings.push((self.counters[event], self.totals.scale(event, part)));
            }
            collector.deliver(Delivery::Readings { time: from, thread: None, readings: &readings });
            from = to;
        }
        self.booked_until = Some(until);
        Ok(())
    }
}

/// What falls to `part` of the `whole` time in which a counter gained this much.
fn share_of(gain: RawCount, part: u64, whole: u64) -> RawCount {
    let share = |value: u64| (u128::from(value) * u128::from(part) / u128::from(whole)) as u64;
    RawCount {
        count: share(gain.count),
        enabled: share(gain.enabled),
        running: share(gain.running),
    }
}

impl Source for TargetTotals {
    fn enable(&mut self, _: &mut Collector) -> Result<()> {
        // What was counted during a delay is dropped.
        self.totals.read_deltas()?;
        self.booked_until = Some(perf::now());
        Ok(())
    }

    fn needs_ticks(&self) -> bool {
        true
    }

    fn tick(&mut self, now: u64, collector: &mut Collector) -> Result<bool> {
        let origin = collector.batch.origin;
        let present = Interval::around(now - origin, collector.batch.interval);
        self.book(origin + present.start, collector)?;
        Ok(false)
    }

    fn disable(&mut self) -> Result<()> {
        self.end = Some(perf::now());
        Ok(())
    }

    fn wind_down(&mut self, now: u64, collector: &mut Collector) -> Result<WindDown> {
        self.book(self.end.unwrap_or(now), collector)?;
        Ok(WindDown::Done)
    }
}
