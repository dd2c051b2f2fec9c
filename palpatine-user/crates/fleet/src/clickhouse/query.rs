//! Loads a profile from a fleet. The server filters and sums, and sends only what a command needs.

use std::collections::BTreeSet;

use anyhow::{Result, ensure};
use palpatine_profile::dates;
use palpatine_profile::units::SECOND;
use palpatine_profile::{
    Column, Event, EventId, Interval, Labels, Process, Profile, ProfileBuilder, Reading, Sample,
    Thread, ThreadId, position_or_push,
};
use rustc_hash::FxHashMap;

use super::Database;
use super::code::unknown_stack;
use super::plan::{Grain, Key, Owners, Plan, Question, first_day};

/// Most sums in one answer.
const MOST_ROWS: usize = 8_000_000;

/// An event's index, a stack or a function, its samples and their weight.
type Sum = (Key, usize, u64, u64, u64);

fn index_of(events: &mut Vec<Event>, name: String) -> usize {
    position_or_push(events, |event| event.name == name, || Event::new(&name))
}

impl Database {
    fn samples(&self, plan: &Plan, grain: &Grain, events: &mut Vec<Event>) -> Result<Vec<Sum>> {
        // Grouping by one number takes half the time of grouping by several and a text.
        let mut query = format!(
            "SELECT {}any(event) AS kind, any(id) AS stack, sum(n) AS all_counts, sum(weight) AS all_weights FROM {} FINAL \
             ARRAY JOIN {}stack_ids AS id, counts AS n, weights AS weight WHERE {} GROUP BY cityHash64({}event) + id",
            plan.keys(|name, key| format!("any({key}) AS {name}")),
            self.table("samples"),
            if plan.needs_processes { "processes AS process, " } else { "" },
            plan.filter,
            plan.keys(|_, key| key.into()),
        );
        if grain.leaves {
            let groups = plan.keys(|name, _| name.into()) + "kind, leaf";
            query = format!(
                "SELECT {groups}, sum(all_counts), sum(all_weights) FROM ({query}) AS sums ANY LEFT JOIN \
                 (SELECT id AS stack, leaf FROM {} WHERE seen >= toDate({})) AS leaves USING (stack) GROUP BY {groups}",
                self.table("stacks"),
                first_day(plan.span)
            );
        }
        let sums = self.select(&format!("{query} LIMIT {MOST_ROWS}"), |cells| {
            let (key, event) = (plan.key(cells)?, index_of(events, cells.get()?));
            Some((key, event, cells.get()?, cells.get()?, cells.get()?))
        })?;
        ensure!(
            sums.len() < MOST_ROWS,
            "that is over {MOST_ROWS} distinct sums; narrow it with --where, --from or --to"
        );
        Ok(sums)
    }

    fn readings(
        &self,
        plan: &Plan,
        counters: &mut Vec<Event>,
    ) -> Result<Vec<(Key, usize, Reading)>> {
        let (sums, entries) = if plan.needs_processes {
            (
                "sum(amount), sum(wanted), sum(ran)",
                "ARRAY JOIN processes AS process, amounts AS amount, enabled AS wanted, running AS ran",
            )
        } else {
            ("sum(arraySum(amounts)), sum(arraySum(enabled)), sum(arraySum(running))", "")
        };
        let query = format!(
            "SELECT {0}event, {sums} FROM {1} FINAL {entries} WHERE {2} GROUP BY {0}event",
            plan.keys(|_, key| key.into()),
            self.table("counters"),
            plan.filter
        );
        self.select(&query, |cells| {
            let (key, counter) = (plan.key(cells)?, index_of(counters, cells.get()?));
            let reading =
                Reading { value: cells.get()?, enabled: cells.get()?, running: cells.get()? };
            Some((key, counter, reading))
        })
    }

    pub fn read(&self, question: &Question) -> Result<Profile> {
        let mut tables = ProfileBuilder::default();
        let plan = self.plan(question, &mut tables.profile)?;
        let Plan { span, step, .. } = &plan;
        let meta = &mut tables.profile.meta;
        // Time comes first, as in a recording.
        meta.counters = ["task-clock", "page-faults", "context-switches"].map(Event::new).into();
        let (samples, readings) = std::thread::scope(|scope| {
            let readings = scope.spawn(|| self.readings(&plan, &mut meta.counters));
            let samples = self.samples(&plan, question.grain, &mut meta.events);
            (samples, readings.join().expect("a query doesn't panic"))
        });
        let (samples, readings) = (samples?, readings?);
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
        let interval = |bucket: u64| {
            let start = bucket.saturating_mul(*step).min(span.length());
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
                attributes: None,
                event: EventId::new(event),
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
        tables: &mut ProfileBuilder,
    ) -> Result<FxHashMap<(u64, u64), ThreadId>> {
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
}

fn nanoseconds(seconds: Interval) -> Interval {
    Interval { start: seconds.start * SECOND, end: seconds.end * SECOND }
}
