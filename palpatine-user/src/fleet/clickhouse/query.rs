//! Loads a profile from a fleet. The server filters and sums, and sends only what a command needs.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Result, bail, ensure};
use rustc_hash::FxHashMap;

use super::code::unknown_stack;
use super::{Database, literal};
use crate::analysis::table::By;
use crate::dates::{self, Moment};
use crate::profile::{
    Column, Event, Interner, Interval, Labels, MOST_VALUES, Process, Profile, Reading, Sample,
    Thread, position_or_push,
};
use crate::units::{SECOND, plural};

/// Seconds that are read if no start is given.
const DEFAULT_SPAN: u64 = 3600;
/// A timeline has at most this many intervals.
const INTERVALS: u64 = 120;
/// Most sums in one answer.
const MOST_ROWS: usize = 8_000_000;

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
            owners, // Whether a rank waits shows further up its stacks.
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
struct Plan {
    /// In seconds since 1970.
    span: Interval,
    /// The length of an interval in seconds.
    step: u64,
    /// The condition on a row of `samples` or `counters`.
    filter: String,
    /// The columns `bucket`, `owner_host` and `owner_process`.
    keys: String,
}

/// An interval's number, and the ids of a host's and a process's labels.
type Key = (u32, u64, u64);

/// Each label, with whether hosts have it and whether processes do.
type Known = BTreeMap<String, [bool; 2]>;

impl Database {
    pub fn read(&self, question: &Question) -> Result<Profile> {
        let mut tables = Interner::default();
        let plan = self.plan(question, &mut tables.profile)?;
        let Plan { span, step, filter, keys } = &plan;
        let key = |cells: &mut super::Cells| -> Option<Key> {
            Some((cells.get()?, cells.get()?, cells.get()?))
        };
        let groups = "bucket, owner_host, owner_process, event";

        let mut query = format!(
            "SELECT {keys}, event, stack, sum(n) AS all_counts, sum(weight) AS all_weights FROM {} FINAL \
             ARRAY JOIN stack_ids AS stack, counts AS n, weights AS weight WHERE {filter} GROUP BY {groups}, stack",
            self.table("samples")
        );
        if question.grain.leaves {
            query = format!(
                "SELECT {groups}, leaf, sum(all_counts), sum(all_weights) FROM ({query}) AS sums ANY LEFT JOIN \
                 (SELECT id AS stack, leaf FROM {} WHERE seen >= toDate({})) AS leaves USING (stack) GROUP BY {groups}, leaf",
                self.table("stacks"),
                first_day(*span)
            );
        }
        let meta = &mut tables.profile.meta;
        // Time comes first, as in a recording.
        meta.counters = ["task-clock", "page-faults", "context-switches"].map(Event::new).into();
        let index_of = |events: &mut Vec<Event>, name: String| {
            position_or_push(events, |event| event.name == name, || Event::new(&name))
        };
        let samples: Vec<(Key, usize, u64, u64, u64)> =
            self.select(&format!("{query} LIMIT {MOST_ROWS}"), |cells| {
                Some((
                    key(cells)?,
                    index_of(&mut meta.events, cells.get()?),
                    cells.get()?,
                    cells.get()?,
                    cells.get()?,
                ))
            })?;
        ensure!(
            samples.len() < MOST_ROWS,
            "that is over {MOST_ROWS} distinct sums; narrow it with --where, --from or --to"
        );
        let query = format!(
            "SELECT {keys}, event, sum(amount), sum(wanted), sum(ran) FROM {} FINAL \
             ARRAY JOIN processes AS process, amounts AS amount, enabled AS wanted, running AS ran WHERE {filter} GROUP BY {groups}",
            self.table("counters")
        );
        let readings = self.select(&query, |cells| {
            let (key, counter) = (key(cells)?, index_of(&mut meta.counters, cells.get()?));
            Some((
                key,
                counter,
                Reading { value: cells.get()?, enabled: cells.get()?, running: cells.get()? },
            ))
        })?;
        ensure!(
            !samples.is_empty() || !readings.is_empty(),
            "nothing {} matches --where; `palpatine report --by LABEL` lists a label's values",
            dates::range(nanoseconds(*span))
        );
        if meta.events.is_empty() {
            meta.events.push(Event::new("cpu-clock"));
        }

        let owners = samples.iter().map(|row| row.0).chain(readings.iter().map(|row| row.0));
        let threads = self.threads(
            owners.map(|(_, host, process)| (host, process)).collect(),
            question.grain,
            &mut tables,
        )?;
        let ids = samples.iter().map(|row| row.2);
        let stacks = if question.grain.leaves {
            self.leaves(ids, &mut tables)
        } else {
            self.stacks(ids, &mut tables)
        }?;
        let interval = |bucket: u32| {
            let start = u64::from(bucket) * step;
            nanoseconds(Interval { start, end: (start + step).min(span.length()) })
        };
        for ((bucket, host, process), event, stack, count, weight) in samples {
            let stack = stacks.get(&stack).copied().unwrap_or_else(|| unknown_stack(&mut tables));
            let data = &mut tables.profile.data;
            let (interval, thread) =
                (data.intervals.push(interval(bucket)), threads[&(host, process)]);
            data.samples.push(Sample {
                interval,
                thread,
                stack,
                event: event as u32,
                count,
                weight,
            });
        }
        let mut profile = tables.profile;
        let data = &mut profile.data;
        data.columns.resize(profile.meta.counters.len(), Column::default());
        for ((bucket, host, process), counter, reading) in readings {
            let interval = data.intervals.push(interval(bucket));
            let row = data.push_row(interval, threads[&(host, process)]);
            data.columns[counter].set(row, reading);
        }
        data.normalize();
        profile.code.complete();
        Ok(profile)
    }

