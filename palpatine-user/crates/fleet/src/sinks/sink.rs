//! What a back end has to implement.

use std::time::Duration;

use palpatine_profile::Profile;

/// One unthinned recording of the store.
pub struct Window {
    /// Together with the store's id, it tells this window from all others in a fleet.
    pub number: u64,
    /// Its functions are not demangled yet.
    pub profile: Profile,
}

/// A failure that may pass, such as a server that is down.
pub struct Outage {
    pub error: anyhow::Error,
    /// How long the server has asked to be left alone.
    pub retry_after: Option<Duration>,
}

impl From<anyhow::Error> for Outage {
    fn from(error: anyhow::Error) -> Self {
        Self { error, retry_after: None }
    }
}

/// Why windows were not delivered, which decides what becomes of them.
pub enum Failure {
    /// The same windows are to be sent again after a wait.
    RetryLater(Outage),
    /// The cause is fixed, so send the same windows again without waiting.
    RetryNow {
        /// What the sink did about the cause, for the log.
        fix: String,
        /// The error to report if the fix turns out not to have helped.
        if_repeated: &'static str,
    },
    /// The server will never take these windows, so they are skipped.
    Rejected(anyhow::Error),
}

/// Delivers windows to one back end. Its [`Feeder`](super::feeder::Feeder) does the retrying.
pub trait Sink: Send {
    /// The kind of back end, as messages and metrics name it.
    fn name(&self) -> &'static str;

    /// The server, without credentials. A sink with another address starts at the oldest window.
    fn address(&self) -> String;

    /// The mean time between deliveries. `None` is once a window.
    fn period(&self) -> Option<Duration> {
        None
    }

    /// Whether the store has to put off thinning a window until this sink has it. Otherwise the
    /// sink misses a window that is thinned first.
    fn holds_back_thinning(&self) -> bool {
        false
    }

    /// Takes one or more `windows`, as many as go together, and sends them. The result holds for
    /// all that were taken.
    fn send(&mut self, windows: &mut dyn Iterator<Item = Window>) -> Result<(), Failure>;
}
