//! A code object's names and line table.

use palpatine_common::runtimes::python::{CodeNote, Text};
use palpatine_objects::symbols::Call;

use super::bytecode::Bytecode;
use crate::runtimes::named::call;
use crate::runtimes::{Code, InterpretedLoop, Memory};

/// The file name of the shim that CPython 3.13 runs beneath each `__init__`.
const INIT_SHIM: &str = "__init__";

/// What a [`CodeNote`] said.
pub struct CodeObject {
    /// Where it is in its process.
    address: u64,
    name: String,
    file: String,
    /// CPython's minor version.
    version: u32,
    first_line: u32,
    /// The start of `co_linetable`.
    table: Box<[u8]>,
}

/// One entry of a line table.
struct Run {
    /// How many units of two bytes it covers.
    units: u64,
    /// How far their line is from that of the entry before.
    line_change: i32,
}

impl CodeObject {
    pub fn parse(note: &[u8]) -> Option<Self> {
        let (head, table) = note.split_at_checked(size_of::<CodeNote>())?;
        let CodeNote { address, version, first_line, name, file, .. } =
            bytemuck::pod_read_unaligned(head);
        Some(Self {
            address,
            name: decode(&name),
            file: decode(&file),
            version,
            first_line,
            table: table.into(),
        })
    }

    /// The line of an instruction, counted in units of two bytes. 0 if the table doesn't get that far.
    fn line(&self, instruction: u64) -> u32 {
        let next_run = if self.version == 10 { next_run_3_10 } else { next_run_3_11 };
        let mut rest = &self.table[..];
        let mut line = self.first_line;
        let mut covered = 0;
        while let Some(run) = next_run(&mut rest) {
            line = line.wrapping_add_signed(run.line_change);
            covered += run.units;
            if covered > instruction {
                // A module's first instruction is on line 0.
                return line.max(self.first_line);
            }
        }
        0
    }
}

impl Code for CodeObject {
    fn calls_at(&self, position: u64) -> Vec<Call> {
        if self.file == INIT_SHIM {
            return Vec::new();
        }
        vec![call(&self.name, Some(&self.file), self.line(position))]
    }

    fn loops(&self, memory: &dyn Memory) -> Vec<InterpretedLoop> {
        let bytecode = Bytecode::read(memory, self.address, self.version);
        bytecode.map(|code| code.loops(|position| self.line(position))).unwrap_or_default()
    }

    fn size(&self) -> usize {
        size_of::<Self>() + self.name.len() + self.file.len() + self.table.len()
    }
}

/// CPython stores a string as code points of one width, in the CPU's byte order.
fn decode(text: &Text) -> String {
    let character = |bytes: &[u8]| {
        let code_point = bytes.iter().rfold(0, |code, byte| code << 8 | u32::from(*byte));
        char::from_u32(code_point).unwrap_or(char::REPLACEMENT_CHARACTER)
    };
    let bytes = &text.bytes[..text.bytes.len().min(text.length as usize)];
    bytes.chunks_exact(text.width.clamp(1, 4) as usize).map(character).collect()
}

/// Takes an entry off a table of 3.10, which is a pair of bytes.
fn next_run_3_10(rest: &mut &[u8]) -> Option<Run> {
    const NO_LINE: i8 = -128;
    let (&[bytes, change], after) = rest.split_first_chunk()?;
    *rest = after;
    let line_change = if change as i8 == NO_LINE { 0 } else { (change as i8).into() };
    Some(Run { units: u64::from(bytes) / 2, line_change })
}

/// Takes an entry off a table of 3.11 or later. Only an entry's first byte has its high bit set.
fn next_run_3_11(rest: &mut &[u8]) -> Option<Run> {
    let (head, after) = rest.split_first()?;
    let length = after.iter().position(|byte| byte & 0x80 != 0).unwrap_or(after.len());
    let (body, after) = after.split_at(length);
    *rest = after;
    let line_change = match head >> 3 & 15 {
        // The forms for one line, which is 0 to 2 lines on.
        form @ 10..=12 => i32::from(form) - 10,
        // The form without columns, and the long form.
        13 | 14 => signed_varint(body)?,
        _ => 0,
    };
    Some(Run { units: u64::from(head & 7) + 1, line_change })
}

/// Six bits a byte, the lowest first, with the sign in the lowest bit of all.
fn signed_varint(bytes: &[u8]) -> Option<i32> {
    let last = bytes.iter().position(|byte| byte & 0x40 == 0)?;
    let value =
        bytes[..=last].iter().rfold(0u32, |value, byte| value << 6 | u32::from(byte & 0x3f));
    let magnitude = (value >> 1) as i32;
    Some(if value & 1 == 0 { magnitude } else { -magnitude })
}
