//! What changed between two sources.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use anyhow::{Context, Result, ensure};
use palpatine_profile::{Event, EventId, Profile, Sample, Total, find_event};

pub use crate::inlining::level_inlining;
use crate::names;
use crate::phases::{Phase, Phases};
use crate::steps::Iterations;
use crate::table::{By, Cost, Table};

/// A change of more than this many standard errors is taken to be real. The bar is high because a
/// table has many rows, and some of them are bound to be unlucky.
const MIN_STANDARD_ERRORS: f64 = 3.5;

/// One thing for each of the two sources.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Sides<T> {
    /// Of the first source, which is the baseline.
    pub before: T,
    /// Of the second source.
    pub after: T,
}

/// The cost of one row in both sources.
pub struct Change {
    /// The function, phase, counter or whatever else the row stands for.
    pub name: String,
    /// Its self cost in the first source. A count has no samples, and so no error.
    pub before: Cost,
    /// Its self cost in the second source.
    pub after: Cost,
}

impl Change {
    fn new(name: &str) -> Self {
        Self { name: name.to_owned(), before: Cost::default(), after: Cost::default() }
    }

    /// How much the cost rose, in the event's unit. It is negative if it fell.
    fn rise(&self) -> f64 {
        self.after.weight as f64 - self.before.weight as f64
    }

    /// `(before - after) / before`, or `None` for a row that is new.
    pub fn improvement(&self) -> Option<f64> {
        let before = self.before.weight as f64;
        (before != 0.0).then(|| (before - self.after.weight as f64) / before)
    }

    /// Whether the change is more than sampling noise.
    pub fn is_significant(&self) -> bool {
        let error = (self.before.variance + self.after.variance).sqrt();
        self.rise().abs() > MIN_STANDARD_ERRORS * error
    }
}

/// The totals of a counter that both sources have.
pub struct CounterChange {
    /// As the first source has it.
    pub counter: Event,
    /// The totals, under the counter's name.
    pub change: Change,
}

/// A row that rose by more than a gate allows.
pub struct Rise<'a> {
    /// One of the rows, or the total.
    pub row: &'a Change,
    /// The size of the rise, as a share of the total.
    pub share: f64,
}

/// The main loops of two sources, and what a step of each costs.
pub struct StepDiff {
    /// The two loops.
    pub loops: Sides<Iterations>,
    /// The samples in the loops. Those after are scaled to as many steps as there were before.
    pub diff: Diff,
}

impl StepDiff {
    /// `None` unless both sources have the same main loop, and `whole` is of a sampled event. It has
    /// rows by `by`, which the profiles have been prepared for.
    pub fn new(
        profiles: Sides<&Profile>,
        loops: Sides<Iterations>,
        by: &By,
        whole: &Diff,
    ) -> Option<Self> {
        let common = CommonEvent::find(profiles, Some(&whole.event.name))
            .ok()
            .filter(|event| event.is_sampled)?;
        let names = |main: &Iterations| {
            [Some(&main.function), main.place.as_ref().map(|place| &place.function)]
                .map(|name| name.map(|name| names::stable(name).to_owned()))
        };
        let of_after = names(&loops.after);
        if !names(&loops.before).iter().any(|name| name.is_some() && of_after.contains(name)) {
            return None;
        }
        let in_loop = |profile: &Profile, main: &Iterations| {
            let is_inside = |sample: &&Sample| {
                profile.data.intervals.get(sample.interval).intersect(main.span).length() != 0
            };
            Table::of_samples(profile, by, profile.data.samples.iter().filter(is_inside))
        };
        let tables = Sides {
            before: in_loop(profiles.before, &loops.before),
            after: in_loop(profiles.after, &loops.after),
        };
        let mut rows = table_rows(profiles, tables, by, &common);
        let scale = loops.before.count as f64 / loops.after.count as f64;
        for Change { after, .. } in &mut rows {
            after.weight = (after.weight as f64 * scale).round() as u64;
            after.variance *= scale * scale;
        }
        Some(Self { loops, diff: Diff::of_rows(common, rows, Vec::new()) })
    }

    /// One of the weights in [`Self::diff`], for one step.
    pub fn per_step(&self, cost: Cost) -> f64 {
        cost.weight as f64 / self.loops.before.count as f64
    }
}

/// Two sources, compared row by row in one event.
pub struct Diff {
    /// The event that is compared, as the first source has it.
    pub event: Event,
    /// Whether that event is sampled. A counter can be divided by phase, but by nothing else.
    pub is_sampled: bool,
    /// The largest change first. A row without cost in either source is left out.
    pub rows: Vec<Change>,
    /// The sum of the rows.
    pub total: Change,
    /// The counters that both sources have, whichever event is compared.
    pub counters: Vec<CounterChange>,
}

