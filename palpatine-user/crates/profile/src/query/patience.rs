//! How long a reader waits for an answer.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use anyhow::{Result, bail, ensure};

use crate::units::duration;

/// Tells a source when to give up. Its clones share the cancellation. The default waits for ever.
#[derive(Clone, Debug, Default)]
pub struct Patience {
    /// When the waiting began, and how long it may last.
    limit: Option<(Instant, Duration)>,
    is_cancelled: Arc<AtomicBool>,
}

/// It is no part of what a query asks for.
impl PartialEq for Patience {
    fn eq(&self, _: &Self) -> bool {
        true
    }
}

impl Patience {
    /// One that lasts this long from now.
    pub fn lasting(limit: Duration) -> Self {
        Self { limit: Some((Instant::now(), limit)), ..Self::default() }
    }

    /// Says that nobody waits for the answer any more.
    pub fn cancel(&self) {
        self.is_cancelled.store(true, Ordering::Relaxed);
    }

    /// How much longer it lasts, if it has a limit.
    pub fn time_left(&self) -> Option<Duration> {
        self.limit.map(|(start, limit)| limit.saturating_sub(start.elapsed()))
    }

    /// Fails once it has been cancelled, or its time is up.
    pub fn check(&self) -> Result<()> {
        ensure!(!self.is_cancelled.load(Ordering::Relaxed), "the query was cancelled");
        if let Some((start, limit)) = self.limit
            && start.elapsed() >= limit
        {
            let limit = duration(limit.as_nanos() as f64);
            bail!(
                "there was no answer within the time limit of {limit}; check the server, or select less"
            );
        }
        Ok(())
    }
}
