//! Loading one file.

use std::path::Path;

use palpatine_profile::{Profile, Window};

#[deprecated(note = "use crate::load::file")]
pub fn file(path: &Path, _: Window) -> anyhow::Result<Profile> {
    crate::load::file(path)
}
