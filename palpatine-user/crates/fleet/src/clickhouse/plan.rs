//! Turns a question about a fleet into the parts of its statements.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Result, bail, ensure};
use palpatine_analysis::table::By;
use palpatine_profile::dates::{self, Moment};
use palpatine_profile::units::{SECOND, plural};
use palpatine_profile::{Interval, MOST_VALUES, Profile};

use super::{Cells, Database, literal};

/// Seconds that are read if no start is given.
const DEFAULT_SPAN: u64 = 3600;
/// Without `--to`, windows that are dated more than this many seconds ahead are left out: one host
/// with a wrong clock would hide all the others.
const MOST_AHEAD: u64 = 600;
/// A timeline has at most this many intervals.
const INTERVALS: u64 = 120;
/// Ids of label sets that a condition lists. More are looked up by the server.
const MOST_LISTED: usize = 1000;

/// What the sums are kept apart by.
#[derive(Clone, Default)]
pub struct Grain {
    pub time: bool,
    pub owners: Owners,
    /// Whether the innermost function does for a stack.
    pub leaves: bool,
}

impl Grain {
    pub const FINEST: Self = Self { time: true, owners: Owners::Processes, leaves: false };

    /// What a table needs.
    pub fn of(by: &By) -> Self {
        let owners = if by.is_code() { Owners::None } else { Owners::Label(by.name().into()) };
        Self {
            time: false,
            owners,
            // Whether a rank waits shows further up its stacks.
            leaves: !by.is_code() && by.name() != "rank",
        }
    }
}

#[derive(Clone, Default)]
pub enum Owners {
    #[default]
    None,
    Label(String),
    /// By all the labels that aren't the host's.
    Processes,
}

pub struct Question<'a> {
    pub from: Option<Moment>,
    pub to: Option<Moment>,
    pub filters: &'a [(String, String)],
    pub grain: &'a Grain,
}

/// The parts of a statement that a question comes to.
pub struct Plan {
    /// In seconds since 1970.
    pub span: Interval,
    /// The length of an interval in seconds.
    pub step: u64,
    /// The condition on a row of `samples` or `counters`.
    pub filter: String,
    /// Whether that or a key depends on the process.
    pub needs_processes: bool,
    /// The expression for each part of a [`Key`] that is wanted.
    keys: [Option<String>; 3],
}

/// An interval's number, and the ids of a host's and a process's labels.
pub type Key = (u64, u64, u64);

impl Plan {
    /// Each key that the sums are kept apart by, as `format` writes its name and its expression.
    pub fn keys(&self, format: fn(&str, &str) -> String) -> String {
        let named = ["bucket", "owner_host", "owner_process"].into_iter().zip(&self.keys);
        named.filter_map(|(name, key)| Some(format(name, key.as_ref()?) + ", ")).collect()
    }

    /// Reads those keys. The others are 0.
    pub fn key(&self, cells: &mut Cells) -> Option<Key> {
        let mut next = |at: usize| if self.keys[at].is_some() { cells.get() } else { Some(0) };
        Some((next(0)?, next(1)?, next(2)?))
    }
}

/// Each label, with whether hosts have it and whether processes do.
type Known = BTreeMap<String, [bool; 2]>;

impl Database {
    /// The time asked for, in seconds since 1970. Without one, it is the last hour that has data.
    fn span(&self, from: Option<Moment>, to: Option<Moment>) -> Result<Interval> {
        let counts_from_start =
            [from, to].iter().any(|moment| matches!(moment, Some(Moment::After(_))));
        let mut whole = Interval { start: 0, end: dates::now() / SECOND + MOST_AHEAD };
        if counts_from_start || from.or(to).is_none() {
            let query = format!(
                "SELECT toUInt32(min(time)), toUInt32(max(time)) FROM {} WHERE time < toDateTime({})",
                self.table("windows"),
                whole.end
            );
            let (first, last): (u32, u32) = self
                .select(&query, |cells| Some((cells.get()?, cells.get()?)))?
                .pop()
                .unwrap_or_default();
            ensure!(
                last != 0,
                "it has no data yet; start `palpatine agent --clickhouse`, and wait a minute"
            );
            whole = Interval { start: first.into(), end: u64::from(last) + 1 };
        }
        let resolve =
            |moment: Moment| moment.resolve(whole.start * SECOND, dates::now()).div_ceil(SECOND);
        let end = to.map_or(whole.end, resolve);
        let start = from.map_or(
            if counts_from_start { whole.start } else { end.saturating_sub(DEFAULT_SPAN) },
            resolve,
        );
        ensure!(start < end, "--from must be earlier than --to");
        Ok(Interval { start, end }.intersect(Interval { start: 0, end: u32::MAX.into() }))
    }

    fn known_labels(&self, span: Interval) -> Result<Known> {
        let query = format!(
            "SELECT DISTINCT name, of_host FROM {} ARRAY JOIN names AS name WHERE seen >= toDate({})",
            self.table("labels"),
            first_day(span)
        );
        let mut known = Known::new();
        self.select(&query, |cells| {
            known.entry(cells.get()?).or_default()[usize::from(cells.get::<u8>()? == 0)] = true;
            Some(())
        })?;
        Ok(known)
    }