impl Diff {
    /// Compares `event`, or else the first one that both sources have. With `phases` the rows are
    /// phases, and otherwise what `by` says.
    pub fn new(
        profiles: Sides<&Profile>,
        phases: Option<Sides<&Phases>>,
        by: &By,
        event: Option<&str>,
    ) -> Result<Self> {
        let common = CommonEvent::find(profiles, event)?;
        let totals = Sides { before: totals(profiles.before), after: totals(profiles.after) };
        let rows = match phases {
            Some(phases) => phase_rows(phases, &common),
            None if common.is_sampled => {
                let tables = Sides {
                    before: Table::new(profiles.before, by)?,
                    after: Table::new(profiles.after, by)?,
                };
                table_rows(profiles, tables, by, &common)
            }
            None => vec![counter_row(&common.event, &totals, common.index)],
        };
        let mut counters = Vec::new();
        for (before, counter) in profiles.before.meta.counters.iter().enumerate() {
            if counter.is_plain()
                && let Some(after) = find_event(&profiles.after.meta.counters, &counter.name)
            {
                let change = counter_row(counter, &totals, Sides { before, after });
                counters.push(CounterChange { counter: counter.clone(), change });
            }
        }
        Ok(Self::of_rows(common, rows, counters))
    }

    fn of_rows(common: CommonEvent, mut rows: Vec<Change>, counters: Vec<CounterChange>) -> Self {
        rows.retain(|row| row.before.weight != 0 || row.after.weight != 0);
        rows.sort_by_key(|row| Reverse(row.before.weight.abs_diff(row.after.weight)));

        let total = Change {
            name: "total".into(),
            before: rows.iter().map(|row| row.before).sum(),
            after: rows.iter().map(|row| row.after).sum(),
        };
        Self { event: common.event, is_sampled: common.is_sampled, rows, total, counters }
    }

    /// A row's share of the total in each source.
    pub fn shares(&self, row: &Change) -> Sides<f64> {
        Sides {
            before: row.before.share_of(self.total.before),
            after: row.after.share_of(self.total.after),
        }
    }

    /// The rows whose share of the total rose by more than `limit`, and by more than noise.
    pub fn share_rises(&self, limit: f64) -> Vec<Rise<'_>> {
        let mut rises = Vec::new();
        for row in &self.rows {
            let shares = self.shares(row);
            let rise = shares.after - shares.before;
            let error =
                row.before.error_of(self.total.before).hypot(row.after.error_of(self.total.after));
            if rise > limit.max(MIN_STANDARD_ERRORS * error) {
                rises.push(Rise { row, share: rise });
            }
        }
        rises
    }

    /// The rows whose cost rose by more than `limit` times the total before, and by more than noise.
    /// The total is checked too, since many small rises can add up.
    pub fn cost_rises(&self, limit: f64) -> Vec<Rise<'_>> {
        let mut rows: Vec<&Change> = self.rows.iter().collect();
        // A lone row is the total, and shouldn't be named twice.
        if rows.len() > 1 {
            rows.push(&self.total);
        }
        let baseline = self.total.before.weight.max(1) as f64;
        let rises = rows.into_iter().map(|row| Rise { row, share: row.rise() / baseline });
        rises.filter(|rise| rise.row.is_significant() && rise.share > limit).collect()
    }
}

/// An event that both sources sample, or that both count.
struct CommonEvent {
    event: Event,
    is_sampled: bool,
    /// Its index in each source's sampled events, or in its counters.
    index: Sides<usize>,
}

impl CommonEvent {
    /// Prefers a sampled event, since only samples can be divided by function.
    fn find(profiles: Sides<&Profile>, wanted: Option<&str>) -> Result<Self> {
        let among = |before: &[Event], after: &[Event]| {
            let index = match wanted {
                Some(name) => find_event(before, name)?,
                None => before.iter().position(|event| find_event(after, &event.name).is_some())?,
            };
            Some(Sides { before: index, after: find_event(after, &before[index].name)? })
        };
        let before = &profiles.before.meta;
        let after = &profiles.after.meta;
        if let Some(index) = among(&before.events, &after.events) {
            let [old, new] = [&before.events[index.before], &after.events[index.after]];
            ensure!(
                old.unit == new.unit,
                "`{}` is in {} before and in {} after; make both sources in the same way",
                old.name,
                old.unit,
                new.unit
            );
            return Ok(Self {
                event: before.events[index.before].clone(),
                is_sampled: true,
                index,
            });
        }
        let index = among(&before.counters, &after.counters).with_context(|| match wanted {
            Some(name) => format!("`{name}` isn't in both sources; record both with `-e {name}`"),
            None => "the sources have no event in common; record both with the same -e".into(),
        })?;
        Ok(Self { event: before.counters[index.before].clone(), is_sampled: false, index })
    }
}

