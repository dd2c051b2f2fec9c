//! The agent's state as its threads share it, and the routes `/metrics` and `/healthz` that show
//! it.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use axum::Router;
use axum::extract::State;
use axum::http::{StatusCode, header};
use axum::response::IntoResponse;
use axum::routing::get;
use palpatine_capture::own_usage;
use palpatine_profile::Accounts;
use palpatine_profile::store::folder::{Entry, Store};

use crate::metrics::{self, SinkMetrics, Snapshot};
use crate::sinks::Progress;

/// The agent is unhealthy when it has stored nothing for this many windows, and for [`MIN_STALL`].
const STALLED_WINDOWS: u32 = 3;
const MIN_STALL: Duration = Duration::from_secs(5);

/// What changes with each window.
pub struct Status {
    /// The session's totals.
    pub accounts: Accounts,
    /// The sampling rate in hertz, after the budget has had its say.
    pub frequency: f64,
    pub stored_windows: u64,
    /// Windows that couldn't be written to the store.
    pub lost_windows: u64,
    /// When a window was last stored, or when the agent started.
    pub last_stored: Instant,
    /// Why the last window wasn't stored, if it wasn't.
    pub store_error: Option<String>,
}

/// Everything that can be asked of a running agent.
pub struct Monitor {
    pub store: Arc<Store>,
    pub sinks: Vec<Arc<Progress>>,
    /// The length of a window.
    window: Duration,
    status: Mutex<Status>,
}

impl Monitor {
    pub fn new(
        store: Arc<Store>,
        sinks: Vec<Arc<Progress>>,
        window: Duration,
        frequency: f64,
    ) -> Self {
        let status = Status {
            accounts: Accounts::default(),
            frequency,
            stored_windows: 0,
            lost_windows: 0,
            last_stored: Instant::now(),
            store_error: None,
        };
        Self { store, sinks, window, status: Mutex::new(status) }
    }

    pub fn status(&self) -> MutexGuard<'_, Status> {
        self.status.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Counts the files that have left the store before a sink got them.
    pub fn count_as_dropped(&self, gone: &[Entry]) {
        for sink in &self.sinks {
            sink.add_dropped(sink.backlog(gone));
        }
    }

    pub fn routes(self: Arc<Self>) -> Router {
        Router::new().route("/metrics", get(scrape)).route("/healthz", get(health)).with_state(self)
    }

    fn snapshot(&self) -> Snapshot {
        let usage = own_usage();
        let entries = self.store.entries();
        let status = self.status();
        Snapshot {
            cpu_seconds: usage.cpu_ns as f64 / 1e9,
            resident_bytes: usage.resident_bytes,
            open_descriptors: usage.descriptors as u64,
            frequency: status.frequency,
            accounts: status.accounts.clone(),
            stored_windows: status.stored_windows,
            lost_windows: status.lost_windows,
            store_bytes: entries.iter().map(|entry| entry.bytes).sum(),
            sinks: self.sinks.iter().map(|sink| sink_metrics(sink, &entries)).collect(),
        }
    }
}

fn sink_metrics(sink: &Progress, entries: &[Entry]) -> SinkMetrics {
    SinkMetrics {
        name: sink.name(),
        backlog: sink.backlog(entries),
        failures: sink.failures(),
        dropped: sink.dropped(),
    }
}

async fn scrape(State(monitor): State<Arc<Monitor>>) -> impl IntoResponse {
    ([(header::CONTENT_TYPE, metrics::CONTENT_TYPE)], monitor.snapshot().into_text())
}

/// A dead sink doesn't make the agent unhealthy, since restarting the agent wouldn't help.
async fn health(State(monitor): State<Arc<Monitor>>) -> (StatusCode, String) {
    let status = monitor.status();
    let stall = status.last_stored.elapsed();
    if stall <= (STALLED_WINDOWS * monitor.window).max(MIN_STALL) {
        return (StatusCode::OK, "ok\n".into());
    }
    let cause = status.store_error.as_deref().unwrap_or("the collector is stuck");
    let text = format!("no window was stored for {} s: {cause}\n", stall.as_secs());
    (StatusCode::SERVICE_UNAVAILABLE, text)
}
