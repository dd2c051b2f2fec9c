//! Counters of a whole process tree.
//!
//! They are inherited, so they need no privileges: each new thread and child gets a copy, and the
//! kernel adds the copies up when the original is read.

use std::io;
use std::time::Duration;

use anyhow::Result;
use palpatine_profile::Reading;
use perf_event::{CountAndTime, Counter, ReadFormat};

use crate::events::groups::{self, Starvation};
use crate::events::hybrid::{CORE_PMUS, CorePmu};
use crate::events::perf;
use crate::events::spec::{self, EventSpec};
use crate::events::trees::{TreeRoot, Trees};

/// How often a group that is changing is read again, and the pause before each time.
const READ_ATTEMPTS: usize = 1000;
const READ_PAUSE: Duration = Duration::from_micros(100);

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

    /// What falls to `part` of the `whole` time in which a counter gained this much.
    pub fn share(self, part: u64, whole: u64) -> Self {
        let share = |value: u64| (u128::from(value) * u128::from(part) / u128::from(whole)) as u64;
        Self {
            count: share(self.count),
            enabled: share(self.enabled),
            running: share(self.running),
        }
    }

    /// The present state of a counter that was opened with [`TIMES`].
    pub fn read(counter: &mut Counter) -> io::Result<Self> {
        let CountAndTime { count, time_enabled, time_running } = counter.read_count_and_time()?;
        Ok(Self { count, enabled: time_enabled, running: time_running })
    }
}

/// Makes a reading of a counter come with its enabled and running times.
pub const TIMES: ReadFormat = ReadFormat::TOTAL_TIME_ENABLED.union(ReadFormat::TOTAL_TIME_RUNNING);

/// One group of events on one kind of core, with its copies on all trees.
struct Group {
    /// The positions of its events in [`Totals::events`], the leader first.
    members: Vec<usize>,
    kind: Option<&'static CorePmu>,
    /// Whether its enabled time counts where [`Totals::residencies`] has none. A task's copies for
    /// the kinds of core are enabled together and take turns at running, so only the first adds it.
    adds_enabled_time: bool,
    /// For each tree, the counter of each member.
    trees: Vec<Vec<Counter>>,
    /// Each member's sum over the trees at the last reading.
    previous: Vec<RawCount>,
    /// The enabled time that it has been given beyond the time on its kind of core.
    advance: u64,
    starvation: Starvation,
}

impl Group {
    fn new(members: Vec<usize>, kind: Option<&'static CorePmu>, adds_enabled_time: bool) -> Self {
        let previous = vec![RawCount::default(); members.len()];
        let starvation = Starvation::default();
        Self {
            members,
            kind,
            adds_enabled_time,
            trees: Vec::new(),
            previous,
            advance: 0,
            starvation,
        }
    }

    fn specs(&self, events: &[EventSpec]) -> Vec<EventSpec> {
        self.members.iter().map(|member| events[*member].clone()).collect()
    }

    fn add_tree(&mut self, events: &[EventSpec], root: TreeRoot) -> Result<()> {
        self.trees.push(groups::open(&self.specs(events), root, self.kind)?);
        Ok(())
    }

    /// Its enabled time in a reading: the time `on_kind` of core. That is read a moment earlier, and
    /// so may be less than its `running` time. The difference is advanced from the next reading.
    fn enabled_time(&mut self, on_kind: u64, running: u64) -> u64 {
        let enabled = on_kind.saturating_sub(self.advance).max(running);
        self.advance = self.advance + enabled - on_kind;
        enabled
    }

    /// What each member has advanced by since the last call.
    fn read_deltas(&mut self) -> io::Result<Vec<RawCount>> {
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
        Ok(vec![RawCount::default(); self.members.len()])
    }

    fn read_sums(&mut self) -> io::Result<Vec<RawCount>> {
        let nanoseconds = |time: Option<Duration>| time.unwrap_or_default().as_nanos() as u64;
        let mut sums = vec![RawCount::default(); self.members.len()];
        for counters in &mut self.trees {
            // Each read interrupts the target, so a group is read at once.
            let values = counters[0].read_group()?;
            for (sum, member) in sums.iter_mut().zip(values.iter()) {
                sum.count += member.value();
                sum.enabled += nanoseconds(values.time_enabled());
                sum.running += nanoseconds(values.time_running());
            }
        }
        Ok(sums)
    }
}

/// Counts a list of events over any number of process trees, and gives their sums.
pub struct Totals {
    events: Vec<EventSpec>,
    groups: Vec<Group>,
    /// For each kind of core, a pinned counter whose running time is the time spent on that kind.
    /// An event of one kind is enabled on the others too, and must not be scaled up for those.
    residencies: Vec<Group>,
    /// What each event has gained, as far as that has been read but not handed out.
    gained: Vec<RawCount>,
}

impl Totals {
    /// Opens all events on these trees.
    pub fn open(events: Vec<EventSpec>, trees: &Trees) -> Result<Self> {
        let mut totals = Self::new(events);
        trees.for_each(|root| totals.add_tree(root))?;
        Ok(totals)
    }

