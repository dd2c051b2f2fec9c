//! The last seconds of a running session, as a profile.

use palpatine_analysis::metrics::{Metrics, value_of};
use palpatine_analysis::phases::{Phases, Segmentation, Settings};
use palpatine_analysis::table::{By, Row, Table};
use palpatine_profile::{Batch, Data, Growing, Interval, Meta, NONE, Symbols};
use rustc_hash::FxHashMap;

/// Nanoseconds that phases are found in, and that the tables cover.
const HISTORY: u64 = 20_000_000_000;
pub const RECENT: u64 = 3_000_000_000;

pub struct Live {
    history: Data,
    /// Its data is the recent part.
    pub tables: Growing,
    /// By the name of the service or the target.
    phases: FxHashMap<String, String>,
}

pub struct ProcessRow {
    pub row: Row,
    pub cpus: f64,
    pub ipc: Option<f64>,
    pub faults_per_second: Option<f64>,
    pub phase: String,
    pub hottest: String,
}

impl Live {
    pub fn new(meta: Meta) -> Self {
        Self {
            history: Data::new(meta.counters.len()),
            tables: Growing::new(meta),
            phases: FxHashMap::default(),
        }
    }

    pub fn add(&mut self, Batch { definitions, data, accounts }: Batch, symbols: Symbols) {
        self.tables.extend(definitions, symbols);
        self.history.append(&data);
        self.tables.profile.accounts = accounts;
    }

    /// Forgets what is too old, and finds the present phases.
    pub fn refresh(&mut self) {
        let end = self.tables.profile.accounts.end_ns;
        let last = |data: &mut Data, length: u64| {
            let start =
                Interval::around(end.saturating_sub(length), self.tables.profile.meta.interval_ns)
                    .start;
            data.keep(|interval, _| f64::from(interval.start >= start));
            data.move_entries(|interval, _| interval);
            Interval { start, end }
        };
        let (whole, mut recent) = (last(&mut self.history, HISTORY), self.history.clone());
        let span = last(&mut recent, RECENT);
        (self.tables.profile.data, self.tables.profile.span) =
            (std::mem::take(&mut self.history), whole);
        if let Ok(found) = Segmentation::new(&self.tables.profile, &Settings::default()) {
            let Phases { segmentation, phases, .. } = Phases::new(&self.tables.profile, found);
            let name = |index: u32| {
                phases
                    .iter()
                    .find(|phase| phase.id == index + 1)
                    .map(|phase| phase.name.clone())
                    .unwrap_or_default()
            };
            let present = segmentation
                .segments
                .chunk_by(|a, b| a.group == b.group)
                .map(|own| own[own.len() - 1]);
            self.phases = present
                .map(|segment| {
                    (segmentation.groups[segment.group as usize].name.clone(), name(segment.phase))
                })
                .collect();
        }
        (self.history, self.tables.profile.span) =
            (std::mem::replace(&mut self.tables.profile.data, recent), span);
    }

    fn pid_of(&self, thread: u32) -> u32 {
        self.tables.profile.process_of(thread).map_or(NONE, |process| process.pid)
    }

    /// Of one process, or of all.
    pub fn samples(&self, pid: Option<u32>) -> impl Iterator<Item = &palpatine_profile::Sample> {
        self.tables.profile.data.samples.iter().filter(move |sample| {
            sample.event == 0 && pid.is_none_or(|pid| self.pid_of(sample.thread) == pid)
        })
    }

    pub fn functions(&self, pid: Option<u32>) -> Vec<Row> {
        Table::of_samples(&self.tables.profile, &By::Function, self.samples(pid)).rows
    }

    /// The busiest `most`.
    pub fn processes(&self, most: usize) -> Vec<ProcessRow> {
        let (profile, time) = (&self.tables.profile, self.tables.profile.duration().max(1));
        let metrics = Metrics::new(&profile.meta, &profile.meta.counters);
        let describe = |row: Row| {
            let pid = row.detail.parse().ok();
            let count = |counter: usize| (*row.counters.get(counter)?)?.value();
            let values = metrics.values(count, time);
            let sampled = if profile.meta.events[0].is_time() {
                row.own[0].weight as f64 / time as f64
            } else {
                0.0
            };
            let service = profile
                .processes
                .iter()
                .rfind(|process| Some(process.pid) == pid)
                .map_or("", |process| process.service());
            let phase = self.phases.get(service).or(self
                .phases
                .values()
                .next()
                .filter(|_| self.phases.len() == 1));
            ProcessRow {
                cpus: value_of(&values, "cpus_utilized").unwrap_or(sampled),
                ipc: value_of(&values, "ipc"),
                faults_per_second: count(1).map(|faults| faults * 1e9 / time as f64),
                phase: phase.cloned().unwrap_or_default(),
                hottest: self
                    .functions(pid)
                    .into_iter()
                    .next()
                    .map(|hottest| hottest.name)
                    .unwrap_or_default(),
                row,
            }
        };
        Table::of_samples(profile, &By::Process, self.samples(None))
            .rows
            .into_iter()
            .take(most)
            .map(describe)
            .collect()
    }
}
