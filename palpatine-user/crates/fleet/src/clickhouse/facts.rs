//! The facts as flat rows, with the columns that their rollups have.
//!
//! A fact's row holds a whole window in arrays. Each table is read with `FINAL`, so a window that an
//! agent has sent twice counts once even before the server has merged the two rows.

use palpatine_profile::Interval;

use super::database::Database;
use super::schema::{COUNTERS, Day, SAMPLES, STACKS, WINDOWS};

/// The values of `figure` in [`Database::flat_windows`].
pub mod figure {
    /// The `amount` of agents that began to record at the second `moment`, less those that ceased.
    /// Windows that follow one another cancel out, so few of these are left in a sum.
    pub const EDGE: &str = "edge";
    /// The `amount` of windows that are `moment` seconds long.
    pub const LENGTH: &str = "length";
    /// The `amount` of windows of the store whose id is `moment`.
    pub const STORE: &str = "store";
    /// The `amount` of samples that reached the sampler.
    pub const REACHED: &str = "reached";
    /// What comes before the cause for which an `amount` of samples was lost.
    pub const LOST: &str = "lost: ";
}

/// The condition for the rows whose `time` is in these seconds since 1970.
pub fn time_condition(Interval { start, end }: Interval) -> String {
    format!("time >= toDateTime({start}) AND time < toDateTime({end})")
}

impl Database {
    /// What to select `time`, `host`, `event`, `n` and `weight` from, and those of `process` and
    /// `stack` that `also` names.
    pub(super) fn flat_samples(&self, also: &[&str]) -> String {
        let mut arrays = vec!["counts AS n", "weights AS weight"];
        for (column, array) in
            [("process", "processes AS process"), ("stack", "stack_ids AS stack")]
        {
            if also.contains(&column) {
                arrays.push(array);
            }
        }
        format!("{} FINAL ARRAY JOIN {}", self.table(&SAMPLES), arrays.join(", "))
    }

    /// What to select `time`, `host`, `process`, `event`, `amount`, `wanted` and `ran` from.
    pub(super) fn flat_counters(&self) -> String {
        format!(
            "{} FINAL ARRAY JOIN processes AS process, amounts AS amount, enabled AS wanted, running AS ran",
            self.table(&COUNTERS)
        )
    }

    /// What to select `time`, `host`, [`figure`], `moment` and `amount` from.
    pub(super) fn flat_windows(&self) -> String {
        use figure::{EDGE, LENGTH, LOST, REACHED, STORE};
        format!(
            "{} FINAL ARRAY JOIN \
             arrayConcat(['{EDGE}', '{EDGE}', '{LENGTH}', '{STORE}', '{REACHED}'], \
                 arrayMap(cause -> concat('{LOST}', cause), causes)) AS figure, \
             arrayConcat([toUInt64(toUInt32(time)), toUInt32(time) + seconds, seconds, store, 0], \
                 arrayMap(number -> 0 * number, lost)) AS moment, \
             arrayConcat([1, -1, 1, 1, toInt64(reached)], arrayMap(number -> toInt64(number), lost)) AS amount",
            self.table(&WINDOWS)
        )
    }

    /// What to select the columns of the query `rows` from, with the `leaf` of each one's `stack`.
    pub(super) fn with_leaves(&self, rows: &str, since: Day) -> String {
        format!(
            "({rows}) AS by_stack ANY LEFT JOIN \
             (SELECT id AS stack, leaf FROM {} WHERE seen >= {since}) AS leaves USING (stack)",
            self.table(&STACKS)
        )
    }
}
