//! Counts a command or running processes with inherited counters, which needs no privileges.

use std::process::ExitStatus;
use std::time::Duration;

use anyhow::Result;
use nix::sys::resource::{UsageWho, getrusage};
use palpatine_profile::{Data, Event, Interval, Reading};

use super::schedule::{Schedule, single_row};
use crate::events::perf;
use crate::events::spec::EventSpec;
use crate::events::totals::{Totals, TreeRoot};
use crate::host::command::Supervisor;
use crate::host::procfs;
use crate::host::target::Target;

/// How often running processes are checked for their end. They aren't our children, so no signal
/// tells of it.
const EXIT_CHECK_PERIOD: Duration = Duration::from_millis(50);

/// Counts `events` during one run of the target, and returns the command's status if it is one.
///
/// `deliver` gets each interval as it ends, as one row with a column for each of `counters`. A
/// counter that none of `events` is named after reads as unknown.
pub fn count_tree(
    target: &Target,
    events: &[EventSpec],
    counters: &[Event],
    schedule: Schedule,
    supervisor: &mut Supervisor,
    deliver: &mut dyn FnMut(Data),
) -> Result<Option<ExitStatus>> {
    let pids = target.running();
    let mut reader = Reader::open(target, &pids, events, counters)?;
    let origin = perf::now();
    let elapsed = || perf::now() - origin;
    if let Target::Command(words) = target {
        supervisor.start(words, None)?;
    }

    let deadline = schedule.duration.unwrap_or(u64::MAX);
    let longest_sleep = if pids.is_empty() { Duration::MAX } else { EXIT_CHECK_PERIOD };
    let mut start = 0;
    loop {
        let due = match schedule.interval {
            Some(length) => Interval::around(start, length).end.min(deadline),
            None => deadline,
        };
        let time_left = Duration::from_nanos(due.saturating_sub(elapsed()));
        let has_signal = supervisor.await_signal(Some(time_left.min(longest_sleep)));
        let end = elapsed();
        let is_over = (has_signal && supervisor.poll()?) || end >= deadline || have_ended(&pids);
        if is_over || end >= due {
            deliver(reader.read(Interval { start, end })?);
            start = end;
        }
        if is_over {
            return supervisor.wait();
        }
    }
}

/// Whether the target is running processes, and all of them are gone.
fn have_ended(pids: &[u32]) -> bool {
    !pids.is_empty() && pids.iter().all(|pid| procfs::live_folder(*pid).is_none())
}

/// Where the readings of one column come from.
enum ColumnSource {
    /// The events at these positions, which all have the column's name.
    Events(Vec<usize>),
    /// The scheduler's own count. A context switch happens in kernel mode, so the perf event reads
    /// 0 for a user who may not observe that.
    SchedulerSwitches,
}

/// The open counters of one run.
struct Reader<'a> {
    totals: Totals,
    columns: Vec<ColumnSource>,
    /// The running processes of the target. Empty for a command.
    pids: &'a [u32],
    /// The scheduler's count of switches at the last reading.
    switches: u64,
}

impl<'a> Reader<'a> {
    fn open(
        target: &Target,
        pids: &'a [u32],
        events: &[EventSpec],
        counters: &[Event],
    ) -> Result<Self> {
        let columns = column_sources(events, counters)?;
        let mut totals = Totals::new(events.to_vec());
        for pid in pids {
            procfs::each_thread(*pid, |tid| totals.add_tree(TreeRoot::Thread(tid)))?;
        }
        if let Target::Command(_) = target {
            totals.add_tree(TreeRoot::Command)?;
        }
        Ok(Self { totals, columns, pids, switches: scheduler_switches(pids) })
    }

    /// What each counter has advanced by since the last reading, as the row of `span`.
    fn read(&mut self, span: Interval) -> Result<Data> {
        let deltas = self.totals.read_deltas()?;
        let readings = self.columns.iter().map(|source| match source {
            ColumnSource::Events(positions) => {
                combine(positions.iter().map(|event| self.totals.scale(*event, deltas[*event])))
            }
            ColumnSource::SchedulerSwitches => {
                let previous = self.switches;
                // The sum falls when a thread ends and takes its count along.
                self.switches = scheduler_switches(self.pids).max(previous);
                Reading::exact((self.switches - previous) as f64)
            }
        });
        Ok(single_row(span, readings))
    }
}

fn column_sources(events: &[EventSpec], counters: &[Event]) -> Result<Vec<ColumnSource>> {
    let switches = EventSpec::parse("context-switches")?;
    let source = |counter: &Event| {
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
