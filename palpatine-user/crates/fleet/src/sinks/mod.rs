//! Takes the store's windows to a back end. Each has its own thread and its own place in the store.

mod otlp;
mod push;
mod pyroscope;

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, mpsc};
use std::time::Duration;

use anyhow::Result;
use palpatine_profile::Profile;
use palpatine_profile::store::folder::{Entry, Keeper};

use self::push::Pusher;
use super::clickhouse::{Database, Inserter};
use crate::http::Server;

/// The wait after a failure starts at one window, and doubles up to this many.
const LONGEST_WAIT: u32 = 30;

pub struct Window {
    pub number: u64,
    pub profile: Profile,
}

pub enum Failure {
    /// The same windows are to be sent again, no sooner than the server has asked.
    Passing(anyhow::Error, Option<Duration>),
    /// The same, at once.
    Mended(String),
    /// The server won't ever take them.
    Final(anyhow::Error),
}

pub trait Sink {
    /// Takes as many windows as go together, and sends them.
    fn send(&mut self, windows: &mut dyn Iterator<Item = Window>) -> Result<(), Failure>;
}

pub enum Destination {
    /// With the time between inserts.
    ClickHouse(Database, Duration),
    Pyroscope(Server),
    Otlp(Server),
}

/// What the rest of the agent sees of a sink.
#[derive(Default)]
pub struct Progress {
    pub name: &'static str,
    /// Whether its windows must stay unthinned until it has them.
    pub is_exact: bool,
    /// The number of the last window that it is done with.
    pub position: AtomicU64,
    pub failures: AtomicU64,
    /// Windows that it won't get.
    pub dropped: AtomicU64,
}

impl Progress {
    pub fn awaits(&self, entry: &Entry) -> bool {
        entry.level == 0 && entry.last > self.position.load(Relaxed)
    }
}

pub struct Feeder {
    sink: Box<dyn Sink + Send>,
    store: Arc<Keeper>,
    /// The store's file for its position.
    file: String,
    window: Duration,
    period: Duration,
    pub progress: Arc<Progress>,
}

/// Between `least` and `most` times `time`, so that a fleet doesn't move in step.
fn jittered(time: Duration, least: f64, most: f64) -> Duration {
    time.mul_f64(least + (most - least) * (palpatine_profile::random_id() as f64 / u64::MAX as f64))
}

impl Feeder {
    pub fn new(destination: Destination, store: Arc<Keeper>, window: Duration) -> Self {
        let id = store.id;
        let (name, place, period, sink): (_, _, _, Box<dyn Sink + Send>) = match destination {
            Destination::ClickHouse(database, period) => {
                ("clickhouse", database.to_string(), period, Box::new(Inserter::new(database, id)))
            }
            Destination::Pyroscope(server) => (
                "pyroscope",
                server.to_string(),
                window,
                Box::new(Pusher::new(server, id, &pyroscope::PROTOCOL)),
            ),
            Destination::Otlp(server) => (
                "otlp",
                server.to_string(),
                window,
                Box::new(Pusher::new(server, id, &otlp::PROTOCOL)),
            ),
        };
        let file = format!("{name}-{:08x}.sent", crc32fast::hash(place.as_bytes()));
        let progress = Progress {
            name,
            is_exact: name == "clickhouse",
            position: store.position(&file).into(),
            ..Progress::default()
        };
        Self { sink, store, file, window, period, progress: Arc::new(progress) }
    }

    /// Runs until `stop` is closed, and then tries once more.
    pub fn run(mut self, stop: &mpsc::Receiver<()>) {
        let name = self.progress.name;
        let (mut wait, mut failures, mut is_told_to_wait) =
            (jittered(self.window, 1.0, 2.0), 0u32, false);
        loop {
            let is_last = stop.recv_timeout(wait) != Err(mpsc::RecvTimeoutError::Timeout);
            if is_last && is_told_to_wait {
                return;
            }
            match self.catch_up() {
                Ok(()) => {
                    if std::mem::take(&mut failures) != 0 {
                        log::info!("{name} has caught up");
                    }
                    (wait, is_told_to_wait) = (jittered(self.period, 0.75, 1.25), false);
                }
                Err((error, asked)) => {
                    self.progress.failures.fetch_add(1, Relaxed);
                    if failures.is_multiple_of(32) || is_last {
                        log::warn!("{name}: {error:#}; its windows wait in the store");
                    }
                    let backoff =
                        jittered(self.window * (1 << failures.min(8)).min(LONGEST_WAIT), 0.5, 1.0);
                    (wait, is_told_to_wait) = (
                        asked.map_or(backoff, |asked| jittered(asked, 1.0, 1.25).max(backoff)),
                        asked.is_some(),
                    );
                    failures += 1;
                }
            }
            if is_last {
                return;
            }
        }
    }

    /// On failure, also gives how long the server has asked us to wait.
    fn catch_up(&mut self) -> Result<(), (anyhow::Error, Option<Duration>)> {
        let Self { sink, store, progress, .. } = self;
        let mut has_mended = false;
        loop {
            let (mut taken, mut unreadable, mut passing) = (Vec::new(), 0, None);
            let waiting = store.entries().into_iter().filter(|entry| progress.awaits(entry));
            let loaded = waiting.map_while(|entry| {
                let profile = match store.load(&entry) {
                    Err(error) if palpatine_profile::store::folder::is_passing(&error) => {
                        return passing.replace(error).and(None);
                    }
                    Err(error) => {
                        log::warn!("{}: a window is left out: {error:#}", progress.name);
                        unreadable += 1;
                        None
                    }
                    Ok(profile) => profile,
                };
                taken.push(entry.last);
                Some(profile.map(|profile| Window { number: entry.last, profile }))
            });
            let mut windows = loaded.flatten().peekable();
            let sent = if windows.peek().is_some() { sink.send(&mut windows) } else { Ok(()) };
            match sent {
                Ok(()) => {}
                Err(Failure::Mended(what)) if !std::mem::replace(&mut has_mended, true) => {
                    log::info!("{what}");
                    continue;
                }
                Err(Failure::Mended(_)) => {
                    return Err((
                        anyhow::anyhow!(
                            "some of its tables are still missing; run `palpatine migrate`"
                        ),
                        None,
                    ));
                }
                Err(Failure::Passing(error, wait)) => return Err((error, wait)),
                Err(Failure::Final(error)) => {
                    if progress.dropped.fetch_add(1, Relaxed).is_multiple_of(64) {
                        log::warn!("{}: a window is dropped: {error:#}", progress.name);
                    }
                }
            }
            let Some(last) = taken.last() else {
                return passing.map_or(Ok(()), |error| Err((error, None)));
            };
            progress.dropped.fetch_add(unreadable, Relaxed);
            progress.position.store(*last, Relaxed);
            // If this fails, the next agent only sends these windows again.
            store.set_position(&self.file, *last).unwrap_or_else(|error| {
                log::debug!("can't note what {} has: {error}", progress.name)
            });
        }
    }
}
