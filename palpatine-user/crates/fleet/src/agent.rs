//! The agent's threads: one collects, one closes and stores windows, one thins them, one serves
//! metrics, and each sink has its own. So neither a slow disk nor a dead server holds up the sampling.

use std::net::{SocketAddr, TcpListener};
use std::path::PathBuf;
use std::sync::Arc;
use std::thread;
use std::time::Duration;

use anyhow::{Context, Result};
use palpatine_capture::{DebugInfo, Pipeline, Session, Settings, Supervisor};
use palpatine_profile::Meta;
use palpatine_profile::store::folder::{Limits, Store};
use palpatine_profile::units::SECOND;

use crate::archiver::Archiver;
use crate::budget::Budget;
use crate::labelling::Labelling;
use crate::monitor::Monitor;
use crate::sinks::{Destination, Feeders};
use crate::thinner::Thinner;
use crate::web;
use crate::windows::Windows;

/// Windows that may wait for a slow disk. After that the kernel's maps fill, and count the loss.
const QUEUED_WINDOWS: usize = 8;

/// Everything that an agent is told at its start.
pub struct Agent {
    /// What to sample. Its `window` is the time between two writes to the store.
    pub settings: Settings,
    /// The store's folder.
    pub store: PathBuf,
    pub limits: Limits,
    pub labelling: Labelling,
    /// The most that profiling may take, as a share of all the machine's CPUs.
    pub cpu_budget: f64,
    /// Where to serve `/metrics` and `/healthz`. Without it, the agent opens no port.
    pub listen: Option<SocketAddr>,
    pub destinations: Vec<Destination>,
}

impl Agent {
    /// Runs until a signal ends it.
    pub fn run(self) -> Result<()> {
        let mut supervisor = Supervisor::new()?;
        let frequency = self.settings.frequency;
        let window = Duration::from_nanos(self.settings.window.unwrap_or(SECOND));
        let listener = self.listen.map(web::bind).transpose()?;
        let mut session = Session::open(self.settings)?;
        let store = Arc::new(Store::open(&self.store, self.limits)?);
        for note in &session.meta.notes {
            log::info!("{note}");
        }

        let feeders = Feeders::spawn(self.destinations, &store, window)?;
        let monitor = Arc::new(Monitor::new(store, feeders.progress(), window, frequency as f64));
        if let Some(listener) = listener {
            spawn_metrics_server(listener, monitor.clone())?;
        }

        session.start(&mut supervisor)?;
        let meta = session.meta.clone();
        log::info!("profiling {} at {frequency} Hz into {}", meta.target, self.store.display());
        let budget = Budget::new(self.cpu_budget * cpu_count(&meta), frequency);
        let thinner = Thinner::start(monitor.clone())?;
        let archiver = Archiver::new(monitor, budget, session.pace());
        let pipeline = Pipeline::start(DebugInfo::Frugal, QUEUED_WINDOWS, move |batches| {
            archiver.run(batches, Windows::new(meta, self.labelling), thinner);
        })?;

        let outcome = session.run(&mut supervisor, |unnamed| pipeline.send(unnamed));
        pipeline.finish().context("storing a window failed")?;
        feeders.finish();
        outcome
    }
}

fn cpu_count(meta: &Meta) -> f64 {
    meta.labels.get("cpus").and_then(|count| count.parse().ok()).unwrap_or(1.0)
}

/// The thread runs until the process ends. If it fails, profiling goes on.
fn spawn_metrics_server(listener: TcpListener, monitor: Arc<Monitor>) -> Result<()> {
    log::info!("metrics are at http://{}/metrics", listener.local_addr()?);
    thread::Builder::new().name("metrics".into()).spawn(move || {
        if let Err(error) = web::serve(listener, monitor.routes()) {
            log::warn!("no more metrics: {error:#}");
        }
    })?;
    Ok(())
}
