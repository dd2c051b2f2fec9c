//! Turns windows into rows, and sends them.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Context, Result};
use palpatine_common::mix;
use palpatine_profile::units::SECOND;
use palpatine_profile::{
    BinaryKind, Code, EventId, FrameId, FunctionId, IdVec, IntervalId, Labels, Line, Owner,
    Profile, Total,
};
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use rustc_hash::FxHashSet;

use super::binary::Put;
use super::schema::{self, TABLES, Table};
use super::{Database, Layout, Refusal};
use crate::sinks::{Failure, Sink, Window};

/// Windows join an insert until it has this many bytes.
const LARGEST_INSERT: usize = 4 << 20;
/// Ids of dictionary rows that are remembered as sent.
const MOST_SENT: usize = 200_000;
/// The first version that can gather the inserts of many agents into one part.
const GATHERS: (u32, u32) = (23, 8);

/// A count and a weight, by the ids of a process's labels and of a stack.
type Sums = BTreeMap<(u64, u64), (u32, u64)>;

pub struct Inserter {
    database: Database,
    store: u64,
    /// The settings of an insert, once the server's version is known.
    settings: Option<&'static str>,
    /// For each of [`TABLES`].
    rows: [Vec<u8>; TABLES.len()],
    /// Dictionary rows are sent again each day, which keeps them from expiring.
    day: u16,
    sent: FxHashSet<u64>,
}

impl Sink for Inserter {
    fn send(&mut self, windows: &mut dyn Iterator<Item = Window>) -> Result<(), Failure> {
        while self.rows.iter().map(Vec::len).sum::<usize>() < LARGEST_INSERT
            && let Some(window) = windows.next()
        {
            self.add(&window);
        }
        let rows = std::mem::take(&mut self.rows);
        self.insert(&rows).map_err(|mut error| {
            // The server may be another one when it is back.
            (self.sent, self.settings) = Default::default();
            if Refusal::is_missing(&error) {
                match self.database.migrate(&Layout::default()) {
                    Ok(_) => {
                        return Failure::Mended(format!("made the tables of {}", self.database));
                    }
                    Err(refused) => {
                        error = refused.context(
                            "the tables are missing and can't be made; run `palpatine migrate`",
                        )
                    }
                }
            }
            Failure::Passing(error, None)
        })
    }
}

impl Inserter {
    pub fn new(database: Database, store: u64) -> Self {
        Self {
            database,
            store,
            settings: None,
            rows: Default::default(),
            day: 0,
            sent: FxHashSet::default(),
        }
    }

    fn insert(&mut self, rows: &[Vec<u8>]) -> Result<()> {
        // A Distributed table would otherwise answer before the shards have the rows.
        let settings = match self.settings {
            Some(known) => known,
            None if self.database.version()? < GATHERS => "insert_distributed_sync=1",
            None => "insert_distributed_sync=1&async_insert=1&wait_for_async_insert=1",
        };
        self.settings = Some(settings);
        for (table, rows) in TABLES.iter().zip(rows).filter(|(_, rows)| !rows.is_empty()) {
            let columns: Vec<&str> = table.columns().map(|(name, _)| name).collect();
            let statement = format!(
                "INSERT INTO {} ({}) FORMAT RowBinary",
                self.database.table(table.name),
                columns.join(", ")
            );
            let query =
                format!("&{settings}&query={}", utf8_percent_encode(&statement, NON_ALPHANUMERIC));
            self.database
                .post(&query, &[("Content-Encoding", "gzip")], &crate::http::gzip(rows))
                .with_context(|| format!("can't insert {}", table.name))?;
        }
        Ok(())
    }

    fn row(&mut self, table: Table, cells: &[&dyn Put]) {
        let rows = &mut self.rows
            [TABLES.iter().position(|own| own.name == table.name).unwrap_or_default()];
        cells.iter().for_each(|cell| cell.put(rows));
    }

    /// Returns the id of a dictionary's row, which is a hash of its contents.
    fn define(&mut self, table: Table, cells: &[&dyn Put]) -> u64 {
        let mut bytes = Vec::with_capacity(256);
        table.name.put(&mut bytes);
        cells.iter().for_each(|cell| cell.put(&mut bytes));
        let word = |part: &[u8]| part.iter().rfold(0, |word, byte| word << 8 | u64::from(*byte));
        let id = mix(
            bytes.chunks(8).map(word).fold(0, |hash, word| mix(mix(hash, word), 0)),
            bytes.len() as u64,
        );
        if self.sent.insert(id) {
            let day = self.day;
            self.row(table, &[&id, &day]);
            self.row(table, cells);
        }
        id
    }

    fn labels(&mut self, of_host: bool, labels: &Labels) -> u64 {
        let (names, texts): (Vec<&str>, Vec<&str>) =
            labels.iter().map(|(name, text)| (name.as_str(), text.as_str())).unzip();
        self.define(schema::LABELS, &[&u8::from(of_host), &names, &texts])
    }

