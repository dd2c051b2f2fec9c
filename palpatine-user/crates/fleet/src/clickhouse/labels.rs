//! Finding out which labels a fleet has, and turning a choice of their values into conditions.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Result, bail};
use palpatine_profile::MOST_VALUES;
use palpatine_profile::query::Mismatch;

use super::database::{Database, string_literal};
use super::schema::{ContentId, Day, LABELS};

/// A condition lists the ids of up to so many label sets. For more, it has a subquery.
const MAX_LISTED_IDS: usize = 1000;

/// Whose sets of labels hold a label. A fact has the id of one set of each kind.
#[derive(Clone, Copy, Default)]
pub struct Holders {
    pub hosts: bool,
    pub processes: bool,
}

/// The labels that have been in use since some day.
#[derive(Default)]
pub struct KnownLabels {
    by_name: BTreeMap<String, Holders>,
}

impl KnownLabels {
    /// Fails, with the names that exist, if the fleet has no such label.
    pub fn holders(&self, name: &str) -> Result<Holders> {
        if let Some(holders) = self.by_name.get(name) {
            return Ok(*holders);
        }
        if self.by_name.is_empty() {
            bail!(Mismatch::EmptyTime(String::new()));
        }
        let names: Vec<&str> = self.by_name.keys().map(String::as_str).collect();
        bail!("this fleet has no label `{name}`; it has {}", names.join(", "));
    }
}

/// Conditions on facts. Each is empty or starts with ` AND `.
#[derive(Default)]
pub struct LabelConditions {
    /// Those that need only a fact's `host`, and so apply to whole windows.
    pub on_hosts: String,
    /// Those that need `process`, which is an element of a fact's array `processes`.
    pub on_processes: String,
    /// One on a rollup's `service` that follows from those, and lets the server skip the other services.
    pub on_service: String,
}

impl Database {
    pub(super) fn known_labels(&self, since: Day) -> Result<KnownLabels> {
        let rows: Vec<(String, u8)> = self.select(&format!(
            "SELECT DISTINCT name, of_host FROM {} ARRAY JOIN names AS name WHERE seen >= {since}",
            self.table(&LABELS),
        ))?;
        let mut known = KnownLabels::default();
        for (name, of_host) in rows {
            let holders = known.by_name.entry(name).or_default();
            holders.hosts |= of_host != 0;
            holders.processes |= of_host == 0;
        }
        Ok(known)
    }

    /// Up to [`MOST_VALUES`] values of each label that has been in use since that day.
    pub(super) fn label_values(&self, since: Day) -> Result<BTreeMap<String, BTreeSet<String>>> {
        let rows: Vec<(String, Vec<String>)> = self.select(&format!(
            "SELECT name, arraySlice(groupUniqArray(text), 1, {MOST_VALUES}) FROM {} \
             ARRAY JOIN names AS name, texts AS text WHERE seen >= {since} GROUP BY name",
            self.table(&LABELS),
        ))?;
        Ok(rows.into_iter().map(|(name, values)| (name, values.into_iter().collect())).collect())
    }

    /// The conditions for matching every label in `wanted`, in any of the values given for it.
    pub(super) fn label_conditions(
        &self,
        wanted: &[(String, String)],
        known: &KnownLabels,
    ) -> Result<LabelConditions> {
        let mut values_of: BTreeMap<&str, Vec<&str>> = BTreeMap::new();
        for (name, value) in wanted {
            values_of.entry(name).or_default().push(value);
        }
        let mut conditions = LabelConditions::default();
        for (name, values) in values_of {
            let is_matching = self.in_matching_sets(name, &values)?;
            let holders = known.holders(name)?;
            if name == "service" {
                let literals: Vec<String> =
                    values.iter().map(|value| string_literal(value)).collect();
                conditions.on_service =
                    format!(" AND (service = {})", literals.join(" OR service = "));
            }
            if !holders.processes {
                conditions.on_hosts += &format!(" AND host {is_matching}");
            } else if !holders.hosts {
                conditions.on_processes += &format!(" AND process {is_matching}");
            } else {
                conditions.on_processes +=
                    &format!(" AND (host {is_matching} OR process {is_matching})");
            }
        }
        Ok(conditions)
    }

    /// An `IN` clause for the ids of the label sets in which `name` has one of `values`.
    fn in_matching_sets(&self, name: &str, values: &[&str]) -> Result<String> {
        let name = string_literal(name);
        let has_value =
            |value: &&str| format!("texts[indexOf(names, {name})] = {}", string_literal(value));
        let query = format!(
            "SELECT DISTINCT id FROM {} WHERE has(names, {name}) AND ({})",
            self.table(&LABELS),
            values.iter().map(has_value).collect::<Vec<_>>().join(" OR ")
        );
        // Old servers use their index only for a list, but a list can be neither empty nor endless.
        let ids: Vec<ContentId> = self.select(&format!("{query} LIMIT {MAX_LISTED_IDS}"))?;
        Ok(match ids.len() {
            1..MAX_LISTED_IDS => format!("IN ({})", ContentId::list(&ids)),
            _ => format!("GLOBAL IN ({query})"),
        })
    }
}
