//! The loop that feeds one sink: when to send, when to retry, and what to note in the store.

use std::ops::Range;
use std::sync::{Arc, mpsc};
use std::time::Duration;

use anyhow::anyhow;
use palpatine_profile::random_id;
use palpatine_profile::store::folder::Store;

use super::backlog::Backlog;
use super::progress::Progress;
use super::sink::{Failure, Outage, Sink};

/// The wait after a failure starts at one window, and doubles up to this many.
const MAX_BACKOFF_WINDOWS: u32 = 30;
/// Of so many failures in a row, only the first is logged.
const FAILURES_PER_WARNING: u32 = 32;
/// Of so many dropped windows, only the first is logged.
const DROPS_PER_WARNING: u64 = 64;

/// Sends each of the store's windows to a sink, in order and at least once.
pub struct Feeder {
    sink: Box<dyn Sink>,
    store: Arc<Store>,
    /// The name of the store's file that holds the sink's position for the next agent.
    position_file: String,
    /// The length of a window.
    window: Duration,
    progress: Arc<Progress>,
}

impl Feeder {
    /// Resumes where an earlier agent left off with the same sink.
    pub fn new(sink: Box<dyn Sink>, store: Arc<Store>, window: Duration) -> Self {
        let address_hash = crc32fast::hash(sink.address().as_bytes());
        let position_file = format!("{}-{address_hash:08x}.sent", sink.name());
        let progress = Arc::new(Progress::new(&*sink, store.position(&position_file)));
        Self { sink, store, position_file, window, progress }
    }

    pub fn progress(&self) -> Arc<Progress> {
        self.progress.clone()
    }

    /// Runs until `stop` is closed. It then tries once more, unless the server has asked for a
    /// wait.
    pub fn run(mut self, stop: &mpsc::Receiver<()>) {
        let name = self.sink.name();
        let period = self.sink.period().unwrap_or(self.window);
        let mut wait = jittered(self.window, 1.0..2.0);
        let mut failures_in_a_row = 0;
        let mut is_asked_to_wait = false;
        loop {
            let is_last = stop.recv_timeout(wait) != Err(mpsc::RecvTimeoutError::Timeout);
            if is_last && is_asked_to_wait {
                return;
            }
            match self.catch_up() {
                Ok(()) => {
                    if failures_in_a_row != 0 {
                        log::info!("{name} has caught up");
                    }
                    failures_in_a_row = 0;
                    is_asked_to_wait = false;
                    wait = jittered(period, 0.75..1.25);
                }
                Err(Outage { error, retry_after }) => {
                    self.progress.add_failure();
                    if failures_in_a_row % FAILURES_PER_WARNING == 0 || is_last {
                        log::warn!("{name}: {error:#}; its windows wait in the store");
                    }
                    wait = self.backoff(failures_in_a_row, retry_after);
                    is_asked_to_wait = retry_after.is_some();
                    failures_in_a_row += 1;
                }
            }
            if is_last {
                return;
            }
        }
    }

    /// The wait after a failure. It is never shorter than the server has asked for.
    fn backoff(&self, earlier_failures: u32, retry_after: Option<Duration>) -> Duration {
        let windows = 2u32.saturating_pow(earlier_failures).min(MAX_BACKOFF_WINDOWS);
        let backoff = jittered(self.window * windows, 0.5..1.0);
        backoff.max(jittered(retry_after.unwrap_or_default(), 1.0..1.25))
    }

    /// Sends until no window waits.
    fn catch_up(&mut self) -> Result<(), Outage> {
        let mut has_retried_now = false;
        loop {
            let mut backlog = Backlog::new(&self.store, &self.progress);
            let mut windows = backlog.by_ref().peekable();
            let sent = if windows.peek().is_some() { self.sink.send(&mut windows) } else { Ok(()) };
            match sent {
                Ok(()) => {}
                Err(Failure::Rejected(error)) => self.drop_window(&error),
                Err(Failure::RetryLater(outage)) => return Err(outage),
                Err(Failure::RetryNow { if_repeated, .. }) if has_retried_now => {
                    return Err(anyhow!(if_repeated).into());
                }
                Err(Failure::RetryNow { fix, .. }) => {
                    log::info!("{fix}");
                    has_retried_now = true;
                    continue;
                }
            }
            let Some(last_taken) = backlog.last_taken else {
                return backlog.transient_error.map_or(Ok(()), |error| Err(error.into()));
            };
            self.progress.add_dropped(backlog.damaged);
            self.advance_to(last_taken);
        }
    }

    fn drop_window(&self, error: &anyhow::Error) {
        if self.progress.add_dropped(1).is_multiple_of(DROPS_PER_WARNING) {
            log::warn!("{}: a window is dropped: {error:#}", self.sink.name());
        }
    }

    fn advance_to(&self, window: u64) {
        self.progress.advance_to(window);
        // If this fails, the next agent only sends these windows again.
        if let Err(error) = self.store.set_position(&self.position_file, window) {
            log::debug!("can't note what {} has: {error}", self.sink.name());
        }
    }
}

/// `time` times a random one of `factors`, so that the agents of a fleet don't move in step.
fn jittered(time: Duration, factors: Range<f64>) -> Duration {
    let fraction = random_id() as f64 / u64::MAX as f64;
    time.mul_f64(factors.start + (factors.end - factors.start) * fraction)
}

#[cfg(test)]
mod tests {
    use std::collections::VecDeque;

    use palpatine_profile::Profile;
    use palpatine_profile::store::folder::Limits;

    use super::super::sink::Window;
    use super::*;

    /// Takes one window at a time, and fails as scripted until the script runs out.
    struct Scripted {
        failures: VecDeque<Failure>,
        offered: mpsc::Sender<u64>,
    }

    impl Sink for Scripted {
        fn name(&self) -> &'static str {
            "scripted"
        }

        fn address(&self) -> String {
            String::new()
        }

        fn send(&mut self, windows: &mut dyn Iterator<Item = Window>) -> Result<(), Failure> {
            self.offered.send(windows.next().unwrap().number).unwrap();
            self.failures.pop_front().map_or(Ok(()), Err)
        }
    }

    #[test]
    fn each_kind_of_failure_has_its_own_retry() {
        let folder = tempfile::tempdir().unwrap();
        let limits = Limits { age: u64::MAX, bytes: u64::MAX, thin_after: u64::MAX };
        let store = Arc::new(Store::open(folder.path(), limits).unwrap());
        for _ in 1..=3 {
            store.add(&Profile::default()).unwrap();
        }
        let (sender, offered) = mpsc::channel();
        let start = |failures: Vec<Failure>| {
            let sink = Scripted { failures: failures.into(), offered: sender.clone() };
            Feeder::new(Box::new(sink), store.clone(), Duration::ZERO)
        };
        let retry_now = || Failure::RetryNow { fix: String::new(), if_repeated: "still broken" };
        let offers = || offered.try_iter().collect::<Vec<_>>();

        let rejected = Failure::Rejected(anyhow!("too old"));
        let down = Failure::RetryLater(anyhow!("down").into());
        let mut feeder = start(vec![retry_now(), rejected, retry_now(), down]);
        assert_eq!(feeder.catch_up().err().unwrap().error.to_string(), "still broken");
        assert_eq!(offers(), [1, 1, 2]);
        assert_eq!(feeder.progress.dropped(), 1);
        assert_eq!(feeder.catch_up().err().unwrap().error.to_string(), "down");
        assert_eq!(offers(), [2]);

        // The next agent resumes after the rejected window.
        assert!(start(Vec::new()).catch_up().is_ok());
        assert_eq!(offers(), [2, 3]);
    }
}
