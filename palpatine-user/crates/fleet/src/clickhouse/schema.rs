//! The tables.
//!
//! Facts, such as samples, refer to the rows of dictionaries by a hash of those rows' contents. So
//! agents need not agree on ids, and the same stack has the same id on every host.

use std::fmt;

use palpatine_common::mix;

use super::row_binary::{Cells, Decode, Encode};

/// The id of a dictionary's row.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct ContentId(u64);

impl ContentId {
    /// Refers to no row.
    pub const NONE: Self = Self(0);

    /// The id of the row with these cells, which are those of [`Table::own_columns`].
    ///
    /// The hash is part of the schema. With another one, upgraded agents would store every stack
    /// and every set of labels a second time.
    pub fn of(table: &Table, cells: &[&dyn Encode]) -> Self {
        let mut bytes = Vec::with_capacity(256);
        table.name.encode(&mut bytes);
        for cell in cells {
            cell.encode(&mut bytes);
        }
        let mut hash = 0;
        for part in bytes.chunks(size_of::<u64>()) {
            let mut word = [0; size_of::<u64>()];
            word[..part.len()].copy_from_slice(part);
            hash = mix(mix(hash, u64::from_le_bytes(word)), 0);
        }
        Self(mix(hash, bytes.len() as u64))
    }

    /// Its low half, which takes half the room in a statement and is rarely another id's too.
    pub fn short(self) -> u32 {
        self.0 as u32
    }

    /// The ids with commas between them, for `IN (...)`.
    pub fn list(ids: &[Self]) -> String {
        ids.iter().map(|id| id.0.to_string()).collect::<Vec<_>>().join(",")
    }
}

impl Encode for ContentId {
    fn encode(&self, out: &mut Vec<u8>) {
        self.0.encode(out);
    }
}

impl Decode for ContentId {
    fn decode(cells: &mut Cells) -> Option<Self> {
        cells.read().map(Self)
    }
}

/// A value of a dictionary's column `seen`: days since 1970, in UTC. It displays as SQL.
#[derive(Clone, Copy, Default, PartialEq)]
pub struct Day(u64);

impl Day {
    /// The day of a time in seconds since 1970.
    pub fn of_seconds(time: u64) -> Self {
        Self(time / 86_400)
    }
}

impl Encode for Day {
    fn encode(&self, out: &mut Vec<u8>) {
        (self.0 as u16).encode(out);
    }
}

impl fmt::Display for Day {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        write!(out, "toDate({})", self.0)
    }
}

/// What a table is for, which decides its first columns, its keys and when its rows expire.
#[derive(Clone, Copy)]
pub enum Kind {
    /// Rows by their [`ContentId`]. `seen` is the last day on which a window used a row.
    Dictionary,
    /// Rows that belong to one window of one store.
    Facts {
        /// The columns that tell the rows of one window apart.
        key: &'static [&'static str],
    },
    /// Sums over the facts of the stretch that starts at `time`. One `run` of the summing wrote them.
    Rollup {
        /// The columns that the rows of one run are sorted by.
        key: &'static [&'static str],
    },
    /// Rows about a stretch of time, which say whether its rollups hold.
    Ledger {
        /// What the engine's name has before `MergeTree`.
        engine: &'static str,
        key: &'static [&'static str],
    },
    /// Rows that are kept for ever.
    Log,
}

/// A column's name, and its type in ClickHouse.
pub type Column = (&'static str, &'static str);

pub struct Table {
    pub name: &'static str,
    pub kind: Kind,
    /// The columns after those that every table of its kind has.
    pub own_columns: &'static [Column],
}

impl Table {
    /// All its columns, in the order in which an insert has them.
    pub fn columns(&self) -> impl Iterator<Item = Column> {
        let common: &[Column] = match self.kind {
            Kind::Dictionary => &[("id", "UInt64"), ("seen", "Date")],
            Kind::Facts { .. } => &[
                ("time", "DateTime"),
                ("host", "UInt64"),
                ("store", "UInt64"),
                ("window_id", "UInt64"),
            ],
            Kind::Rollup { .. } => &[("time", "DateTime"), ("run", "UInt64"), ("host", "UInt64")],
            Kind::Ledger { .. } => &[("time", "DateTime")],
            Kind::Log => &[],
        };
        common.iter().chain(self.own_columns).copied()
    }
}

