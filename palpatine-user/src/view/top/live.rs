//! The last seconds of a running session, as a profile.

use std::collections::VecDeque;

use palpatine_analysis::metrics::Metrics;
use palpatine_analysis::phases::Phases;
use palpatine_analysis::table::{By, Cost, Row, Table};
use palpatine_capture::Named;
use palpatine_profile::units::SECOND;
use palpatine_profile::{
    Accounts, Batch, Data, EventId, Interval, LiveProfile, Merge, Meta, Process, Profile, Sample,
};
use rustc_hash::FxHashMap;

/// The time that the tables cover.
pub const RECENT: u64 = 3 * SECOND;
/// The time that phases are found in. A phase is named by contrast with those before it, so this
/// is longer than [`RECENT`].
const HISTORY: u64 = 20 * SECOND;
/// The position of `page-faults` among a session's counters, which start with the task's own three.
const PAGE_FAULTS: usize = 1;

/// A sliding window over a session's batches.
pub struct Live {
    /// The session's code, which batches share.
    tables: LiveProfile,
    /// The event to show, if that isn't the first.
    event: Option<String>,
    /// Each batch of the last [`HISTORY`] as a profile of its own, the latest last.
    history: VecDeque<Profile>,
    /// The session's totals as of the latest batch.
    accounts: Accounts,
    /// The [`RECENT`] time.
    recent: Profile,
    /// The name of the phase that each group is in, by the name of its service or of the target.
    present_phases: FxHashMap<String, String>,
}

/// What one process did in the [`RECENT`] time.
pub struct ProcessRow {
    /// `None` for samples whose process is unknown.
    pub pid: Option<u32>,
    pub name: String,
    /// How many CPUs it kept busy.
    pub cpus: f64,
    /// `None` without hardware counters.
    pub ipc: Option<f64>,
    /// `None` if faults aren't counted thread by thread.
    pub faults_per_second: Option<f64>,
    /// The name of its group's present phase, or an empty string.
    pub phase: String,
    /// The name of the function with the most self cost.
    pub hottest: String,
}

impl Live {
    /// An empty window, which is to show this `event` or else the first.
    pub fn new(meta: Meta, event: Option<String>) -> Self {
        Self {
            recent: Profile {
                meta: meta.clone(),
                data: Data::new(meta.counters.len()),
                ..Profile::default()
            },
            tables: LiveProfile::new(meta),
            event,
            history: VecDeque::new(),
            accounts: Accounts::default(),
            present_phases: FxHashMap::default(),
        }
    }

    /// The [`RECENT`] time as of the last [`refresh`](Self::refresh).
    pub fn profile(&self) -> &Profile {
        &self.recent
    }

    /// Takes a batch. Its data shows after the next [`refresh`](Self::refresh).
    pub fn add(&mut self, named: Named) {
        let Batch { definitions, data, accounts } = named.batch;
        if named.starts_anew {
            self.tables.start_anew();
        }
        self.tables.extend(definitions, named.symbols);
        let window = &mut self.tables.profile;
        // Windows that cover whole intervals are merged without cutting any.
        let interval_at = |time: u64| Interval::around(time, window.meta.interval_ns);
        let span = interval_at(self.accounts.end_ns).hull(interval_at(accounts.end_ns));
        window.span = data.intervals.iter().fold(span, Interval::hull);
        window.data = data;
        self.accounts = accounts;

        let mut window = self.tables.take_window();
        window.spread_amounts();
        let start = window.meta.start_unix_ns;
        self.history.retain(|old| old.meta.start_unix_ns + old.span.end + HISTORY > start);
        self.history.push_back(window);
    }

    /// Moves the window to the latest batch, and finds the present phases.
    pub fn refresh(&mut self) {
        let mut merge = Merge::default();
        for window in &self.history {
            merge.add(window);
        }
        let mut profile = merge.finish();
        let end = self.accounts.end_ns;
        let still_to_come = Interval::around(end, self.tables.profile.meta.interval_ns).end - end;
        profile.span.end = profile.span.end.saturating_sub(still_to_come);
        profile.accounts = self.accounts.clone();

        keep_last(&mut profile, HISTORY);
        if let Some(phases) = Phases::automatic(&profile) {
            self.present_phases = last_phases(&phases);
        }
        keep_last(&mut profile, RECENT);
        profile.average_amounts();
        // The session was opened with the flag for this event, so it has it.
        profile.keep_events(self.event.as_slice()).ok();
        self.recent = profile;
    }

