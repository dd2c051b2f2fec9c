//! What changed between two sources.

use std::collections::BTreeMap;

use anyhow::{Context, Result};
use palpatine_profile::{Event, Profile, find_event};

use super::names;
use super::phases::Phases;
use super::table::{By, Cost, Table};

/// Standard errors from which a change is more than sampling noise. A table has many rows to
/// be unlucky in.
const SIGNIFICANT: f64 = 3.5;

pub struct Change {
    pub name: String,
    /// Self cost before and after.
    pub costs: [Cost; 2],
}

pub struct Diff {
    pub event: Event,
    /// By falling size of the change.
    pub rows: Vec<Change>,
    pub total: Change,
    /// Otherwise there are no rows of code, and shares say nothing.
    pub is_sampled: bool,
    /// The totals of the counters that both have.
    pub counters: Vec<(Event, Change)>,
}

impl Change {
    pub fn values(&self) -> [f64; 2] {
        self.costs.map(|cost| cost.weight as f64)
    }

    /// `None` for what is new.
    pub fn improvement(&self) -> Option<f64> {
        let [before, after] = self.values();
        (before != 0.0).then(|| (before - after) / before)
    }

    pub fn is_significant(&self) -> bool {
        let [before, after] = self.values();
        (before - after).abs()
            > SIGNIFICANT * (self.costs[0].variance + self.costs[1].variance).sqrt()
    }
}

/// The same library has another version or hash in its name after a rebuild.
fn stable_library(name: &str) -> &str {
    let stem = name.split_once(".so").map_or(name, |(stem, _)| stem);
    let is_version = |tail: &str| {
        tail.starts_with(|c: char| c.is_ascii_digit())
            || tail.len() >= 8 && tail.bytes().all(|byte| byte.is_ascii_hexdigit())
    };
    if stem == name {
        name
    } else {
        stem.rsplit_once('-').filter(|(_, tail)| is_version(tail)).map_or(stem, |(head, _)| head)
    }
}

/// An event that both sources have, sampled or else counted: its index in each, and which it is.
fn common_event(sides: [&Profile; 2], wanted: Option<&str>) -> Result<(Event, [usize; 2], bool)> {
    let among = |is_sampled: bool| {
        let [before, after] =
            sides.map(|side| if is_sampled { &side.meta.events } else { &side.meta.counters });
        let first = wanted.map_or_else(
            || before.iter().position(|event| find_event(after, &event.name).is_some()),
            |name| find_event(before, name),
        )?;
        Some((before[first].clone(), [first, find_event(after, &before[first].name)?], is_sampled))
    };
    among(true).or_else(|| among(false)).with_context(|| match wanted {
        Some(name) => format!("`{name}` isn't in both sources; record both with `-e {name}`"),
        None => "the sources have no event in common; record both with the same -e".into(),
    })
}

fn exact(value: Option<f64>) -> Cost {
    Cost { weight: value.unwrap_or(0.0).round() as u64, ..Cost::default() }
}

impl Diff {
    /// With `phases`, the rows are phases, and otherwise what `by` says.
    pub fn new(
        sides: [&Profile; 2],
        phases: Option<[&Phases; 2]>,
        by: &By,
        event: Option<&str>,
    ) -> Result<Self> {
        let (event, index, is_sampled) = common_event(sides, event)?;
        let mut rows: BTreeMap<String, Change> = BTreeMap::new();
        let mut add = |key: &str, name: &str, side: usize, cost| {
            rows.entry(key.to_owned())
                .or_insert_with(|| Change { name: name.to_owned(), costs: Default::default() })
                .costs[side] += cost;
        };
        for (side, profile) in sides.into_iter().enumerate() {
            match phases {
                Some(phases) => phases[side].phases.iter().for_each(|phase| {
                    let twin = if side == 0 {
                        Some(phase)
                    } else {
                        phases[1].counterpart(phase, phases[0]).map(|twin| twin.phase)
                    };
                    let is_taken = phases[0].phases.iter().any(|old| old.name == phase.name);
                    let new = if is_taken {
                        format!("{} (phase {} after)", phase.name, phase.id.number())
                    } else {
                        phase.name.clone()
                    };
                    let (key, name) = twin
                        .map_or((format!("new {}", phase.id.number()), &new), |twin| {
                            (twin.id.number().to_string(), &twin.name)
                        });
                    add(
                        &key,
                        name,
                        side,
                        if is_sampled {
                            phase.events[index[side]]
                        } else {
                            exact(phase.counters[index[side]].value())
                        },
                    );
                }),
                None if is_sampled => {
                    Table::new(profile, by)?.rows.iter().for_each(|row| match by {
                        // The program is the same library under any file name.
                        By::Library if row.name == profile.meta.target => {
                            add("", &row.name, side, (*row.self_cost)[index[side]])
                        }
                        By::Library => add(
                            stable_library(&row.name),
                            &row.name,
                            side,
                            (*row.self_cost)[index[side]],
                        ),
                        _ => add(
                            names::stable(&row.name),
                            names::stable(&row.name),
                            side,
                            (*row.self_cost)[index[side]],
                        ),
                    })
                }
                None => add(
                    "",
                    &event.name,
                    side,
                    exact(profile.data.totals(0..profile.data.row_count())[index[side]].value()),
                ),
            }
        }
        let mut rows: Vec<Change> =
            rows.into_values().filter(|row| row.values() != [0.0; 2]).collect();
        rows.sort_by_key(|row| {
            std::cmp::Reverse(row.costs[0].weight.abs_diff(row.costs[1].weight))
        });
        let mut total = Change { name: "total".into(), costs: Default::default() };
        rows.iter().for_each(|row| {
            [0, 1].into_iter().for_each(|side| total.costs[side] += row.costs[side])
        });
        let totals = sides.map(|side| side.data.totals(0..side.data.row_count()));
        let counter = |(before, counter): (usize, &Event)| {
            let costs =
                [totals[0][before], totals[1][find_event(&sides[1].meta.counters, &counter.name)?]]
                    .map(|total| exact(total.value()));
            Some((counter.clone(), Change { name: counter.name.clone(), costs }))
                .filter(|_| counter.is_plain())
        };
        Ok(Self {
            event,
            rows,
            total,
            is_sampled,
            counters: sides[0].meta.counters.iter().enumerate().filter_map(counter).collect(),
        })
    }

    pub fn shares(&self, row: &Change) -> [f64; 2] {
        [0, 1].map(|side| row.costs[side].share_of(self.total.costs[side]))
    }

    /// The rows whose share of the total rose by more than `limit`, and by more than noise.
    pub fn share_rises(&self, limit: f64) -> impl Iterator<Item = (&Change, f64)> {
        self.rows.iter().filter_map(move |row| {
            let ([before, after], errors) = (
                self.shares(row),
                [0, 1].map(|side| row.costs[side].error_of(self.total.costs[side])),
            );
            (after - before > limit.max(SIGNIFICANT * errors[0].hypot(errors[1])))
                .then_some((row, after - before))
        })
    }

    /// The same for a rise in cost, as a share of the total before. The total is a row too.
    pub fn cost_rises(&self, limit: f64) -> impl Iterator<Item = (&Change, f64)> {
        let rise =
            |row: &Change| (row.values()[1] - row.values()[0]) / self.total.values()[0].max(1.0);
        self.rows
            .iter()
            .chain((self.rows.len() > 1).then_some(&self.total))
            .filter(|row| row.is_significant())
            .map(move |row| (row, rise(row)))
            .filter(move |row| row.1 > limit)
    }
}
