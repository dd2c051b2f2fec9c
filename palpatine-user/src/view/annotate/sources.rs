//! The text of source lines. A recording holds only paths and numbers, so it is read from this machine.

use std::collections::BTreeMap;
use std::io::Read;

use palpatine_objects::paths::{open_regular, restore};
use palpatine_objects::privileges::may_show;

/// No more than this is read of one file.
const MAX_SOURCE_BYTES: u64 = 16 << 20;

/// Source files by path, each read when it is first needed.
#[derive(Default)]
pub(super) struct SourceFiles<'a> {
    lines: BTreeMap<&'a str, Vec<String>>,
}

impl<'a> SourceFiles<'a> {
    /// A line without its indentation, if the file is here and has it. Numbers count from 1.
    pub fn line(&mut self, path: &'a str, number: u32) -> Option<&str> {
        let lines = self.lines.entry(path).or_insert_with(|| read_lines(path));
        lines.get(number.checked_sub(1)? as usize).map(String::as_str)
    }
}

/// The path comes from a recording, which anyone may have made. So only a regular file is read, and
/// only one that may be shown.
fn read_lines(path: &str) -> Vec<String> {
    let mut bytes = Vec::new();
    if let Ok(file) = open_regular(&restore(path))
        && may_show(&file)
    {
        // The lines that were read before an error are still worth showing.
        file.take(MAX_SOURCE_BYTES).read_to_end(&mut bytes).ok();
    }
    String::from_utf8_lossy(&bytes).lines().map(|line| line.trim().replace('\t', " ")).collect()
}
