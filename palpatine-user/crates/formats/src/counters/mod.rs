//! Counter traces from other machines: `perf stat` output, and plain tables.
//!
//! Neither has a magic number or a fixed layout, so both are told from how well their first lines
//! parse. A number that could be read in two ways is refused with its line, and never guessed.

mod numbers;
mod profile;
mod stat;
mod table;
#[cfg(test)]
mod tests;

use std::io::{self, BufRead, Cursor, Read};

use anyhow::{Result, bail};
use palpatine_profile::Profile;

/// How many lines a file's kind and its number format are told from.
const HEAD_LINES: usize = 2000;
/// A line of this many bytes ends the head, so that a file without line feeds isn't read whole.
const LONGEST_LINE: u64 = 1 << 20;

/// Loads a trace from UTF-8 text. It is the last format to be tried, so its error lists them all.
pub fn read(mut input: impl BufRead) -> Result<Profile> {
    let head = read_head(&mut input)?;
    let head_text = String::from_utf8_lossy(&head).into_owned();
    let lines: Vec<&str> = head_text.split(['\n', '\r']).collect();
    let input = Cursor::new(head).chain(input);
    if let Some(style) = stat::Style::detect(&lines) {
        return stat::read(input, &style);
    }
    match table::Layout::detect(&head_text) {
        Some(layout) => table::read(input, &layout),
        None => bail!(
            "its format is unknown; palpatine reads its own recordings, perf.data, pprof, folded stacks, the output of `perf script` and `perf stat`, and CSV with a header row above rows of numbers"
        ),
    }
}

/// Takes the first [`HEAD_LINES`] lines off `input`, as they are.
fn read_head(input: &mut impl BufRead) -> io::Result<Vec<u8>> {
    let mut head = Vec::new();
    for _ in 0..HEAD_LINES {
        let length = input.take(LONGEST_LINE).read_until(b'\n', &mut head)?;
        if length as u64 == LONGEST_LINE {
            break;
        }
    }
    Ok(head)
}
