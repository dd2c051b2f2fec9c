//! Reads the inherited counters of one run, as the columns of a plan.

use anyhow::Result;
use nix::sys::resource::{UsageWho, getrusage};
use palpatine_profile::{Data, Event, Interval, Reading};

use super::plan::Plan;
use super::schedule::single_row;
use crate::events::perf;
use crate::events::sockets::SocketCounters;
use crate::events::spec::EventSpec;
use crate::events::totals::Totals;
use crate::events::trees::Trees;
use crate::host::procfs;

/// Where the readings of one column come from.
enum ColumnSource {
    /// The events at these positions, which all have the column's name.
    Events(Vec<usize>),
    /// The scheduler's own count. A context switch happens in kernel mode, so the perf event reads
    /// 0 for a user who may not observe that.
    SchedulerSwitches,
    /// The counter of whole sockets at this position.
    Sockets(usize),
}

/// The open counters of one run.
pub struct Reader {
    pub totals: Totals,
    sockets: SocketCounters,
    columns: Vec<ColumnSource>,
    /// The running processes of the target. Empty for a command.
    pids: Vec<u32>,
    /// The scheduler's count of switches at the last reading.
    switches: u64,
}

impl Reader {
    /// Opens the `events` of one of the plan's passes.
    pub fn open(trees: &Trees, plan: &Plan, events: &[EventSpec]) -> Result<Self> {
        let totals = Totals::open(events.to_vec(), trees)?;
        let sockets = SocketCounters::open(&plan.sockets)?;
        let columns = column_sources(events, &sockets, &plan.counters)?;
        let pids = if let Trees::Running(pids) = trees { pids.clone() } else { Vec::new() };
        Ok(Self { totals, sockets, columns, switches: scheduler_switches(&pids), pids })
    }

    /// What each counter has advanced by since the last reading, as the row of `span`.
    pub fn read(&mut self, span: Interval) -> Result<Data> {
        let deltas = self.totals.read_deltas()?;
        let of_sockets = self.sockets.read_deltas();
        let readings = self.columns.iter().map(|source| match source {
            ColumnSource::Events(positions) => {
                combine(positions.iter().map(|event| self.totals.scale(*event, deltas[*event])))
            }
            ColumnSource::Sockets(column) => self.sockets.scale(*column, of_sockets[*column]),
            ColumnSource::SchedulerSwitches => {
                let previous = self.switches;
                // The sum falls when a thread ends and takes its count along.
                self.switches = scheduler_switches(&self.pids).max(previous);
                Reading::exact((self.switches - previous) as f64)
            }
        });
        Ok(single_row(span, readings))
    }
}

fn column_sources(
    events: &[EventSpec],
    sockets: &SocketCounters,
    counters: &[Event],
) -> Result<Vec<ColumnSource>> {
    let switches = EventSpec::parse("context-switches")?;
    let source = |counter: &Event| {
        if let Some(column) = sockets.counters.iter().position(|known| known == counter) {
            return ColumnSource::Sockets(column);
        }
        let positions: Vec<usize> =
            (0..events.len()).filter(|event| events[*event].is_named(&counter.name)).collect();
        let counts_switches = positions.iter().any(|event| events[*event].same_as(&switches));
        if counts_switches && !perf::may_observe_kernel() {
            ColumnSource::SchedulerSwitches
        } else {
            ColumnSource::Events(positions)
        }
    };
    Ok(counters.iter().map(source).collect())
}

/// The context switches of these processes' threads; or, without any, of the commands that have
/// ended so far.
fn scheduler_switches(pids: &[u32]) -> u64 {
    if pids.is_empty() {
        let Ok(usage) = getrusage(UsageWho::RUSAGE_CHILDREN) else { return 0 };
        return (usage.voluntary_context_switches() + usage.involuntary_context_switches()) as u64;
    }
    let threads = pids.iter().flat_map(|pid| procfs::threads(*pid));
    threads.filter_map(|task| procfs::context_switches(&task.folder)).sum()
}

/// Makes one reading of those of an event that is in several groups, as `cycles` often is. Each is
/// an estimate of the same count, so they are averaged, weighted by the time that each ran.
fn combine(readings: impl Iterator<Item = Reading> + Clone) -> Reading {
    let Some(first) = readings.clone().next() else { return Reading::UNKNOWN };
    let running: u64 = readings.clone().map(|reading| reading.running).sum();
    if running == 0 {
        return first;
    }
    let weighted = |reading: Reading| reading.value * (reading.running as f64 / running as f64);
    let value = readings.map(weighted).sum::<f64>().round();
    Reading::new(value, first.enabled, running.min(first.enabled))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_event_in_two_groups_counts_once() {
        assert_eq!(
            combine([Reading::scaled(30, 100, 25), Reading::scaled(50, 100, 50)].into_iter()),
            Reading::new(107.0, 100, 75)
        );
    }
}
