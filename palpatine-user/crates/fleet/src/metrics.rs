//! The agent's own cost, losses and backlog, for Prometheus. Dashboards depend on these names.

use std::collections::BTreeMap;
use std::fmt;

use palpatine_profile::Accounts;
use prometheus_client::collector::Collector;
use prometheus_client::encoding::{
    DescriptorEncoder, EncodeMetric, MetricEncoder, prometheus_text,
};
use prometheus_client::metrics::counter::ConstCounter;
use prometheus_client::metrics::gauge::ConstGauge;
use prometheus_client::metrics::{MetricType, TypedMetric};
use prometheus_client::registry::Registry;

/// Prometheus's classic text format, which every scraper reads.
pub const CONTENT_TYPE: &str = "text/plain; version=0.0.4";

/// The values of one scrape. [`Collector::encode`] says what each one means.
#[derive(Debug, Default)]
pub struct Snapshot {
    pub cpu_seconds: f64,
    pub resident_bytes: u64,
    pub open_descriptors: u64,
    pub frequency: f64,
    pub accounts: Accounts,
    pub stored_windows: u64,
    pub lost_windows: u64,
    pub store_bytes: u64,
    pub sinks: Vec<SinkMetrics>,
}

/// The values that have the label `sink`.
#[derive(Debug)]
pub struct SinkMetrics {
    pub name: &'static str,
    pub backlog: u64,
    pub failures: u64,
    pub dropped: u64,
}

impl Snapshot {
    /// The body of an answer with [`CONTENT_TYPE`].
    pub fn into_text(self) -> String {
        let mut registry = Registry::default();
        registry.register_collector(Box::new(self));
        let mut text = String::new();
        prometheus_text::encode(&mut text, &registry).expect("a string takes any text");
        text
    }

    fn by_sink<M>(&self, metric: impl Fn(&SinkMetrics) -> M) -> Family<'_, M> {
        Family {
            label: "sink",
            series: self.sinks.iter().map(|sink| (sink.name, metric(sink))).collect(),
        }
    }
}

impl Collector for Snapshot {
    /// The encoder adds `_total` to the name of each counter.
    fn encode(&self, mut encoder: DescriptorEncoder) -> fmt::Result {
        let mut emit = |name: &str, help: &str, metric: &dyn EncodeMetric| {
            metric.encode(encoder.encode_descriptor(name, help, None, metric.metric_type())?)
        };
        emit(
            "process_cpu_seconds",
            "CPU time of the collector.",
            &ConstCounter::new(self.cpu_seconds),
        )?;
        emit(
            "process_resident_memory_bytes",
            "Resident memory, with the mapped BPF maps.",
            &ConstGauge::new(self.resident_bytes),
        )?;
        emit(
            "process_open_fds",
            "Open file descriptors.",
            &ConstGauge::new(self.open_descriptors),
        )?;
        emit(
            "palpatine_sampling_frequency_hertz",
            "The present rate on each busy CPU.",
            &ConstGauge::new(self.frequency),
        )?;
        emit(
            "palpatine_samples",
            "Samples that reached the sampler.",
            &ConstCounter::new(self.accounts.reached),
        )?;
        emit("palpatine_lost_samples", "Samples that were lost.", &by_cause(&self.accounts.lost))?;
        emit(
            "palpatine_missed",
            "Other things that were missed.",
            &by_cause(&self.accounts.missed),
        )?;
        emit(
            "palpatine_windows",
            "Windows that were stored.",
            &ConstCounter::new(self.stored_windows),
        )?;
        emit(
            "palpatine_lost_windows",
            "Windows that couldn't be stored.",
            &ConstCounter::new(self.lost_windows),
        )?;
        emit(
            "palpatine_store_bytes",
            "Size of the store's recordings.",
            &ConstGauge::new(self.store_bytes),
        )?;
        emit(
            "palpatine_sink_backlog_windows",
            "Windows that wait for a sink.",
            &self.by_sink(|sink| ConstGauge::new(sink.backlog)),
        )?;
        emit(
            "palpatine_sink_failures",
            "Attempts that are to be repeated.",
            &self.by_sink(|sink| ConstCounter::new(sink.failures)),
        )?;
        emit(
            "palpatine_sink_dropped_windows",
            "Windows that a sink refused, or that expired before it got them.",
            &self.by_sink(|sink| ConstCounter::new(sink.dropped)),
        )
    }
}

fn by_cause(counts: &BTreeMap<String, u64>) -> Family<'_, ConstCounter> {
    let series = counts.iter().map(|(cause, count)| (cause.as_str(), ConstCounter::new(*count)));
    Family { label: "cause", series: series.collect() }
}

/// A metric with one label. Unlike the library's family, it keeps its series in order.
struct Family<'a, M> {
    label: &'static str,
    /// Each value of the label, with its metric.
    series: Vec<(&'a str, M)>,
}

impl<M: EncodeMetric + TypedMetric> EncodeMetric for Family<'_, M> {
    fn encode(&self, mut encoder: MetricEncoder) -> fmt::Result {
        for (value, metric) in &self.series {
            metric.encode(encoder.encode_family(&[(self.label, *value)])?)?;
        }
        Ok(())
    }

    fn metric_type(&self) -> MetricType {
        M::TYPE
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_types_and_labels_are_those_that_dashboards_use() {
        let mut snapshot = Snapshot {
            cpu_seconds: 0.25,
            frequency: 9.5,
            store_bytes: 1 << 30,
            ..Snapshot::default()
        };
        snapshot.accounts.lost.insert("a full map".into(), 3);
        snapshot.sinks.push(SinkMetrics { name: "otlp", backlog: 2, failures: 1, dropped: 0 });
        let text = snapshot.into_text();
        let lines: Vec<&str> = text.lines().filter(|line| !line.starts_with("# HELP")).collect();
        let expected = r#"# TYPE process_cpu_seconds_total counter
process_cpu_seconds_total 0.25
# TYPE process_resident_memory_bytes gauge
process_resident_memory_bytes 0
# TYPE process_open_fds gauge
process_open_fds 0
# TYPE palpatine_sampling_frequency_hertz gauge
palpatine_sampling_frequency_hertz 9.5
# TYPE palpatine_samples_total counter
palpatine_samples_total 0
# TYPE palpatine_lost_samples_total counter
palpatine_lost_samples_total{cause="a full map"} 3
# TYPE palpatine_missed_total counter
# TYPE palpatine_windows_total counter
palpatine_windows_total 0
# TYPE palpatine_lost_windows_total counter
palpatine_lost_windows_total 0
# TYPE palpatine_store_bytes gauge
palpatine_store_bytes 1073741824
# TYPE palpatine_sink_backlog_windows gauge
palpatine_sink_backlog_windows{sink="otlp"} 2
# TYPE palpatine_sink_failures_total counter
palpatine_sink_failures_total{sink="otlp"} 1
# TYPE palpatine_sink_dropped_windows_total counter
palpatine_sink_dropped_windows_total{sink="otlp"} 0"#;
        assert_eq!(lines.join("\n"), expected);
    }
}
