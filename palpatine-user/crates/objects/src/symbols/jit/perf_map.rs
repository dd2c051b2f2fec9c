//! `/tmp/perf-PID.map`: a line `START SIZE NAME` for each piece of code, with hexadecimal numbers.

use std::fs::File;
use std::io::{BufRead, BufReader, Read, Seek, SeekFrom};
use std::mem;
use std::os::unix::fs::FileExt;

use super::listing::{LARGEST_FILE, Listing};

/// A line is cut after this many bytes, and its rest is read as the next.
const LONGEST_LINE: usize = 1 << 16;

/// Reads a map bit by bit, as it grows.
#[derive(Default)]
pub struct MapReader {
    /// The end of the last whole line that was read.
    position: u64,
    /// The line that ends at `position`. While the file still has it there, it has only grown.
    last_line: Vec<u8>,
}

impl MapReader {
    /// Adds the lines that `file` has gained. One that was written anew, as a JVM does each time
    /// that it is asked, is read from its start.
    pub fn read_more(&mut self, mut file: File, listing: &mut Listing, room: &mut usize) {
        let start = if self.has_only_grown(&file) { self.position } else { 0 };
        if file.seek(SeekFrom::Start(start)).is_ok() {
            self.read_lines(BufReader::new(file.take(LARGEST_FILE - start)), start, listing, room);
        }
    }

    /// Whether `file` still has the last line that was read, and in the same place.
    fn has_only_grown(&self, file: &File) -> bool {
        let mut in_file = vec![0; self.last_line.len()];
        let line_start = self.position - self.last_line.len() as u64;
        file.read_exact_at(&mut in_file, line_start).is_ok() && in_file == self.last_line
    }

    /// Adds the whole lines of `input`, which is the file from `position` on. A line without its
    /// end is still being written, and waits for the next call.
    pub fn read_lines(
        &mut self,
        mut input: impl BufRead,
        mut position: u64,
        listing: &mut Listing,
        room: &mut usize,
    ) {
        let mut line = Vec::new();
        loop {
            line.clear();
            // An error leaves the line unfinished, which ends the loop.
            input.by_ref().take(LONGEST_LINE as u64).read_until(b'\n', &mut line).ok();
            if !line.ends_with(b"\n") && line.len() < LONGEST_LINE {
                return;
            }
            let mut fields = line.trim_ascii().splitn(3, |byte| *byte == b' ');
            if let Some(start) = fields.next().and_then(parse_hex)
                && let Some(size) = fields.next().and_then(parse_hex)
                && let Some(name) = fields.next()
            {
                listing.add(start, size, name, room);
            }
            position += line.len() as u64;
            self.position = position;
            mem::swap(&mut self.last_line, &mut line);
        }
    }
}

/// A hexadecimal number, which some runtimes start with `0x`.
fn parse_hex(field: &[u8]) -> Option<u64> {
    u64::from_str_radix(str::from_utf8(field).ok()?.trim_start_matches("0x"), 16).ok()
}

#[cfg(test)]
mod tests {
    use std::fs;

    use super::super::listing::ENTRY_BYTES;
    use super::*;

    #[test]
    fn newer_code_replaces_older_and_a_half_line_waits() {
        let mut listing = Listing::default();
        let mut reader = MapReader::default();
        let mut room = 2 * ENTRY_BYTES + 12;
        let text = "10 10 old\n0x20 0x10 has space\r\nnonsense\n18 4 new\n40 4 no room\n50 4 hal";
        reader.read_lines(text.as_bytes(), 0, &mut listing, &mut room);
        assert_eq!(reader.position, text.len() as u64 - 8);
        assert_eq!(Vec::from_iter(listing.entries()), [(0x18, "new"), (0x20, "has space")]);
    }

    #[test]
    fn a_map_that_was_written_anew_is_read_from_its_start() {
        let map = tempfile::NamedTempFile::new().unwrap();
        let mut listing = Listing::default();
        let mut reader = MapReader::default();
        let mut room = 4096;
        for text in ["10 4 a\n", "10 4 b\n20 4 c\n"] {
            fs::write(&map, text).unwrap();
            reader.read_more(map.reopen().unwrap(), &mut listing, &mut room);
        }
        assert_eq!(Vec::from_iter(listing.entries()), [(0x10, "b"), (0x20, "c")]);
    }
}
