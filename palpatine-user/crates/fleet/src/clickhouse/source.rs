//! A fleet as a source. The server filters and sums, and sends only what a query needs.

use std::collections::{BTreeMap, BTreeSet};
use std::{fmt, thread};

use anyhow::{Context, Result, ensure};
use palpatine_profile::query::{Answer, DataSource, Grouping, Owners};
use palpatine_profile::units::{SECOND, plural};
use palpatine_profile::{
    BYTE_SECONDS, Column, Event, Interval, Labels, Meta, Process, Profile, ProfileBuilder, Query,
    Sample, Thread, ThreadId, dates, memory,
};
use rustc_hash::FxHashMap;

use super::database::Database;
use super::dictionaries::missing_stack;
use super::plan::{LabelSets, Plan, in_nanoseconds};
use super::schema::{ContentId, Day};
use super::sums::{CounterSum, SampleSum};

/// The data of all agents that feed one database.
pub struct Fleet {
    database: Database,
}

impl fmt::Display for Fleet {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        write!(out, "ClickHouse at {}", self.database)
    }
}

impl DataSource for Fleet {
    fn load(&self, query: &Query) -> Result<Answer> {
        self.read(query).map(Answer::narrowed).with_context(|| format!("can't read {self}"))
    }

    fn is_live(&self) -> bool {
        true
    }

    fn aggregates(&self) -> bool {
        true
    }

    /// A loaded profile lacks the labels that were summed over, so this asks the server.
    fn label_values(&self, loaded: &Profile) -> Result<BTreeMap<String, BTreeSet<String>>> {
        self.database.label_values(Day::of_nanoseconds(loaded.meta.start_unix_ns))
    }
}

impl Fleet {
    pub fn new(database: Database) -> Self {
        Self { database }
    }

    fn read(&self, query: &Query) -> Result<Profile> {
        let grouping = &query.grouping;
        let plan = self.database.plan(query)?;
        let mut builder = ProfileBuilder::default();
        self.describe(&plan, grouping, &mut builder.profile);
        let (samples, counters) = self.sums(&plan, grouping, &mut builder.profile.meta)?;

        let keys = samples.iter().map(|sum| sum.key).chain(counters.iter().map(|sum| sum.key));
        let threads = self.threads(keys.map(|key| key.owner).collect(), grouping, &mut builder)?;
        let code_ids = samples.iter().map(|sum| sum.code);
        let stacks = if grouping.leaves_only {
            self.database.leaves(code_ids, &mut builder)?
        } else {
            self.database.stacks(code_ids, &mut builder)?
        };

        for SampleSum { key, event, code, count, weight } in samples {
            let stack = stacks.get(&code).copied().unwrap_or_else(|| missing_stack(&mut builder));
            let thread = threads[&key.owner];
            let data = &mut builder.profile.data;
            let interval = data.intervals.push(plan.interval(key.bucket));
            data.samples.push(Sample {
                interval,
                thread,
                attributes: None,
                stack,
                event,
                count,
                weight,
            });
        }
        let mut profile = builder.profile;
        let data = &mut profile.data;
        data.columns.resize(profile.meta.counters.len(), Column::default());
        for CounterSum { key, counter, reading } in counters {
            let interval = data.intervals.push(plan.interval(key.bucket));
            let row = data.push_row(interval, threads[&key.owner]);
            data.columns[counter.index()].set(row, reading);
        }
        data.normalize();
        profile.code.complete();
        Ok(profile)
    }

    /// Fills in all that is known before the samples are read.
    fn describe(&self, plan: &Plan, grouping: &Grouping, profile: &mut Profile) {
        let Profile { meta, accounts, span, .. } = profile;
        *span = Interval { start: 0, end: plan.span_s.length() * SECOND };
        meta.scope = "machine".into();
        meta.target = format!("{} ({})", self.database.name, plural(plan.agents as usize, "agent"));
        meta.start_unix_ns = plan.span_s.start * SECOND;
        if grouping.by_time {
            meta.interval_ns = plan.step_s * SECOND;
        }
        // Leaves don't tell whether their stacks were complete, which an empty `unwind` says.
        if !grouping.leaves_only {
            meta.unwind = "kernel".into();
        }
        accounts.reached = plan.reached;
        accounts.lost = plan.lost.clone();
        accounts.end_ns = span.end;
        accounts.finished = true;
    }

    /// Runs the two large statements side by side, and lists their events in `meta`.
    fn sums(
        &self,
        plan: &Plan,
        grouping: &Grouping,
        meta: &mut Meta,
    ) -> Result<(Vec<SampleSum>, Vec<CounterSum>)> {
        // Rows come in any order, but these counters are to come first, as in a recording.
        meta.counters = ["task-clock", "page-faults", "context-switches"].map(Event::new).into();
        // Agents sample this event, even if no sample fell into the selection.
        meta.events = vec![Event::new("cpu-clock")];
        let (samples, counters) = thread::scope(|scope| {
            let counters = scope.spawn(|| self.database.sum_counters(plan, &mut meta.counters));
            let samples = self.database.sum_samples(plan, grouping, &mut meta.events);
            let counters = counters.join().expect("a query doesn't panic");
            anyhow::Ok((samples?, counters?))
        })?;
        ensure!(
            !samples.is_empty() || !counters.is_empty(),
            "nothing {} matches --where; `palpatine report --by LABEL` lists a label's values",
            dates::range(in_nanoseconds(plan.span_s))
        );
        // The tables have no units, and agents store these as they do in their windows.
        for event in &mut meta.events {
            if [memory::PEAK, memory::KEPT].contains(&event.name.as_str()) {
                event.unit = BYTE_SECONDS.into();
            }
        }
        Ok((samples, counters))
    }

    /// Makes up a process with one thread for each owner, since the database has only their labels.
    /// Owners that are equal in the labels that `grouping` keeps share their thread.
    fn threads(
        &self,
        owners: BTreeSet<LabelSets>,
        grouping: &Grouping,
        builder: &mut ProfileBuilder,
    ) -> Result<FxHashMap<LabelSets, ThreadId>> {
        let ids = owners.iter().flat_map(|owner| [owner.host, owner.process]);
        let sets = self.database.label_sets(ids.filter(|id| *id != ContentId::NONE))?;
        let mut threads = FxHashMap::default();
        for owner in owners {
            let mut labels = Labels::new();
            for id in [owner.host, owner.process] {
                labels.extend(sets.get(&id).cloned().unwrap_or_default());
            }
            if let Owners::ByLabel(wanted) = &grouping.owners {
                labels.retain(|name, _| name == wanted);
            }
            let name = labels.remove("process").unwrap_or_default();
            let thread = Thread { name: name.clone(), ..Thread::default() };
            threads.insert(owner, builder.thread(Process { pid: 0, name, labels }, thread));
        }
        Ok(threads)
    }
}
