//! Refuses sizes and counts that are larger than the file, since the parser allocates what they
//! say. A failed allocation aborts the program, and can't be caught like a panic.

use std::io::SeekFrom;

use anyhow::{Result, ensure};

use super::header::{Layout, Mode, PIPE_HEADER_BYTES};
use crate::input::ReadSeek;

/// The offsets of the fields of `struct perf_file_header`.
const ATTRIBUTE_SIZE_AT: u64 = 16;
const ATTRIBUTES_AT: u64 = 24;
const DATA_AT: u64 = 40;
const EVENT_TYPES_AT: u64 = 56;
const FEATURE_BITS_AT: u64 = 72;
/// The length of the bitmap that says which features the file has.
const FEATURE_BITS: u64 = 256;
/// The size of a [`Section`] in the file.
const SECTION_BYTES: u64 = 16;
/// `HEADER_EVENT_DESC`: the feature that describes the events.
const EVENT_DESC: u64 = 12;

/// `PERF_RECORD_HEADER_ATTR` and `PERF_RECORD_HEADER_FEATURE`, which come first in pipe mode.
const ATTRIBUTE_RECORD: u64 = 64;
const FEATURE_RECORD: u64 = 80;
/// A record starts with its type in 4 bytes, its flags in 2 and its size in 2.
const RECORD_HEADER_BYTES: u64 = 8;
const RECORD_SIZE_AT: u64 = 6;

/// Fails if the header claims more than the file can hold, and otherwise returns the offset of
/// each event's `perf_event_attr`.
pub fn check(file: &mut dyn ReadSeek, layout: Layout) -> Result<Vec<u64>> {
    let length = file.seek(SeekFrom::End(0))?;
    let mut checker = Checker { file, length, layout, attributes: Vec::new() };
    match layout.mode {
        Mode::File => checker.check_file_header()?,
        Mode::Pipe => checker.check_pipe_header()?,
    }
    Ok(checker.attributes)
}

/// `struct perf_file_section`: a part of the file.
struct Section {
    offset: u64,
    size: u64,
}

/// Reads numbers from anywhere in the file.
struct Checker<'a> {
    file: &'a mut dyn ReadSeek,
    length: u64,
    layout: Layout,
    /// The offsets of the events' attributes that it has passed.
    attributes: Vec<u64>,
}

impl Checker<'_> {
    /// The unsigned number of this many `bytes` at `offset`.
    fn number(&mut self, offset: u64, bytes: usize) -> Result<u64> {
        self.layout.number(self.file, offset, bytes)
    }

    /// A size, a count or an offset, none of which can be above the file's length.
    fn bounded(&mut self, offset: u64, bytes: usize) -> Result<u64> {
        let number = self.number(offset, bytes)?;
        ensure!(number <= self.length, "a part of it claims to be larger than the file");
        Ok(number)
    }

    /// The section that is described at the offset `at`.
    fn section(&mut self, at: u64) -> Result<Section> {
        Ok(Section { offset: self.bounded(at, 8)?, size: self.bounded(at + 8, 8)? })
    }

    /// Checks the header of file mode, and the attributes and features that it points to.
    fn check_file_header(&mut self) -> Result<()> {
        let attribute_size = self.bounded(ATTRIBUTE_SIZE_AT, 8)?;
        let attributes = self.section(ATTRIBUTES_AT)?;
        let data = self.section(DATA_AT)?;
        self.section(EVENT_TYPES_AT)?;
        // Each event's attributes end with the size of its list of ids.
        for count in 1..=attributes.size.checked_div(attribute_size).unwrap_or(0) {
            let end = attributes.offset + count * attribute_size;
            self.bounded(end.saturating_sub(8), 8)?;
            self.attributes.push(end - attribute_size);
        }
        self.check_features(data.offset + data.size)
    }

    /// Checks the table at `entry`, which has a section for each feature whose bit is set.
    fn check_features(&mut self, mut entry: u64) -> Result<()> {
        for feature in 0..FEATURE_BITS {
            let word = self.number(FEATURE_BITS_AT + feature / 64 * 8, 8)?;
            if word & (1 << (feature % 64)) == 0 {
                continue;
            }
            // Only the size is allocated. A bad offset of an unused feature is the parser's to
            // judge.
            self.bounded(entry + 8, 8)?;
            if feature == EVENT_DESC {
                let offset = self.bounded(entry, 8)?;
                self.check_event_descriptions(offset)?;
            }
            entry += SECTION_BYTES;
        }
        Ok(())
    }

    /// Checks the records that stand for the header, up to the first other record or the file's
    /// end.
    fn check_pipe_header(&mut self) -> Result<()> {
        let mut record = u64::from(PIPE_HEADER_BYTES);
        while let Ok(kind @ (ATTRIBUTE_RECORD | FEATURE_RECORD)) = self.number(record, 4) {
            // A feature's record has its number in 8 bytes, of which the parser uses the lower 4.
            let body = record + RECORD_HEADER_BYTES;
            if kind == ATTRIBUTE_RECORD {
                self.attributes.push(body);
            } else if self.number(body, 8)? as u32 == EVENT_DESC as u32 {
                self.check_event_descriptions(body + 8)?;
            }
            record += self.number(record + RECORD_SIZE_AT, 2)?.max(RECORD_HEADER_BYTES);
        }
        Ok(())
    }

    /// Checks [`EVENT_DESC`]. It has the number of events and the size of their attributes, and
    /// then for each event its attributes, the number of its ids, the size of its name, the name
    /// and the ids.
    fn check_event_descriptions(&mut self, start: u64) -> Result<()> {
        let events = self.bounded(start, 4)?;
        let attribute_size = self.bounded(start + 4, 4)?;
        let mut event = start + 8;
        for _ in 0..events {
            let counts = event + attribute_size;
            let ids = self.bounded(counts, 4)?;
            let name_size = self.bounded(counts + 4, 4)?;
            event = counts + 8 + name_size + 8 * ids;
        }
        Ok(())
    }
}
