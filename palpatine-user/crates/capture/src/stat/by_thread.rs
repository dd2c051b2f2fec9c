//! Counts a cgroup or the whole machine.
//!
//! A CPU's counters would include tasks outside the target. So this runs a recording, whose kernel
//! programs split the counts by thread, and then drops the samples and adds the threads up.

use anyhow::{Context, Result};
use palpatine_profile::units::SECOND;
use palpatine_profile::{Accounts, Batch, Data, Interval, find_event};

use super::plan::Plan;
use super::schedule::{Schedule, single_row};
use crate::host::command::Supervisor;
use crate::host::target::Target;
use crate::{EventList, Session, Settings, Unwind};

/// A thread's counts are taken at its samples, so an interval needs a few for its edges to be good.
const SAMPLES_PER_INTERVAL: u64 = 4;
/// The bounds of the sampling frequency, in Hz.
const LOWEST_FREQUENCY: u64 = 19;
const HIGHEST_FREQUENCY: u64 = 999;

/// Counts all of the plan's events until the duration is over or the user stops it. Needs BPF.
///
/// `deliver` gets each interval once it is complete, as one row with a column for each of the
/// plan's counters.
pub fn count_by_thread(
    target: Target,
    plan: &Plan,
    schedule: Schedule,
    supervisor: &mut Supervisor,
    deliver: &mut dyn FnMut(Data),
) -> Result<()> {
    let interval = schedule.interval.unwrap_or(SECOND);
    let frequency = SAMPLES_PER_INTERVAL * SECOND / interval;
    let mut session = Session::open(Settings {
        counters: EventList {
            events: plan.passes.concat(),
            sockets: plan.sockets.clone(),
            ..EventList::default()
        },
        frequency: frequency.clamp(LOWEST_FREQUENCY, HIGHEST_FREQUENCY),
        interval,
        duration: schedule.duration,
        // The stacks are dropped, so no unwind tables are built for them.
        unwind: Unwind::FramePointers,
        ..Settings::plain(target)?
    })?;
    // A session counts an event only once, under the first of its names.
    let recorded = &session.meta.counters;
    let columns: Option<Vec<usize>> =
        plan.counters.iter().map(|counter| find_event(recorded, &counter.name)).collect();
    let mut summer = ThreadSummer {
        columns: columns.context("an event is named twice in different ways; name it once")?,
        interval: schedule.interval,
        pending: Data::new(recorded.len()),
        delivered_until: 0,
    };
    session.start(supervisor)?;
    session.run(supervisor, |unnamed| {
        summer.add(unnamed.batch, deliver);
        Ok(())
    })
}

/// Turns a session's rows for each thread into one row for each interval.
struct ThreadSummer {
    /// For each counter of the plan, its column in the session's data.
    columns: Vec<usize>,
    /// The length of an interval. Without one, the whole run is a single interval.
    interval: Option<u64>,
    /// The rows of intervals that aren't complete yet.
    pending: Data,
    /// The end of the last interval that was delivered.
    delivered_until: u64,
}

impl ThreadSummer {
    /// Takes a batch in, and delivers the intervals that it completes.
    fn add(&mut self, batch: Batch, deliver: &mut dyn FnMut(Data)) {
        let Batch { mut data, accounts, .. } = batch;
        data.samples.clear();
        self.pending.append(&data);
        while let Some(span) = self.next_complete(&accounts) {
            let is_last = accounts.finished && span.end == accounts.end_ns;
            // The last interval also takes any rows from beyond the end.
            deliver(self.take_rows(span, |row| is_last || row.start < span.end));
            self.delivered_until = span.end;
        }
        // This moves nothing, but drops the intervals that no row uses any more.
        self.pending.move_entries(|interval, _| interval);
    }

    /// The next interval to deliver, if all of its rows have come. The last one may be short.
    fn next_complete(&self, accounts: &Accounts) -> Option<Interval> {
        let start = self.delivered_until;
        let end = self.interval.map_or(u64::MAX, |length| start + length);
        let is_complete = accounts.finished || end <= accounts.end_ns;
        (start < accounts.end_ns && is_complete)
            .then(|| Interval { start, end: end.min(accounts.end_ns) })
    }

    /// Removes the pending rows whose interval `is_due`, and returns their sum as the row of
    /// `span`.
    fn take_rows(&mut self, span: Interval, is_due: impl Fn(Interval) -> bool) -> Data {
        let pending = &mut self.pending;
        let due_rows = (0..pending.row_count()).filter(|row| is_due(pending.row_interval(*row)));
        let totals = pending.totals(due_rows);
        pending.keep(|interval, _| if is_due(interval) { 0.0 } else { 1.0 });
        single_row(span, self.columns.iter().map(|column| totals[*column].reading()))
    }
}
