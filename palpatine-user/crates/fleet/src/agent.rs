//! The agent: one thread collects, one closes and stores windows, and each sink has its own.

use std::net::SocketAddr;
use std::path::PathBuf;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, mpsc};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow};
use palpatine_capture::{self as capture, Pace, Session, Settings, Supervisor};
use palpatine_objects::symbols::Request;
use palpatine_profile::dates;
use palpatine_profile::store::folder::{Entry, Keeper, Limits};
use palpatine_profile::units::SECOND;
use palpatine_profile::{Batch, Profile};

use super::budget::Budget;
use super::calendar::Calendar;
use super::labelling::Labelling;
use super::monitor::Monitor;
use super::sinks::{Destination, Feeder};
use super::web;
use super::windows::Windows;

/// Windows that may wait for a slow disk. After that the kernel's maps fill, and count the loss.
const BACKLOG: usize = 8;
/// How long the sinks get at the end.
const LAST_CHANCE: Duration = Duration::from_secs(8);

pub struct Agent {
    pub settings: Settings,
    pub store: PathBuf,
    pub limits: Limits,
    pub labelling: Labelling,
    /// A share of all the machine's CPUs.
    pub cpu_budget: f64,
    pub listen: Option<SocketAddr>,
    pub destinations: Vec<Destination>,
}

/// A batch, and the wall-clock time of its end.
type Closed = (Batch, Request, u64);

impl Agent {
    /// Runs until a signal ends it.
    pub fn run(self) -> Result<()> {
        let mut supervisor = Supervisor::new()?;
        let (frequency, window) =
            (self.settings.frequency, Duration::from_nanos(self.settings.window.unwrap_or(SECOND)));
        let listener = self.listen.map(web::bind).transpose()?;
        let mut session = Session::open(self.settings)?;
        let store = Arc::new(Keeper::open(&self.store, self.limits)?);
        session.meta.notes.iter().for_each(|note| log::info!("{note}"));

        let (finished, all_finished) = mpsc::channel::<()>();
        let (mut stops, mut sinks) = (Vec::new(), Vec::new());
        for destination in self.destinations {
            let feeder = Feeder::new(destination, store.clone(), window);
            let ((stop, stopped), finished) = (mpsc::channel(), finished.clone());
            stops.push(stop);
            sinks.push(feeder.progress.clone());
            thread::Builder::new().name(feeder.progress.name.into()).spawn(move || {
                feeder.run(&stopped);
                drop(finished);
            })?;
        }
        let monitor = Arc::new(Monitor::new(store, sinks, window, frequency as f64));
        if let Some(listener) = listener {
            log::info!("metrics are at http://{}/metrics", listener.local_addr()?);
            let routes = monitor.clone().routes();
            thread::Builder::new().name("metrics".into()).spawn(move || {
                web::serve(listener, routes)
                    .unwrap_or_else(|error| log::warn!("no more metrics: {error:#}"))
            })?;
        }

        session.start(&mut supervisor)?;
        log::info!(
            "profiling {} at {frequency} Hz into {}",
            session.meta.target,
            self.store.display()
        );
        let cpus =
            session.meta.labels.get("cpus").and_then(|count| count.parse().ok()).unwrap_or(1.0);
        let closer = Closer {
            budget: Budget::new(self.cpu_budget * cpus, frequency),
            frequency,
            pace: session.pace(),
            monitor,
        };
        let ((batches, queue), meta) = (mpsc::sync_channel(BACKLOG), session.meta.clone());
        let closer = thread::Builder::new()
            .name("windows".into())
            .spawn(move || closer.run(queue, Windows::new(meta, self.labelling)))?;
        let ran = session.run(&mut supervisor, move |batch, request| {
            batches
                .send((batch, request, dates::now()))
                .ok()
                .context("windows are no longer stored")
        });
        closer.join().map_err(|_| anyhow!("storing a window failed"))?;
        drop((stops, finished));
        if all_finished.recv_timeout(LAST_CHANCE) == Err(mpsc::RecvTimeoutError::Timeout) {
            log::warn!("a sink is slow; what it lacks waits in the store for the next start");
        }
        ran
    }
}

struct Closer {
    budget: Budget,
    frequency: u64,
    pace: Option<Pace>,
    monitor: Arc<Monitor>,
}

impl Closer {
    fn run(mut self, queue: mpsc::Receiver<Closed>, mut windows: Windows) {
        // The first window isn't held to the budget: it pays for the start.
        let mut used_before = None;
        let (start, mut calendar) = (Instant::now(), Calendar::default());
        calendar.date(0, dates::now() / SECOND);
        for (batch, request, now) in queue {
            let (is_last, starts_anew) = (batch.accounts.finished, request.starts_anew);
            self.monitor.figures().accounts = batch.accounts.clone();
            let window = windows.close(batch, request, now);
            self.store(&window);
            let (time, samples) = (window.span.length(), window.accounts.reached);
            drop(window);
            if !is_last
                && self.tidy(calendar.date(start.elapsed().as_secs(), dates::now() / SECOND))
                || starts_anew
            {
                capture::trim_heap();
            }
            let used = capture::own_cpu_time();
            if let Some(before) = used_before.replace(used) {
                self.budget.update(time, used - before, samples);
                self.pace.iter().for_each(|pace| pace.set(self.budget.slowdown));
                self.monitor.figures().frequency =
                    self.frequency as f64 / f64::from(self.budget.slowdown);
            }
        }
    }

    fn store(&self, window: &Profile) {
        let trouble = self.monitor.store.add(window).err().map(|error| format!("{error:#}"));
        let mut figures = self.monitor.figures();
        match (&trouble, &figures.trouble) {
            (Some(cause), None) => log::warn!(
                "can't write to the store, so windows are lost until that is mended: {cause}"
            ),
            (None, Some(_)) => log::info!(
                "the store can be written again; {} lost so far",
                palpatine_profile::units::plural(figures.unstored as usize, "window")
            ),
            _ => {}
        }
        if trouble.is_some() {
            figures.unstored += 1;
        } else {
            (figures.stored, figures.last_stored) = (figures.stored + 1, Instant::now());
        }
        figures.trouble = trouble;
    }

    /// Holds the store to its limits. Returns whether it thinned something.
    fn tidy(&self, now: u64) -> bool {
        let Monitor { store, sinks, .. } = &*self.monitor;
        let count_missed = |gone: &[Entry]| {
            for sink in sinks {
                sink.dropped.fetch_add(
                    gone.iter().filter(|entry| sink.awaits(entry)).count() as u64,
                    Relaxed,
                );
            }
        };
        count_missed(&store.expire(now));
        let settled =
            sinks.iter().filter(|sink| sink.is_exact).map(|sink| sink.position.load(Relaxed)).min();
        let thinned = store.thin(now, settled.unwrap_or(u64::MAX)).unwrap_or_else(|error| {
            log::debug!("can't thin the store: {error:#}");
            Vec::new()
        });
        count_missed(&thinned);
        !thinned.is_empty()
    }
}
