//! Turns a query into the time, the condition and the keys of its statements.

use std::collections::BTreeMap;

use anyhow::{Result, ensure};
use palpatine_profile::dates::{self, Moment};
use palpatine_profile::query::Owners;
use palpatine_profile::units::SECOND;
use palpatine_profile::{Interval, Query};

use super::database::Database;
use super::labels::{Holders, KnownLabels};
use super::row_binary::{Cells, decodable};
use super::schema::{ContentId, Day, WINDOWS};

/// Seconds that are read if no start is given.
const DEFAULT_SPAN_S: u64 = 3600;
/// Without `--to`, windows that are dated more than this many seconds ahead are left out: one host
/// with a wrong clock would hide all the others.
const MAX_CLOCK_LEAD_S: u64 = 600;
/// A timeline has at most this many intervals.
const MAX_INTERVALS: u64 = 120;
/// The seconds that ClickHouse's `DateTime` can hold.
const DATE_TIME_RANGE: Interval = Interval { start: 0, end: u32::MAX as u64 };

/// How a query is to be answered, and what the table `windows` says of its data.
pub struct Plan {
    /// The time that the selected windows cover, in seconds since 1970.
    pub span_s: Interval,
    /// The length of the answer's intervals.
    pub step_s: u64,
    /// The condition on a row of `samples` or `counters`.
    pub condition: String,
    /// Whether the condition or a key needs `process`, which takes an `ARRAY JOIN` of `processes`.
    pub needs_processes: bool,
    pub keys: Keys,
    /// How many stores the windows come from.
    pub agents: u64,
    /// The samples that reached the agents' samplers.
    pub reached: u64,
    /// The samples that the agents lost, by cause.
    pub lost: BTreeMap<String, u64>,
}

impl Plan {
    /// The time of a [`Key::bucket`], in nanoseconds since the start of the span.
    pub fn interval(&self, bucket: u64) -> Interval {
        let length = self.span_s.length();
        let start = bucket.saturating_mul(self.step_s).min(length);
        in_nanoseconds(Interval { start, end: (start + self.step_s).min(length) })
    }
}

pub fn in_nanoseconds(seconds: Interval) -> Interval {
    Interval { start: seconds.start * SECOND, end: seconds.end * SECOND }
}

/// What one sum belongs to. A part that the sums aren't kept apart by is 0.
#[derive(Clone, Copy)]
pub struct Key {
    /// The number of an interval of [`Plan::step_s`], from the start of the span.
    pub bucket: u64,
    pub owner: LabelSets,
}

/// The labels of a sum's host and of its process.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct LabelSets {
    pub host: ContentId,
    pub process: ContentId,
}

/// The parts of a [`Key`] that the sums are kept apart by.
pub struct Keys {
    /// The expression for [`Key::bucket`].
    bucket: Option<String>,
    owner: Holders,
}

/// One of the [`Keys`] in a statement.
pub struct KeyColumn<'a> {
    /// Its name in the result.
    pub alias: &'static str,
    pub expression: &'a str,
}

impl Keys {
    /// The start of a list of columns: each key as `write` gives it, and a comma after each.
    pub fn list(&self, write: impl Fn(KeyColumn) -> String) -> String {
        let columns = [
            ("bucket", self.bucket.as_deref()),
            ("owner_host", self.owner.hosts.then_some("host")),
            ("owner_process", self.owner.processes.then_some("process")),
        ];
        let mut list = String::new();
        for (alias, expression) in columns {
            if let Some(expression) = expression {
                list += &write(KeyColumn { alias, expression });
                list += ", ";
            }
        }
        list
    }

    /// Reads the columns of a [`list`](Self::list).
    pub fn decode(&self, cells: &mut Cells) -> Option<Key> {
        let bucket = if self.bucket.is_some() { cells.read()? } else { 0 };
        let host = if self.owner.hosts { cells.read()? } else { ContentId::NONE };
        let process = if self.owner.processes { cells.read()? } else { ContentId::NONE };
        Some(Key { bucket, owner: LabelSets { host, process } })
    }
}

decodable! {
    /// A summary of the selected rows of `windows`.
    #[derive(Default)]
    struct Coverage {
        start_s: u32,
        end_s: u32,
        longest_window_s: u32,
        agents: u64,
        reached: u64,
        lost: u64,
    }
}

