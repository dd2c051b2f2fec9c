//! The statements that make the rollups. No data leaves the server.
//!
//! A run writes its sums under a random number, and only then lists its buckets. So one that fails
//! halfway, or that two programs make at once, changes no answer.

use std::thread;
use std::time::Duration;

use anyhow::{Result, ensure};
use palpatine_profile::query::INSTANCE_LABELS;
use palpatine_profile::units::SECOND;
use palpatine_profile::{Interval, dates, random_id};

use super::tables::{
    COUNTERS_ROLLED, LEAVES_ROLLED, ROLLUPS, RUNS, Rollup, STACKS_ROLLED, WINDOWS_ROLLED,
};
use super::{DAY, LEVELS, Ledger, MINUTE, bucket_start};
use crate::clickhouse::database::Database;
use crate::clickhouse::facts::time_condition;
use crate::clickhouse::schema::{Day, LABELS, column_list};

/// A bucket is summed this many seconds after its end, by when agents have usually sent it.
const SETTLING_S: u64 = 120;
/// A run takes further buckets up to this many windows, which bounds the server's memory.
const WINDOWS_PER_RUN: u64 = 60_000;
/// A function keeps its name in [`LEAVES_ROLLED`] if it has this part of its process's minute.
const NAMED_PART: u64 = 50;
/// A replica that is this far behind isn't read for a rollup.
const MOST_LAG_S: u64 = 2;

impl Database {
    /// Sums the buckets that are over and whose sums don't hold, the newest day first. It asks
    /// `goes_on` before each run, and returns how many minutes it has summed.
    pub fn roll_up(&self, mut goes_on: impl FnMut() -> Result<bool>) -> Result<usize> {
        ensure!(
            self.has_rollups()?,
            "{self} has no tables for rollups; run `palpatine migrate` on it"
        );
        let settled =
            Interval { start: 0, end: (dates::now() / SECOND).saturating_sub(SETTLING_S) };
        // The digests are read before the facts, so a window that comes in between undoes the sums.
        let mut ledger = self.ledger(settled)?;
        let is_replicated = self.is_replicated()?;
        let mut minutes = 0;
        for day in ledger.buckets(settled, DAY).into_iter().rev() {
            for level in LEVELS {
                for buckets in due_runs(&ledger, day.intersect(settled), level) {
                    if !goes_on()? {
                        return Ok(minutes);
                    }
                    if is_replicated {
                        // Then each replica that is read has all that the ledger lists.
                        thread::sleep(Duration::from_secs(MOST_LAG_S + 1));
                    }
                    self.make_run(&mut ledger, &buckets, level)?;
                    if level == MINUTE {
                        minutes += buckets.len();
                    }
                }
            }
        }
        Ok(minutes)
    }

    fn is_replicated(&self) -> Result<bool> {
        self.has_rows(&format!(
            "system.tables WHERE database = '{}' AND engine LIKE 'Replicated%'",
            self.name
        ))
    }

    /// The shorter buckets inside `buckets` must have been summed.
    fn make_run(&self, ledger: &mut Ledger, buckets: &[Interval], level: u64) -> Result<()> {
        let run = random_id();
        let span = buckets.iter().copied().reduce(Interval::hull).unwrap_or_default();
        let queries = match ledger.parts_of(span, level).on_rollups() {
            Some(parts) => {
                ROLLUPS.map(|rollup| (rollup, self.sum_of_parts(rollup, &parts, level, run)))
            }
            None => [
                (&STACKS_ROLLED, self.stacks_by_minute(span, run)),
                (&LEAVES_ROLLED, self.leaves_by_minute(span, run)),
                (&COUNTERS_ROLLED, self.counters_by_minute(span, run)),
                (&WINDOWS_ROLLED, self.windows_by_minute(span, run)),
            ],
        };
        let fresh_replicas_only = [
            ("max_replica_delay_for_distributed_queries", &*MOST_LAG_S.to_string()),
            ("fallback_to_stale_replicas_for_distributed_queries", "0"),
        ];
        for (Rollup { table, .. }, query) in queries {
            let columns = column_list(table.columns());
            let statement = format!("INSERT INTO {} ({columns}) {query}", self.table(table));
            self.write(&statement, &fresh_replicas_only)?;
        }
        let row = |bucket: &Interval| {
            format!("({}, {level}, {run}, {})", bucket.start, ledger.arrived(*bucket).digest)
        };
        self.list_runs(&buckets.iter().map(row).collect::<Vec<_>>())?;
        for bucket in buckets {
            ledger.add_run(*bucket, run);
        }
        Ok(())
    }

