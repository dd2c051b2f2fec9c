//! A fleet's database. `docs/fleet.md` describes the tables.
//!
//! Writing goes from `rows` to `insert`. Reading goes from `plan`, which decides the statements,
//! through `sums`, which runs them, to `dictionaries`, which turns their ids into stacks and
//! labels. The SQL has to suit current servers and those as old as 18.16 alike.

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

pub use self::database::{Database, is_url};
pub(crate) use self::error::is_missing_schema;
pub(crate) use self::insert::InsertMode;
pub use self::migrate::{Layout, SCHEMA_VERSION};
#[cfg(feature = "fuzz")]
pub use self::row_binary::fuzz;
pub(crate) use self::rows::{RowEncoder, Rows};
pub use self::source::Fleet;
