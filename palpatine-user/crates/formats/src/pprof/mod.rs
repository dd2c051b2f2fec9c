//! pprof's `profile.proto`.

mod read;
mod schema;
mod write;

pub use read::{convert, decode};
pub use schema::ValueType;
pub use write::{build, write};