    /// Each of `rows` has the values of a row of [`RUNS`], in brackets.
    pub(super) fn list_runs(&self, rows: &[String]) -> Result<()> {
        let columns = column_list(RUNS.columns());
        let table = self.table(&RUNS);
        self.write(&format!("INSERT INTO {table} ({columns}) VALUES {}", rows.join(", ")), &[])
    }

    /// Adds up the rows that the condition `parts` selects, in buckets of `level`.
    fn sum_of_parts(&self, rollup: &Rollup, parts: &str, level: u64, run: u64) -> String {
        let own: Vec<&str> = rollup.table.own_columns.iter().map(|(name, _)| *name).collect();
        let (keys, summed) = own.split_at(own.len() - rollup.sums);
        let keys = keys.join(", ");
        let sums: Vec<String> = summed.iter().map(|name| format!("sum({name})")).collect();
        let is_left: Vec<String> = sums.iter().map(|sum| format!("{sum} != 0")).collect();
        format!(
            "SELECT {} AS bucket, {run}, host, {keys}, {} FROM {} WHERE {parts} GROUP BY bucket, host, {keys} HAVING {}",
            bucket_start(level),
            sums.join(", "),
            self.table(&rollup.table),
            is_left.join(" OR ")
        )
    }

    /// The flat samples of `span`, each with its `minute`.
    fn samples_by_minute(&self, span: Interval) -> String {
        format!(
            "SELECT {} AS minute, host, process, event, stack, n, weight FROM {} WHERE {}",
            bucket_start(MINUTE),
            self.flat_samples(&["process", "stack"]),
            time_condition(span)
        )
    }

    fn stacks_by_minute(&self, span: Interval, run: u64) -> String {
        let day = Day::of_seconds(span.start);
        let rows = self.with_classes(&self.samples_by_minute(span), "event, stack, n, weight", day);
        let sums = format!(
            "SELECT minute, host_class, any(service) AS its_service, process_class, event, stack, \
             sum(n) AS all_n, sum(weight) AS all_weight FROM ({rows}) \
             GROUP BY minute, host_class, process_class, event, stack"
        );
        format!(
            "SELECT minute, {run}, host_class, its_service, process_class, event, stack, leaf, all_n, all_weight FROM {}",
            self.with_leaves(&sums, day)
        )
    }

    fn leaves_by_minute(&self, span: Interval, run: u64) -> String {
        const OWNER: &str = "minute, host, process, event";
        let day = Day::of_seconds(span.start);
        let by_leaf = format!(
            "SELECT {OWNER}, leaf, sum(n) AS leaf_n, sum(weight) AS leaf_weight FROM {} GROUP BY {OWNER}, leaf",
            self.with_leaves(&self.samples_by_minute(span), day)
        );
        let by_owner = format!(
            "SELECT {OWNER}, sum(leaf_weight) AS whole, groupArray(leaf) AS leaves, groupArray(leaf_n) AS ns, \
             groupArray(leaf_weight) AS weights FROM ({by_leaf}) GROUP BY {OWNER}"
        );
        let named = format!(
            "SELECT {OWNER}, if(one_weight >= whole / {NAMED_PART}, one_leaf, 0) AS named_leaf, \
             sum(one_n) AS all_n, sum(one_weight) AS all_weight FROM ({by_owner}) \
             ARRAY JOIN leaves AS one_leaf, ns AS one_n, weights AS one_weight GROUP BY {OWNER}, named_leaf"
        );
        self.with_services(&named, "event, named_leaf, all_n, all_weight", day, run)
    }

