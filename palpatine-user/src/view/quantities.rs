//! Counts and metrics, as every view shows them.

use palpatine_analysis::metrics::{Metric, Style};
use palpatine_profile::{Event, units};
use serde_json::Value;

/// Whole numbers below this fit an `i64`.
const LARGEST_INTEGER: f64 = 9e18;

/// An amount of an event for people: a duration for a clock, and a count for anything else.
pub fn amount(event: &Event, value: f64) -> String {
    match event.unit.as_str() {
        _ if event.is_time() => units::duration(value),
        "bytes" if value >= 0.0 => units::size(value as u64),
        "joules" => format!("{} J", units::significant(value)),
        _ => units::count(value),
    }
}

/// A metric's value for people.
pub fn metric(metric: &Metric, value: f64) -> String {
    match metric.style {
        Style::Number => units::significant(value),
        Style::Share | Style::Slots(_) => units::percent(value),
    }
}

/// A count for JSON or CSV. Counts are held as floats, but a whole one is written without `.0`.
pub fn number(value: f64) -> Value {
    let is_integer = value.fract() == 0.0 && value.abs() < LARGEST_INTEGER;
    if is_integer { Value::from(value as i64) } else { Value::from(value) }
}

/// An instruction's address for JSON or CSV, in hexadecimal as disassemblers show it.
pub fn address(address: u64) -> String {
    format!("{address:#x}")
}

/// Nanoseconds in the unit of JSON's and CSV's times.
pub fn seconds(nanoseconds: u64) -> f64 {
    nanoseconds as f64 / 1e9
}
