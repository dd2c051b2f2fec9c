//! Decides which samples get a snapshot, so that measuring costs little however long a run is.
//!
//! All do at first. Later, snapshots come in bursts, since a rate needs successive samples.

use palpatine_common::mix;
use palpatine_profile::Interval;
use palpatine_profile::units::SECOND;

/// The snapshots that a run starts with. After `t` seconds it gets this many in `t` more.
const ALLOWANCE: f64 = 3000.0;
/// What the allowance of a long run grows by in a second.
const LEAST_RATE: f64 = 16.0;
/// A shorter burst isn't worth having.
const SHORTEST_BURST: f64 = 64.0;
/// The samples a second of one busy CPU, which are assumed until more is known.
const USUAL_RATE: f64 = 1000.0;

pub struct Bursts {
    /// The time in which snapshots are taken, on the monotonic clock.
    pub present: Interval,
    /// Changes whenever samples go without a snapshot.
    pub number: u32,
    allowance: f64,
    /// The snapshots since the last plan, and when that was made.
    taken: u64,
    planned_at: Option<u64>,
    /// The snapshots a second while a burst lasts.
    rate: f64,
}

impl Default for Bursts {
    fn default() -> Self {
        let always = Interval { start: 0, end: u64::MAX };
        Self {
            present: always,
            number: 0,
            allowance: ALLOWANCE,
            taken: 0,
            planned_at: None,
            rate: USUAL_RATE,
        }
    }
}

impl Bursts {
    pub fn count_snapshot(&mut self) {
        self.taken += 1;
    }

    /// Plans the time up to the next batch, which is taken to be as long as the last. The recording
    /// began at `origin`.
    pub fn plan(&mut self, now: u64, origin: u64) {
        let seconds = |nanoseconds: u64| nanoseconds as f64 / SECOND as f64;
        let last =
            Interval { start: self.planned_at.replace(now).unwrap_or(origin).min(now), end: now };
        let taken = std::mem::take(&mut self.taken) as f64;
        let open = seconds(self.present.intersect(last).length());
        if taken != 0.0 && open != 0.0 {
            self.rate = taken / open;
        }
        let age = seconds(now.saturating_sub(origin)).max(1.0);
        let earned = seconds(last.length()) * (ALLOWANCE / age).clamp(LEAST_RATE, ALLOWANCE / 10.0);
        self.allowance = (self.allowance + earned - taken).clamp(0.0, ALLOWANCE);

        let length = (self.allowance / self.rate * SECOND as f64) as u64;
        let goes_on = self.present.end == u64::MAX;
        if length >= last.length() {
            self.number += u32::from(!goes_on);
            self.present =
                Interval { start: if goes_on { self.present.start } else { now }, end: u64::MAX };
        } else if self.allowance >= SHORTEST_BURST {
            // A random start keeps bursts from meeting the same part of each time step.
            let start = now + mix(1, now) % (last.length() - length);
            self.number += 1;
            self.present = Interval { start, end: start + length };
        } else {
            self.present = Interval::default();
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The snapshots of a run with `cpus` busy CPUs, in each of its minutes.
    fn snapshots_by_minute(cpus: u64, minutes: usize) -> Vec<u64> {
        const BATCH: u64 = 600_000_000;
        let mut bursts = Bursts::default();
        let mut counts = vec![0; minutes];
        for batch in 0..100 * minutes as u64 {
            let time = Interval { start: batch * BATCH, end: (batch + 1) * BATCH };
            bursts.taken = bursts.present.intersect(time).length() * cpus / 1_000_000;
            counts[batch as usize / 100] += bursts.taken;
            bursts.plan(time.end, 0);
        }
        counts
    }

    #[test]
    fn a_long_run_takes_few_snapshots_but_never_none() {
        for cpus in [1, 64] {
            let counts = snapshots_by_minute(cpus, 60);
            assert!(counts[0] > 5000, "{counts:?}");
            assert!(counts[10..].iter().all(|count| (800..1200).contains(count)), "{counts:?}");
        }
    }
}