    /// A thread for each pair of label sets.
    fn threads(
        &self,
        owners: BTreeSet<(u64, u64)>,
        grain: &Grain,
        tables: &mut Interner,
    ) -> Result<FxHashMap<(u64, u64), u32>> {
        let sets = self.label_sets(
            owners.iter().flat_map(|(host, process)| [*host, *process]).filter(|id| *id != 0),
        )?;
        let thread = |(host, process): (u64, u64)| {
            let mut labels: Labels = [host, process]
                .iter()
                .filter_map(|id| sets.get(id))
                .flatten()
                .map(|(name, text)| (name.clone(), text.clone()))
                .collect();
            if let Owners::Label(wanted) = &grain.owners {
                labels.retain(|name, _| name == wanted);
            }
            let name = labels.remove("process").unwrap_or_default();
            let thread = Thread { name: name.clone(), ..Thread::default() };
            ((host, process), tables.thread(Process { pid: 0, name, labels }, thread))
        };
        Ok(owners.into_iter().map(thread).collect())
    }

    /// The time asked for, in seconds since 1970. Without one, it is the last hour that has data.
    fn span(&self, from: Option<Moment>, to: Option<Moment>) -> Result<Interval> {
        let counts_from_start =
            [from, to].iter().any(|moment| matches!(moment, Some(Moment::After(_))));
        let mut whole = Interval::ALL;
        if counts_from_start || from.or(to).is_none() {
            let query = format!(
                "SELECT toUInt32(min(time)), toUInt32(max(time)) FROM {}",
                self.table("windows")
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

    /// Works out the statements' parts, and describes the selection in `profile`.
    fn plan(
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
            let sets = format!(
                "GLOBAL IN (SELECT id FROM {} WHERE has(names, {}) AND ({}))",
                self.table("labels"),
                literal(name),
                texts.collect::<Vec<_>>().join(" OR ")
            );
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
        // Old servers can't group by a constant, nor send one between shards.
        let column = |is_wanted: bool, name: &str| {
            if is_wanted { name.into() } else { "bitAnd(host, 0)".to_owned() }
        };
        let keys = format!(
            "toUInt32(intDiv(toUInt32(time) - {start}, {step})) AS bucket, {} AS owner_host, {} AS owner_process",
            column(by_host, "host"),
            column(by_process, "process")
        );
        // Windows that arrive meanwhile may lie outside what was just described.
        let filter = format!(
            "{of_hosts}{of_processes} AND time >= toDateTime({start}) AND time < toDateTime({end})"
        );
        Ok(Plan { span, step, filter, keys })
    }
}

fn first_day(span: Interval) -> u64 {
    span.start / 86_400
}

fn nanoseconds(seconds: Interval) -> Interval {
    Interval { start: seconds.start * SECOND, end: seconds.end * SECOND }
}
