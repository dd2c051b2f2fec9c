//! Counters of a whole process tree. They are inherited, so they need no privileges.

use std::io;
use std::time::Duration;

use anyhow::Result;
use palpatine_profile::Reading;
use perf_event::{Builder, Counter, ReadFormat};

use crate::events::hybrid;
use crate::events::perf;
use crate::events::spec::{self, EventSpec};

/// A count, with its enabled and running times.
pub type Gain = [u64; 3];

/// One group on one task, and on one kind of core.
struct Open {
    /// The leader first.
    counters: Vec<Counter>,
    /// The index of the leader's event.
    first: usize,
    /// Whether another kind of core has given the task's enabled time already.
    is_further_kind: bool,
}

pub struct Totals {
    events: Vec<EventSpec>,
    open: Vec<Open>,
    last: Vec<Gain>,
}

/// Makes an event follow a thread and its children; or else the command, from its `exec` on.
pub fn aimed(mut builder: Builder<'static>, tid: Option<u32>) -> Builder<'static> {
    match tid {
        Some(tid) => builder.observe_pid(tid as i32).enabled(true),
        None => builder.enable_on_exec(true),
    };
    builder.inherit(true);
    builder
}

impl Totals {
    pub fn new(events: Vec<EventSpec>) -> Self {
        Self { last: vec![[0; 3]; events.len()], events, open: Vec::new() }
    }

    pub fn attach(&mut self, tid: Option<u32>) -> Result<()> {
        let (sees_kernel, mut first) = (perf::may_observe_kernel(), 0);
        for group in spec::groups(&self.events) {
            for (kind, pmu) in hybrid::KINDS.of_group(group).into_iter().enumerate() {
                let mut counters: Vec<Counter> = Vec::new();
                for event in group {
                    let mut builder = aimed(perf::counter(event, sees_kernel), tid);
                    hybrid::choose(&mut builder, pmu);
                    // Each read interrupts the target, so a group is read at once.
                    builder.read_format(
                        ReadFormat::GROUP
                            | ReadFormat::ID
                            | ReadFormat::TOTAL_TIME_ENABLED
                            | ReadFormat::TOTAL_TIME_RUNNING,
                    );
                    let opened = match counters.first_mut() {
                        Some(leader) => builder.enabled(true).build_with_group(leader),
                        None => builder.build(),
                    };
                    counters.push(opened.map_err(|error| {
                        perf::explain_member(error, event, !counters.is_empty())
                    })?);
                }
                self.open.push(Open { counters, first, is_further_kind: kind != 0 });
            }
            first += group.len();
        }
        Ok(())
    }

    /// What each event gained since the last call.
    pub fn read(&mut self) -> io::Result<Vec<Gain>> {
        for _ in 0..1000 {
            match self.sums() {
                // A child's copy of a group is incomplete for a moment while it forks or exits.
                Err(error) if error.raw_os_error() == Some(libc::ECHILD) => {
                    std::thread::sleep(Duration::from_micros(100))
                }
                sums => {
                    let last = std::mem::replace(&mut self.last, sums?);
                    return Ok(self
                        .last
                        .iter()
                        .zip(last)
                        .map(|(now, last)| {
                            [0, 1, 2].map(|field| now[field].saturating_sub(last[field]))
                        })
                        .collect());
                }
            }
        }
        // The next reading makes up for it.
        Ok(vec![[0; 3]; self.events.len()])
    }

    fn sums(&mut self) -> io::Result<Vec<Gain>> {
        let mut sums = vec![[0; 3]; self.events.len()];
        for open in &mut self.open {
            let group = open.counters[0].read_group()?;
            let [enabled, running] =
                [group.time_enabled().filter(|_| !open.is_further_kind), group.time_running()]
                    .map(|time| time.unwrap_or_default().as_nanos() as u64);
            for (sum, member) in sums[open.first..].iter_mut().zip(group.iter()) {
                *sum = [sum[0] + member.value(), sum[1] + enabled, sum[2] + running];
            }
        }
        Ok(sums)
    }

    /// A gain as a reading. Only the PMU multiplexes.
    pub fn reading(&self, event: usize, [count, enabled, running]: Gain) -> Reading {
        if self.events[event].is_software() {
            Reading::exact(count as f64)
        } else {
            Reading::scaled(count, enabled, running.min(enabled))
        }
    }
}
