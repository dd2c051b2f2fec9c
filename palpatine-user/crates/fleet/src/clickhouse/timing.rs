//! The time that a query selects, and the intervals that its answer divides that into. All times here
//! are in seconds since 1970.

use anyhow::{Result, ensure};
use palpatine_profile::dates::{self, Moment};
use palpatine_profile::query::Mismatch;
use palpatine_profile::units::SECOND;
use palpatine_profile::{Interval, Query};

use super::database::Database;
use super::rollups::tables::ARRIVALS;
use super::rollups::{DAY, HOUR, MINUTE};
use super::schema::WINDOWS;

/// What is read if no start is given.
const DEFAULT_SPAN: u64 = HOUR;
/// Without `--to`, windows that are dated more than this many seconds ahead are left out: one host
/// with a wrong clock would hide all the others.
const MAX_CLOCK_LEAD: u64 = 600;
/// From this length on, a selection is meant for the rollups.
const LONG: u64 = 30 * MINUTE;
const MOST_SHORT_INTERVALS: u64 = 120;
const MOST_LONG_INTERVALS: u64 = 180;
/// The lengths of a long selection's intervals in minutes. Beyond those come whole days.
const ROUND_STEPS: [u64; 10] = [1, 2, 5, 10, 20, 30, 60, 120, 360, 720];
/// The seconds that ClickHouse's `DateTime` can hold.
const DATE_TIME_RANGE: Interval = Interval { start: 0, end: u32::MAX as u64 };

/// The intervals of an answer.
#[derive(Clone, Copy)]
pub struct Grid {
    /// Where the first one starts. That may be before the data does.
    pub origin: u64,
    pub step: u64,
}

impl Grid {
    /// Divides `span`. A window is not split, so an interval has room for a whole number of them.
    pub fn over(span: Interval, window: u64) -> Self {
        let window = window.max(1);
        if span.length() < LONG {
            let step = span.length().div_ceil(MOST_SHORT_INTERVALS).next_multiple_of(window);
            return Self { origin: span.start, step: step.max(1) };
        }
        let shortest = span.length().div_ceil(MOST_LONG_INTERVALS);
        let mut round = ROUND_STEPS.into_iter().map(|minutes| minutes * MINUTE);
        let round = round.find(|step| *step >= shortest).unwrap_or(shortest.next_multiple_of(DAY));
        // With windows of an odd length, the rollups can't serve.
        let step = (1..=6)
            .map(|factor| factor * round)
            .find(|step| step.is_multiple_of(window))
            .unwrap_or(shortest.next_multiple_of(window));
        Self { origin: span.start / step * step, step }
    }

    /// Whether each bucket of this length lies inside one interval.
    pub fn holds(self, level: u64) -> bool {
        self.step.is_multiple_of(level) && self.origin.is_multiple_of(level)
    }

    /// The expression for the number of the interval that a row's `time` is in.
    pub fn number(self) -> String {
        format!("toUInt64(intDiv(toUInt32(time) - {}, {}))", self.origin, self.step)
    }
}

impl Database {
    /// The query's time. If it names none, that is the last hour with data.
    ///
    /// In a long selection, a bound that counts from the end is moved back to a whole minute or hour.
    /// The few seconds at an odd edge would take longer to read than all the rest.
    pub(super) fn selected_time(&self, query: &Query, has_rollups: bool) -> Result<Interval> {
        let now = dates::now();
        let horizon = now / SECOND + MAX_CLOCK_LEAD;
        let counts_from_start = query.bounds().any(|moment| matches!(moment, Moment::After(_)));
        let zero = if counts_from_start { self.window_start("min", "1", horizon)? } else { 0 };
        let resolve = |moment: Moment| moment.resolve(zero * SECOND, now).div_ceil(SECOND);
        let mut end = query.to.map_or(horizon, resolve);
        let mut start = match query.from {
            Some(from) => resolve(from),
            None if counts_from_start => zero,
            None if query.to.is_some() => end.saturating_sub(DEFAULT_SPAN),
            None => (self.last_start(horizon, has_rollups)? + 1).saturating_sub(DEFAULT_SPAN),
        };
        ensure!(start < end, Mismatch::ReversedTime);

        let grain = match end.min(now.div_ceil(SECOND)).saturating_sub(start) {
            length if length >= 2 * DAY => HOUR,
            length if length >= LONG => MINUTE,
            _ => 1,
        };
        if matches!(query.from, Some(Moment::Ago(_))) || query.bounds().next().is_none() {
            start -= start % grain;
        }
        if matches!(query.to, Some(Moment::Ago(1..))) {
            end -= end % grain;
        }
        Ok(Interval { start, end }.intersect(DATE_TIME_RANGE))
    }

    /// The start of the last window before `horizon`. The arrivals spare a look at all windows.
    fn last_start(&self, horizon: u64, has_rollups: bool) -> Result<u64> {
        let mut minute: u32 = 0;
        if has_rollups {
            minute = self.select_one(&format!(
                "SELECT toUInt32(max(time)) FROM {} WHERE time < toDateTime({})",
                self.table(&ARRIVALS),
                horizon - MINUTE
            ))?;
        }
        self.window_start("max", &format!("time >= toDateTime({minute})"), horizon)
    }

    /// The `min` or the `max` of the starts of some windows.
    fn window_start(&self, function: &str, condition: &str, horizon: u64) -> Result<u64> {
        let start: u32 = self.select_one(&format!(
            "SELECT toUInt32({function}(time)) FROM {} WHERE {condition} AND time < toDateTime({horizon})",
            self.table(&WINDOWS),
        ))?;
        ensure!(
            start != 0,
            Mismatch::NoDataYet(
                "it has no data yet; start `palpatine agent --clickhouse`, and wait a minute"
            )
        );
        Ok(start.into())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_interval_holds_whole_windows_and_whole_minutes_where_it_can() {
        let hour = Interval { start: DAY + 7, end: DAY + HOUR };
        let steps = [10, 40, 50, 7, 300].map(|window| Grid::over(hour, window).step);
        assert_eq!(steps, [60, 120, 300, 21, 300]);
    }
}
