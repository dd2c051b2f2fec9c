//! A fleet as a source. The server filters and sums, and sends only what a query needs.

use std::collections::{BTreeMap, BTreeSet};
use std::{fmt, thread};

use anyhow::{Context, Result, ensure};
use palpatine_profile::query::{Answer, DataSource, Mismatch};
use palpatine_profile::units::{SECOND, percent, plural};
use palpatine_profile::{
    BYTE_SECONDS, Column, Event, EventId, Profile, Query, RARE_STACKS, Unrecorded, memory,
    position_or_push,
};

use super::assembly::Assembly;
use super::database::Database;
use super::plan::Plan;
use super::schema::Day;
use super::sums::{CounterSum, SampleSum, Sums};

/// If more samples than this have lost their callers, the share of complete stacks is unknown.
const NOTABLE_SHARE: f64 = 0.01;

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
        let profile = read(&self.database.for_reader(&query.patience), query);
        profile.map(Answer::narrowed).with_context(|| format!("can't read {self}"))
    }

    fn is_live(&self) -> bool {
        true
    }

    fn aggregates(&self) -> bool {
        true
    }

    /// A loaded profile lacks the labels that were summed over, so this asks the server.
    fn label_values(&self, query: &Query) -> Result<Option<BTreeMap<String, BTreeSet<String>>>> {
        let database = self.database.for_reader(&query.patience);
        let time = database.selected_time(query, database.has_rollups()?)?;
        database.label_values(Day::of_seconds(time.start)).map(Some)
    }
}

impl Fleet {
    pub fn new(database: Database) -> Self {
        Self { database }
    }
}

fn read(database: &Database, query: &Query) -> Result<Profile> {
    let plan = database.plan(query)?;
    let mut sums = Sums::new(database, &plan);
    let (totals, counters) = thread::scope(|scope| {
        let counters = scope.spawn(|| sums.counters());
        let totals = sums.totals();
        anyhow::Ok((totals?, counters.join().expect("a query doesn't panic")?))
    })?;
    if let Some((label, _)) = query.labels.first() {
        ensure!(!totals.is_empty() || !counters.is_empty(), Mismatch::NoMatch(label.clone()));
    }
    if !query.grouping.leaves_only {
        sums.find_hosts()?;
    }

    let mut assembly = Assembly::new(database, &plan, query);
    describe(database, &plan, &mut assembly.builder.profile);
    let keys = totals.iter().map(|(_, sum)| sum.key).chain(counters.iter().map(|sum| sum.key));
    assembly.add_owners(keys)?;
    let mut by_event: BTreeMap<&str, Vec<&SampleSum>> = BTreeMap::new();
    for (event, sum) in &totals {
        by_event.entry(event).or_default().push(sum);
    }
    for (name, totals) in by_event {
        let event = EventId::new(intern_event(&mut assembly.builder.profile.meta.events, name));
        assembly.add_event(&sums, event, &totals)?;
    }
    add_counters(&mut assembly, &plan, counters);

    let mut profile = assembly.builder.profile;
    let samples: u64 = profile.data.samples.iter().map(|sample| sample.count).sum();
    let folded_share = assembly.folded as f64 / samples.max(1) as f64;
    // Leaves don't tell whether their stacks were complete, which an empty `unwind` says.
    if !query.grouping.leaves_only && folded_share <= NOTABLE_SHARE {
        profile.meta.unwind = "kernel".into();
    }
    if !query.grouping.leaves_only && assembly.folded != 0 {
        profile.warnings.push(format!(
            "{} of the samples are in stacks too rare to fetch, and are added up below {RARE_STACKS}; \
             select less, or raise --max-stacks",
            percent(folded_share)
        ));
    }
    profile.data.normalize();
    profile.code.complete();
    Ok(profile)
}

/// Fills in all that is known before the samples are read.
fn describe(database: &Database, plan: &Plan, profile: &mut Profile) {
    let Profile { meta, accounts, span, .. } = profile;
    let coverage = &plan.coverage;
    *span = plan.since_start(plan.span_s);
    meta.scope = "machine".into();
    meta.target = format!("{} ({})", database.name, plural(coverage.agents as usize, "agent"));
    meta.start_unix_ns = plan.span_s.start * SECOND;
    meta.interval_ns = plan.grid.map_or(0, |grid| grid.step * SECOND);
    // Rows come in any order, but these counters are to come first, as in a recording.
    meta.counters = ["task-clock", "page-faults", "context-switches"].map(Event::new).into();
    // Agents sample this event, even if no sample fell into the selection.
    meta.events = vec![Event::new("cpu-clock")];
    let recorded = coverage.recorded.iter().map(|part| plan.since_start(*part));
    accounts.gaps = Unrecorded::between(recorded.collect(), SECOND);
    accounts.reached = coverage.reached;
    accounts.lost = coverage.lost.clone();
    accounts.end_ns = span.end;
    accounts.finished = true;
}

fn add_counters(assembly: &mut Assembly, plan: &Plan, sums: Vec<CounterSum>) {
    let Profile { meta, data, .. } = &mut assembly.builder.profile;
    for name in sums.iter().map(|sum| &sum.counter).collect::<BTreeSet<_>>() {
        intern_event(&mut meta.counters, name);
    }
    data.columns.resize(meta.counters.len(), Column::default());
    for CounterSum { key, counter, reading } in sums {
        let (bucket, thread) = assembly.cell(key);
        let Profile { meta, data, .. } = &mut assembly.builder.profile;
        let interval = data.intervals.push(plan.interval(bucket));
        let row = data.push_row(interval, thread);
        data.columns[intern_event(&mut meta.counters, &counter)].set(row, reading);
    }
}

fn intern_event(events: &mut Vec<Event>, name: &str) -> usize {
    let new = || {
        let mut event = Event::new(name);
        // The tables have no units, and agents store these as they do in their windows.
        if [memory::PEAK, memory::KEPT].contains(&name) {
            event.unit = BYTE_SECONDS.into();
        }
        event
    };
    position_or_push(events, |event| event.name == name, new)
}
