//! Puts profiles together by wall-clock time. It takes only the entries that their data uses.

mod counters;
mod folding;
mod import;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;

use self::counters::{PartColumn, Turns, positions_in};
use self::folding::Folding;
use self::import::Importer;
pub(crate) use self::import::rebuild;
use crate::resident::join_neighbours;
use crate::units::SECOND;
use crate::{
    Column, EventId, Interval, IntervalId, Meta, Profile, ProfileBuilder, Sample, Unrecorded,
};

/// Intervals get longer whenever there are more samples and rows than this. So their memory depends
/// on the distinct threads and stacks, and not on how many parts there are. Loop measurements and
/// step windows have no such limit: those of every part are kept.
const MOST_ENTRIES: usize = 1 << 19;

/// The bytes for stacks when many files are read as one.
pub(crate) const READING_BUDGET: usize = 1 << 30;

/// One profile in the making, from any number of parts: windows of a store, ranks of a job or hosts
/// of a fleet. All names of one event or counter become one.
pub struct Merge {
    /// Its times count from 1970 until the merge is finished.
    whole: ProfileBuilder,
    is_empty: bool,
    has_mixed_machines: bool,
    /// The time that the parts have recorded.
    recorded: Vec<Interval>,
    /// For each counter whose readings all get times, its turns in the last part that showed any. Only a
    /// level and a counter that didn't count all the time need times, which take twice the room of the values.
    turns: Vec<Option<Turns>>,
    /// The length of the grid that intervals are widened to, in nanoseconds.
    step: u64,
    most_entries: usize,
    /// About the most bytes for stacks.
    budget: usize,
}

impl Default for Merge {
    fn default() -> Self {
        Self::with_step(1)
    }
}

impl Merge {
    /// A merge in which no interval will be shorter than `step` nanoseconds.
    pub fn with_step(step: u64) -> Self {
        Self {
            whole: ProfileBuilder::default(),
            is_empty: true,
            has_mixed_machines: false,
            recorded: Vec::new(),
            turns: Vec::new(),
            step,
            most_entries: MOST_ENTRIES,
            budget: usize::MAX,
        }
    }

    /// Keeps the stacks within about this many bytes, and within twice that for moments. Beyond
    /// that, those with the fewest samples are folded into their callers: see
    /// [`RARE_STACKS`](crate::RARE_STACKS). All totals stay exact.
    pub fn with_budget(self, bytes: usize) -> Self {
        Self { budget: bytes, ..self }
    }

    /// A copy of a profile without the table entries that its data doesn't use.
    pub fn used_part(profile: &Profile) -> Profile {
        let mut merge = Self::default();
        merge.add(profile);
        merge.finish()
    }

    /// Adds a part.
    pub fn add(&mut self, part: &Profile) {
        let zero = aligned_zero(&part.meta);
        self.add_description(part, shifted(part.span, zero));
        for recorded in part.gaps().recorded_parts(part.span) {
            self.add_recorded(shifted(recorded, zero));
        }

        let events = positions_in(&mut self.whole.profile.meta.events, &part.meta.events);
        let columns = self.add_counters(part);

        let step = self.step;
        let time_of = |id: IntervalId| widened(shifted(part.data.intervals.get(id), zero), step);
        let is_large = folding::bytes_of(&part.code) > self.budget / 2;
        let folding = is_large.then(|| Folding::to_fit(part, self.budget / 2));
        let mut importer = Importer::new(part, &mut self.whole);
        importer.folding = folding;
        for sample in &part.data.samples {
            let sample = Sample {
                thread: importer.thread(sample.thread),
                attributes: importer.attributes(sample.attributes),
                stack: importer.stack(sample.stack),
                interval: importer.whole.profile.data.intervals.push(time_of(sample.interval)),
                event: EventId::new(events[sample.event.index()]),
                ..*sample
            };
            importer.whole.profile.data.samples.push(sample);
        }
        for (from, row) in part.data.rows().enumerate() {
            let owner = importer.owner(row.owner);
            let data = &mut importer.whole.profile.data;
            let interval = data.intervals.push(time_of(row.interval));
            let to = data.push_row(interval, owner);
            let length = part.data.row_interval(from).length();
            for (counter, readings) in columns.iter().enumerate() {
                let reading = readings.get(from);
                let reading =
                    self.turns[counter].map_or(reading, |turns| turns.timed(reading, length));
                data.columns[counter].set(to, reading);
            }
        }
        importer.measurements(zero);
        // Which steps belong to a choice of phases isn't known here.
        if part.left_out == 0 {
            importer.steps(zero);
        }
        importer.residences(zero);
        self.add_machine(part);
        self.keep_to_budget();
        self.make_room();
    }