impl Database {
    /// Works out how to answer a query. Fails if the query selects no window.
    pub(super) fn plan(&self, query: &Query) -> Result<Plan> {
        let grouping = &query.grouping;
        let selected_s = self.selected_time(query)?;
        let known = if !query.labels.is_empty() || matches!(grouping.owners, Owners::ByLabel(_)) {
            self.known_labels(Day::of_seconds(selected_s.start))?
        } else {
            KnownLabels::default()
        };
        let labels = self.label_conditions(&query.labels, &known)?;
        let on_windows = time_condition(selected_s) + &labels.on_hosts;

        let coverage = self.coverage(&on_windows)?;
        let reason = if query.labels.is_empty() { "" } else { " that matches --where" };
        ensure!(coverage.agents != 0, "nothing was recorded in that time{reason}");
        let lost = if coverage.lost == 0 { BTreeMap::new() } else { self.losses(&on_windows)? };
        let span_s = Interval { start: coverage.start_s.into(), end: coverage.end_s.into() };

        let mut step_s = span_s.length().max(1);
        let mut bucket = None;
        if grouping.by_time {
            // A window is not split, so intervals of another length would get uneven numbers of
            // them.
            let window_s = u64::from(coverage.longest_window_s).max(1);
            step_s = span_s.length().div_ceil(MAX_INTERVALS).next_multiple_of(window_s).max(1);
            bucket = Some(format!("toUInt64(intDiv(toUInt32(time) - {}, {step_s}))", span_s.start));
        }
        let owner = match &grouping.owners {
            Owners::Merged => Holders::default(),
            Owners::ByLabel(name) => known.holders(name)?,
            Owners::ByProcess => Holders { hosts: false, processes: true },
        };
        Ok(Plan {
            span_s,
            step_s,
            // Windows that arrive meanwhile may lie outside the span that was just found.
            condition: format!(
                "{on_windows}{} AND {}",
                labels.on_processes,
                time_condition(span_s)
            ),
            needs_processes: owner.processes || !labels.on_processes.is_empty(),
            keys: Keys { bucket, owner },
            agents: coverage.agents,
            reached: coverage.reached,
            lost,
        })
    }

    /// The query's time in seconds since 1970. If it names none, that is the last hour with data.
    fn selected_time(&self, query: &Query) -> Result<Interval> {
        let counts_from_start = query.bounds().any(|moment| matches!(moment, Moment::After(_)));
        let horizon_s = dates::now() / SECOND + MAX_CLOCK_LEAD_S;
        let whole = if counts_from_start || query.bounds().next().is_none() {
            self.recorded_time(horizon_s)?
        } else {
            Interval { start: 0, end: horizon_s }
        };
        let resolve =
            |moment: Moment| moment.resolve(whole.start * SECOND, dates::now()).div_ceil(SECOND);
        let end = query.to.map_or(whole.end, resolve);
        let start = match query.from {
            Some(from) => resolve(from),
            None if counts_from_start => whole.start,
            None => end.saturating_sub(DEFAULT_SPAN_S),
        };
        ensure!(start < end, "--from must be earlier than --to");
        Ok(Interval { start, end }.intersect(DATE_TIME_RANGE))
    }

    /// The seconds that hold the starts of all windows before `horizon_s`.
    fn recorded_time(&self, horizon_s: u64) -> Result<Interval> {
        let (first, last): (u32, u32) = self.select_one(&format!(
            "SELECT toUInt32(min(time)), toUInt32(max(time)) FROM {} WHERE time < toDateTime({horizon_s})",
            self.table(&WINDOWS),
        ))?;
        ensure!(
            last != 0,
            "it has no data yet; start `palpatine agent --clickhouse`, and wait a minute"
        );
        Ok(Interval { start: first.into(), end: u64::from(last) + 1 })
    }

    fn coverage(&self, condition: &str) -> Result<Coverage> {
        self.select_one(&format!(
            "SELECT toUInt32(min(time)), toUInt32(max(time + seconds)), max(seconds), uniqExact(store), \
             sum(reached), sum(arraySum(lost)) FROM {} FINAL WHERE {condition}",
            self.table(&WINDOWS),
        ))
    }

    fn losses(&self, condition: &str) -> Result<BTreeMap<String, u64>> {
        let rows: Vec<(String, u64)> = self.select(&format!(
            "SELECT cause, sum(n) FROM {} FINAL ARRAY JOIN causes AS cause, lost AS n WHERE {condition} GROUP BY cause",
            self.table(&WINDOWS),
        ))?;
        Ok(rows.into_iter().collect())
    }
}

/// The condition for the facts of windows that start in this time, given in seconds since 1970.
fn time_condition(Interval { start, end }: Interval) -> String {
    format!("time >= toDateTime({start}) AND time < toDateTime({end})")
}
