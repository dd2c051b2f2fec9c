//! Has one agent of a fleet keep the rollups up to date.
//!
//! Whoever does so leaves a mark each time. The others look now and then, and take over once the
//! marks have ceased. If two do the work at once, only time is lost.

use std::sync::mpsc::{Receiver, RecvTimeoutError};
use std::time::{Duration, Instant};

use anyhow::Result;
use palpatine_profile::units::SECOND;
use palpatine_profile::{dates, random_id};

use super::tables::RUNS;
use crate::clickhouse::database::Database;

/// A mark holds for this many seconds, which is longer than a statement may take.
const MARK_LIFE_S: u64 = 900;
const STATEMENT_TIMEOUT: Duration = Duration::from_secs(600);
/// The time between two marks during a long backlog.
const MARK_EVERY: Duration = Duration::from_secs(60);
/// An agent that isn't the keeper looks again after up to this many periods.
const MOST_IDLE_PERIODS: u64 = 10;

/// Runs until `stop` closes. `period` is the time between the agent's inserts.
pub fn keep_rolling(database: &Database, store_id: u64, period: Duration, stop: &Receiver<()>) {
    let database = database.with_timeout(STATEMENT_TIMEOUT);
    let mut is_keeper = false;
    let mut has_complained = false;
    loop {
        let periods = if is_keeper { 1 } else { 1 + random_id() % MOST_IDLE_PERIODS };
        if stop.recv_timeout(period * periods as u32) != Err(RecvTimeoutError::Timeout) {
            return;
        }
        is_keeper = database.take_turn(store_id).unwrap_or_else(|error| {
            // An account that may only insert is usual, so this is no warning.
            let level = if has_complained { log::Level::Debug } else { log::Level::Info };
            log::log!(level, "this agent makes no rollups: {error:#}");
            has_complained = true;
            false
        });
    }
}

impl Database {
    /// Makes the rollups that are due, unless another agent does. Returns whether this one did.
    fn take_turn(&self, store_id: u64) -> Result<bool> {
        if !self.claim(store_id)? {
            return Ok(false);
        }
        let mut marked = Instant::now();
        self.roll_up(|| {
            if marked.elapsed() < MARK_EVERY {
                return Ok(true);
            }
            marked = Instant::now();
            self.claim(store_id)
        })?;
        Ok(true)
    }

    /// Leaves a mark unless another agent has. Of several that have, the lowest id goes on.
    fn claim(&self, store_id: u64) -> Result<bool> {
        let now = dates::now() / SECOND;
        let is_free = || {
            let keeper: Vec<u64> = self.select(&format!(
                "SELECT run FROM {} WHERE level = 0 AND time > toDateTime({}) AND time < toDateTime({}) \
                 ORDER BY run LIMIT 1",
                self.table(&RUNS),
                now.saturating_sub(MARK_LIFE_S),
                now + MARK_LIFE_S
            ))?;
            anyhow::Ok(keeper.iter().all(|keeper| *keeper == store_id))
        };
        if !is_free()? {
            return Ok(false);
        }
        self.list_runs(&[format!("({now}, 0, {store_id}, 0)")])?;
        is_free()
    }
}
