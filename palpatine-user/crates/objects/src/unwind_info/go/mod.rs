//! Names and rules from the tables that Go's runtime unwinds with (Go 1.18 and later).

mod lines;
mod locate;
mod tables;

use std::ffi::CStr;
use std::ops::Range;

use iced_x86::{Decoder, DecoderOptions, Mnemonic, Register};
use palpatine_common::unwind::{Kind, Rule, register};

pub use self::lines::GoLines;
pub use self::locate::is_go;
use self::tables::{Function, for_each_function, stretches};
use super::encode::Rows;
use crate::elf::{Elf, until_nul};

/// The flag of a function that is the first of a goroutine or a thread.
const TOP_FRAME: u8 = 1;
/// The flag of a function that switches stacks, so that its frame sizes don't hold.
const WRITES_SP: u8 = 2;

/// A name of this many bytes or more is left out.
const LONGEST_NAME: usize = 1024;
/// The bytes of all names together. Functions can share a name, so the file's size is no bound.
const MOST_NAME_BYTES: usize = 256 << 20;

/// Each function's addresses and name, or `None` unless the file has sound tables of Go.
pub fn functions(elf: &Elf) -> Option<Vec<(Range<u64>, Box<str>)>> {
    let mut functions = Vec::new();
    let mut room = MOST_NAME_BYTES;
    for_each_function(elf, |function| {
        let length = function.name.len().min(LONGEST_NAME).min(room);
        let name = CStr::from_bytes_until_nul(&function.name[..length]).unwrap_or_default();
        room -= name.count_bytes();
        functions.push((function.addresses, name.to_string_lossy().into()));
    })?;
    Some(functions)
}

/// The name at the start of `table`, up to its zero byte or [`LONGEST_NAME`].
fn name_at(table: &[u8]) -> &[u8] {
    until_nul(&table[..table.len().min(LONGEST_NAME)])
}

/// Adds the rules for x86-64. It returns `None` unless the file has sound tables of Go.
pub fn add_rules(elf: &Elf, rows: &mut Rows) -> Option<()> {
    let mut without_way_back = Vec::new();
    let mut current_goroutine_at = None;
    for_each_function(elf, |function| {
        let addresses = function.addresses.clone();
        match name_at(function.name) {
            // They clear the frame pointer, since the goroutine may go on in another thread.
            b"runtime.morestack" | b"runtime.mcall" => without_way_back.push(addresses),
            b"runtime.systemstack" => {
                current_goroutine_at = last_compared_field(elf, &addresses);
                rows.add(addresses, Rule::STACK_SWITCH);
            }
            // Go's own tracebacks end at a signal's handler, but the interrupted code is its caller.
            b"runtime.sigtramp" => add_frame_rules(function, rows),
            // A caller is looked up by the byte before its return address, which here is the first.
            b"runtime.sigreturn" | b"runtime.sigreturn__sigaction" => {
                rows.add(addresses.start.saturating_sub(1)..addresses.end, Rule::SIGNAL);
            }
            _ if function.flags & TOP_FRAME != 0 => rows.add(addresses, Rule::ROOT),
            _ if function.flags & WRITES_SP != 0 => rows.add(addresses, Rule::STACK_SWITCH),
            _ => add_frame_rules(function, rows),
        }
    })?;
    let to_goroutine = |offset| Rule { kind: Kind::GOROUTINE, offset, ..Rule::ENTRY };
    for addresses in without_way_back {
        rows.add(addresses, current_goroutine_at.map_or(Rule::UNSUPPORTED, to_goroutine));
    }
    Some(())
}

/// The offset of `m.curg`, which changes between versions and is in no table. `systemstack` has the
/// `m` in `rbx`, and compares the running goroutine with several of its fields, with that one last.
fn last_compared_field(elf: &Elf, function: &Range<u64>) -> Option<i32> {
    const MOST_BYTES: u64 = 512;
    let size = function.end.checked_sub(function.start)?.min(MOST_BYTES);
    let code = elf.code_at(function.start, size)?;
    let comparisons = (Decoder::new(64, &code, DecoderOptions::NONE).into_iter())
        .filter(|found| found.mnemonic() == Mnemonic::Cmp && found.memory_base() == Register::RBX);
    comparisons.last()?.memory_displacement64().try_into().ok()
}

/// Adds a rule for each stretch of a function in which its frame has one size.
fn add_frame_rules(function: Function, rows: &mut Rows) {
    let Function { addresses, frame_sizes, .. } = function;
    let mut address = addresses.start;
    for (frame_size, length) in stretches(frame_sizes) {
        if address >= addresses.end || rows.is_full() {
            break;
        }
        let end = address.saturating_add(length.into()).min(addresses.end);
        // A function with a frame saves `rbp` just below its return address.
        let bp_slot = if frame_size > 0 { -16 } else { Rule::UNCHANGED };
        // The size leaves out the return address.
        let cfa = Rule::offset(register::SP, frame_size.wrapping_add(8));
        rows.add(address..end, Rule { bp_slot, ..cfa });
        address = end;
    }
}
