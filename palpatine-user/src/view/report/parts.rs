//! What a report's rows are made of: the libraries that own code spends its time in, and each rank's
//! time in an MPI call.

use std::io::{self, Write};

use palpatine_analysis::balance::{NOT_IN_MPI, RANK};
use palpatine_analysis::table::{
    By, Cost, MPI_CALL, NO_OWN_CODE, Row, SPENT_IN, Table, UNLABELLED,
};
use palpatine_analysis::written::WrittenNames;
use palpatine_profile::{EventId, Profile};
use rustc_hash::FxHashMap;

use crate::view::text::{Screen, file_name, wrap};

/// A line of own code is listed if it spends this share of the time in one kind of foreign code.
const LISTED_SHARE: f64 = 0.02;
const LISTED_LINES: usize = 8;

/// A part of a row, with its self cost in the first event.
pub(super) struct Part {
    pub name: String,
    pub cost: Cost,
}

/// The values of a row's keys, with their details.
type RowKey = Vec<(String, String)>;

/// Each row's parts, the costliest first.
#[derive(Default)]
pub(super) struct Division(FxHashMap<RowKey, Vec<Part>>);

impl Division {
    /// Divides the rows of `table` by one more label.
    fn new(profile: &Profile, table: &Table, label: &str) -> Self {
        let keys: Vec<By> = table.keys().cloned().chain([By::Label(label.into())]).collect();
        let mut division = Self::default();
        for row in Table::of_samples_by_keys(profile, &keys, &profile.data.samples).rows {
            let (name, _) = row.cell(keys.len() - 1);
            let cost = row.self_cost[EventId::FIRST];
            if name != UNLABELLED && cost.weight != 0 {
                division
                    .0
                    .entry(key_of(&row, keys.len() - 1))
                    .or_default()
                    .push(Part { name: name.into(), cost });
            }
        }
        division
    }

    pub fn of(&self, row: &Row) -> &[Part] {
        self.0.get(&key_of(row, row.further.len() + 1)).map_or(&[], Vec::as_slice)
    }
}

fn key_of(row: &Row, keys: usize) -> RowKey {
    (0..keys).map(|key| row.cell(key)).map(|(name, detail)| (name.into(), detail.into())).collect()
}

#[derive(Default)]
pub(super) struct Parts {
    /// Only with `--own`.
    pub spent_in: Option<Division>,
    /// The rows by line and by what that is spent in, unless the table has lines itself.
    lines: Vec<Row>,
    /// Only by MPI call, unless the table has ranks itself.
    pub ranks: Option<Division>,
    /// How many ranks have samples.
    pub rank_count: usize,
}

impl Parts {
    pub fn new(profile: &Profile, table: &Table) -> Self {
        let has_key = |label: &str| table.keys().any(|key| key.is_label(label));
        let mut parts = Self::default();
        if table.rows.is_empty() {
            return parts;
        }
        if profile.has_thread_label(SPENT_IN) && !has_key(SPENT_IN) {
            parts.spent_in = Some(Division::new(profile, table, SPENT_IN));
            if table.by == By::Function {
                let keys = [By::Line, By::Label(SPENT_IN.into())];
                parts.lines = Table::of_samples_by_keys(profile, &keys, &profile.data.samples).rows;
            }
        }
        if has_key(MPI_CALL) && !has_key(RANK) && profile.require_label(RANK).is_ok() {
            let ranks = Division::new(profile, table, RANK);
            let outside = table
                .rows
                .iter()
                .filter(|row| (0..=row.further.len()).any(|key| row.cell(key).0 == NOT_IN_MPI));
            parts.rank_count = outside.map(|row| ranks.of(row).len()).max().unwrap_or(0);
            parts.ranks = Some(ranks);
        }
        parts
    }

    /// Writes the own lines that spend the most time in foreign code, as sentences. `whole` is the
    /// cost of the first event.
    pub fn lines_text(
        &self,
        out: &mut dyn Write,
        whole: Cost,
        names: &WrittenNames,
        screen: Screen,
    ) -> io::Result<()> {
        let share = |row: &Row| row.self_cost[EventId::FIRST].share_of(whole);
        let is_listed = |row: &&Row| {
            row.cell(1).0 != UNLABELLED && row.name != NO_OWN_CODE && share(row) >= LISTED_SHARE
        };
        for (index, row) in self.lines.iter().filter(is_listed).take(LISTED_LINES).enumerate() {
            if index == 0 {
                writeln!(out, "\n{}", screen.bold("Where your code calls others'"))?;
            }
            // A row without lines has a remark in square brackets for its name.
            let place = if row.name.starts_with('[') {
                String::new()
            } else {
                format!(" ({})", file_name(&row.name))
            };
            let line = format!(
                "{}{place}, {:.0}%, in {}",
                names.of(&row.detail),
                100.0 * share(row),
                row.cell(1).0
            );
            writeln!(out, "  {}", wrap(&line, 4, screen.width))?;
        }
        Ok(())
    }
}
