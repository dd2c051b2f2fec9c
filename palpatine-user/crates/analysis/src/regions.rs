//! The cost of the regions that a program names in its own code.

use palpatine_profile::{Profile, REGION, VISITS, find_event};

use crate::table::{By, Row, Table, UNLABELLED};

/// One row for each region, named by its path, with each region before those inside it.
///
/// A row's total cost and its counters include the regions inside it. Its self cost and its count
/// of visits don't.
pub fn rows(profile: &Profile) -> Vec<Row> {
    if !profile.has_thread_label(REGION) {
        return Vec::new();
    }
    let mut rows =
        Table::of_samples(profile, &By::Label(REGION.into()), &profile.data.samples).rows;
    rows.retain(|row| row.name != UNLABELLED);
    // Comparing whole paths would put `a-b` between `a` and `a/b`.
    rows.sort_by(|a, b| a.name.split('/').cmp(b.name.split('/')));

    let visits = find_event(&profile.meta.counters, VISITS);
    // Outer regions go first, while the rows inside them still hold only their own counts.
    let mut remaining = rows.as_mut_slice();
    while let Some((outer, later)) = remaining.split_first_mut() {
        let prefix = format!("{}/", outer.name);
        for inner in later.iter().take_while(|row| row.name.starts_with(&prefix)) {
            include(outer, inner, visits);
        }
        remaining = later;
    }
    rows
}

/// Adds an inner region's cost and counts to an outer one's, except for the counter `visits`.
fn include(outer: &mut Row, inner: &Row, visits: Option<usize>) {
    for (total, cost) in outer.total_cost.iter_mut().zip(&inner.self_cost) {
        *total += *cost;
    }
    for (counter, totals) in outer.counters.iter_mut().zip(&inner.counters).enumerate() {
        if let (Some(outer_total), Some(inner_total)) = totals
            && Some(counter) != visits
        {
            *outer_total += *inner_total;
        }
    }
    outer.overlaps.append(&inner.overlaps);
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::{labelled, samples};

    #[test]
    fn a_region_includes_those_inside_it() {
        let entries =
            [("a", "f", 1), ("a-b", "f", 2), ("a/b", "f", 4), ("a/b/c", "f", 8), ("", "f", 16)];
        assert_eq!(
            samples(&rows(&labelled(REGION, &entries))),
            [("a", 1, 13), ("a/b", 4, 12), ("a/b/c", 8, 8), ("a-b", 2, 2)]
        );
    }
}
