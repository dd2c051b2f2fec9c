//! The events and counters of a recording. Each source registers its own, and gets their ids.

use anyhow::Result;
use palpatine_profile::{CounterId, Event, EventId, IdVec};
use rustc_hash::FxHashMap;

use crate::events::spec::EventSpec;

/// What the weight of a sampled event's sample means.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Sampling {
    /// The event overflowed at one moment, and the weight is its period.
    Overflow,
    /// The thread waited, and the weight is how long. It may reach through many intervals.
    Wait,
    /// The thread made a system call, and the weight is how long that took.
    CallTime,
    /// A hook found the thread at work on this many bytes.
    Bytes,
}

/// The events of `--memory`.
#[derive(Clone, Copy)]
pub struct MemoryEvents {
    pub growth: EventId,
    pub peak: EventId,
    pub kept: EventId,
}

/// The counters that the kernel keeps for each task, and that every recording starts with.
#[derive(Clone, Copy)]
pub struct TaskCounters {
    pub cpu_time: CounterId,
    pub faults: CounterId,
    pub switches: CounterId,
}

impl TaskCounters {
    /// perf's names for them, in the order of [`Self::ids`].
    pub const NAMES: [&str; 3] = ["task-clock", "page-faults", "context-switches"];

    /// The perf events that count the same, in the order of [`Self::ids`].
    pub fn events() -> Result<Vec<EventSpec>> {
        Self::NAMES.into_iter().map(EventSpec::parse).collect()
    }

    pub fn ids(self) -> [CounterId; 3] {
        [self.cpu_time, self.faults, self.switches]
    }
}

/// The two parts of a wait.
#[derive(Clone, Copy)]
pub struct WaitEvents {
    /// The time until the thread is woken.
    pub blocked: EventId,
    /// The time from then until it gets a CPU.
    pub run_queue: EventId,
}

/// What the values of one source of [`Delta`](palpatine_common::maps::Delta)s are.
#[derive(Clone, Copy)]
pub enum DeltaValues {
    /// Each value is what the counter in its place gained. The unused places come last.
    Exact([Option<CounterId>; 3]),
    /// The values are one counter's gain, its enabled time and its running time. The times are 0
    /// where the kernel programs can't know them.
    Multiplexed(CounterId),
    /// They are the last and the highest reading of the process's resident memory.
    Resident,
    /// They describe a change of its resident memory.
    MemoryChange,
}

/// Hands out the ids of sampled events and of counters. An [`Event`] has its name and its unit.
#[derive(Clone)]
pub struct Registry {
    sampled: IdVec<EventId, (Event, Sampling)>,
    counted: IdVec<CounterId, Event>,
    deltas: FxHashMap<u32, DeltaValues>,
    pub task: TaskCounters,
    /// `None` unless waits are recorded.
    pub waits: Option<WaitEvents>,
    /// `None` unless memory is sampled.
    pub memory: Option<MemoryEvents>,
}

impl Default for Registry {
    fn default() -> Self {
        let mut counted = IdVec::default();
        let [cpu_time, faults, switches] =
            TaskCounters::NAMES.map(|name| counted.push(Event::new(name)));
        let task = TaskCounters { cpu_time, faults, switches };
        Self {
            sampled: IdVec::default(),
            counted,
            deltas: FxHashMap::default(),
            task,
            waits: None,
            memory: None,
        }
    }
}

impl Registry {
    /// Adds an event whose samples have stacks.
    pub fn add_sampled(&mut self, event: Event, sampling: Sampling) -> EventId {
        self.sampled.push((event, sampling))
    }

    /// Adds an event that only has totals.
    pub fn add_counted(&mut self, event: Event) -> CounterId {
        self.counted.push(event)
    }

    /// Adds the events of `--off-cpu`.
    pub fn add_waits(&mut self) -> WaitEvents {
        let blocked = self.add_sampled(Event::new(palpatine_profile::OFF_CPU), Sampling::Wait);
        let run_queue = self.add_sampled(Event::new(palpatine_profile::RUN_QUEUE), Sampling::Wait);
        *self.waits.insert(WaitEvents { blocked, run_queue })
    }

    /// Says which counters get the kernel programs' deltas with this `source`.
    pub fn route_deltas(&mut self, source: u32, values: DeltaValues) {
        self.deltas.insert(source, values);
    }

    /// `None` for a source that nothing has routed.
    pub fn delta_values(&self, source: u32) -> Option<DeltaValues> {
        self.deltas.get(&source).copied()
    }

    /// Whether a sample's weight is the length of a wait.
    pub fn is_wait(&self, event: EventId) -> bool {
        self.sampled[event].1 == Sampling::Wait
    }

    /// Whether a sample's weight is a time that begins with the sample.
    pub fn is_lasting(&self, event: EventId) -> bool {
        matches!(self.sampled[event].1, Sampling::Wait | Sampling::CallTime)
    }

    /// Whether hooks take an event's stacks. They have no kernel frames, and nothing ran in them.
    pub fn is_from_hook(&self, event: EventId) -> bool {
        self.sampled[event].1 != Sampling::Overflow
    }

    pub fn counter_count(&self) -> usize {
        self.counted.len()
    }

    /// The sampled events, as a recording lists them.
    pub fn sampled_events(&self) -> Vec<Event> {
        self.sampled.iter().map(|(event, _)| event.clone()).collect()
    }

    /// The counters, as a recording lists them.
    pub fn counted_events(&self) -> Vec<Event> {
        self.counted.to_vec()
    }
}
