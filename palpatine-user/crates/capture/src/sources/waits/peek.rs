//! Reads a blocked thread's stack through `/proc`. That needs the right to trace it, but doesn't stop it.

use std::fs::{self, File};
use std::os::unix::fs::FileExt;
use std::path::Path;

use palpatine_common::unwind::Cursor;

use crate::events::perf::STACK_COPY;
use crate::process::copies::OwnedCopy;

/// The stack of the thread with this folder in `/proc`. `None` if the thread runs, or ran meanwhile.
pub fn peek(folder: &Path) -> Option<OwnedCopy> {
    // For a blocked thread, the file ends with its stack pointer and its instruction.
    let read_state = || fs::read_to_string(folder.join("syscall")).ok();
    let state = read_state()?;
    let mut fields = state.split_whitespace().rev();
    let mut take_last = || u64::from_str_radix(fields.next()?.strip_prefix("0x")?, 16).ok();
    let instruction = take_last()?;
    let stack_pointer = take_last().filter(|pointer| *pointer != 0)?;

    let mut bytes = vec![0; STACK_COPY as usize];
    let length = File::open(folder.join("mem")).ok()?.read_at(&mut bytes, stack_pointer).ok()?;
    bytes.truncate(length);
    if read_state()? != state {
        return None;
    }
    let cursor = Cursor::without_registers(instruction, stack_pointer);
    Some(OwnedCopy { cursor, is_cut: length == STACK_COPY as usize, bytes })
}
