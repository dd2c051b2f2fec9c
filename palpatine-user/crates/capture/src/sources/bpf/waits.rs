//! The collector's side of `--off-cpu`: the waits that are still open.

use anyhow::Result;
use aya::maps::{HashMap, MapData};
use palpatine_common::maps::{Count, Thread};
use palpatine_profile::Interval;
use rustc_hash::FxHashMap;

use super::load::Programs;
use crate::host::sys::Plain;

pub struct Waits {
    /// The index of `off-cpu`.
    pub event: u32,
    threads: HashMap<MapData, u64, Plain<Thread>>,
    /// By tid, what was booked of its open wait at the last look, and at the one before.
    booked: [FxHashMap<u32, Interval>; 2],
}

impl Waits {
    pub fn new(event: u32, programs: &mut Programs) -> Result<Self> {
        Ok(Self {
            event,
            threads: programs.take_map("THREADS")?.try_into()?,
            booked: Default::default(),
        })
    }

    /// Takes from a count what was booked while it was open. Returns whether anything is left.
    pub fn clip(&self, count: &mut Count) -> bool {
        for booked in self
            .booked
            .iter()
            .filter_map(|booked| booked.get(&count.tid))
            .filter(|_| count.event >= self.event)
        {
            if (booked.start..booked.end).contains(&count.time) {
                count.weight = count.weight.saturating_sub(booked.end - count.time);
                count.time = booked.end;
            }
        }
        count.weight != 0 || count.event < self.event
    }

    /// What has passed until `now` of the waits that are longer than `least`, and isn't booked yet.
    pub fn open(&mut self, now: u64, least: u64) -> Vec<Count> {
        let (mut counts, mut booked) = (Vec::new(), FxHashMap::default());
        for (_, Plain(thread)) in self.threads.iter().flatten() {
            let since = thread.wait.since;
            // The listing starts again if its last thread has gone.
            if since == 0
                || since + least >= now
                || booked.insert(thread.tid, Interval { start: since, end: now }).is_some()
            {
                continue;
            }
            let woken = thread.wait.blocked_until(since, now);
            for mut count in [
                thread.wait_count(self.event, since, woken),
                thread.wait_count(self.event + 1, woken, now),
            ] {
                counts.extend(self.clip(&mut count).then_some(count));
            }
        }
        self.booked = [booked, std::mem::take(&mut self.booked[0])];
        counts
    }

    /// How many threads were in a long wait at the last look.
    pub fn crowd(&self) -> usize {
        self.booked[0].len()
    }
}
