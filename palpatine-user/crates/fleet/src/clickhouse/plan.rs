//! Turns a query into the tables, the conditions and the keys of its statements.

use anyhow::{Result, bail};
use palpatine_profile::query::{INSTANCE_LABELS, Mismatch, Owners};
use palpatine_profile::units::SECOND;
use palpatine_profile::{Interval, Query};

use super::coverage::Coverage;
use super::database::Database;
use super::facts::time_condition;
use super::labels::{Holders, KnownLabels, LabelConditions};
use super::rollups::Cover;
use super::row_binary::Cells;
use super::schema::{ContentId, Day};
use super::timing::Grid;

/// With more windows than this outside the rollups, the user is told how to get those.
const MANY_WINDOWS: u64 = 100_000;

/// How a query is to be answered.
pub struct Plan {
    /// The time that the selected windows cover, in seconds since 1970.
    pub span_s: Interval,
    pub coverage: Coverage,
    /// The answer's intervals, or `None` if it has only one.
    pub grid: Option<Grid>,
    pub keys: Keys,
    pub labels: LabelConditions,
    /// Where totals, counters and leaves are read.
    pub cover: Cover,
    /// Where stacks are read. Their rollups don't tell the copies of a service apart.
    pub stack_cover: Cover,
    /// Where stacks are read for sums over all the time, which can come from longer buckets.
    pub untimed_stack_cover: Cover,
}

impl Plan {
    /// The time of a [`Key::bucket`], in nanoseconds since the start of the span.
    pub fn interval(&self, bucket: u64) -> Interval {
        let Some(Grid { origin, step }) = self.grid else { return self.since_start(self.span_s) };
        let start = origin.saturating_add(bucket.saturating_mul(step));
        self.since_start(Interval { start, end: start.saturating_add(step) })
    }

    /// The part of some seconds since 1970 that is in the span, in nanoseconds since its start.
    pub fn since_start(&self, seconds: Interval) -> Interval {
        let offset = |time: u64| {
            (time.clamp(self.span_s.start, self.span_s.end) - self.span_s.start) * SECOND
        };
        Interval { start: offset(seconds.start), end: offset(seconds.end) }
    }

    /// Whether a condition or a key needs the column `process`.
    pub fn needs_processes(&self) -> bool {
        self.keys.owner.processes || !self.labels.on_processes.is_empty()
    }

    /// The selected rows of the facts in `cover`, if it has any. `from` is a flat table.
    pub fn of_facts(&self, cover: &Cover, from: String) -> Option<Branch> {
        let LabelConditions { on_hosts, on_processes, .. } = &self.labels;
        // Windows that arrive meanwhile may start after the span that was found.
        let in_span = time_condition(self.span_s);
        let condition = format!("{} AND {in_span}{on_hosts}{on_processes}", cover.on_facts()?);
        Some(Branch { from, condition })
    }

    /// The selected rows of a rollup in `cover`, if it has any.
    pub fn of_rollup(&self, cover: &Cover, from: String) -> Option<Branch> {
        let LabelConditions { on_hosts, on_processes, on_service } = &self.labels;
        Some(Branch {
            from,
            condition: format!("{}{on_service}{on_hosts}{on_processes}", cover.on_rollups()?),
        })
    }
}

/// Some rows of one table.
pub struct Branch {
    pub from: String,
    pub condition: String,
}

impl Branch {
    /// This branch with a further condition, which is empty or starts with ` AND `.
    pub fn and(self, condition: &str) -> Self {
        Self { condition: self.condition + condition, ..self }
    }

    /// The query that gives `sums` for each distinct value of `keys`.
    pub fn grouped(&self, keys: &str, sums: &str) -> String {
        format!("SELECT {keys}, {sums} FROM {} WHERE {} GROUP BY {keys}", self.from, self.condition)
    }
}

/// What one sum belongs to. A part that the sums aren't kept apart by is 0.
#[derive(Clone, Copy)]
pub struct Key {
    /// The number of an interval of [`Plan::grid`].
    pub bucket: u64,
    pub owner: LabelSets,
}

/// The labels of a sum's host and of its process.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct LabelSets {
    pub host: ContentId,
    pub process: ContentId,
}