    fn add_recorded(&mut self, time: Interval) {
        match self.recorded.last_mut() {
            Some(last) if (last.start..=last.end).contains(&time.start) => *last = last.hull(time),
            _ => self.recorded.push(time),
        }
    }

    fn keep_to_budget(&mut self) {
        if folding::bytes_of(&self.whole.profile.code) > self.budget {
            // The indexes of the old tables go first, to make room for the new ones.
            let profile = std::mem::take(&mut self.whole).profile;
            let folding = Folding::to_fit(&profile, self.budget / 2);
            self.whole = rebuild(profile, Some(folding));
        }
    }

    /// Makes room for a part's counters, and returns what it has for each of the whole's.
    fn add_counters<'a>(&mut self, part: &'a Profile) -> Vec<PartColumn<'a>> {
        let Profile { meta, data, .. } = &mut self.whole.profile;
        let positions = positions_in(&mut meta.counters, &part.meta.counters);
        let mut columns = Vec::new();
        for (counter, event) in meta.counters.iter().enumerate() {
            let column =
                PartColumn::new(&part.data, event, positions.iter().position(|at| *at == counter));
            let mut has_gaps = column.is_incomplete() && part.data.row_count() != 0;
            if counter == data.columns.len() {
                let mut earlier = Column::default();
                (0..data.row_count()).for_each(|row| earlier.set(row, counters::lacking(event)));
                has_gaps |= earlier.has_gaps();
                data.columns.push(earlier);
                self.turns.push(None);
            }
            let needs_times = (has_gaps || event.is_level()) && !event.is_for_sockets();
            let own_turns = || column.turns(part.data.row_count());
            if let Some(turns) = &mut self.turns[counter] {
                *turns = own_turns().unwrap_or(*turns);
            } else if needs_times {
                let turns = own_turns().unwrap_or(Turns::ALL);
                let earlier = Turns::of(&data.columns[counter], data.row_count());
                earlier.unwrap_or(turns).add_times(data, counter);
                self.turns[counter] = Some(turns);
            }
            columns.push(column);
        }
        columns
    }

    /// Loops that ran on different kinds of core can't be compared with one.
    fn add_machine(&mut self, part: &Profile) {
        let Some(new) = &part.code.machine else { return };
        let known = &mut self.whole.profile.code.machine;
        self.has_mixed_machines |= known.as_ref().is_some_and(|known| known.cpu_id != new.cpu_id);
        if self.has_mixed_machines {
            *known = None;
        } else if known.as_ref().is_none_or(|known| known.ceilings.is_none()) {
            *known = Some(new.clone());
        }
    }

    /// Keeps the facts that all parts share, and sums their accounts.
    fn add_description(&mut self, part: &Profile, span: Interval) {
        let whole = &mut self.whole.profile;
        let Profile { meta, accounts, processes, .. } = whole;
        if std::mem::take(&mut self.is_empty) {
            *meta = part.meta.clone();
            // These lists are numbered anew as entries are copied.
            meta.events.clear();
            meta.counters.clear();
            meta.endings.clear();
            whole.span = span;
            accounts.finished = true;
        }
        whole.span = whole.span.hull(span);
        meta.interval_ns = meta.interval_ns.min(part.meta.interval_ns);
        if meta.target != part.meta.target {
            meta.target = "several targets".into();
        }
        // A label that this part doesn't share moves down to the processes of the earlier parts.
        meta.labels.retain(|name, value| {
            let is_shared = part.meta.labels.get(name) == Some(value);
            if !is_shared {
                for process in processes.iter_mut() {
                    process.labels.entry(name.clone()).or_insert_with(|| value.clone());
                }
            }
            is_shared
        });

        add_distinct(&mut meta.notes, &part.meta.notes);
        add_distinct(&mut accounts.warnings, &part.accounts.warnings);
        add_distinct(&mut whole.warnings, &part.warnings);
        accounts.reached = accounts.reached.saturating_add(part.accounts.reached);
        if accounts.uncounted_steps.is_empty() {
            accounts.uncounted_steps.clone_from(&part.accounts.uncounted_steps);
        }
        accounts.scheduling = accounts.scheduling.take().or(part.accounts.scheduling.clone());
        add_distinct(&mut accounts.kills, &part.accounts.kills);
        accounts.memory_limit = accounts.memory_limit.max(part.accounts.memory_limit);
        add_counts(&mut accounts.lost, &part.accounts.lost);
        add_counts(&mut accounts.missed, &part.accounts.missed);
        add_counts(&mut accounts.work, &part.accounts.work);
    }

    /// Doubles the length of intervals until the data is well below its limit again.
    fn make_room(&mut self) {
        let Profile { meta, data, span, residences, .. } = &mut self.whole.profile;
        if data.len() <= self.most_entries {
            return;
        }
        join_neighbours(residences, self.step);
        data.normalize();
        while data.len() > self.most_entries / 2 && self.step < span.length() {
            self.step = 2 * self.step.max(meta.interval_ns);
            data.move_entries(|interval, _| widened(interval, self.step));
        }
        // With more distinct stacks than the limit, every part would otherwise sort them all again.
        self.most_entries = self.most_entries.max(2 * data.len());
    }

    /// The merged profile. Its time 0 is the start of the earliest part.
    pub fn finish(self) -> Profile {
        let mut profile = self.whole.profile;
        let whole = profile.span;
        let has_times = profile.meta.interval_ns != 0;
        let from_zero = |own: Interval| Interval {
            start: own.start.saturating_sub(whole.start),
            end: own.end.saturating_sub(whole.start),
        };
        profile.data.move_entries(|interval, _| {
            from_zero(if has_times { interval.intersect(whole) } else { whole })
        });
        for measurement in profile.code.measurements.values_mut().flatten() {
            measurement.end_ns = measurement.end_ns.saturating_sub(whole.start);
        }
        for window in &mut profile.steps {
            window.start_ns = window.start_ns.saturating_sub(whole.start);
            window.end_ns = window.end_ns.saturating_sub(whole.start);
        }
        for residence in &mut profile.residences {
            Interval { start: residence.start_ns, end: residence.end_ns } =
                from_zero(residence.span());
        }
        join_neighbours(&mut profile.residences, self.step);
        profile.span = from_zero(whole);
        profile.meta.start_unix_ns = whole.start;
        profile.accounts.end_ns = whole.length();
        if has_times {
            let recorded = self.recorded.into_iter().map(from_zero).collect();
            profile.accounts.gaps =
                Unrecorded::between(recorded, profile.meta.interval_ns.min(SECOND));
            profile.meta.interval_ns = profile.meta.interval_ns.max(self.step);
        }
        profile.code.complete();
        profile
    }
}

