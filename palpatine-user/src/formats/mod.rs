//! Other tools' formats.

mod counters;
pub mod folded;
pub mod pprof;

use std::io::{BufReader, Read, Seek};

use anyhow::{Result, ensure};
use encoding_rs_io::DecodeReaderBytesBuilder;

use crate::profile::{Profile, Window};
use crate::store;

/// Loads a file of any known format, recognised by its content.
pub fn read(mut input: impl Read + Seek, window: Window) -> Result<Profile> {
    let mut start = Vec::new();
    input.by_ref().take(8).read_to_end(&mut start)?;
    ensure!(!start.is_empty(), "the file is empty; record again");
    if store::is_recording(&start) {
        return store::read(input, window.interval());
    }
    input.rewind()?;
    let text = DecodeReaderBytesBuilder::new().utf8_passthru(true).strip_bom(true).build(input);
    counters::read(BufReader::with_capacity(1 << 16, text))
}
