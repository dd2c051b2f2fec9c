//! Self and total cost, grouped by code or by a label.

mod by;
mod charging;
mod cost;
mod row;

use std::cmp::Reverse;
use std::slice;

use anyhow::{Result, bail};
use palpatine_profile::{Profile, Sample, position_or_push, wait};

pub use self::by::{By, MPI_CALL, MPI_SITE, PHASE, SPENT_IN, TIME};
pub use self::cost::first_event_samples;
pub use self::cost::{Cost, CostKind, Costs};
pub(crate) use self::cost::{StackCost, by_leaf, by_stack};
pub use self::row::{Cell, NO_OWN_CODE, Row, UNLABELLED};
use crate::names;

/// The cost of a profile, divided by one key or several.
pub struct Table {
    /// What the rows stand for.
    pub by: By,
    /// The keys that divide those rows further.
    pub further: Vec<By>,
    /// By falling self cost, unless [`Table::sort_by_total`] was called.
    pub rows: Vec<Row>,
}

/// How few rows it takes to make up a share of the first event.
#[derive(Clone, Copy)]
pub struct Concentration {
    /// From 0 to 1.
    pub share: f64,
    /// The fewest rows whose self cost reaches that share.
    pub rows: usize,
}

impl Table {
    /// A table of functions without any rows.
    pub const EMPTY: Self = Self { by: By::Function, further: Vec::new(), rows: Vec::new() };

    /// The table of all samples. It fails if `by` is a label that the profile doesn't have.
    pub fn new(profile: &Profile, by: &By) -> Result<Self> {
        Self::by_keys(profile, slice::from_ref(by))
    }

    /// The table of all samples, with a row for each combination of some keys, of which there is at
    /// least one. It fails if a key is a label that the profile doesn't have.
    pub fn by_keys(profile: &Profile, keys: &[By]) -> Result<Self> {
        for key in keys {
            if let By::Label(name) = key
                && let Err(error) = profile.require_label(name)
            {
                bail!(
                    "can't group by `{name}`: use function, class, template, library, language, file, line, \
                     thread, process, phase, time, data, path, lock, waker, wait, mpi-call or a label; {error}"
                );
            }
        }
        let mut table = Self::of_samples_by_keys(profile, keys, &profile.data.samples);
        if keys == [By::Function] {
            table.add_calls(profile);
        }
        Ok(table)
    }