/// The names of these columns, with commas between them.
pub fn column_list(columns: impl Iterator<Item = Column>) -> String {
    columns.map(|(name, _)| name).collect::<Vec<_>>().join(", ")
}

/// Sets of labels, each either a host's or a process's. `texts` holds the values of `names`.
pub const LABELS: Table = Table {
    name: "labels",
    kind: Kind::Dictionary,
    own_columns: &[("of_host", "UInt8"), ("names", "Array(String)"), ("texts", "Array(String)")],
};

/// Files of code. `segments` has three numbers for each segment: its offset, address and size.
pub const BINARIES: Table = Table {
    name: "binaries",
    kind: Kind::Dictionary,
    own_columns: &[
        ("path", "String"),
        ("kind", "UInt8"),
        ("build_id", "String"),
        ("segments", "Array(UInt64)"),
    ],
};

/// Functions. `start` is the offset of one that has no symbol, and else the line of its declaration or 0.
pub const FUNCTIONS: Table = Table {
    name: "functions",
    kind: Kind::Dictionary,
    own_columns: &[("symbol", "String"), ("binary_id", "UInt64"), ("start", "UInt64")],
};

/// Frames, with their inlined calls innermost first. `place` is the offset of a frame whose
/// function has no symbol, and else 0.
pub const FRAMES: Table = Table {
    name: "frames",
    kind: Kind::Dictionary,
    own_columns: &[
        ("place", "UInt64"),
        ("function_ids", "Array(UInt64)"),
        ("files", "Array(String)"),
        ("lines", "Array(UInt32)"),
    ],
};

/// Stacks, with their frames innermost first. `leaf` is the innermost function.
pub const STACKS: Table = Table {
    name: "stacks",
    kind: Kind::Dictionary,
    own_columns: &[("ending", "String"), ("leaf", "UInt64"), ("frame_ids", "Array(UInt64)")],
};

/// A window's samples of one event. The arrays have an element for each set of labels and stack.
pub const SAMPLES: Table = Table {
    name: "samples",
    kind: Kind::Facts { key: &["event"] },
    own_columns: &[
        ("event", "String"),
        ("processes", "Array(UInt64)"),
        ("stack_ids", "Array(UInt64)"),
        ("counts", "Array(UInt32)"),
        ("weights", "Array(UInt64)"),
    ],
};

/// A window's readings of one counter. The arrays have an element for each set of labels.
pub const COUNTERS: Table = Table {
    name: "counters",
    kind: Kind::Facts { key: &["event"] },
    own_columns: &[
        ("event", "String"),
        ("processes", "Array(UInt64)"),
        ("amounts", "Array(Float64)"),
        ("enabled", "Array(UInt64)"),
        ("running", "Array(UInt64)"),
    ],
};

/// How long a service was in one phase during a window.
pub const PHASES: Table = Table {
    name: "phases",
    kind: Kind::Facts { key: &["service", "phase"] },
    own_columns: &[("service", "String"), ("phase", "String"), ("seconds", "UInt32")],
};

/// Each window's length, the samples that reached the sampler, and those that were lost by cause.
pub const WINDOWS: Table = Table {
    name: "windows",
    kind: Kind::Facts { key: &[] },
    own_columns: &[
        ("seconds", "UInt32"),
        ("reached", "UInt64"),
        ("causes", "Array(String)"),
        ("lost", "Array(UInt64)"),
    ],
};

/// The versions of the schema that have been applied.
pub const MIGRATIONS: Table =
    Table { name: "migrations", kind: Kind::Log, own_columns: &[("version", "UInt32")] };

/// The tables that agents write, in the order of insertion: what a row refers to is there before
/// it.
pub const TABLES: [Table; 9] =
    [LABELS, BINARIES, FUNCTIONS, FRAMES, STACKS, SAMPLES, COUNTERS, PHASES, WINDOWS];

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ids_are_those_that_databases_already_hold() {
        let binary = ContentId(1_939_357_676_292_863_710);
        let id = |symbol: &str| ContentId::of(&FUNCTIONS, &[&symbol, &binary, &0u64]);
        assert_eq!(id("main"), ContentId(5_205_617_245_430_890_541));
        assert_eq!(id("sixty"), ContentId(8_926_234_114_111_988_540));
    }
}
