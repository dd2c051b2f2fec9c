//! The timeline's curves: each metric, the resident memory, and each counter as a rate.

use palpatine_analysis::metrics::Metrics;
use palpatine_profile::{Overlaps, Profile, ResidentCurve, Total};
use serde::Serialize;

use crate::view::bins::Bins;

/// One figure over time.
#[derive(Serialize)]
pub struct Curve {
    /// A metric's label, or a counter's name followed by `/s`.
    name: String,
    /// One for each bin, and null where a counter never ran or nothing recorded.
    values: Vec<Option<f64>>,
}

impl Curve {
    fn new(name: String, values: impl Iterator<Item = Option<f64>>) -> Self {
        let single_precision = |value: f64| value.is_finite().then(|| f64::from(value as f32));
        Self { name, values: values.map(|value| value.and_then(single_precision)).collect() }
    }
}

/// The counters' sums over one bin.
struct BinTotals {
    /// The bin's nanoseconds that are in no gap.
    length: u64,
    counters: Vec<Total>,
    overlaps: Overlaps,
}

/// The metrics' curves and then the counters'. The page shows the first few that aren't all zero.
pub fn curves(profile: &Profile, bins: Bins) -> Vec<Curve> {
    let meta = &profile.meta;
    let totals = totals_by_bin(profile, bins);
    let metrics = Metrics::new(meta, &meta.counters);
    let values: Vec<_> = totals
        .iter()
        .map(|bin| metrics.of_totals(&bin.counters, &bin.overlaps, bin.length))
        .collect();

    let mut curves = Vec::new();
    for metric in metrics.known().filter(|metric| !metric.is_top_down_detail()) {
        let points = values.iter().map(|values| values.get(&metric.name));
        curves.push(Curve::new(metric.label.clone(), points));
    }
    if !profile.residences.is_empty() {
        let resident = ResidentCurve::new(&profile.residences);
        let points = bins.iter().map(|bin| resident.peak(bin).map(|bytes| bytes as f64));
        curves.insert(curves.len().min(1), Curve::new("resident bytes".into(), points));
    }
    for (index, counter) in meta.counters.iter().enumerate() {
        if counter.is_plain() && !counter.is_time() {
            let rate =
                |bin: &BinTotals| Some(bin.counters[index].value()? * 1e9 / bin.length as f64);
            curves.push(Curve::new(format!("{}/s", counter.name), totals.iter().map(rate)));
        }
    }
    curves
}

/// A row that straddles bins counts for each in proportion.
fn totals_by_bin(profile: &Profile, bins: Bins) -> Vec<BinTotals> {
    let data = &profile.data;
    let gaps = profile.gaps();
    let zeros = vec![Total::default(); data.columns.len()];
    let mut totals: Vec<BinTotals> = bins
        .iter()
        .map(|bin| BinTotals {
            length: gaps.recorded_time(bin),
            counters: zeros.clone(),
            overlaps: Overlaps::default(),
        })
        .collect();
    for row in 0..data.row_count() {
        for (bin, share) in bins.spread(data.row_interval(row), profile.span) {
            for (total, column) in totals[bin].counters.iter_mut().zip(&data.columns) {
                *total += column.get(row).part(share);
            }
            totals[bin].overlaps.add(data, row, share);
        }
    }
    totals
}