    /// The table of some of the profile's samples, without the counts of calls.
    pub fn of_samples<'a>(
        profile: &Profile,
        by: &By,
        samples: impl IntoIterator<Item = &'a Sample>,
    ) -> Self {
        Self::of_samples_by_keys(profile, slice::from_ref(by), samples)
    }

    /// [`Self::by_keys`] for some of the samples, and without a check of the labels.
    pub fn of_samples_by_keys<'a>(
        profile: &Profile,
        keys: &[By],
        samples: impl IntoIterator<Item = &'a Sample>,
    ) -> Self {
        let mut rows = if keys.iter().any(By::is_code) {
            charging::rows_of_code(profile, keys, samples)
        } else {
            charging::rows_of_owners(profile, keys, samples)
        };
        // The later events, the total cost and the name break ties, so the order is always the same.
        let falling =
            |costs: &[Cost]| Reverse(costs.iter().map(|cost| cost.weight).collect::<Vec<_>>());
        rows.sort_by_cached_key(|row| {
            let costs = (falling(&row.self_cost), falling(&row.total_cost));
            (costs, row.name.clone(), row.detail.clone(), row.further.clone())
        });
        Self { by: keys[0].clone(), further: keys[1..].to_vec(), rows }
    }

    /// All its keys, in the order of the columns.
    pub fn keys(&self) -> impl Iterator<Item = &By> + Clone {
        [&self.by].into_iter().chain(&self.further)
    }

    /// Whether rows are parts of stacks, and so have a total cost besides their self cost.
    pub fn is_of_code(&self) -> bool {
        self.keys().any(By::is_code)
    }

    /// Whether rows have counters.
    pub fn has_counters(&self) -> bool {
        self.keys().all(By::has_counters)
    }

    /// Sorts by the key [`TIME`], if it has that. Rows of the same time keep their order.
    pub fn sort_by_time(&mut self) {
        let Some(column) = self.keys().position(|key| key.is_label(TIME)) else { return };
        let time = |row: &Row| row.cell(column).0.parse::<f64>().unwrap_or(f64::MAX);
        self.rows.sort_by(|a, b| time(a).total_cmp(&time(b)));
    }

    /// Puts the waits for locks first, in a table of waits by lock or by waker. Idle workers and joins
    /// often wait longer, but they matter less.
    pub fn put_locks_first(&mut self) {
        if self.by.is_label(wait::LOCK) {
            self.rows.sort_by_key(|row| row.name.starts_with('['));
        } else if self.by.is_label(wait::WAKER) {
            self.rows.sort_by_key(|row| (row.name.starts_with('['), row.detail != wait::LOCK));
        }
    }

    /// Gives each function that had a probe its count of calls, and a row if no sample did.
    fn add_calls(&mut self, profile: &Profile) {
        let Profile { meta, data, .. } = profile;
        for (counter, column) in meta.counters.iter().zip(&data.columns) {
            let Some((symbol, library)) = counter.probed() else { continue };
            // Debug information names a function without the suffix that the compiler gave its symbol.
            let is_probed = |row: &Row| {
                row.detail == library && (row.name == symbol || row.name == names::stable(symbol))
            };
            let new_row = || Row::empty(symbol.into(), library.into(), meta.events.len());
            let index = position_or_push(&mut self.rows, is_probed, new_row);

            let counted: f64 = (0..data.row_count()).map(|row| column.get(row).value).sum();
            let calls = self.rows[index].calls.get_or_insert(0);
            *calls = calls.saturating_add(counted.round() as u64);
        }
    }

    /// Sorts by falling total cost of the first event. Rows that tie keep their order.
    pub fn sort_by_total(&mut self) {
        self.rows.sort_by_key(|row| Reverse(row.total_cost.first().map(|cost| cost.weight)));
    }

    /// How many rows make up 50%, 95% and 99% of the first event, which shows how flat a profile
    /// is. `None` if that event has no cost.
    pub fn concentration(&self) -> Option<[Concentration; 3]> {
        let costs = self.rows.iter().filter_map(|row| row.self_cost.first());
        let mut weights: Vec<f64> = costs.map(|cost| cost.weight as f64).collect();
        weights.sort_by(|a, b| b.total_cmp(a));
        let whole: f64 = weights.iter().sum();
        if whole == 0.0 {
            return None;
        }
        Some([0.5, 0.95, 0.99].map(|share| {
            let mut rows = 0;
            let mut covered = 0.0;
            while rows < weights.len() && covered < share * whole {
                covered += weights[rows];
                rows += 1;
            }
            Concentration { share, rows }
        }))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::{labelled, sampled, samples};

    #[test]
    fn a_recursive_function_is_charged_once() {
        let profile = sampled(&[("main;walk;walk", 3), ("main;walk;walk;leaf", 2)]);
        let rows = Table::new(&profile, &By::Function).unwrap().rows;
        assert_eq!(samples(&rows), [("walk", 3, 5), ("leaf", 2, 2), ("main", 0, 5)]);
    }

    #[test]
    fn several_keys_give_a_row_for_each_combination() {
        let profile =
            labelled("rank", &[("0", "main;f", 1), ("1", "main;f", 2), ("1", "main;g", 4)]);
        let table = Table::by_keys(&profile, &[By::Function, By::Label("rank".into())]).unwrap();
        let ranks: Vec<&str> = table.rows.iter().map(|row| row.cell(1).0).collect();
        assert_eq!(ranks, ["1", "1", "0", "1", "0"]);
        assert_eq!(
            samples(&table.rows),
            [("g", 4, 4), ("f", 2, 2), ("f", 1, 1), ("main", 0, 6), ("main", 0, 1)]
        );
    }

    #[test]
    fn concentration_counts_the_fewest_rows() {
        let table =
            Table::new(&sampled(&[("a", 60), ("b", 36), ("c", 2), ("d", 2)]), &By::Function);
        assert_eq!(table.unwrap().concentration().unwrap().map(|part| part.rows), [1, 2, 4]);
    }
}
