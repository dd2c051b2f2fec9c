//! Takes the store's windows to back ends. Each has its own thread and its own position in the
//! store.

mod backlog;
mod clickhouse;
mod feeder;
mod otlp;
mod progress;
mod push;
mod pyroscope;
mod series;
mod sink;

use std::sync::{Arc, mpsc};
use std::thread;
use std::time::Duration;

use anyhow::Result;
use palpatine_profile::store::folder::Store;

use self::clickhouse::Inserter;
use self::feeder::Feeder;
pub(crate) use self::progress::Progress;
use self::push::Pusher;
use self::sink::Sink;
use crate::clickhouse::{Database, keep_rolling};
use crate::http::Server;

/// How long the sinks get to send their last windows when the agent ends.
const SHUTDOWN_GRACE: Duration = Duration::from_secs(8);

/// A back end that the agent feeds.
pub enum Destination {
    ClickHouse {
        database: Database,
        /// The mean time between inserts. ClickHouse prefers few large ones to many small ones.
        insert_every: Duration,
    },
    Pyroscope(Server),
    Otlp(Server),
}

impl Destination {
    fn into_sink(self, store_id: u64) -> Box<dyn Sink> {
        match self {
            Self::ClickHouse { database, insert_every } => {
                Box::new(Inserter::new(database, store_id, insert_every))
            }
            Self::Pyroscope(server) => {
                Box::new(Pusher::new(server, store_id, &pyroscope::PROTOCOL))
            }
            Self::Otlp(server) => Box::new(Pusher::new(server, store_id, &otlp::PROTOCOL)),
        }
    }
}

/// The threads of all sinks. No message is ever sent on their channels: closing one is the signal.
pub(crate) struct Feeders {
    progress: Vec<Arc<Progress>>,
    /// Dropping these tells the threads to end.
    stops: Vec<mpsc::Sender<()>>,
    /// It closes when the last thread has ended. Unlike joining them, that can have a time limit.
    ended: mpsc::Receiver<()>,
}

impl Feeders {
    /// Starts a thread for each destination. `window` is the length of the agent's windows.
    pub fn spawn(
        destinations: Vec<Destination>,
        store: &Arc<Store>,
        window: Duration,
    ) -> Result<Self> {
        let (running, ended) = mpsc::channel();
        let mut feeders = Self { progress: Vec::new(), stops: Vec::new(), ended };
        for destination in destinations {
            if let Destination::ClickHouse { database, insert_every } = &destination {
                feeders.spawn_keeper(database.clone(), store.id(), *insert_every)?;
            }
            let feeder = Feeder::new(destination.into_sink(store.id()), store.clone(), window);
            let progress = feeder.progress();
            let (stop, stopped) = mpsc::channel();
            let running = running.clone();
            thread::Builder::new().name(progress.name().into()).spawn(move || {
                feeder.run(&stopped);
                drop(running);
            })?;
            feeders.progress.push(progress);
            feeders.stops.push(stop);
        }
        Ok(feeders)
    }

    /// Nobody waits for this thread at the end, since a rollup that is cut short does no harm.
    fn spawn_keeper(&mut self, database: Database, store_id: u64, period: Duration) -> Result<()> {
        let (stop, stopped) = mpsc::channel();
        let work = move || keep_rolling(&database, store_id, period, &stopped);
        thread::Builder::new().name("rollups".into()).spawn(work)?;
        self.stops.push(stop);
        Ok(())
    }

    pub fn progress(&self) -> Vec<Arc<Progress>> {
        self.progress.clone()
    }

    /// Has each sink try once more, and waits for them for up to [`SHUTDOWN_GRACE`].
    pub fn finish(self) {
        drop(self.stops);
        if self.ended.recv_timeout(SHUTDOWN_GRACE) == Err(mpsc::RecvTimeoutError::Timeout) {
            log::warn!("a sink is slow; what it lacks waits in the store for the next start");
        }
    }
}
