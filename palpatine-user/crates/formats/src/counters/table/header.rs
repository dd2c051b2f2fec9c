//! Makes one name for each column out of the rows above a table's numbers.
//!
//! Beside the row of names there may be one of units, and one that says which CPU each column is of,
//! as pandas writes a `MultiIndex` and people merge cells.

use anyhow::{Result, bail};
use palpatine_profile::canonical_event;

use super::layout::Layout;
use super::units::{is_unit, seconds_in_time_column};
use crate::counters::stat::is_common_event;

/// How the names of the parts of a machine or a job start, whose counts can be added up.
const PLACES: [&str; 10] =
    ["cpu", "core", "socket", "die", "node", "thread", "rank", "host", "tid", "pid"];

/// What the rows above the numbers say of one column.
#[derive(Default)]
pub struct Heading {
    pub name: String,
    /// Without brackets, and empty if the table has no row of units.
    pub unit: String,
    /// Such as `CPU3`, and empty if the column is of the whole target.
    pub place: String,
}

/// The heading of each column. It fails if several rows of names don't fit together, and warns of a
/// row that it has no use for.
pub fn headings(layout: &Layout, warnings: &mut Vec<String>) -> Result<Vec<Heading>> {
    let widest = layout.names();
    let mut units: &[String] = &[];
    let mut name_rows = vec![widest];
    for (is_below, row) in layout.other_head_rows() {
        if is_units(row) {
            units = row;
        } else if is_places(row) || (is_below && filled(row).count() > 1) {
            name_rows.push(row);
        }
    }
    let places = name_rows.iter().copied().find(|row| is_places(row) && name_rows.len() > 1);
    name_rows.retain(|row| Some(*row) != places);
    // Of two rows with equally many events, the lower one describes the upper.
    let events = |row: &[String]| filled(row).filter(|cell| is_event(cell)).count();
    let names = name_rows.iter().copied().rev().max_by_key(|row| events(row)).unwrap_or(widest);

    let mut headings = Vec::new();
    let mut place = "";
    for column in 0..widest.len().max(names.len()) {
        // A merged cell has its text in the first of its columns.
        let own_place = cell(places.unwrap_or_default(), column);
        let is_repeated = filled(names).filter(|name| *name == cell(names, column)).count() > 1;
        place = if own_place.is_empty() && is_repeated { place } else { own_place };
        // pandas names the index in a row of its own, and the levels in its place.
        let head = layout.other_head_rows().map(|(_, row)| row).chain([widest]);
        let stacked = [names].into_iter().chain(head.filter(|row| *row != units));
        let time = stacked
            .map(|row| cell(row, column))
            .find(|name| seconds_in_time_column(name).is_some());
        let name = time.filter(|_| places.is_some()).unwrap_or(cell(names, column));
        headings.push(Heading {
            name: name.to_owned(),
            unit: cell(units, column).trim_matches(['[', ']', '(', ')']).to_owned(),
            place: if is_place(place) { place.to_owned() } else { String::new() },
        });
    }
    let mut kinds = headings.iter().filter_map(|heading| kind_of_place(&heading.place));
    if let Some(first) = kinds.next()
        && let Some(other) = kinds.find(|kind| *kind != first)
    {
        bail!(
            "it has columns by {first} and by {other}, which may count the same twice; keep one kind"
        );
    }
    if name_rows.len() > 1 && places.is_none() && has_twice(names) {
        bail!(
            "it has two header rows, and neither names CPUs or ranks, whose counts could be added \
             up; join them into one row, with another name for each column"
        );
    }
    for row in name_rows.into_iter().filter(|row| *row != names) {
        warnings.push(format!("passed over one of two header rows: `{}`", row.join(",")));
    }
    Ok(headings)
}

fn cell(row: &[String], column: usize) -> &str {
    row.get(column).map_or("", String::as_str)
}

fn filled(row: &[String]) -> impl Iterator<Item = &str> {
    row.iter().map(String::as_str).filter(|cell| !cell.is_empty())
}

fn has_twice(row: &[String]) -> bool {
    filled(row).enumerate().any(|(index, name)| filled(row).take(index).any(|other| other == name))
}

fn is_event(name: &str) -> bool {
    is_common_event(&canonical_event(name))
}

fn is_units(row: &[String]) -> bool {
    2 * filled(row).filter(|cell| is_unit(cell)).count() >= filled(row).count()
}

/// The entry of [`PLACES`] for a cell such as `CPU3`, `rank 0` or `node-12`.
fn kind_of_place(cell: &str) -> Option<&'static str> {
    let kind =
        Some(cell.trim_end_matches(|c: char| c.is_ascii_digit())).filter(|kind| *kind != cell)?;
    PLACES
        .into_iter()
        .find(|known| known.eq_ignore_ascii_case(kind.trim_end_matches([' ', '-', '_'])))
}

fn is_place(cell: &str) -> bool {
    kind_of_place(cell).is_some()
}

/// Whether a row names two or more places, and nothing else but perhaps the first column.
fn is_places(row: &[String]) -> bool {
    let after_first = row.get(1..).unwrap_or_default();
    filled(row).filter(|cell| is_place(cell)).count() > 1 && filled(after_first).all(is_place)
}
