//! Ctrl-C for a command that waits for a database, which would otherwise go on working for nobody.

use std::sync::OnceLock;
use std::thread;
use std::time::Duration;

use nix::sys::signal::{SigSet, Signal, raise};
use palpatine_profile::query::Patience;

/// How long a cancelled query gets to tell its server, before the signal takes its course.
const TIME_TO_CANCEL: Duration = Duration::from_millis(300);

/// The patience of this whole command. It ends after `limit`, or when a signal is to end the process.
/// The first call must come before any thread is started.
pub fn patience(limit: Duration) -> Patience {
    static SHARED: OnceLock<Patience> = OnceLock::new();
    SHARED.get_or_init(|| watch(Patience::lasting(limit))).clone()
}

fn watch(patience: Patience) -> Patience {
    let signals: SigSet = [Signal::SIGINT, Signal::SIGTERM].into_iter().collect();
    if signals.thread_block().is_ok() {
        let watched = patience.clone();
        thread::spawn(move || {
            let Ok(signal) = signals.wait() else { return };
            watched.cancel();
            thread::sleep(TIME_TO_CANCEL);
            signals.thread_unblock().and_then(|()| raise(signal)).ok();
        });
    }
    patience
}
