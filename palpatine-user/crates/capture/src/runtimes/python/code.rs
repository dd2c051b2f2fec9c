//! A code object's names and line table.

use palpatine_common::python::{CodeNote, Text};

pub struct CodeObject {
    pub name: String,
    pub file: String,
    version: u32,
    first_line: u32,
    table: Box<[u8]>,
}

fn decoded(text: &Text) -> String {
    let character = |bytes: &[u8]| {
        char::from_u32(bytes.iter().rfold(0, |code, byte| code << 8 | u32::from(*byte)))
    };
    let bytes = &text.bytes[..text.bytes.len().min(text.length as usize)];
    bytes
        .chunks_exact(text.width.clamp(1, 4) as usize)
        .map(|bytes| character(bytes).unwrap_or(char::REPLACEMENT_CHARACTER))
        .collect()
}

impl CodeObject {
    /// From a note of the kernel's. Also gives its id.
    pub fn parse(bytes: &[u8]) -> Option<(u64, Self)> {
        let (head, table) = bytes.split_at_checked(size_of::<CodeNote>())?;
        let CodeNote { id, version, first_line, name, file } = bytemuck::pod_read_unaligned(head);
        Some((
            id,
            Self {
                name: decoded(&name),
                file: decoded(&file),
                version,
                first_line,
                table: table.into(),
            },
        ))
    }

    /// About how many bytes it takes.
    pub fn size(&self) -> usize {
        size_of::<Self>() + self.name.len() + self.file.len() + self.table.len()
    }

    /// The line of an instruction, counted in units of two bytes. 0 if the table doesn't get that far.
    pub fn line(&self, instruction: u64) -> u32 {
        let (mut line, mut reached, mut rest) = (self.first_line, 0, &self.table[..]);
        while let Some((units, change)) =
            if self.version == 10 { pair(&mut rest) } else { location(&mut rest) }
        {
            (line, reached) = (line.wrapping_add_signed(change), reached + units);
            if reached > instruction {
                // A module's first instruction is on line 0.
                return line.max(self.first_line);
            }
        }
        0
    }
}

/// An entry of 3.10: how many units it covers, and how the line changes.
fn pair(rest: &mut &[u8]) -> Option<(u64, i32)> {
    const NO_LINE: i8 = -128;
    let ([bytes, change], after) = rest.split_first_chunk()?;
    *rest = after;
    Some((u64::from(*bytes) / 2, if *change as i8 == NO_LINE { 0 } else { (*change as i8).into() }))
}

/// The same from 3.11 on. Only an entry's first byte has its high bit set.
fn location(rest: &mut &[u8]) -> Option<(u64, i32)> {
    let (head, after) = rest.split_first()?;
    let body;
    (body, *rest) =
        after.split_at(after.iter().position(|byte| byte & 0x80 != 0).unwrap_or(after.len()));
    let change = match head >> 3 & 15 {
        form @ 10..=12 => i32::from(form) - 10,
        13 | 14 => {
            // Six bits at a time, the lowest first, with the sign in the lowest of all.
            let length = body.iter().position(|byte| byte & 0x40 == 0)? + 1;
            let value = body[..length]
                .iter()
                .rfold(0u32, |value, byte| value << 6 | u32::from(byte & 0x3f));
            (value >> 1) as i32 * if value & 1 == 0 { 1 } else { -1 }
        }
        _ => 0,
    };
    Some((u64::from(head & 7) + 1, change))
}
