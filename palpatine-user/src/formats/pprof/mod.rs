//! pprof's `profile.proto`.

mod schema;
mod write;

pub use write::write;