    fn counters_by_minute(&self, span: Interval, run: u64) -> String {
        let sums = format!(
            "SELECT {} AS minute, host, process, event, sum(amount) AS all_amount, sum(wanted) AS all_wanted, \
             sum(ran) AS all_ran FROM {} WHERE {} GROUP BY minute, host, process, event",
            bucket_start(MINUTE),
            self.flat_counters(),
            time_condition(span)
        );
        self.with_services(
            &sums,
            "event, all_amount, all_wanted, all_ran",
            Day::of_seconds(span.start),
            run,
        )
    }

    fn windows_by_minute(&self, span: Interval, run: u64) -> String {
        format!(
            "SELECT {} AS minute, {run}, host, figure, moment, sum(amount) FROM {} WHERE {} \
             GROUP BY minute, host, figure, moment HAVING sum(amount) != 0",
            bucket_start(MINUTE),
            self.flat_windows(),
            time_condition(span)
        )
    }

    /// The query `rows` with the first columns of a rollup, and then its own `columns`.
    fn with_services(&self, rows: &str, columns: &str, day: Day, run: u64) -> String {
        format!(
            "SELECT minute, {run}, host, service, process, {columns} FROM ({})",
            self.with_classes(rows, columns, day)
        )
    }

    /// Adds `service`, `host_class` and `process_class` to the query `rows`, which has `minute`,
    /// `host`, `process` and these `columns`.
    fn with_classes(&self, rows: &str, columns: &str, day: Day) -> String {
        let columns = format!("minute, host, process, {columns}, host_class");
        format!(
            "SELECT {columns}, process_class, if(process_service = '', host_service, process_service) AS service FROM \
             (SELECT {columns}, host_service FROM ({rows}) AS plain ANY LEFT JOIN ({}) AS hosts USING (host)) \
             AS with_hosts ANY LEFT JOIN ({}) AS processes USING (process)",
            self.classes("host", day),
            self.classes("process", day)
        )
    }

    /// Each set of labels as `owner`, with its `OWNER_service` and its `OWNER_class`. That is one of the
    /// sets which are equal to it but for the [`INSTANCE_LABELS`], and stands for them all.
    fn classes(&self, owner: &str, day: Day) -> String {
        let is_shared = format!("NOT has(['{}'], name)", INSTANCE_LABELS.join("', '"));
        format!(
            "SELECT {owner}, {owner}_class, {owner}_service FROM (SELECT groupUniqArray(id) AS members, \
             min(id) AS {owner}_class, any(texts[indexOf(names, 'service')]) AS {owner}_service \
             FROM {} WHERE seen >= {day} GROUP BY of_host, arrayFilter(name -> {is_shared}, names), \
             arrayFilter((text, name) -> {is_shared}, texts, names)) ARRAY JOIN members AS {owner}",
            self.table(&LABELS)
        )
    }
}

/// The buckets of `level` inside `span` whose sums don't hold, in groups that each make one run.
fn due_runs(ledger: &Ledger, span: Interval, level: u64) -> Vec<Vec<Interval>> {
    let mut runs = vec![Vec::new()];
    let mut windows = 0;
    for bucket in ledger.buckets(span, level).into_iter().filter(|bucket| bucket.end <= span.end) {
        let is_due = ledger.run_of(bucket).is_none();
        let its_windows = ledger.arrived(bucket).windows;
        if !is_due || windows + its_windows > WINDOWS_PER_RUN {
            runs.push(Vec::new());
            windows = 0;
        }
        if is_due && let Some(run) = runs.last_mut() {
            run.push(bucket);
            windows += its_windows;
        }
    }
    runs.retain(|run| !run.is_empty());
    runs
}
