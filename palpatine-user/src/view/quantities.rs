//! Counts and metrics, as every view shows them.

use palpatine_analysis::metrics::{Metric, Style};
use palpatine_profile::units;
use palpatine_profile::{Event, Total};
use serde_json::{Map, Value};

pub fn amount(event: &Event, value: f64) -> String {
    if event.is_time() { units::duration(value) } else { units::count(value) }
}

pub fn metric(metric: &Metric, value: f64) -> String {
    match metric.style {
        Style::Number => units::significant(value),
        Style::Share | Style::Slots(_) => units::percent(value),
    }
}

/// A whole number stays one in JSON and CSV.
pub fn number(value: f64) -> Value {
    if value.fract() == 0.0 && value.abs() < 9e18 { (value as i64).into() } else { value.into() }
}

pub fn seconds(nanoseconds: u64) -> f64 {
    nanoseconds as f64 / 1e9
}

/// A counter that never ran is left out.
pub fn counters_json(events: &[Event], totals: impl IntoIterator<Item = Option<Total>>) -> Value {
    let entry = |(event, total): (&Event, Option<Total>)| {
        Some((event.name.clone(), number((total?.value()? * 1e3).round() / 1e3)))
    };
    events
        .iter()
        .zip(totals)
        .filter(|(event, _)| event.is_plain())
        .filter_map(entry)
        .collect::<Map<_, _>>()
        .into()
}

pub fn metrics_json(values: &[(&Metric, f64)]) -> Value {
    values
        .iter()
        .map(|(metric, value)| (metric.name.clone(), Value::from(*value)))
        .collect::<Map<_, _>>()
        .into()
}
