//! Rules from `.gopclntab`, the tables that Go's runtime unwinds with (Go 1.18 and later).

use std::ffi::CStr;
use std::ops::Range;

use palpatine_common::unwind::{Rule, register};

use super::encode::Rows;
use crate::elf::Elf;

const GO_1_18: u32 = 0xffff_fff0;
const GO_1_20: u32 = 0xffff_fff1;
/// The function is the first of a goroutine or a thread.
const TOP_FRAME: u8 = 1;
/// The function switches stacks, so its frame sizes don't hold.
const WRITES_SP: u8 = 2;

const MOST_FUNCTIONS: u64 = 1 << 22;
const LONGEST_NAME: usize = 1024;
/// Bytes of all names together.
const ALL_NAMES: usize = 256 << 20;

struct Function<'a> {
    range: Range<u64>,
    /// It ends at the first zero byte.
    name: &'a [u8],
    flags: u8,
    /// Pairs of varints: a change of frame size (zigzag), and the bytes of code that it holds for.
    sizes: &'a [u8],
}

fn u32_at(bytes: &[u8], at: usize) -> Option<u32> {
    Some(u32::from_le_bytes(*bytes.get(at..)?.first_chunk()?))
}

fn each(elf: &Elf, mut visit: impl FnMut(Function)) -> Option<()> {
    let table = elf.contents(".gopclntab").or_else(|| elf.contents(".data.rel.ro.gopclntab"))?;
    let flags_at = match u32_at(&table, 0)? {
        GO_1_18 => 37,
        GO_1_20 => 41,
        _ => return None,
    };
    let header =
        |field: usize| Some(u64::from_le_bytes(*table.get(8 + field * 8..)?.first_chunk()?));
    let (count, values, index) = (header(0)?, header(6)? as usize, header(7)? as usize);
    // Position-independent files and newer versions leave the start of the text unset.
    let text = header(2)
        .filter(|start| *start != 0)
        .or_else(|| Some(elf.section(".text")?.place.address))?;
    let (names, values, index) =
        (table.get(header(3)? as usize..)?, table.get(values..)?, table.get(index..)?);
    for entry in
        (0..count.min(index.len() as u64 / 8).min(MOST_FUNCTIONS) as usize).map(|number| number * 8)
    {
        let address = |at| text.checked_add(u32_at(index, at)?.into());
        let record = index.get(u32_at(index, entry + 4)? as usize..)?;
        let sizes = match u32_at(record, 16)? {
            0 => &[],
            at => values.get(at as usize..)?,
        };
        visit(Function {
            range: address(entry)?..address(entry + 8)?,
            name: names.get(u32_at(record, 4)? as usize..)?,
            flags: *record.get(flags_at)?,
            sizes,
        });
    }
    Some(())
}

/// Each function's addresses and name.
pub fn functions(elf: &Elf) -> Option<Vec<(Range<u64>, String)>> {
    let (mut functions, mut room) = (Vec::new(), ALL_NAMES);
    each(elf, |Function { range, name, .. }| {
        let name = CStr::from_bytes_until_nul(&name[..name.len().min(LONGEST_NAME).min(room)])
            .unwrap_or_default();
        room -= name.count_bytes();
        functions.push((range, name.to_string_lossy().into_owned()));
    })?;
    Some(functions)
}

/// `None` unless it is a Go program.
pub fn rows(elf: &Elf, rows: &mut Rows) -> Option<()> {
    each(elf, |Function { range, flags, mut sizes, .. }| {
        if flags & TOP_FRAME != 0 {
            return rows.add(range, Rule::ROOT);
        }
        if flags & WRITES_SP != 0 {
            return rows.add(range, Rule::STACK_SWITCH);
        }
        let (mut at, mut size) = (range.start, -1i32);
        let mut next = || prost::encoding::decode_varint(&mut sizes).ok().map(|value| value as u32);
        while let Some(change) =
            next().filter(|change| *change != 0 && at < range.end && !rows.is_full())
            && let Some(length) = next().filter(|length| *length != 0)
        {
            size = size.wrapping_add((change >> 1) as i32 ^ -((change & 1) as i32));
            let end = at.saturating_add(length.into()).min(range.end);
            // A function with a frame saves `rbp` just below its return address.
            let bp_slot = if size > 0 { -16 } else { Rule::UNCHANGED };
            rows.add(at..end, Rule { bp_slot, ..Rule::offset(register::SP, size.wrapping_add(8)) });
            at = end;
        }
    })
}
