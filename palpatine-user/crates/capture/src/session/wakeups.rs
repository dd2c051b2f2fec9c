//! What wakes the collector: readable descriptors, and the end of each interval.

use std::os::fd::{AsFd, OwnedFd, RawFd};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use nix::sys::timerfd::{ClockId, Expiration, TimerFd, TimerFlags, TimerSetTimeFlags};
use tokio::io::unix::AsyncFd;
use tokio::sync::Notify;
use tokio::task::JoinSet;

use crate::host::{clock, sys};

/// Starts tasks that notify `wake` whenever one of the descriptors has news.
pub fn relay(descriptors: Vec<RawFd>, wake: &Arc<Notify>) -> Result<JoinSet<()>> {
    let mut tasks = JoinSet::new();
    for descriptor in descriptors {
        let descriptor = sys::watch(&descriptor).context("can't wait for a ring buffer")?;
        let wake = wake.clone();
        tasks.spawn(async move {
            // A ring whose task has gone stays readable for ever.
            while let Ok(mut ready) = descriptor.readable().await
                && !ready.ready().is_read_closed()
            {
                ready.clear_ready();
                wake.notify_one();
            }
        });
    }
    Ok(tasks)
}

/// Fires at the end of each interval. tokio's own timers are only good to a millisecond.
pub struct Ticker {
    ready: AsyncFd<OwnedFd>,
    timer: TimerFd,
}

impl Ticker {
    /// Counts periods from the monotonic time `origin`. Without a period, it never fires.
    pub fn new(origin: u64, period: Option<u64>) -> Result<Self> {
        let flags = TimerFlags::TFD_NONBLOCK | TimerFlags::TFD_CLOEXEC;
        let timer = TimerFd::new(ClockId::CLOCK_MONOTONIC, flags)?;
        if let Some(period) = period {
            let first = Duration::from_nanos(clock::in_own_namespace(origin + period)).into();
            let every = Duration::from_nanos(period).into();
            timer.set(
                Expiration::IntervalDelayed(first, every),
                TimerSetTimeFlags::TFD_TIMER_ABSTIME,
            )?;
        }
        Ok(Self { ready: sys::watch(&timer.as_fd())?, timer })
    }

    /// Waits for the next tick. Ticks that were missed count as one.
    pub async fn next(&self) -> Result<()> {
        self.ready.readable().await?.clear_ready();
        // Reading it arms it again. It fails if there was nothing to read, which is as good.
        self.timer.wait().ok();
        Ok(())
    }
}
