//! A fleet's database. `docs/fleet.md` describes the tables.
//!
//! Writing goes from `rows` to `insert`, and `rollups` then sums those rows by minute, hour and day.
//! Reading goes from `plan`, which decides the time and the conditions, through `sums`, which runs the
//! statements, to `dictionaries`, which turns their ids into stacks and labels. `assembly` makes a
//! profile of those. The SQL has to suit current servers and those as old as 18.16 alike.

mod assembly;
mod cluster;
mod coverage;
mod database;
mod deployment;
mod dictionaries;
mod error;
mod facts;
mod insert;
mod labels;
mod migrate;
mod plan;
mod repair;
mod rollups;
mod row_binary;
mod rows;
mod schema;
mod source;
mod sums;
mod timing;
mod waiting;

pub use self::database::{Database, is_url};
pub use self::deployment::Layout;
pub(crate) use self::error::is_missing_schema;
pub(crate) use self::insert::InsertMode;
pub use self::migrate::SCHEMA_VERSION;
pub(crate) use self::rollups::keep_rolling;
#[cfg(feature = "fuzz")]
pub use self::row_binary::fuzz;
pub(crate) use self::rows::{RowEncoder, Rows};
pub use self::source::Fleet;
