//! The statements that add up samples and counter readings on the server.
//!
//! They read their tables with `FINAL`, so a window that an agent has sent twice counts once even
//! before the server has merged the two rows.

use anyhow::{Result, ensure};
use palpatine_profile::query::Grouping;
use palpatine_profile::{CounterId, Event, EventId, Reading, position_or_push};

use super::database::Database;
use super::plan::{Key, Plan};
use super::schema::{COUNTERS, ContentId, Day, SAMPLES, STACKS};

/// Most sums of samples in one answer, which bounds the reader's memory.
const MAX_SUMS: usize = 8_000_000;

/// The samples of one event that share their key and their stack.
pub struct SampleSum {
    pub key: Key,
    pub event: EventId,
    /// A row of `stacks`, or of `functions` if only leaves were asked for.
    pub code: ContentId,
    pub count: u64,
    pub weight: u64,
}

/// The readings of one counter that share their key.
pub struct CounterSum {
    pub key: Key,
    pub counter: CounterId,
    pub reading: Reading,
}

impl Database {
    /// Adds the events that it meets to `events`.
    pub(super) fn sum_samples(
        &self,
        plan: &Plan,
        grouping: &Grouping,
        events: &mut Vec<Event>,
    ) -> Result<Vec<SampleSum>> {
        let mut query = self.sums_by_stack(plan);
        if grouping.leaves_only {
            query = self.sums_by_leaf(plan, &query);
        }
        let sums = self.select_with(&format!("{query} LIMIT {MAX_SUMS}"), |cells| {
            Some(SampleSum {
                key: plan.keys.decode(cells)?,
                event: EventId::new(intern_event(events, cells.read()?)),
                code: cells.read()?,
                count: cells.read()?,
                weight: cells.read()?,
            })
        })?;
        ensure!(
            sums.len() < MAX_SUMS,
            "that is over {MAX_SUMS} distinct sums; narrow it with --where, --from or --to"
        );
        Ok(sums)
    }

    fn sums_by_stack(&self, plan: &Plan) -> String {
        let key_columns = plan.keys.list(|key| format!("any({}) AS {}", key.expression, key.alias));
        let keys = plan.keys.list(|key| key.expression.into());
        let processes = if plan.needs_processes { "processes AS process, " } else { "" };
        // Grouping by one number takes half the time of grouping by several and a text.
        format!(
            "SELECT {key_columns}any(event) AS kind, any(id) AS stack, sum(n) AS all_counts, sum(weight) AS all_weights \
             FROM {} FINAL ARRAY JOIN {processes}stack_ids AS id, counts AS n, weights AS weight \
             WHERE {} GROUP BY cityHash64({keys}event) + id",
            self.table(&SAMPLES),
            plan.condition,
        )
    }

    /// Adds up the rows of `sums_by_stack` whose stacks have the same innermost function.
    fn sums_by_leaf(&self, plan: &Plan, sums_by_stack: &str) -> String {
        let groups = plan.keys.list(|key| key.alias.into()) + "kind, leaf";
        format!(
            "SELECT {groups}, sum(all_counts), sum(all_weights) FROM ({sums_by_stack}) AS sums ANY LEFT JOIN \
             (SELECT id AS stack, leaf FROM {} WHERE seen >= {}) AS leaves USING (stack) GROUP BY {groups}",
            self.table(&STACKS),
            Day::of_seconds(plan.span_s.start),
        )
    }

    /// Adds the counters that it meets to `counters`.
    pub(super) fn sum_counters(
        &self,
        plan: &Plan,
        counters: &mut Vec<Event>,
    ) -> Result<Vec<CounterSum>> {
        let mut sums = "sum(arraySum(amounts)), sum(arraySum(enabled)), sum(arraySum(running))";
        let mut join = "";
        if plan.needs_processes {
            sums = "sum(amount), sum(wanted), sum(ran)";
            join = "ARRAY JOIN processes AS process, amounts AS amount, enabled AS wanted, running AS ran";
        }
        let keys = plan.keys.list(|key| key.expression.into());
        let query = format!(
            "SELECT {keys}event, {sums} FROM {} FINAL {join} WHERE {} GROUP BY {keys}event",
            self.table(&COUNTERS),
            plan.condition
        );
        self.select_with(&query, |cells| {
            Some(CounterSum {
                key: plan.keys.decode(cells)?,
                counter: CounterId::new(intern_event(counters, cells.read()?)),
                reading: Reading::new(cells.read()?, cells.read()?, cells.read()?),
            })
        })
    }
}

fn intern_event(events: &mut Vec<Event>, name: String) -> usize {
    position_or_push(events, |event| event.name == name, || Event::new(&name))
}
