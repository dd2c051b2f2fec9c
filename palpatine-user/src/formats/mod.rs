//! Other tools' formats.

pub mod folded;
pub mod pprof;

use std::io::{Read, Seek};

use anyhow::{Result, ensure};

use crate::profile::{Profile, Window};
use crate::store;

/// Loads a file of any known format, recognised by its content.
pub fn read(mut input: impl Read + Seek, window: Window) -> Result<Profile> {
    let mut start = Vec::new();
    input.by_ref().take(8).read_to_end(&mut start)?;
    ensure!(!start.is_empty(), "the file is empty; record again");
    ensure!(
        store::is_recording(&start),
        "this is not a palpatine recording; make one with `palpatine record`"
    );
    store::read(input, window.interval())
}