    /// For each frame, its id and that of its innermost function.
    fn frames(&mut self, code: &Code) -> IdVec<FrameId, (u64, u64)> {
        let binary = |binary: &palpatine_profile::Binary| {
            let segments: Vec<u64> = binary
                .segments
                .iter()
                .flat_map(|own| [own.offset, own.address, own.size])
                .collect();
            self.define(
                schema::BINARIES,
                &[&binary.path.as_str(), &(binary.kind as u8), &binary.build_id, &segments],
            )
        };
        let binaries: Vec<u64> = code.binaries.iter().map(binary).collect();
        // Only a function without a name needs its offset, to get one later.
        let is_nameless = |function: FunctionId| {
            code.functions[function].symbol.is_empty()
                && code
                    .binary_of(function)
                    .is_some_and(|binary| binary.kind() != BinaryKind::Anonymous)
        };
        let function = |(index, function): (FunctionId, &palpatine_profile::Function)| {
            let binary = function.binary.map_or(0, |binary| binaries[binary.index()]);
            let start = if is_nameless(index) { function.offset } else { 0 };
            self.define(schema::FUNCTIONS, &[&function.symbol.as_str(), &binary, &start])
        };
        let functions: IdVec<FunctionId, u64> = code.functions.enumerate().map(function).collect();
        let frame = |(frame, lines): (&palpatine_profile::Frame, &Vec<Line>)| {
            let place = if is_nameless(lines[0].function) { frame.offset } else { 0 };
            let ids: Vec<u64> = lines.iter().map(|line| functions[line.function]).collect();
            let files: Vec<&str> = lines
                .iter()
                .map(|line| code.source_path(line.source).unwrap_or_default())
                .collect();
            let numbers: Vec<u32> = lines.iter().map(|line| line.number).collect();
            (self.define(schema::FRAMES, &[&place, &ids, &files, &numbers]), ids[0])
        };
        code.frames.iter().zip(&code.lines).map(frame).collect()
    }

    fn add(&mut self, Window { number, profile }: &Window) {
        let Profile { meta, code, data, accounts, .. } = profile;
        let time = (meta.start_unix_ns / SECOND) as u32;
        if std::mem::replace(&mut self.day, (time / 86_400) as u16) != self.day
            || self.sent.len() > MOST_SENT
        {
            self.sent.clear();
        }
        let (host, store) = (self.labels(true, &meta.labels), self.store);
        let fact = |own: &mut Self, table, cells: &[&dyn Put]| {
            own.row(table, &[&time, &host, &store, number]);
            own.row(table, cells);
        };
        let processes: BTreeMap<Owner, u64> = profile
            .owners()
            .into_iter()
            .map(|owner| (owner, self.labels(false, &profile.own_labels(owner))))
            .collect();

        let (frames, endings) = (self.frames(code), code.endings());
        let mut stacks = vec![None; code.nodes.len()];
        let mut sums: BTreeMap<EventId, Sums> = BTreeMap::new();
        for sample in &data.samples {
            let stack = *stacks[sample.stack.index()].get_or_insert_with(|| {
                let (ids, leaves): (Vec<u64>, Vec<u64>) =
                    code.stack(sample.stack).map(|frame| frames[frame]).unzip();
                let ending =
                    meta.endings.get(endings[sample.stack].index()).map_or("", String::as_str);
                self.define(schema::STACKS, &[&ending, &leaves.first().copied().unwrap_or(0), &ids])
            });
            let sum = sums
                .entry(sample.event)
                .or_default()
                .entry((processes[&sample.owner()], stack))
                .or_default();
            *sum = (sum.0.saturating_add(sample.count as u32), sum.1.saturating_add(sample.weight));
        }
        for (event, entries) in sums {
            let (owners, ids): (Vec<u64>, Vec<u64>) = entries.keys().copied().unzip();
            let (counts, weights): (Vec<u32>, Vec<u64>) = entries.into_values().unzip();
            fact(
                self,
                schema::SAMPLES,
                &[&meta.events[event.index()].name.as_str(), &owners, &ids, &counts, &weights],
            );
        }

        for (event, column) in meta.counters.iter().zip(&data.columns) {
            let mut totals: BTreeMap<u64, Total> = BTreeMap::new();
            for row in 0..data.row_count() {
                *totals
                    .entry(processes.get(&data.row(row).owner).copied().unwrap_or(0))
                    .or_default() += column.get(row);
            }
            let cells = |(process, total): (u64, Total)| {
                (process, total.reading().value, total.reading().enabled, total.reading().running)
            };
            let (ids, amounts, enabled, running): (Vec<_>, Vec<_>, Vec<_>, Vec<_>) =
                totals.into_iter().map(cells).collect();
            fact(
                self,
                schema::COUNTERS,
                &[&event.name.as_str(), &ids, &amounts, &enabled, &running],
            );
        }

        let mut stays: BTreeMap<_, BTreeSet<IntervalId>> = BTreeMap::new();
        for sample in &data.samples {
            let key = profile
                .label(sample.owner(), "service")
                .zip(profile.label(sample.owner(), "phase"));
            key.into_iter()
                .for_each(|key| _ = stays.entry(key).or_default().insert(sample.interval));
        }
        for ((service, phase), intervals) in stays {
            let length: u64 =
                intervals.into_iter().map(|interval| data.intervals.get(interval).length()).sum();
            fact(self, schema::PHASES, &[&&*service, &&*phase, &(length.div_ceil(SECOND) as u32)]);
        }

        let (causes, lost): (Vec<&str>, Vec<u64>) =
            accounts.lost.iter().map(|(cause, count)| (cause.as_str(), *count)).unzip();
        fact(
            self,
            schema::WINDOWS,
            &[&(profile.span.length().div_ceil(SECOND) as u32), &accounts.reached, &causes, &lost],
        );
    }
}