    /// The first event's samples in one process, or in all.
    pub fn samples(&self, pid: Option<u32>) -> impl Iterator<Item = &Sample> {
        let profile = self.profile();
        let pid_of = |sample: &Sample| Some(profile.process_of(sample.thread)?.pid);
        profile.data.samples.iter().filter(move |sample| {
            sample.event == EventId::FIRST && (pid.is_none() || pid_of(sample) == pid)
        })
    }

    /// The first event's cost in one process, or in all.
    pub fn cost(&self, pid: Option<u32>) -> Cost {
        let mut cost = Cost::default();
        for sample in self.samples(pid) {
            cost += Cost::of(sample);
        }
        cost
    }

    /// The functions of one process or of all, by falling self cost.
    pub fn functions(&self, pid: Option<u32>) -> Vec<Row> {
        Table::of_samples(self.profile(), &By::Function, self.samples(pid)).rows
    }

    /// The `most` busiest processes, the busiest first.
    pub fn processes(&self, most: usize) -> Vec<ProcessRow> {
        let meta = &self.profile().meta;
        let metrics = Metrics::new(meta, &meta.counters);
        let table = Table::of_samples(self.profile(), &By::Process, self.samples(None));
        table.rows.into_iter().take(most).map(|row| self.process_row(row, &metrics)).collect()
    }

    fn process_row(&self, row: Row, metrics: &Metrics) -> ProcessRow {
        let pid = row.detail.parse().ok();
        let time = self.profile().duration().max(1);
        let count = |counter: usize| row.counters.get(counter)?.as_ref()?.value();
        let values = metrics.values(count, time);
        let samples_time = self.profile().meta.events[0].is_time();
        let sampled_cpus = if samples_time {
            row.self_cost[EventId::FIRST].weight as f64 / time as f64
        } else {
            0.0
        };
        let hottest = self.functions(pid).into_iter().next();
        ProcessRow {
            pid,
            cpus: values.get("cpus_utilized").unwrap_or(sampled_cpus),
            ipc: values.get("ipc"),
            faults_per_second: count(PAGE_FAULTS).map(|faults| faults * 1e9 / time as f64),
            phase: self.present_phase(pid).cloned().unwrap_or_default(),
            hottest: hottest.map(|function| function.name).unwrap_or_default(),
            name: row.name,
        }
    }

    fn present_phase(&self, pid: Option<u32>) -> Option<&String> {
        // A command or a set of pids is one group, which has the target's name and no service's.
        if self.present_phases.len() == 1 {
            return self.present_phases.values().next();
        }
        // An `exec` or a new name starts another entry for the same pid.
        let latest = self.profile().processes.iter().rfind(|process| Some(process.pid) == pid);
        self.present_phases.get(latest.map_or("", Process::service))
    }
}

/// Narrows a profile to the whole intervals that cover its last `length` nanoseconds.
fn keep_last(profile: &mut Profile, length: u64) {
    let end = profile.span.end;
    let start = Interval::around(end.saturating_sub(length), profile.meta.interval_ns).start;
    profile.span = Interval { start, end };
    // Only amounts of memory have intervals that can reach across the start.
    let share =
        |interval: Interval| interval.end.saturating_sub(start).min(interval.length()) as f64;
    profile.data.keep(|interval, _| share(interval) / interval.length().max(1) as f64);
    // Moving every entry to where it is drops the intervals that nothing uses any more.
    profile.data.move_entries(|interval, _| interval);
}

/// The name of each group's last phase, by the group's name.
fn last_phases(phases: &Phases) -> FxHashMap<String, String> {
    let segmentation = &phases.segmentation;
    let mut names = FxHashMap::default();
    for (id, group) in segmentation.groups.enumerate() {
        if let Some(last) = segmentation.segments_of(id).last()
            && let Some(phase) = phases.get(last.phase)
        {
            names.insert(group.name.clone(), phase.name.clone());
        }
    }
    names
}
