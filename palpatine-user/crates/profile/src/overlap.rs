//! Sums of counters over the time in which several of them were all counted.
//!
//! A ratio of two totals is wrong if one has gaps in which the other ran at another pace. So rows are
//! summed apart by the counters that they lack, and a ratio takes those that lack none of its own.

use crate::{Data, Gap, Total};

/// Rows with further combinations of gaps share the last group, which then lacks all that any does.
const MOST_GROUPS: usize = 64;

/// A set of counters by index. Those past its size share the last bit.
#[derive(Clone, Copy, Default, PartialEq)]
struct Counters(u128);

impl FromIterator<usize> for Counters {
    fn from_iter<I: IntoIterator<Item = usize>>(indexes: I) -> Self {
        Self(indexes.into_iter().fold(0, |bits, index| bits | 1 << index.min(127)))
    }
}

/// The rows that have gaps in the same counters.
#[derive(Clone)]
struct Group {
    gaps: Counters,
    /// The sum of the rows' lengths, in nanoseconds.
    time: f64,
    totals: Vec<Total>,
}

/// Some rows' sums, by their gaps. It stays empty for data without any.
#[derive(Clone, Default)]
pub struct Overlaps {
    groups: Vec<Group>,
}

/// The rows in which some counters were all counted.
pub struct Overlap {
    /// Every counter's total in those rows.
    pub totals: Vec<Total>,
    /// Their part of the time of all rows, from 0 to 1.
    pub share: f64,
}

impl Overlaps {
    /// The sums of the rows with these indexes.
    pub fn of_rows(data: &Data, rows: impl Iterator<Item = usize>) -> Self {
        let mut overlaps = Self::default();
        if data.has_gaps() {
            rows.for_each(|row| overlaps.add(data, row, 1.0));
        }
        overlaps
    }

    /// Adds a `share` of a row, from 0 to 1.
    pub fn add(&mut self, data: &Data, row: usize, share: f64) {
        if !data.has_gaps() {
            return;
        }
        let readings = data.columns.iter().map(|column| column.get(row).part(share));
        let gaps = readings.clone().enumerate().filter(|(_, reading)| reading.gap != Gap::None);
        let group = self.group(gaps.map(|(index, _)| index).collect(), data.columns.len());
        group.time += data.row_interval(row).length().max(1) as f64 * share;
        for (total, reading) in group.totals.iter_mut().zip(readings) {
            *total += reading;
        }
    }

    /// Adds the rows of `other`.
    pub fn append(&mut self, other: &Self) {
        for theirs in &other.groups {
            let own = self.group(theirs.gaps, theirs.totals.len());
            own.time += theirs.time;
            add_totals(&mut own.totals, &theirs.totals);
        }
    }

    fn group(&mut self, gaps: Counters, counters: usize) -> &mut Group {
        let known = self.groups.iter().position(|group| group.gaps == gaps);
        // Whole rows always have a group of their own, since they serve every ratio.
        if known.is_none() && (self.groups.len() < MOST_GROUPS || gaps == Counters::default()) {
            let group = Group { gaps, time: 0.0, totals: vec![Total::default(); counters] };
            self.groups.insert(0, group);
            return &mut self.groups[0];
        }
        let shared = || self.groups.iter().rposition(|group| group.gaps != Counters::default());
        let index = known.or_else(shared).unwrap_or(0);
        self.groups[index].gaps.0 |= gaps.0;
        &mut self.groups[index]
    }

    /// The rows that have all of `counters`, or `None` if those are all rows.
    pub fn of(&self, counters: impl IntoIterator<Item = usize>) -> Option<Overlap> {
        let wanted: Counters = counters.into_iter().collect();
        let (whole, lacking): (Vec<&Group>, Vec<&Group>) =
            self.groups.iter().partition(|group| group.gaps.0 & wanted.0 == 0);
        let mut totals = vec![Total::default(); lacking.first()?.totals.len()];
        for group in &whole {
            add_totals(&mut totals, &group.totals);
        }
        let time = |groups: &[&Group]| groups.iter().map(|group| group.time).sum::<f64>();
        Some(Overlap { totals, share: time(&whole) / (time(&whole) + time(&lacking)) })
    }
}

fn add_totals(sums: &mut [Total], totals: &[Total]) {
    for (sum, total) in sums.iter_mut().zip(totals) {
        *sum += *total;
    }
}
