//! The parts that the JSON of several commands shares.

use std::marker::PhantomData;

use palpatine_analysis::metrics::Values;
use palpatine_analysis::table::Cost;
use palpatine_profile::{Event, Interval, Total};
use serde::Serialize;
use serde_json::{Map, Value};

use super::quantities::{number, seconds};

/// A part of a view as JSON that borrows nothing, and so can outlive what it was made from.
pub fn to_value(part: impl Serialize) -> Value {
    serde_json::to_value(part).expect("views have only strings for keys")
}

/// A JSON object whose keys come from the data, such as names of events, and whose values are `V`s.
///
/// Keys keep the order in which they first came. A repeated key has its last value.
#[derive(Serialize)]
#[serde(transparent)]
pub struct NameMap<V> {
    entries: Map<String, Value>,
    #[serde(skip)]
    values: PhantomData<V>,
}

impl<V> Default for NameMap<V> {
    fn default() -> Self {
        Self { entries: Map::new(), values: PhantomData }
    }
}

impl<K: Into<String>, V: Serialize> FromIterator<(K, V)> for NameMap<V> {
    fn from_iter<I: IntoIterator<Item = (K, V)>>(entries: I) -> Self {
        let entry = |(name, value): (K, V)| (name.into(), to_value(value));
        Self { entries: entries.into_iter().map(entry).collect(), values: PhantomData }
    }
}

impl NameMap<u64> {
    /// Whether any value is above 0.
    pub fn has_any(&self) -> bool {
        self.entries.values().any(|value| *value != 0)
    }
}

/// One value for each of `events`, by the event's name.
pub fn per_event<V: Serialize>(
    events: &[Event],
    values: impl IntoIterator<Item = V>,
) -> NameMap<V> {
    events.iter().map(|event| &event.name).zip(values).collect()
}

/// Each sampled event's weight, in the event's own unit.
pub fn weights(events: &[Event], costs: &[Cost]) -> NameMap<u64> {
    per_event(events, costs.iter().map(|cost| cost.weight))
}

/// Each counter's total by its name, to three decimals. Times are in nanoseconds.
///
/// A counter that never ran is left out. So are levels, which are among the metrics, and the counts
/// of calls, which are in their functions' rows.
#[derive(Default, Serialize)]
pub struct CountersJson(NameMap<Value>);

impl CountersJson {
    /// `totals` has a [`Total`] for each of `counters`, or an `Option` of one.
    pub fn new<T: Copy + Into<Option<Total>>>(counters: &[Event], totals: &[T]) -> Self {
        let plain = counters.iter().zip(totals).filter(|(counter, _)| counter.is_plain());
        let entries = plain.filter_map(|(counter, &total)| {
            let value = total.into()?.value()?;
            Some((&counter.name, number((value * 1e3).round() / 1e3)))
        });
        Self(entries.collect())
    }
}

/// Each metric's value by its name. Ratios run from 0 to 1. A metric without a value is left out.
#[derive(Default, Serialize)]
pub struct MetricsJson(NameMap<f64>);

impl MetricsJson {
    /// Keeps the order of `values`, which is that of the metrics' definitions.
    pub fn new(values: &Values) -> Self {
        Self(values.iter().map(|(metric, value)| (&metric.name, value)).collect())
    }
}

/// A stretch of time, counted from the source's time 0.
#[derive(Serialize)]
pub struct SpanJson {
    start_s: f64,
    end_s: f64,
}

impl From<Interval> for SpanJson {
    fn from(span: Interval) -> Self {
        Self { start_s: seconds(span.start), end_s: seconds(span.end) }
    }
}

#[cfg(test)]
mod tests {
    use palpatine_profile::Reading;

    use super::*;

    #[test]
    fn a_repeated_name_keeps_its_place_and_takes_the_last_value() {
        let map: NameMap<u64> = [("b", 1), ("a", 2), ("b", 3)].into_iter().collect();
        assert_eq!(serde_json::to_string(&map).unwrap(), r#"{"b":3,"a":2}"#);
    }

    #[test]
    fn only_plain_counters_that_ran_are_listed() {
        let counters = [Event::new("a"), Event::new("b"), Event::new("c"), Event::level("ipc")];
        let readings =
            [Reading::exact(7.0), Reading::exact(0.12345), Reading::UNKNOWN, Reading::exact(1.0)];
        let totals = readings.map(|reading| {
            let mut total = Total::default();
            total += reading;
            total
        });
        let json = serde_json::to_string(&CountersJson::new(&counters, &totals)).unwrap();
        assert_eq!(json, r#"{"a":7,"b":0.123}"#);
    }
}
