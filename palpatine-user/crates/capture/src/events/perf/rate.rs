//! How often a sampled event overflows.

use anyhow::{Result, ensure};
use palpatine_profile::units::SECOND;

use crate::events::spec::EventSpec;
use crate::host::procfs;

/// How often a sampled event overflows.
#[derive(Clone, Copy)]
pub enum Rate {
    /// After this many events.
    Period(u64),
    /// This many times a second, which the kernel reaches by adjusting the period.
    Frequency(u64),
}

impl Rate {
    /// The event's own period if it has one, and otherwise `frequency` samples a second. A clock
    /// advances at a known pace, so there a fixed period gives that frequency.
    pub fn of(event: &EventSpec, frequency: u64) -> Self {
        match event.period {
            Some(period) => Self::Period(period),
            None if event.is_clock() => Self::Period(SECOND / frequency),
            None => Self::Frequency(frequency),
        }
    }

    /// The rate with `times` fewer samples. A frequency stays at 1 Hz or more.
    pub fn slowed(self, times: u32) -> Self {
        match self {
            Self::Period(period) => Self::Period(period * u64::from(times)),
            Self::Frequency(frequency) => Self::Frequency((frequency / u64::from(times)).max(1)),
        }
    }

    /// The rate after a [`Dither`](super::Dither)'s factor.
    pub fn dithered(self, factor: f64) -> Self {
        let whole = |value: f64| (value.round() as u64).max(1);
        match self {
            Self::Period(period) => Self::Period(whole(period as f64 / factor)),
            // The kernel refuses a frequency above its limit, at which the user's may already be.
            Self::Frequency(frequency) => {
                Self::Frequency(whole(frequency as f64 * (1.0 - (factor - 1.0).abs())))
            }
        }
    }

    /// The period if it is fixed. Otherwise 0, and each sample carries its own.
    pub fn fixed(self) -> u64 {
        match self {
            Self::Period(period) => period,
            Self::Frequency(_) => 0,
        }
    }
}

/// Refuses a frequency at which the kernel would throttle the sampler, and so skew the weights.
pub fn check_frequency(frequency: u64) -> Result<()> {
    let Some(limit) = procfs::setting("perf_event_max_sample_rate") else { return Ok(()) };
    ensure!(
        frequency <= limit as u64,
        "{frequency} Hz is above this kernel's limit of {limit} Hz; \
         lower -F, or raise kernel.perf_event_max_sample_rate"
    );
    Ok(())
}