    /// Nothing is counted before [`add_tree`](Self::add_tree).
    pub fn new(events: Vec<EventSpec>) -> Self {
        let mut groups = Vec::new();
        let mut first = 0;
        for group in spec::groups(&events) {
            for (index, kind) in CORE_PMUS.of_group(group).into_iter().enumerate() {
                groups.push(Group::new((first..first + group.len()).collect(), kind, index == 0));
            }
            first += group.len();
        }
        let is_used = |kind: &&CorePmu| groups.iter().any(|group| group.kind == Some(kind));
        let kinds = CORE_PMUS.all().iter().filter(is_used);
        let residencies = kinds.map(|kind| Group::new(vec![0], Some(kind), true)).collect();
        Self { gained: vec![RawCount::default(); events.len()], events, groups, residencies }
    }

    /// Opens all events on one more tree.
    pub fn add_tree(&mut self, root: TreeRoot) -> Result<()> {
        for group in &mut self.groups {
            group.add_tree(&self.events, root)?;
        }
        let clock = [self.residency_clock()?];
        if self.residencies.iter_mut().any(|group| group.add_tree(&clock, root).is_err()) {
            self.residencies.clear();
        }
        Ok(())
    }

    /// The event of [`Self::residencies`]. Reference cycles have a fixed counter that nothing else
    /// can use, so they cost no other event its place, unless they are to be counted themselves.
    fn residency_clock(&self) -> Result<EventSpec> {
        let fixed = EventSpec::parse("ref-cycles")?;
        let is_taken = self.events.iter().any(|event| event.name.contains("ref-cycles"));
        let event = if is_taken { EventSpec::parse("branches")? } else { fixed };
        Ok(EventSpec { is_pinned: true, ..event })
    }

    /// What each event has advanced by since the last call.
    pub fn read_deltas(&mut self) -> io::Result<Vec<RawCount>> {
        self.read()?;
        Ok(self.gained.iter_mut().map(std::mem::take).collect())
    }

    /// Reads the counters, and keeps their gains for the next [`Self::read_deltas`].
    pub fn read(&mut self) -> io::Result<()> {
        let mut times_on_kinds = Vec::new();
        for group in &mut self.residencies {
            // A pinned counter that has lost its place can't be read.
            if let Ok(deltas) = group.read_deltas() {
                times_on_kinds.push((group.kind, deltas[0].running));
            }
        }
        let now = perf::now();
        for group in &mut self.groups {
            let deltas = group.read_deltas()?;
            let RawCount { enabled, running, .. } = deltas[0];
            let on_kind = times_on_kinds.iter().find(|(kind, _)| *kind == group.kind);
            let enabled = match on_kind {
                Some((_, time)) => group.enabled_time(*time, running),
                None if group.adds_enabled_time => enabled,
                None => 0,
            };
            if on_kind.is_some() || group.kind.is_none() {
                group.starvation.note(now, enabled, running);
            }
            for (member, delta) in group.members.iter().zip(deltas) {
                let gained = &mut self.gained[*member];
                gained.count += delta.count;
                gained.enabled += enabled;
                gained.running += running;
            }
        }
        Ok(())
    }

    /// Whether some group has several events on the PMU, and so could be split.
    pub fn has_hardware_groups(&self) -> bool {
        let takes_counter = |member: &&usize| self.events[**member].needs_pmu();
        self.groups.iter().any(|group| group.members.iter().filter(takes_counter).count() > 1)
    }

    /// Replaces each group that has stopped getting time by its smallest parts, on the `trees` that
    /// the target has by now. Returns a warning for each. It judges by the readings so far.
    pub fn split_starved(&mut self, trees: impl Fn() -> Trees) -> Vec<String> {
        let now = perf::now();
        let mut warnings = Vec::new();
        for index in 0..self.groups.len() {
            let group = &self.groups[index];
            if !group.starvation.is_starved(now) {
                continue;
            }
            let parts = groups::smallest_parts(&group.specs(&self.events));
            if parts.len() == 1 {
                continue;
            }
            let part_of = |part: Vec<usize>| {
                let members = part.into_iter().map(|member| group.members[member]).collect();
                Group::new(members, group.kind, group.adds_enabled_time)
            };
            let mut parts: Vec<Group> = parts.into_iter().map(part_of).collect();
            let opened = trees().for_each(|root| {
                parts.iter_mut().try_for_each(|part| part.add_tree(&self.events, root))
            });
            match opened {
                Ok(()) => {
                    warnings.push(groups::split_warning(&self.events[group.members[0]]));
                    self.groups[index] = parts.remove(0);
                    self.groups.append(&mut parts);
                }
                Err(error) => {
                    log::debug!("a group that gets no time stays as it is: {error:#}");
                    self.groups[index].starvation = Starvation::default();
                }
            }
        }
        warnings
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
