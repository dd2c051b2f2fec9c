//! Asking a recording, a store or a database for a part of its data.
//!
//! A [`Query`] says what is wanted, and a [`DataSource`] answers it. Each source narrows as much as
//! it cheaply can while it loads: a recording skips chunks, a store skips files, and a database
//! filters and sums on its server. The [`Answer`] says what is left to do in memory.

mod files;
mod merged;
mod mismatch;
mod patience;
mod request;
mod source;
mod store;

use std::path::Path;

use anyhow::Result;

pub use self::files::{Decoder, Files, Input};
pub use self::mismatch::Mismatch;
pub use self::patience::Patience;
pub use self::request::{Grouping, INSTANCE_LABELS, Owners, Query, WholeRun, parameters};
pub use self::source::{Answer, DataSource};
pub use self::store::StoreFolder;
use crate::Profile;
use crate::store::folder::is_store;

/// Loads the part of a recording or of an agent's store that `query` selects.
///
/// Damaged parts are skipped, and [`Profile::warnings`] names them.
///
/// # Errors
/// If `path` can't be read, or if it lacks the time, the labels or the events that `query` names.
pub fn open(path: impl AsRef<Path>, query: &Query) -> Result<Profile> {
    let path = path.as_ref().to_owned();
    if is_store(&path) {
        StoreFolder::new(path).select(query)
    } else {
        Files::recordings(vec![path]).select(query)
    }
}
