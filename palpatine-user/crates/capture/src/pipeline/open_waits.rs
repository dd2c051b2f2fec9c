//! The waits that the kernel programs haven't reported, since they haven't ended.
//!
//! A thread may wait through a whole recording. So each batch books what has passed of the long
//! waits, and when one ends, the part that was booked is taken off the kernel's count.

use palpatine_common::maps::{Count, Thread};
use palpatine_profile::Interval;
use rustc_hash::FxHashMap;

use crate::events::registry::WaitEvents;

#[derive(Default)]
pub struct OpenWaits {
    /// By tid, the part of its open wait that was booked at the last look.
    last: FxHashMap<u32, Interval>,
    /// Those of the look before. A wait that ended between the drain and the last look is only here.
    previous: FxHashMap<u32, Interval>,
}

impl OpenWaits {
    /// Takes from a wait's count what was booked while it was open. Its weight may become 0.
    pub fn clip(&self, count: &mut Count) {
        for look in [&self.last, &self.previous] {
            if let Some(booked) = look.get(&count.tid)
                && (booked.start..booked.end).contains(&count.time)
            {
                count.weight = count.weight.saturating_sub(booked.end - count.time);
                count.time = booked.end;
            }
        }
    }

    /// What has passed until `now` of the waits that are longer than `shortest`, and isn't booked yet.
    pub fn look(
        &mut self,
        threads: &[Thread],
        events: WaitEvents,
        now: u64,
        shortest: u64,
    ) -> Vec<Count> {
        let mut counts = Vec::new();
        let mut booked = FxHashMap::default();
        for thread in threads {
            let since = thread.wait.since;
            if since == 0 || since + shortest >= now {
                continue;
            }
            // The listing of a BPF hash map starts again when the entry it is at gets deleted.
            if booked.insert(thread.tid, Interval { start: since, end: now }).is_some() {
                continue;
            }
            let woken = thread.wait.blocked_until(since, now);
            let blocked =
                thread.wait_count(events.blocked.index() as u32, thread.wait.subject, since, woken);
            let ready = thread.wait_count(events.run_queue.index() as u32, 0, woken, now);
            for mut count in [blocked, ready] {
                self.clip(&mut count);
                if count.weight != 0 {
                    counts.push(count);
                }
            }
        }
        self.previous = std::mem::replace(&mut self.last, booked);
        counts
    }

    /// How many threads were in a long wait at the last look.
    pub fn thread_count(&self) -> usize {
        self.last.len()
    }
}
