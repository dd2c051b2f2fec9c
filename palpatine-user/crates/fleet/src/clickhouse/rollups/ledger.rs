//! Which rollups hold, and which of them make up a stretch of time.

use std::collections::BTreeMap;

use anyhow::Result;
use palpatine_profile::Interval;
use rustc_hash::FxHashMap;

use super::tables::{ARRIVALS, RUNS};
use super::{HOUR, LEVELS, MINUTE};
use crate::clickhouse::database::Database;
use crate::clickhouse::error::is_missing_schema;
use crate::clickhouse::facts::time_condition;
use crate::clickhouse::row_binary::decodable;
use crate::clickhouse::schema::MIGRATIONS;

/// The version of the schema from which on all arrivals are counted.
const FIRST_VERSION: u32 = 2;
/// A cover of more pieces does without the short buckets, so that its conditions fit in a statement.
const MOST_PIECES: usize = 500;

decodable! {
    /// The windows that have been inserted for some time. One that was sent again counts again.
    #[derive(Clone, Copy, Default)]
    pub struct Arrived {
        pub windows: u64,
        pub digest: u64,
    }

    struct RunRow {
        time: u32,
        level: u32,
        run: u64,
        digest: u64,
    }
}

/// What has arrived in some time, and what has been summed. All times are in seconds since 1970.
#[derive(Default)]
pub struct Ledger {
    /// By the minute's start. Minutes without windows are missing.
    minutes: BTreeMap<u64, Arrived>,
    /// The run of each bucket whose sums hold, by its start and its end.
    runs: FxHashMap<(u64, u64), u64>,
}

/// Some time, and where to read it.
#[derive(Clone, Copy, Debug, PartialEq)]
struct Piece {
    span: Interval,
    /// `None` for the facts themselves.
    run: Option<u64>,
}

/// Pieces that hold each window of some time exactly once.
#[derive(Default)]
pub struct Cover {
    pieces: Vec<Piece>,
    /// About how many windows are read from the facts, or 0 if that is unknown.
    pub raw_windows: u64,
}

impl Database {
    /// Whether the schema has rollups, on every server of a cluster.
    pub(in crate::clickhouse) fn has_rollups(&self) -> Result<bool> {
        let check = || {
            let version: u32 =
                self.select_one(&format!("SELECT max(version) FROM {}", self.table(&MIGRATIONS)))?;
            self.select_one::<u64>(&format!("SELECT count() FROM {}", self.table(&RUNS)))?;
            Ok(version >= FIRST_VERSION)
        };
        match check() {
            Err(error) if is_missing_schema(&error) => Ok(false),
            other => other,
        }
    }

    /// The ledger of the minutes that `span` touches.
    pub(in crate::clickhouse) fn ledger(&self, span: Interval) -> Result<Ledger> {
        let condition = time_condition(Interval { start: span.start / MINUTE * MINUTE, ..span });
        let minutes: Vec<(u32, Arrived)> = self.select(&format!(
            "SELECT time, sum(windows), sum(digest) FROM {} WHERE {condition} GROUP BY time",
            self.table(&ARRIVALS)
        ))?;
        let minutes = minutes.into_iter().map(|(time, arrived)| (time.into(), arrived));
        let mut ledger = Ledger { minutes: minutes.collect(), ..Ledger::default() };
        let runs: Vec<RunRow> = self.select(&format!(
            "SELECT time, level, run, digest FROM {} WHERE {condition} AND level != 0 ORDER BY run",
            self.table(&RUNS)
        ))?;
        for RunRow { time, level, run, digest } in runs {
            let bucket = Interval::around(time.into(), u64::from(level).max(1));
            if ledger.arrived(bucket).digest == digest {
                ledger.add_run(bucket, run);
            }
        }
        Ok(ledger)
    }
}

impl Ledger {
    /// What has arrived for the minutes that start in `span`.
    pub fn arrived(&self, span: Interval) -> Arrived {
        let mut sum = Arrived::default();
        for (_, minute) in self.minutes.range(span.start..span.end) {
            sum.windows = sum.windows.saturating_add(minute.windows);
            sum.digest = sum.digest.wrapping_add(minute.digest);
        }
        sum
    }

    /// The buckets of a level in `span` that have windows, in the order of time.
    pub fn buckets(&self, span: Interval, level: u64) -> Vec<Interval> {
        let minutes = self.minutes.range(span.start..span.end);
        let mut buckets: Vec<_> = minutes.map(|(time, _)| Interval::around(*time, level)).collect();
        buckets.dedup();
        buckets
    }

    /// The run that has a bucket's sums, if they hold.
    pub fn run_of(&self, bucket: Interval) -> Option<u64> {
        self.runs.get(&(bucket.start, bucket.end)).copied()
    }