/// Pairs up the rows of the two sources by a key.
#[derive(Default)]
struct Pairing {
    rows: BTreeMap<String, Change>,
}

impl Pairing {
    /// The row with this key. It keeps the name that it was first given.
    fn row(&mut self, key: &str, name: &str) -> &mut Change {
        self.rows.entry(key.to_owned()).or_insert_with(|| Change::new(name))
    }

    /// The row for one of a table's. Names that differ only by build share a row.
    fn table_row(&mut self, profile: &Profile, by: &By, name: &str) -> &mut Change {
        match by {
            // The program itself is the same library under any file name.
            By::Library if name == profile.meta.target => self.row("", name),
            By::Library => self.row(names::stable_library(name), name),
            _ => self.row(names::stable(name), names::stable(name)),
        }
    }

    fn into_rows(self) -> Vec<Change> {
        self.rows.into_values().collect()
    }
}

/// One row for each name in either source's table. Details such as pids are ignored, since they
/// differ from run to run.
fn table_rows(
    profiles: Sides<&Profile>,
    tables: Sides<Table>,
    by: &By,
    common: &CommonEvent,
) -> Vec<Change> {
    let mut pairing = Pairing::default();
    for row in tables.before.rows {
        let cost = row.self_cost[EventId::new(common.index.before)];
        pairing.table_row(profiles.before, by, &row.name).before += cost;
    }
    for row in tables.after.rows {
        let cost = row.self_cost[EventId::new(common.index.after)];
        pairing.table_row(profiles.after, by, &row.name).after += cost;
    }
    pairing.into_rows()
}

/// One row for each phase before, and for each phase after that is like none of them. Phases are
/// paired by what they do, since their numbers and names can differ from run to run.
fn phase_rows(phases: Sides<&Phases>, common: &CommonEvent) -> Vec<Change> {
    let cost = |phase: &Phase, index: usize| {
        if common.is_sampled { phase.events[index] } else { exact_cost(phase.counters[index]) }
    };
    let key = |phase: &Phase| phase.id.number().to_string();

    let mut pairing = Pairing::default();
    for phase in &phases.before.phases {
        pairing.row(&key(phase), &phase.name).before += cost(phase, common.index.before);
    }
    for phase in &phases.after.phases {
        let number = phase.id.number();
        let new_key = format!("new {number}");
        let row = match phases.after.counterpart(phase, phases.before) {
            Some(old) => pairing.row(&key(old.phase), &old.phase.name),
            None if phases.before.phases.iter().any(|old| old.name == phase.name) => {
                pairing.row(&new_key, &format!("{} (phase {number} after)", phase.name))
            }
            None => pairing.row(&new_key, &phase.name),
        };
        row.after += cost(phase, common.index.after);
    }
    pairing.into_rows()
}

fn totals(profile: &Profile) -> Vec<Total> {
    profile.data.totals(0..profile.data.row_count())
}

/// The row for a counter that has this `index` in each source's `totals`.
fn counter_row(counter: &Event, totals: &Sides<Vec<Total>>, index: Sides<usize>) -> Change {
    Change {
        name: counter.name.clone(),
        before: exact_cost(totals.before[index.before]),
        after: exact_cost(totals.after[index.after]),
    }
}

/// A count as a cost without sampling error. A counter that never ran costs nothing.
fn exact_cost(total: Total) -> Cost {
    Cost { weight: total.value().unwrap_or(0.0).round() as u64, ..Cost::default() }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::sampled;

    #[test]
    fn clones_are_paired_and_noise_trips_no_gate() {
        let before = sampled(&[("relax.isra.0", 1000), ("parse", 1000)]);
        let after = sampled(&[("relax.constprop.1", 2000), ("parse", 1050)]);
        let profiles = Sides { before: &before, after: &after };
        let diff = Diff::new(profiles, None, &By::Function, None).unwrap();

        let names =
            |rises: Vec<Rise>| Vec::from_iter(rises.iter().map(|rise| rise.row.name.clone()));
        assert_eq!(diff.rows.len(), 2);
        assert_eq!(names(diff.share_rises(0.0)), ["relax"]);
        assert_eq!(names(diff.cost_rises(0.0)), ["relax", "total"]);
    }
}
