//! A fleet's database. `docs/fleet.md` describes the tables.
//!
//! Writing goes from `rows` to `insert`. Reading goes from `plan`, which decides the statements,
//! through `sums`, which runs them, to `dictionaries`, which turns their ids into stacks and labels.
//! The SQL has to suit current servers and those as old as 18.16 alike.

mod database;
mod dictionaries;
mod error;
mod insert;
mod labels;
mod migrate;
mod plan;
mod row_binary;
mod rows;
mod schema;
mod source;
mod sums;

use palpatine_profile::query::{Grouping, Owners};

pub use self::database::{Database, is_url};
pub(crate) use self::error::is_missing_schema;
pub(crate) use self::insert::InsertMode;
pub use self::migrate::{Layout, SCHEMA_VERSION};
#[cfg(feature = "fuzz")]
pub use self::row_binary::fuzz;
pub(crate) use self::rows::{RowEncoder, Rows};
pub use self::source::Fleet;

/// What the sums are kept apart by.
#[deprecated(
    note = "use palpatine_profile::query::Grouping: FINEST, BY_STACK for default(), cli::source::grouping_for(&by) for of(&by), and the fields by_time and leaves_only"
)]
#[derive(Clone)]
pub struct Grain {
    pub time: bool,
    pub owners: Owners,
    pub leaves: bool,
}

#[expect(deprecated, reason = "it converts to its successor")]
mod grain {
    use palpatine_analysis::table::By;

    use super::{Grain, Grouping, Owners};

    impl Grain {
        pub const FINEST: Self = Self { time: true, owners: Owners::ByProcess, leaves: false };

        pub fn of(by: &By) -> Self {
            let owners =
                if by.is_code() { Owners::Merged } else { Owners::ByLabel(by.name().into()) };
            Self { time: false, owners, leaves: !by.is_code() && by.name() != "rank" }
        }
    }

    impl Default for Grain {
        fn default() -> Self {
            Self { time: false, owners: Owners::Merged, leaves: false }
        }
    }

    impl From<Grain> for Grouping {
        fn from(grain: Grain) -> Self {
            Self { by_time: grain.time, owners: grain.owners, leaves_only: grain.leaves }
        }
    }
}
