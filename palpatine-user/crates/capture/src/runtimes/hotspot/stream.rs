//! HotSpot's compressed streams of numbers, and the line tables that use them.

/// Bytes that are read from the front.
pub struct Stream<'a> {
    pub bytes: &'a [u8],
    /// What was added to each byte of a number.
    pub excess: u8,
}

impl Stream<'_> {
    fn byte(&mut self) -> Option<u8> {
        self.bytes.split_off_first().copied()
    }

    /// A number has up to five bytes, each worth 64 times the one before. A byte below 192 is its last.
    pub fn unsigned(&mut self) -> Option<u32> {
        let mut number = 0u32;
        for index in 0..5 {
            let byte = self.byte()?;
            number = number.wrapping_add(u32::from(byte.checked_sub(self.excess)?) << (6 * index));
            if byte < 192 {
                break;
            }
        }
        Some(number)
    }

    /// The sign is in the lowest bit.
    fn signed(&mut self) -> Option<i32> {
        let number = self.unsigned()?;
        Some((number >> 1) as i32 ^ -((number & 1) as i32))
    }

    /// Reads a line table: each index of a bytecode at which a line begins, with that line.
    pub fn lines(mut self) -> Option<Vec<(u32, u32)>> {
        let mut lines = Vec::new();
        let mut index = 0u32;
        let mut line = 0u32;
        loop {
            let (index_change, line_change) = match self.byte()? {
                0 => break,
                0xff => (self.signed()?, self.signed()?),
                both => (i32::from(both >> 3), i32::from(both & 7)),
            };
            index = index.wrapping_add_signed(index_change);
            line = line.wrapping_add_signed(line_change);
            lines.push((index, line));
        }
        lines.sort_by_key(|(index, _)| *index);
        Some(lines)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_line_table_has_short_and_long_steps() {
        // Line 100 from 0 on, line 101 from 4 on, and line 99 from 40 on.
        let before_20 = [0xff, 0, 200, 0, 4 << 3 | 1, 0xff, 72, 3, 0];
        let from_20 = [0xff, 1, 201, 1, 4 << 3 | 1, 0xff, 73, 4, 0];
        for (bytes, excess) in [(&before_20, 0), (&from_20, 1)] {
            assert_eq!(Stream { bytes, excess }.lines().unwrap(), [(0, 100), (4, 101), (40, 99)]);
            assert_eq!(Stream { bytes: &bytes[..8], excess }.lines(), None);
        }
    }
}
