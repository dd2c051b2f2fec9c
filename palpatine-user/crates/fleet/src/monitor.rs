//! `/metrics` and `/healthz`: the agent's own cost, losses and backlog.

use std::collections::BTreeMap;
use std::fmt::Write;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use axum::Router;
use axum::extract::State;
use axum::http::{StatusCode, header};
use axum::routing::get;
use palpatine_capture::own_usage;
use palpatine_profile::Accounts;
use palpatine_profile::store::folder::Keeper;

use super::sinks::Progress;

/// The agent is unhealthy when it has stored nothing for this many windows.
const PATIENCE: u32 = 3;

pub struct Figures {
    /// The session's totals.
    pub accounts: Accounts,
    pub frequency: f64,
    pub stored: u64,
    pub unstored: u64,
    pub last_stored: Instant,
    /// Why the last window wasn't stored.
    pub trouble: Option<String>,
}

pub struct Monitor {
    pub store: Arc<Keeper>,
    pub sinks: Vec<Arc<Progress>>,
    window: Duration,
    figures: Mutex<Figures>,
}

impl Monitor {
    pub fn new(
        store: Arc<Keeper>,
        sinks: Vec<Arc<Progress>>,
        window: Duration,
        frequency: f64,
    ) -> Self {
        let figures = Figures {
            accounts: Accounts::default(),
            frequency,
            stored: 0,
            unstored: 0,
            last_stored: Instant::now(),
            trouble: None,
        };
        Self { store, sinks, window, figures: Mutex::new(figures) }
    }

    pub fn figures(&self) -> MutexGuard<'_, Figures> {
        self.figures.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn routes(self: Arc<Self>) -> Router {
        let metrics = async |State(own): State<Arc<Self>>| {
            ([(header::CONTENT_TYPE, "text/plain; version=0.0.4")], own.metrics())
        };
        let health = async |State(own): State<Arc<Self>>| own.health();
        Router::new()
            .route("/metrics", get(metrics))
            .route("/healthz", get(health))
            .with_state(self)
    }

    /// A dead sink doesn't count: a restart wouldn't help it.
    fn health(&self) -> (StatusCode, String) {
        let figures = self.figures();
        let age = figures.last_stored.elapsed();
        if age <= (PATIENCE * self.window).max(Duration::from_secs(5)) {
            return (StatusCode::OK, "ok\n".into());
        }
        let cause = figures.trouble.as_deref().unwrap_or("the collector is stuck");
        (
            StatusCode::SERVICE_UNAVAILABLE,
            format!("no window was stored for {} s: {cause}\n", age.as_secs()),
        )
    }

    /// In Prometheus's text format. Label values are our own fixed words.
    fn metrics(&self) -> String {
        let (usage, entries, figures) = (own_usage(), self.store.entries(), self.figures());
        let mut text = String::new();
        let mut family = |name: &str, help: &str, values: Vec<(String, f64)>| {
            let kind = if name.ends_with("_total") { "counter" } else { "gauge" };
            writeln!(text, "# HELP {name} {help}\n# TYPE {name} {kind}").ok();
            values.iter().for_each(|(labels, value)| _ = writeln!(text, "{name}{labels} {value}"));
        };
        let one = |value: f64| vec![(String::new(), value)];
        let by_cause = |counts: &BTreeMap<String, u64>| {
            counts
                .iter()
                .map(|(cause, count)| (format!("{{cause={cause:?}}}"), *count as f64))
                .collect()
        };
        let by_sink = |value: &dyn Fn(&Progress) -> f64| {
            self.sinks
                .iter()
                .map(|sink| (format!("{{sink=\"{}\"}}", sink.name), value(sink)))
                .collect()
        };
        let read = |counter: &AtomicU64| counter.load(Relaxed) as f64;
        let Accounts { reached, lost, missed, .. } = &figures.accounts;
        family(
            "process_cpu_seconds_total",
            "CPU time of the collector.",
            one(usage.cpu_ns as f64 / 1e9),
        );
        family(
            "process_resident_memory_bytes",
            "Resident memory, with the mapped BPF maps.",
            one(usage.resident_bytes as f64),
        );
        family("process_open_fds", "Open file descriptors.", one(usage.descriptors as f64));
        family(
            "palpatine_sampling_frequency_hertz",
            "The present rate on each busy CPU.",
            one(figures.frequency),
        );
        family(
            "palpatine_samples_total",
            "Samples that reached the sampler.",
            one(*reached as f64),
        );
        family("palpatine_lost_samples_total", "Samples that were lost.", by_cause(lost));
        family("palpatine_missed_total", "Other things that were missed.", by_cause(missed));
        family("palpatine_windows_total", "Windows that were stored.", one(figures.stored as f64));
        family(
            "palpatine_lost_windows_total",
            "Windows that couldn't be stored.",
            one(figures.unstored as f64),
        );
        family(
            "palpatine_store_bytes",
            "Size of the store's recordings.",
            one(entries.iter().map(|entry| entry.bytes as f64).sum()),
        );
        family(
            "palpatine_sink_backlog_windows",
            "Windows that wait for a sink.",
            by_sink(&|sink| entries.iter().filter(|entry| sink.awaits(entry)).count() as f64),
        );
        family(
            "palpatine_sink_failures_total",
            "Attempts that are to be repeated.",
            by_sink(&|sink| read(&sink.failures)),
        );
        family(
            "palpatine_sink_dropped_windows_total",
            "Windows that a sink refused, or that expired before it got them.",
            by_sink(&|sink| read(&sink.dropped)),
        );
        text
    }
}
