//! Lines and inlined calls from Go's own tables, which a stripped program keeps for its panics.

use super::locate::{self, GO_1_20};
use super::name_at;
use super::tables::{Function, Tables, stretches, u32_at};
use crate::elf::Elf;
use crate::symbols::Call;

/// The offsets of 32-bit fields in a function's record.
const FILES_AT: usize = 20;
const LINES_AT: usize = 24;
const TABLE_COUNT_AT: usize = 28;
const UNIT_AT: usize = 32;
/// Only from Go 1.20 on.
const START_LINE_AT: usize = 36;
/// From Go 1.20 on, the record ends with the number of its data, in one byte. The offsets of its
/// further tables follow, and then those of its data.
const DATA_COUNT_AT: usize = 43;
const TABLES_AT: usize = 44;
/// Which of those tables has the index of the innermost inlined call, and which data lists the calls.
const INLINED_INDEX: usize = 2;
const INLINED_CALLS: usize = 3;
/// An inlined call has the offsets of its name, and of an instruction at the place of the call, and
/// then the line of its declaration.
const CALL_BYTES: usize = 16;
const CALL_NAME_AT: usize = 4;
const CALL_SITE_AT: usize = 8;
const CALL_START_LINE_AT: usize = 12;
const MOST_INLINED: usize = 64;

/// The tables of one file.
pub struct GoLines {
    section: Vec<u8>,
    text_start: u64,
    /// `None` before Go 1.20, whose inlined calls aren't read.
    function_data: Option<u64>,
}

impl GoLines {
    /// `None` unless the file has Go's tables, and `may_load` their bytes.
    pub fn of(elf: &Elf, may_load: impl FnOnce(u64) -> bool) -> Option<Self> {
        let (address, section) =
            locate::tables(elf).filter(|(_, bytes)| may_load(bytes.len() as u64))?;
        let has_inlined = u32_at(&section, 0) == Some(GO_1_20);
        Some(Self {
            text_start: locate::text_start(elf, address)?,
            function_data: has_inlined.then(|| locate::function_data(elf, address)).flatten(),
            section,
        })
    }

    /// The function at one of the file's own addresses, then the calls inlined into it from the
    /// outermost in.
    pub fn calls(&self, elf: &Elf, address: u64) -> Option<Vec<Call>> {
        let tables = Tables::parse(&self.section, self.text_start)?;
        let function = tables.function_at(address)?;
        let mut site = Site {
            elf,
            tables: &tables,
            function: &function,
            into: address - function.addresses.start,
        };
        let mut calls = Vec::new();
        while calls.len() < MOST_INLINED
            && let Some((call, caller)) =
                self.function_data.and_then(|data| site.inlined_call(data))
        {
            calls.push(call);
            site.into = caller;
        }
        let start_line = self.function_data.and_then(|_| u32_at(function.record, START_LINE_AT));
        calls.push(site.call(function.name, start_line.unwrap_or(0)));
        calls.reverse();
        Some(calls)
    }
}

/// An instruction, so many bytes `into` its function.
struct Site<'a> {
    elf: &'a Elf,
    tables: &'a Tables<'a>,
    function: &'a Function<'a>,
    into: u64,
}

impl Site<'_> {
    fn field(&self, offset: usize) -> Option<usize> {
        Some(u32_at(self.function.record, offset)? as usize)
    }

    /// What the table that a field of the record points to has for this instruction.
    fn value(&self, field: usize) -> Option<usize> {
        let shortest_instruction = if self.elf.is_arm64 { 4 } else { 1 };
        let table =
            self.tables.pc_tables.get(self.field(field).filter(|offset| *offset != 0)?..)?;
        let mut end = 0;
        let (value, _) = stretches(table).find(|(_, length)| {
            end += u64::from(*length) * shortest_instruction;
            end > self.into
        })?;
        value.try_into().ok()
    }

    /// The innermost call that was inlined here, and where in the function that call is.
    fn inlined_call(&self, function_data: u64) -> Option<(Call, u64)> {
        let table_count = self.field(TABLE_COUNT_AT).filter(|count| *count > INLINED_INDEX)?;
        self.function
            .record
            .get(DATA_COUNT_AT)
            .filter(|count| usize::from(**count) > INLINED_CALLS)?;
        let index = self.value(TABLES_AT + 4 * INLINED_INDEX)? as u64;
        let list = self.field(TABLES_AT + 4 * (table_count + INLINED_CALLS))? as u64;
        let address = function_data.checked_add(list + index * CALL_BYTES as u64)?;
        let call = self.elf.bytes_at::<CALL_BYTES>(address)?;
        let name = self.tables.names.get(u32_at(&call, CALL_NAME_AT)? as usize..)?;
        let start_line = u32_at(&call, CALL_START_LINE_AT)?;
        Some((self.call(name, start_line), u32_at(&call, CALL_SITE_AT)?.into()))
    }

    /// The call of the function with this name, at this instruction's line.
    fn call(&self, name: &[u8], start_line: u32) -> Call {
        let source = || {
            let file = self.field(UNIT_AT)? + self.value(FILES_AT)?;
            Some(text(self.tables.files.get(u32_at(self.tables.unit_files, 4 * file)? as usize..)?))
        };
        Call {
            symbol: text(name),
            source: source(),
            line: self.value(LINES_AT).unwrap_or(0) as u32,
            column: 0,
            start_line,
        }
    }
}

fn text(bytes: &[u8]) -> String {
    String::from_utf8_lossy(name_at(bytes)).into_owned()
}
