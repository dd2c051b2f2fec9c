//! What the name of a function stands for, when the user may have typed only a part of it.

use anyhow::{Context, Result};
use palpatine_analysis::table::{By, Table};
use palpatine_analysis::written::WrittenNames;
use palpatine_profile::Profile;

/// The full name of the sampled function that is called `wanted`, or else of the costliest one
/// whose name contains it.
pub fn function_named<'a>(profile: &'a Profile, wanted: &str) -> Result<&'a str> {
    let mut table = Table::new(profile, &By::Function)?;
    table.sort_by_total();
    let names = WrittenNames::new(&profile.code);
    let exact = table.rows.iter().find(|row| row.name == wanted);
    let exact = exact.or_else(|| table.rows.iter().find(|row| names.of(&row.name) == wanted));
    let row = exact.or_else(|| table.rows.iter().find(|row| row.name.contains(wanted)));
    // The table ends here, so the result borrows the profile's copy of the name.
    let name = row.and_then(|row| profile.code.names.iter().find(|name| **name == row.name));
    name.map(String::as_str).with_context(|| {
        format!("no sampled function is named like `{wanted}`; `palpatine report -n 0` lists them")
    })
}
