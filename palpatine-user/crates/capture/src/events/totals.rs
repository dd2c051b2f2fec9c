//! Counters of a whole process tree.
//!
//! They are inherited, so they need no privileges: each new thread and child gets a copy, and the
//! kernel adds the copies up when the original is read.

use std::io;
use std::time::Duration;

use anyhow::Result;
use palpatine_profile::Reading;
use perf_event::{Builder, Counter, ReadFormat};

use crate::events::hybrid::{self, CORE_PMUS};
use crate::events::perf::{self, Modes};
use crate::events::spec::{self, EventSpec, PmuType};

/// How often a group that is changing is read again, and the pause before each time.
const READ_ATTEMPTS: usize = 1000;
const READ_PAUSE: Duration = Duration::from_micros(100);

/// The task at the top of the tree that an inherited event observes.
#[derive(Clone, Copy)]
pub enum TreeRoot {
    /// A running thread, from now on.
    Thread(u32),
    /// The commands that the calling thread starts, each from its `exec` on. The event stays
    /// disabled in palpatine itself, which never calls `exec`.
    Command,
}

impl TreeRoot {
    /// Makes an event observe this task, and the threads and children that it starts.
    pub fn follow(self, mut builder: Builder<'static>) -> Builder<'static> {
        match self {
            Self::Thread(tid) => builder.observe_pid(tid as i32).enabled(true),
            Self::Command => builder.enable_on_exec(true),
        };
        builder.inherit(true);
        builder
    }
}

/// A counter as the kernel gives it, or the difference between two such. It isn't scaled.
#[derive(Clone, Copy, Default)]
pub struct RawCount {
    /// The events that occurred while the counter was running.
    pub count: u64,
    /// The nanoseconds in which it was wanted.
    pub enabled: u64,
    /// The nanoseconds in which it had a place on the PMU.
    pub running: u64,
}

impl RawCount {
    /// What was added after `earlier`.
    pub fn since(self, earlier: Self) -> Self {
        Self {
            count: self.count.saturating_sub(earlier.count),
            enabled: self.enabled.saturating_sub(earlier.enabled),
            running: self.running.saturating_sub(earlier.running),
        }
    }
}

/// One group of events, open on one task and one kind of core.
struct OpenGroup {
    /// The leader first.
    counters: Vec<Counter>,
    /// The position of the leader in [`Totals::events`]. The other members follow it.
    first_event: usize,
    /// A task's copies for the kinds of core are enabled together and take turns at running, so
    /// only the first of them adds its enabled time.
    adds_enabled_time: bool,
}

/// Counts a list of events over any number of process trees, and gives their sums.
pub struct Totals {
    events: Vec<EventSpec>,
    groups: Vec<OpenGroup>,
    /// Each event's sum at the last reading.
    previous: Vec<RawCount>,
}

impl Totals {
    /// Nothing is counted before [`add_tree`](Self::add_tree).
    pub fn new(events: Vec<EventSpec>) -> Self {
        Self { previous: vec![RawCount::default(); events.len()], events, groups: Vec::new() }
    }

    /// Opens all events on one more tree.
    pub fn add_tree(&mut self, root: TreeRoot) -> Result<()> {
        let modes = perf::permitted_modes();
        let mut first_event = 0;
        for group in spec::groups(&self.events) {
            for (index, pmu) in CORE_PMUS.of_group(group).into_iter().enumerate() {
                let counters = open_group(group, root, modes, pmu)?;
                self.groups.push(OpenGroup {
                    counters,
                    first_event,
                    adds_enabled_time: index == 0,
                });
            }
            first_event += group.len();
        }
        Ok(())
    }

    /// What each event has advanced by since the last call.
    pub fn read_deltas(&mut self) -> io::Result<Vec<RawCount>> {
        for _ in 0..READ_ATTEMPTS {
            match self.read_sums() {
                Ok(sums) => {
                    let pairs = sums.iter().zip(&self.previous);
                    let deltas = pairs.map(|(sum, previous)| sum.since(*previous)).collect();
                    self.previous = sums;
                    return Ok(deltas);
                }
                // A child's copy of a group is incomplete for a moment while it forks or exits.
                Err(error) if error.raw_os_error() == Some(libc::ECHILD) => {
                    std::thread::sleep(READ_PAUSE);
                }
                Err(error) => return Err(error),
            }
        }
        // Nothing is lost: the next reading includes what this one missed.
        Ok(vec![RawCount::default(); self.events.len()])
    }

    /// Each event's sum over all trees and kinds of core.
    fn read_sums(&mut self) -> io::Result<Vec<RawCount>> {
        let nanoseconds = |time: Option<Duration>| time.unwrap_or_default().as_nanos() as u64;
        let mut sums = vec![RawCount::default(); self.events.len()];
        for group in &mut self.groups {
            let values = group.counters[0].read_group()?;
            for (sum, member) in sums[group.first_event..].iter_mut().zip(values.iter()) {
                sum.count += member.value();
                sum.running += nanoseconds(values.time_running());
                if group.adds_enabled_time {
                    sum.enabled += nanoseconds(values.time_enabled());
                }
            }
        }
        Ok(sums)
    }

    /// A delta of the event at this position, scaled up to the time in which it was enabled.
    /// Software events need no place on the PMU, and count as exact.
    pub fn scale(&self, event: usize, delta: RawCount) -> Reading {
        if self.events[event].is_software() {
            Reading::exact(delta.count as f64)
        } else {
            Reading::scaled(delta.count, delta.enabled, delta.running.min(delta.enabled))
        }
    }
}

/// Opens a group on a tree, and on one kind of core if `pmu` is given. The leader comes first.
fn open_group(
    group: &[EventSpec],
    root: TreeRoot,
    modes: Modes,
    pmu: Option<PmuType>,
) -> Result<Vec<Counter>> {
    let mut counters: Vec<Counter> = Vec::new();
    for event in group {
        let mut builder = root.follow(event.counter(modes));
        if let Some(pmu) = pmu {
            hybrid::select(&mut builder, pmu);
        }
        // Each read interrupts the target, so a group is read at once.
        builder.read_format(
            ReadFormat::GROUP
                | ReadFormat::ID
                | ReadFormat::TOTAL_TIME_ENABLED
                | ReadFormat::TOTAL_TIME_RUNNING,
        );
        let has_leader = !counters.is_empty();
        let opened = match counters.first_mut() {
            // An enabled member counts exactly when its leader does.
            Some(leader) => builder.enabled(true).build_with_group(leader),
            None => builder.build(),
        };
        counters.push(opened.map_err(|error| perf::explain_member(error, event, has_leader))?);
    }
    Ok(counters)
}
