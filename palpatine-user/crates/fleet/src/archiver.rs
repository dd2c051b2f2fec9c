//! The agent's work after each window: store it, hold the store to its limits, and set the rate.

use std::sync::Arc;
use std::time::Instant;

use palpatine_capture::{self as capture, NamedBatches, Pace};
use palpatine_profile::units::{SECOND, plural};
use palpatine_profile::{Profile, dates};

use crate::budget::{Budget, Cost};
use crate::calendar::Calendar;
use crate::monitor::Monitor;
use crate::thinner::Thinner;
use crate::windows::Windows;

/// The only writer of the store's windows.
pub struct Archiver {
    monitor: Arc<Monitor>,
    budget: Budget,
    /// `None` if the sampler can't change its rate.
    pace: Option<Pace>,
    /// The process's CPU time in nanoseconds when the last window was done.
    cpu_time: Option<u64>,
}

impl Archiver {
    pub fn new(monitor: Arc<Monitor>, budget: Budget, pace: Option<Pace>) -> Self {
        Self { monitor, budget, pace, cpu_time: None }
    }

    /// Runs until the session has ended.
    pub fn run(mut self, batches: NamedBatches, mut windows: Windows, thinner: Thinner) {
        let started = Instant::now();
        let mut calendar = Calendar::starting_at(dates::now() / SECOND);
        for named in batches {
            let is_last = named.batch.accounts.finished;
            let drops_tables = named.starts_anew;
            self.monitor.status().accounts = named.batch.accounts.clone();

            let window = windows.close(named);
            self.store(&window);
            let length = window.span.length();
            let samples = window.accounts.reached;
            // Thinning needs memory of its own, which shouldn't come on top of the window's.
            drop(window);

            if !is_last {
                let now_s = calendar.date(started.elapsed().as_secs(), dates::now() / SECOND);
                self.monitor.count_as_dropped(&self.monitor.store.expire(now_s));
                thinner.request(now_s);
            }
            if drops_tables {
                capture::trim_heap();
            }
            self.adjust_rate(length, samples);
        }
        thinner.finish();
    }

    /// A failure loses this window and no more. It is logged once, and so is the recovery.
    fn store(&self, window: &Profile) {
        let stored = self.monitor.store.add(window);
        let mut status = self.monitor.status();
        match stored {
            Ok(()) => {
                if status.store_error.take().is_some() {
                    let lost = plural(status.lost_windows as usize, "window");
                    log::info!("the store can be written again; {lost} lost so far");
                }
                status.stored_windows += 1;
                status.last_stored = Instant::now();
            }
            Err(error) => {
                if status.store_error.is_none() {
                    log::warn!(
                        "can't write to the store, so windows are lost until that is mended: {error:#}"
                    );
                }
                status.lost_windows += 1;
                status.store_error = Some(format!("{error:#}"));
            }
        }
    }

    /// Fits the sampling rate to what a window of `length_ns` has cost.
    fn adjust_rate(&mut self, length_ns: u64, samples: u64) {
        let cpu_time = capture::own_cpu_time();
        // The first window isn't held to the budget: it pays for the start.
        let Some(before) = self.cpu_time.replace(cpu_time) else { return };
        self.budget.update(Cost { length_ns, collector_ns: cpu_time - before, samples });
        if let Some(pace) = &self.pace {
            pace.set(self.budget.slowdown());
        }
        self.monitor.status().frequency = self.budget.frequency();
    }
}
