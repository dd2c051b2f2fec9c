//! Counts a command or running processes with inherited counters, which needs no privileges.

use std::process::ExitStatus;
use std::time::Duration;

use anyhow::Result;
use palpatine_profile::{Data, Interval};

use super::plan::Plan;
use super::reader::Reader;
use super::schedule::Schedule;
use crate::events::perf;
use crate::events::spec::EventSpec;
use crate::events::trees::Trees;
use crate::host::command::Supervisor;
use crate::host::procfs;
use crate::host::target::Target;

/// How often running processes are checked for their end. They aren't our children, so no signal
/// tells of it.
const EXIT_CHECK_PERIOD: Duration = Duration::from_millis(50);
/// How often groups of hardware events are checked for whether they still get time.
const GROUP_CHECK_PERIOD: Duration = Duration::from_millis(500);

/// Counts `events` during one run of the target, and returns the command's status if it is one.
///
/// `deliver` gets each interval as it ends, as one row with a column for each of the plan's
/// counters. One that none of `events` is named after reads as unknown.
pub fn count_tree(
    target: &Target,
    plan: &Plan,
    events: &[EventSpec],
    schedule: Schedule,
    supervisor: &mut Supervisor,
    deliver: &mut dyn FnMut(Data),
) -> Result<Option<ExitStatus>> {
    let pids = target.running();
    let mut reader = Reader::open(&Trees::of(target), plan, events)?;
    let origin = perf::now();
    let elapsed = || perf::now() - origin;
    if let Target::Command(words) = target {
        supervisor.start(words, None)?;
    }

    let deadline = schedule.duration.unwrap_or(u64::MAX);
    let has_groups = reader.totals.has_hardware_groups();
    let longest_sleep = match (pids.is_empty(), has_groups) {
        (false, _) => EXIT_CHECK_PERIOD,
        (true, true) => GROUP_CHECK_PERIOD,
        (true, false) => Duration::MAX,
    };
    let mut last_check = Duration::ZERO;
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
        let since_start = Duration::from_nanos(end);
        if has_groups && since_start >= last_check + GROUP_CHECK_PERIOD {
            last_check = since_start;
            reader.totals.read()?;
            let trees = || Trees::Running(target.family(&[], since_start));
            for warning in reader.totals.split_starved(trees) {
                log::warn!("{warning}");
            }
        }
    }
}

/// Whether the target is running processes, and all of them are gone.
fn have_ended(pids: &[u32]) -> bool {
    !pids.is_empty() && pids.iter().all(|pid| procfs::live_folder(*pid).is_none())
}
