//! The statements that add up samples and counter readings on the server.
//!
//! Each has a branch for the facts and one for a rollup, of which the plan's cover may need only one.

use anyhow::{Result, ensure};
use palpatine_profile::Reading;

use super::database::{Database, string_literal};
use super::plan::{Branch, Key, Keys, Plan};
use super::rollups::tables::{COUNTERS_ROLLED, LEAVES_ROLLED, STACKS_ROLLED};
use super::schema::{ContentId, Day};

/// Most sums in one answer, which bounds the reader's memory.
const MAX_SUMS: usize = 8_000_000;
/// Short ids in one statement, which keeps it below the server's default `max_query_size`.
const IDS_PER_STATEMENT: usize = 15_000;
/// A condition names up to so many hosts.
const MOST_NAMED_HOSTS: usize = 1000;
/// The sums of a branch. Their names differ from all columns', since an alias would hide a column.
const PARTS: &str = "sum(n) AS part_n, sum(weight) AS part_weight";

/// The samples of one event that share their key and their code.
pub struct SampleSum {
    pub key: Key,
    /// A row of `stacks` or of `functions`, or none for a total.
    pub code: ContentId,
    pub count: u64,
    pub weight: u64,
}

/// The readings of one counter that share their key.
pub struct CounterSum {
    pub key: Key,
    pub counter: String,
    pub reading: Reading,
}

/// What tells the code of sums apart.
#[derive(Clone, Copy, PartialEq)]
pub enum Detail {
    Stacks,
    /// The innermost function.
    Leaves,
    /// The innermost function, but only where it has a notable part of its process's time.
    NotableLeaves,
}

/// The statements of one plan.
pub struct Sums<'a> {
    database: &'a Database,
    plan: &'a Plan,
    /// Empty, or a condition for the only hosts that have any of the selected samples.
    on_hosts_with_samples: String,
}

impl<'a> Sums<'a> {
    pub fn new(database: &'a Database, plan: &'a Plan) -> Self {
        Self { database, plan, on_hosts_with_samples: String::new() }
    }

    /// Lets the server skip the facts of hosts that don't run the selected processes, if the rollups
    /// tell those cheaply and can't give the stacks themselves.
    pub fn find_hosts(&mut self) -> Result<()> {
        let Plan { labels, cover, stack_cover, .. } = self.plan;
        if labels.on_processes.is_empty()
            || cover.on_rollups().is_none()
            || stack_cover.on_rollups().is_some()
        {
            return Ok(());
        }
        let parts = self.total_branches().map(|branch| branch.grouped("host", PARTS));
        let hosts: Vec<ContentId> = self.database.select(&format!(
            "SELECT DISTINCT host FROM {} LIMIT {MOST_NAMED_HOSTS}",
            union(parts)
        ))?;
        if (1..MOST_NAMED_HOSTS).contains(&hosts.len()) {
            self.on_hosts_with_samples = format!(" AND host IN ({})", ContentId::list(&hosts));
        }
        Ok(())
    }

    fn flat_samples(&self, with_stacks: bool) -> String {
        let mut columns = Vec::new();
        if self.plan.needs_processes() {
            columns.push("process");
        }
        if with_stacks {
            columns.push("stack");
        }
        self.database.flat_samples(&columns)
    }

    fn total_branches(&self) -> impl Iterator<Item = Branch> + use<> {
        let plan = self.plan;
        let facts = plan.of_facts(&plan.cover, self.flat_samples(false));
        facts
            .into_iter()
            .chain(plan.of_rollup(&plan.cover, self.database.table(&LEAVES_ROLLED.table)))
    }

    /// All samples of each event, by key.
    pub fn totals(&self) -> Result<Vec<(String, SampleSum)>> {
        let keys = &self.plan.keys;
        let parts = self.total_branches().map(|branch| by_keys(&branch, keys, "event", PARTS));
        let query = merged(parts, keys, "event", "sum(part_n), sum(part_weight)");
        self.database.select_with(&query, |cells| {
            let key = keys.decode(cells)?;
            let event = cells.read()?;
            Some((
                event,
                SampleSum {
                    key,
                    code: ContentId::NONE,
                    count: cells.read()?,
                    weight: cells.read()?,
                },
            ))
        })
    }

    /// The readings of each counter, by key.
    pub fn counters(&self) -> Result<Vec<CounterSum>> {
        const SUMS: &str =
            "sum(amount) AS part_amount, sum(wanted) AS part_wanted, sum(ran) AS part_ran";
        let Self { database, plan, .. } = self;
        let facts = plan.of_facts(&plan.cover, database.flat_counters());
        let rolled = plan.of_rollup(&plan.cover, database.table(&COUNTERS_ROLLED.table));
        let parts = facts
            .into_iter()
            .chain(rolled)
            .map(|branch| by_keys(&branch, &plan.keys, "event", SUMS));
        let query =
            merged(parts, &plan.keys, "event", "sum(part_amount), sum(part_wanted), sum(part_ran)");
        database.select_with(&query, |cells| {
            Some(CounterSum {
                key: plan.keys.decode(cells)?,
                counter: cells.read()?,
                reading: Reading::new(cells.read()?, cells.read()?, cells.read()?),
            })
        })
    }

