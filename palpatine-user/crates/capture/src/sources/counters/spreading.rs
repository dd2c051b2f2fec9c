//! Books counters that belong to no thread, and that are read only now and then.

use std::io;

use palpatine_profile::{CounterId, Interval, Reading};

use crate::events::perf;
use crate::events::totals::RawCount;
use crate::pipeline::{Collector, Delivery};

/// Open counters that are read together.
pub trait Counts {
    /// What each has gained since the last call.
    fn gains(&mut self) -> io::Result<Vec<RawCount>>;

    /// The reading for some gain of the counter at this position.
    fn reading(&self, counter: usize, gain: RawCount) -> Reading;
}

/// Spreads each reading evenly over the intervals since the one before.
pub struct Spreader<C> {
    pub counts: C,
    /// The recording's counter for each of them.
    counters: Vec<CounterId>,
    /// `None` until the recording begins.
    booked_until: Option<u64>,
    /// When the recording ended.
    end: Option<u64>,
}

impl<C: Counts> Spreader<C> {
    pub fn new(counts: C, counters: Vec<CounterId>) -> Self {
        Self { counts, counters, booked_until: None, end: None }
    }

    /// Begins the recording. What was counted during a delay is dropped.
    pub fn start(&mut self) -> io::Result<()> {
        self.counts.gains()?;
        self.booked_until = Some(perf::now());
        Ok(())
    }

    /// Books all intervals that have ended at `now`.
    pub fn book_past_intervals(&mut self, now: u64, collector: &mut Collector) -> io::Result<()> {
        let origin = collector.batch.origin;
        let present = Interval::around(now - origin, collector.batch.interval);
        self.book(origin + present.start, collector)
    }

    /// Notes that the recording ends, unless it turns out that its events only move to other CPUs.
    pub fn stop(&mut self) {
        self.end = Some(perf::now());
    }

    /// Books the rest.
    pub fn finish(&mut self, now: u64, collector: &mut Collector) -> io::Result<()> {
        self.book(self.end.unwrap_or(now), collector)
    }

    fn book(&mut self, until: u64, collector: &mut Collector) -> io::Result<()> {
        let origin = collector.batch.origin;
        let length = collector.batch.interval;
        let Some(booked_until) = self.booked_until else { return Ok(()) };
        let mut from = booked_until.max(origin);
        if origin == 0 || until <= from {
            return Ok(());
        }
        let mut gains = self.counts.gains()?;
        while from < until && gains.iter().any(|gain| gain.count != 0) {
            let to = until.min(origin + Interval::around(from - origin, length).end);
            let mut readings = Vec::with_capacity(gains.len());
            for (counter, gain) in gains.iter_mut().enumerate() {
                let part = gain.share(to - from, until - from);
                *gain = gain.since(part);
                readings.push((self.counters[counter], self.counts.reading(counter, part)));
            }
            collector.deliver(Delivery::Readings { time: from, thread: None, readings: &readings });
            from = to;
        }
        self.booked_until = Some(until);
        Ok(())
    }
}