/// A part's time 0 since 1970, rounded to its own interval so that the intervals of different
/// parts coincide instead of overlapping.
fn aligned_zero(meta: &Meta) -> u64 {
    // An agent's files start at a whole second and need no rounding, which would be wrong for a
    // thinned file, whose first interval may be short.
    if meta.start_unix_ns.is_multiple_of(SECOND) {
        return meta.start_unix_ns;
    }
    let grid = meta.interval_ns.max(1);
    meta.start_unix_ns.saturating_add(grid / 2) / grid * grid
}

fn shifted(interval: Interval, by: u64) -> Interval {
    Interval { start: interval.start.saturating_add(by), end: interval.end.saturating_add(by) }
}

/// The shortest interval on a grid of `step` that holds `interval`.
fn widened(interval: Interval, step: u64) -> Interval {
    Interval {
        start: interval.start / step * step,
        end: interval.end.div_ceil(step).saturating_mul(step),
    }
}

fn add_distinct<T: Clone + PartialEq>(known: &mut Vec<T>, more: &[T]) {
    for entry in more {
        if !known.contains(entry) {
            known.push(entry.clone());
        }
    }
}

fn add_counts(sums: &mut BTreeMap<String, u64>, counts: &BTreeMap<String, u64>) {
    for (cause, count) in counts {
        let sum = sums.entry(cause.clone()).or_default();
        *sum = sum.saturating_add(*count);
    }
}