    /// An event's `most` heaviest sums by `keys` and code, the heaviest first.
    pub fn heaviest(
        &self,
        event: &str,
        detail: Detail,
        keys: &Keys,
        most: usize,
    ) -> Result<Vec<SampleSum>> {
        let column = detail.column();
        let query = match &self.by_code(event, detail, keys, "")[..] {
            [only] => format!("{only} ORDER BY part_weight DESC, {column}"),
            parts => {
                let query = merged(
                    parts.iter().cloned(),
                    keys,
                    column,
                    "sum(part_n), sum(part_weight) AS whole",
                );
                format!("{query} ORDER BY whole DESC, {column}")
            }
        };
        self.read(&format!("{query} LIMIT {most}"), keys)
    }

    /// An event's sums by the plan's keys, for all code or only for that with these ids. A few others may
    /// come along. The same key and code may have several sums.
    pub fn by_key(
        &self,
        event: &str,
        detail: Detail,
        only: Option<&[ContentId]>,
    ) -> Result<Vec<SampleSum>> {
        let conditions = match only {
            Some(ids) => id_conditions(detail.column(), ids),
            None => vec![String::new()],
        };
        let keys = &self.plan.keys;
        let mut sums = Vec::new();
        for query in
            conditions.iter().flat_map(|condition| self.by_code(event, detail, keys, condition))
        {
            sums.extend(self.read(&format!("{query} LIMIT {MAX_SUMS}"), keys)?);
            ensure!(
                sums.len() < MAX_SUMS,
                "that is over {MAX_SUMS} distinct sums; lower --max-stacks"
            );
        }
        Ok(sums)
    }

    /// The query of each branch. `on_code` is empty, or a condition on the detail's column.
    fn by_code(&self, event: &str, detail: Detail, keys: &Keys, on_code: &str) -> Vec<String> {
        let Self { database, plan, .. } = self;
        let (cover, rollup) = match detail {
            Detail::NotableLeaves => (&plan.cover, &LEAVES_ROLLED),
            _ if keys.is_empty() => (&plan.untimed_stack_cover, &STACKS_ROLLED),
            Detail::Stacks | Detail::Leaves => (&plan.stack_cover, &STACKS_ROLLED),
        };
        let of_event = format!(" AND event = {}", string_literal(event));
        let mut queries = Vec::new();
        if let Some(rolled) = plan.of_rollup(cover, database.table(&rollup.table)) {
            queries.push(by_keys(
                &rolled.and(&of_event).and(on_code),
                keys,
                detail.column(),
                PARTS,
            ));
        }
        let Some(facts) = plan.of_facts(cover, self.flat_samples(true)) else { return queries };
        let facts = facts.and(&of_event).and(&self.on_hosts_with_samples);
        if detail == Detail::Stacks {
            queries.push(by_keys(&facts.and(on_code), keys, "stack", PARTS));
        } else {
            let rows = format!(
                "SELECT {}stack, n, weight FROM {} WHERE {}",
                keys.columns(),
                facts.from,
                facts.condition
            );
            let from = database.with_leaves(&rows, Day::of_seconds(plan.span_s.start));
            let with_leaves = Branch { from, condition: format!("1{on_code}") };
            queries.push(with_leaves.grouped(&(keys.names() + "leaf"), PARTS));
        }
        queries
    }

    fn read(&self, query: &str, keys: &Keys) -> Result<Vec<SampleSum>> {
        self.database.select_with(query, |cells| {
            Some(SampleSum {
                key: keys.decode(cells)?,
                code: cells.read()?,
                count: cells.read()?,
                weight: cells.read()?,
            })
        })
    }
}

impl Detail {
    fn column(self) -> &'static str {
        if self == Self::Stacks { "stack" } else { "leaf" }
    }
}

/// The query that gives a branch's `sums` by `keys` and one further `column`.
fn by_keys(branch: &Branch, keys: &Keys, column: &str, sums: &str) -> String {
    let Branch { from, condition } = branch;
    format!(
        "SELECT {}{column}, {sums} FROM {from} WHERE {condition} GROUP BY {}{column}",
        keys.columns(),
        keys.names()
    )
}

/// The query that adds up the queries of [`by_keys`].
fn merged(parts: impl Iterator<Item = String>, keys: &Keys, column: &str, sums: &str) -> String {
    let groups = keys.names() + column;
    format!("SELECT {groups}, {sums} FROM {} GROUP BY {groups}", union(parts))
}

fn union(queries: impl Iterator<Item = String>) -> String {
    format!("({})", queries.collect::<Vec<_>>().join(" UNION ALL "))
}

/// Conditions of which one holds for each of `ids`, and no two for any id.
fn id_conditions(column: &str, ids: &[ContentId]) -> Vec<String> {
    let mut short: Vec<u32> = ids.iter().map(|id| id.short()).collect();
    short.sort_unstable();
    short.dedup();
    let condition = |part: &[u32]| {
        let list: Vec<String> = part.iter().map(u32::to_string).collect();
        format!(" AND toUInt32({column}) IN ({})", list.join(","))
    };
    short.chunks(IDS_PER_STATEMENT).map(condition).collect()
}