    /// Some values of each label that was in use since `start`, in nanoseconds.
    pub fn label_values(&self, start: u64) -> Result<BTreeMap<String, BTreeSet<String>>> {
        let query = format!(
            "SELECT name, arraySlice(groupUniqArray(text), 1, {MOST_VALUES}) FROM {} ARRAY JOIN names AS name, texts AS text WHERE seen >= toDate({}) GROUP BY name",
            self.table("labels"),
            start / SECOND / 86_400
        );
        Ok(self
            .select(&query, |cells| {
                Some((cells.get()?, cells.get::<Vec<String>>()?.into_iter().collect()))
            })?
            .into_iter()
            .collect())
    }

    /// The test for being one of a query's ids. Old servers use their index only for a list.
    fn among(&self, query: &str) -> Result<String> {
        let listed = |cells: &mut Cells| cells.get::<u64>().map(|id| id.to_string());
        let ids = self.select(&format!("{query} LIMIT {MOST_LISTED}"), listed)?;
        Ok(match ids.len() {
            1..MOST_LISTED => format!("IN ({})", ids.join(",")),
            _ => format!("GLOBAL IN ({query})"),
        })
    }

    /// Works out the statements' parts, and describes the selection in `profile`.
    pub(super) fn plan(
        &self,
        Question { from, to, filters, grain }: &Question,
        profile: &mut Profile,
    ) -> Result<Plan> {
        let asked = self.span(*from, *to)?;
        let needs_labels = !filters.is_empty() || matches!(grain.owners, Owners::Label(_));
        let known = if needs_labels { self.known_labels(asked)? } else { Known::new() };
        let holders = |name: &str| match known.get(name) {
            Some(holders) => Ok(*holders),
            None if known.is_empty() => bail!("nothing was recorded in that time"),
            None => bail!(
                "this fleet has no label `{name}`; it has {}",
                known.keys().cloned().collect::<Vec<_>>().join(", ")
            ),
        };
        let mut of_hosts =
            format!("time >= toDateTime({}) AND time < toDateTime({})", asked.start, asked.end);
        let mut of_processes = String::new();
        for name in filters.iter().map(|(name, _)| name).collect::<BTreeSet<_>>() {
            let texts = filters.iter().filter(|filter| filter.0 == *name).map(|(_, text)| {
                format!("texts[indexOf(names, {})] = {}", literal(name), literal(text))
            });
            let sets = self.among(&format!(
                "SELECT DISTINCT id FROM {} WHERE has(names, {}) AND ({})",
                self.table("labels"),
                literal(name),
                texts.collect::<Vec<_>>().join(" OR ")
            ))?;
            match holders(name)? {
                [true, false] => of_hosts += &format!(" AND host {sets}"),
                [false, _] => of_processes += &format!(" AND process {sets}"),
                [true, true] => of_processes += &format!(" AND (host {sets} OR process {sets})"),
            }
        }

        let windows = format!("{} FINAL", self.table("windows"));
        let query = format!(
            "SELECT toUInt32(min(time)), toUInt32(max(time + seconds)), max(seconds), uniqExact(store), sum(reached), sum(arraySum(lost)) FROM {windows} WHERE {of_hosts}"
        );
        let found = self.select(&query, |cells| {
            Some((
                [cells.get::<u32>()?, cells.get()?, cells.get()?].map(u64::from),
                [cells.get::<u64>()?, cells.get()?, cells.get()?],
            ))
        })?;
        let ([start, end, window], [agents, reached, lost]) =
            found.into_iter().next().unwrap_or_default();
        ensure!(
            agents != 0,
            "nothing was recorded in that time{}",
            if filters.is_empty() { "" } else { " that matches --where" }
        );
        let span = Interval { start, end };
        let step = if grain.time {
            span.length().div_ceil(INTERVALS).next_multiple_of(window.max(1))
        } else {
            span.length()
        }
        .max(1);

        let Profile { meta, accounts, .. } = profile;
        if lost != 0 {
            let query = format!(
                "SELECT cause, sum(n) FROM {windows} ARRAY JOIN causes AS cause, lost AS n WHERE {of_hosts} GROUP BY cause"
            );
            accounts.lost.extend(
                self.select(&query, |cells| Some((cells.get::<String>()?, cells.get::<u64>()?)))?,
            );
        }
        (accounts.reached, accounts.end_ns, accounts.finished) =
            (reached, span.length() * SECOND, true);
        (meta.scope, meta.target) =
            ("machine".into(), format!("{} ({})", self.name, plural(agents as usize, "agent")));
        (meta.start_unix_ns, meta.interval_ns) =
            (start * SECOND, if grain.time { step * SECOND } else { 0 });
        meta.unwind = if grain.leaves { "" } else { "kernel" }.into();
        profile.span = Interval { start: 0, end: profile.accounts.end_ns };

        let [by_host, by_process] = match &grain.owners {
            Owners::None => [false, false],
            Owners::Label(name) => holders(name)?,
            Owners::Processes => [false, true],
        };
        let keys = [
            grain.time.then(|| format!("toUInt64(intDiv(toUInt32(time) - {start}, {step}))")),
            by_host.then(|| "host".into()),
            by_process.then(|| "process".into()),
        ];
        // Windows that arrive meanwhile may lie outside what was just described.
        let filter = format!(
            "{of_hosts}{of_processes} AND time >= toDateTime({start}) AND time < toDateTime({end})"
        );
        Ok(Plan {
            span,
            step,
            filter,
            needs_processes: by_process || !of_processes.is_empty(),
            keys,
        })
    }
}

pub fn first_day(span: Interval) -> u64 {
    span.start / 86_400
}