    pub fn add_run(&mut self, bucket: Interval, run: u64) {
        self.runs.insert((bucket.start, bucket.end), run);
    }

    /// Covers `span` with the longest buckets whose level `is_allowed`, and the rest with the facts.
    pub fn cover(&self, span: Interval, is_allowed: impl Fn(u64) -> bool) -> Cover {
        let mut levels: Vec<u64> =
            LEVELS.into_iter().rev().filter(|level| is_allowed(*level)).collect();
        let finest = self.cover_with(span, &levels);
        if finest.pieces.len() <= MOST_PIECES {
            return finest;
        }
        levels.retain(|level| *level >= HOUR);
        self.cover_with(span, &levels)
    }

    /// Covers `span` with the buckets of the level below this one. Below minutes are the facts.
    pub fn parts_of(&self, span: Interval, level: u64) -> Cover {
        let below = LEVELS.into_iter().rfind(|shorter| *shorter < level);
        self.cover_with(span, below.as_slice())
    }

    /// `levels` has the longest first.
    fn cover_with(&self, span: Interval, levels: &[u64]) -> Cover {
        let mut cover = Cover::default();
        let mut reached = span.start;
        for (&time, arrived) in self.minutes.range(span.start / MINUTE * MINUTE..span.end) {
            let minute = Interval::around(time, MINUTE);
            if minute.end <= reached {
                continue;
            }
            let buckets = levels.iter().map(|level| Interval::around(time, *level));
            let rolled = buckets
                .filter(|bucket| bucket.start >= reached && bucket.end <= span.end)
                .find_map(|bucket| Some(Piece { span: bucket, run: Some(self.run_of(bucket)?) }));
            let piece = rolled.unwrap_or(Piece { span: minute.intersect(span), run: None });
            if rolled.is_none() {
                cover.raw_windows += arrived.windows;
            }
            reached = piece.span.end;
            match cover.pieces.last_mut() {
                Some(last) if last.run == piece.run => last.span.end = reached,
                _ => cover.pieces.push(piece),
            }
        }
        cover
    }
}

impl Cover {
    /// One that reads all of `span` from the facts.
    pub fn raw(span: Interval) -> Self {
        Self { pieces: vec![Piece { span, run: None }], raw_windows: 0 }
    }

    /// The condition for its rows of the facts, if it has any.
    pub fn on_facts(&self) -> Option<String> {
        let raw = self.pieces.iter().filter(|piece| piece.run.is_none());
        any_of(raw.map(|piece| time_condition(piece.span)))
    }

    /// The condition for its rows of the rollups, if it has any.
    pub fn on_rollups(&self) -> Option<String> {
        any_of(self.pieces.iter().filter_map(|piece| {
            Some(format!("run = {} AND {}", piece.run?, time_condition(piece.span)))
        }))
    }
}

fn any_of(conditions: impl Iterator<Item = String>) -> Option<String> {
    let all: Vec<String> = conditions.collect();
    (!all.is_empty()).then(|| format!("({})", all.join(" OR ")))
}

#[cfg(test)]
mod tests {
    use palpatine_common::mix;

    use super::*;
    use crate::clickhouse::rollups::DAY;

    /// Each run is named after its level, so that neighbours share it.
    #[test]
    fn a_cover_holds_each_second_with_windows_once_and_only_from_sums_that_hold() {
        let all = Interval { start: 0, end: 3 * DAY };
        for seed in 0..40 {
            let chance = |key: u64, percent: u64| mix(mix(seed, key), 1) % 100 < percent;
            let mut ledger = Ledger::default();
            for time in (0..all.end).step_by(60).filter(|time| chance(*time, 1 + seed * 2)) {
                ledger.minutes.insert(time, Arrived { windows: 1, digest: 1 });
            }
            for level in LEVELS {
                for bucket in ledger.buckets(all, level) {
                    if chance(bucket.start + level + 1, 70) {
                        ledger.add_run(bucket, level);
                    }
                }
            }
            let span = Interval { start: mix(seed, 2) % DAY, end: 2 * DAY + mix(seed, 3) % DAY };
            let pieces = ledger.cover(span, |_| true).pieces;
            assert!(pieces.iter().any(|piece| piece.run >= Some(HOUR)));
            for second in ledger.minutes.keys().flat_map(|time| [*time, time + 59]) {
                let holds = |span: Interval| (span.start..span.end).contains(&second);
                let holders: Vec<_> = pieces.iter().filter(|piece| holds(piece.span)).collect();
                assert_eq!(holders.len(), usize::from(holds(span)));
                if let Some(level) = holders.first().and_then(|piece| piece.run) {
                    assert!(ledger.run_of(Interval::around(second, level)).is_some());
                }
            }
        }
    }
}
