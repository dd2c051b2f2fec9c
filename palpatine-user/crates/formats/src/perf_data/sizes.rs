//! Refuses sizes and counts that are larger than the file, since the parser allocates what they say.

use std::io::{Read, Seek, SeekFrom};

use anyhow::{Result, ensure};

/// The feature that describes the events, and the records of pipe mode that come before all others.
const EVENT_DESC: u64 = 12;
const HEADER_ATTR: u64 = 64;
const HEADER_FEATURE: u64 = 80;

struct Numbers<R> {
    input: R,
    length: u64,
    is_big_endian: bool,
}

impl<R: Read + Seek> Numbers<R> {
    fn get(&mut self, offset: u64, bytes: usize) -> Result<u64> {
        let mut number = vec![0; bytes];
        self.input.seek(SeekFrom::Start(offset))?;
        self.input.read_exact(&mut number)?;
        if self.is_big_endian {
            number.reverse();
        }
        Ok(number.iter().rfold(0, |value, byte| value << 8 | u64::from(*byte)))
    }

    fn bounded(&mut self, offset: u64, bytes: usize) -> Result<u64> {
        let number = self.get(offset, bytes)?;
        ensure!(number <= self.length, "a part of it claims to be larger than the file");
        Ok(number)
    }

    /// A count and a size, and for each event its attributes, a count of ids, its name and the ids.
    fn descriptions(&mut self, mut at: u64) -> Result<()> {
        let (count, size) = (self.bounded(at, 4)?, self.bounded(at + 4, 4)?);
        at += 8;
        for _ in 0..count {
            at += size + 8 + 8 * self.bounded(at + size, 4)? + self.bounded(at + size + 4, 4)?;
        }
        Ok(())
    }

    /// After the mark and two sizes: the places of attributes, data and event types, and the features' bits.
    fn file(&mut self) -> Result<()> {
        let sections = (2..9).map(|word| self.bounded(8 * word, 8)).collect::<Result<Vec<_>>>()?;
        let [size, attributes, all_attributes, data, data_size, ..] = sections[..] else {
            return Ok(());
        };
        // Each event's attributes end with the place of its ids.
        for end in (1..=all_attributes.checked_div(size).unwrap_or(0))
            .map(|count| attributes + count * size)
        {
            self.bounded(end.saturating_sub(8), 8)?;
        }
        let mut table = data + data_size;
        for feature in 0..256 {
            if self.get(72 + feature / 64 * 8, 8)? >> (feature % 64) & 1 != 0 {
                self.bounded(table + 8, 8)?;
                if feature == EVENT_DESC {
                    let start = self.bounded(table, 8)?;
                    self.descriptions(start)?;
                }
                table += 16;
            }
        }
        Ok(())
    }

    fn pipe(&mut self) -> Result<()> {
        let mut at = 16;
        while let Ok(kind @ (HEADER_ATTR | HEADER_FEATURE)) = self.get(at, 4) {
            if kind == HEADER_FEATURE && self.get(at + 8, 8)? as u32 == EVENT_DESC as u32 {
                self.descriptions(at + 16)?;
            }
            at += self.get(at + 6, 2)?.max(8);
        }
        Ok(())
    }
}

pub fn check(input: &mut (impl Read + Seek), is_pipe: bool, is_big_endian: bool) -> Result<()> {
    let mut numbers = Numbers { length: input.seek(SeekFrom::End(0))?, input, is_big_endian };
    if is_pipe { numbers.pipe() } else { numbers.file() }?;
    Ok(numbers.input.rewind()?)
}