/// The parts of a [`Key`] that the sums are kept apart by. The default keeps nothing apart.
#[derive(Default)]
pub struct Keys {
    /// The expression for [`Key::bucket`].
    bucket: Option<String>,
    owner: Holders,
}

impl Keys {
    pub fn is_empty(&self) -> bool {
        self.names().is_empty()
    }

    /// Their columns in a query of a table, with a comma after each.
    pub fn columns(&self) -> String {
        let bucket = self.bucket.as_ref().map(|number| format!("{number} AS bucket, "));
        bucket.unwrap_or_default() + &self.owner_columns()
    }

    /// Their columns in a query of that query, with a comma after each.
    pub fn names(&self) -> String {
        let bucket = if self.bucket.is_some() { "bucket, " } else { "" };
        format!("{bucket}{}", self.owner_columns())
    }

    fn owner_columns(&self) -> String {
        let host = if self.owner.hosts { "host, " } else { "" };
        let process = if self.owner.processes { "process, " } else { "" };
        format!("{host}{process}")
    }

    /// Reads those columns.
    pub fn decode(&self, cells: &mut Cells) -> Option<Key> {
        let bucket = if self.bucket.is_some() { cells.read()? } else { 0 };
        let host = if self.owner.hosts { cells.read()? } else { ContentId::NONE };
        let process = if self.owner.processes { cells.read()? } else { ContentId::NONE };
        Some(Key { bucket, owner: LabelSets { host, process } })
    }
}

impl Database {
    /// Works out how to answer a query. Fails if the query selects no window.
    pub(super) fn plan(&self, query: &Query) -> Result<Plan> {
        let grouping = &query.grouping;
        let has_rollups = self.has_rollups()?;
        let selected = self.selected_time(query, has_rollups)?;
        let known = if !query.labels.is_empty() || matches!(grouping.owners, Owners::ByLabel(_)) {
            self.known_labels(Day::of_seconds(selected.start))?
        } else {
            KnownLabels::default()
        };
        let labels = self.label_conditions(&query.labels, &known)?;
        let owner = match &grouping.owners {
            Owners::Merged => Holders::default(),
            Owners::ByLabel(name) => known.holders(name)?,
            Owners::ByProcess | Owners::ByService => Holders { hosts: false, processes: true },
            Owners::ByHost => Holders { hosts: true, processes: true },
        };

        let ledger = has_rollups.then(|| self.ledger(selected)).transpose()?;
        let cover_for = |grid: Option<Grid>| match &ledger {
            Some(ledger) => {
                ledger.cover(selected, |level| grid.is_none_or(|grid| grid.holds(level)))
            }
            None => Cover::raw(selected),
        };
        let stack_cover_for =
            |grid| if tells_copies_apart(query) { Cover::raw(selected) } else { cover_for(grid) };
        let coarsest = cover_for(None);
        if coarsest.raw_windows > MANY_WINDOWS || !has_rollups && selected.length() > 2 * 3600 {
            log::info!(
                "{self} lacks rollups for this time, which makes it slow; `palpatine migrate` makes them"
            );
        }
        let coverage = self.coverage(&coarsest, &labels.on_hosts)?;
        let Some(span_s) = coverage.recorded.iter().copied().reduce(Interval::hull) else {
            bail!(match query.labels.first() {
                Some((label, _)) if !labels.on_hosts.is_empty() => Mismatch::NoMatch(label.clone()),
                _ => Mismatch::EmptyTime(String::new()),
            });
        };
        let grid = grouping.by_time.then(|| Grid::over(span_s, coverage.window));
        Ok(Plan {
            span_s,
            coverage,
            grid,
            keys: Keys { bucket: grid.map(Grid::number), owner },
            labels,
            cover: cover_for(grid),
            stack_cover: stack_cover_for(grid),
            untimed_stack_cover: stack_cover_for(None),
        })
    }
}

/// Whether a query chooses or groups by one of the [`INSTANCE_LABELS`].
fn tells_copies_apart(query: &Query) -> bool {
    INSTANCE_LABELS.iter().any(|label| query.filters_by(label))
        || match &query.grouping.owners {
            Owners::Merged | Owners::ByService => false,
            Owners::ByLabel(name) => INSTANCE_LABELS.contains(&name.as_str()),
            Owners::ByProcess | Owners::ByHost => true,
        }
}
