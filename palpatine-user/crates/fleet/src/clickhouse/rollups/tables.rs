//! The tables of version 2 of the schema.

use crate::clickhouse::schema::{Kind, Table};

/// A rollup, whose last columns can be added up.
pub struct Rollup {
    pub table: Table,
    /// How many such columns it has.
    pub sums: usize,
}

/// Samples by stack. All copies of a service share their rows: `host` and `process` each stand for
/// every set of labels that differs from it only in those which tell copies apart.
pub const STACKS_ROLLED: Rollup = Rollup {
    table: Table {
        name: "stacks_rolled",
        kind: Kind::Rollup { key: &["service", "event", "stack"] },
        own_columns: &[
            ("service", "String"),
            ("process", "UInt64"),
            ("event", "String"),
            ("stack", "UInt64"),
            ("leaf", "UInt64"),
            ("n", "UInt64"),
            ("weight", "UInt64"),
        ],
    },
    sums: 2,
};

/// Samples by host, process and innermost function. The functions that have little of a process's
/// minute share the `leaf` 0.
pub const LEAVES_ROLLED: Rollup = Rollup {
    table: Table {
        name: "leaves_rolled",
        kind: Kind::Rollup { key: &["service", "host", "process", "event", "leaf"] },
        own_columns: &[
            ("service", "String"),
            ("process", "UInt64"),
            ("event", "String"),
            ("leaf", "UInt64"),
            ("n", "UInt64"),
            ("weight", "UInt64"),
        ],
    },
    sums: 2,
};

/// Counter readings by host and process.
pub const COUNTERS_ROLLED: Rollup = Rollup {
    table: Table {
        name: "counters_rolled",
        kind: Kind::Rollup { key: &["service", "host", "process", "event"] },
        own_columns: &[
            ("service", "String"),
            ("process", "UInt64"),
            ("event", "String"),
            ("amount", "Float64"),
            ("wanted", "UInt64"),
            ("ran", "UInt64"),
        ],
    },
    sums: 3,
};

/// What each host's windows cover and lost, as [`figure`](crate::clickhouse::facts::figure) describes.
pub const WINDOWS_ROLLED: Rollup = Rollup {
    table: Table {
        name: "windows_rolled",
        kind: Kind::Rollup { key: &["host", "figure"] },
        own_columns: &[("figure", "String"), ("moment", "UInt64"), ("amount", "Int64")],
    },
    sums: 1,
};

pub const ROLLUPS: [&Rollup; 4] =
    [&STACKS_ROLLED, &LEAVES_ROLLED, &COUNTERS_ROLLED, &WINDOWS_ROLLED];

/// How many windows have been inserted for each minute, and the sum of their hashes.
pub const ARRIVALS: Table = Table {
    name: "arrivals",
    kind: Kind::Ledger { engine: "Summing", key: &[] },
    own_columns: &[("windows", "UInt64"), ("digest", "UInt64")],
};

/// Each bucket whose sums are complete, with the `digest` of the arrivals that they hold. A row of
/// `level` 0 says instead that the agent whose store is `run` was making rollups at that time.
pub const RUNS: Table = Table {
    name: "runs",
    kind: Kind::Ledger { engine: "Replacing", key: &["level", "run"] },
    own_columns: &[("level", "UInt32"), ("run", "UInt64"), ("digest", "UInt64")],
};

/// The rollups' tables, and the two that say which of their rows hold.
pub fn all() -> impl Iterator<Item = &'static Table> {
    ROLLUPS.into_iter().map(|rollup| &rollup.table).chain([&ARRIVALS, &RUNS])
}

/// The query that gives the rows of [`ARRIVALS`] for those of a table of `windows`.
pub fn count_arrivals(windows: &str) -> String {
    format!(
        "SELECT toStartOfMinute(time) AS time, count() AS windows, \
         sum(cityHash64(host, store, window_id)) AS digest FROM {windows} GROUP BY time"
    )
}
