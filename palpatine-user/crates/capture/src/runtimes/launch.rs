//! Tells from a command which runtime it will start, so that its walker is there for the first sample.

use std::env;
use std::ffi::OsString;
use std::io::Read;
use std::path::Path;

use palpatine_objects::paths::open_regular;

use super::{Runtime, of_file_name};

/// The bytes that are read of a script's first line.
const LONGEST_LINE: u64 = 128;

/// The runtimes that a command's words or its program's `#!` line name. A wrong guess only costs time.
pub fn expected_of(words: &[OsString]) -> Vec<&'static dyn Runtime> {
    let mut text =
        words.first().and_then(|program| first_line(program.as_ref())).unwrap_or_default();
    for word in words {
        text = text + " " + &word.to_string_lossy();
    }
    text.split_whitespace().filter_map(|word| of_file_name(word.as_ref())).collect()
}

/// What follows the `#!` of a script.
fn first_line(program: &Path) -> Option<String> {
    let path =
        env::var_os("PATH").filter(|_| program.components().count() == 1).unwrap_or_default();
    let file =
        env::split_paths(&path).find_map(|folder| open_regular(&folder.join(program)).ok())?;
    let mut start = Vec::new();
    file.take(LONGEST_LINE).read_to_end(&mut start).ok()?;
    Some(String::from_utf8_lossy(start.strip_prefix(b"#!")?).lines().next()?.into())
}
