//! What both modes need for waits: the stack of a blocked thread, and a wait's place in time.

use std::fs::{self, File};
use std::os::unix::fs::FileExt;
use std::path::Path;

use palpatine_common::mix;
use palpatine_common::unwind::Cursor;
use palpatine_profile::Interval;

use crate::events::perf::STACK_COPY;
use crate::events::records::UserStack;

/// About this many waiting threads get an entry in each interval. More take turns.
const THREADS_AN_INTERVAL: u64 = 16;

/// A blocked thread's stack, read through `/proc`. That needs the right to trace it, but doesn't stop it.
pub struct Peeked(Cursor, Vec<u8>);

impl Peeked {
    /// `None` if the thread runs, or ran meanwhile.
    pub fn take(folder: &Path) -> Option<Self> {
        let state = || fs::read_to_string(folder.join("syscall")).ok();
        let before = state()?;
        let mut last = before
            .split_whitespace()
            .rev()
            .map(|word| u64::from_str_radix(word.strip_prefix("0x")?, 16).ok());
        let (address, stack_pointer) =
            (last.next()??, last.next()?.filter(|pointer| *pointer != 0)?);
        let mut bytes = vec![0; STACK_COPY as usize];
        let length =
            File::open(folder.join("mem")).ok()?.read_at(&mut bytes, stack_pointer).ok()?;
        bytes.truncate(length);
        (state()? == before).then(|| Self(Cursor::blind(address, stack_pointer), bytes))
    }

    pub fn stack(&self) -> UserStack<'_> {
        UserStack {
            cursor: self.0,
            is_64_bit: true,
            bytes: [&self.1, &[]],
            cut: self.1.len() == STACK_COPY as usize,
        }
    }
}

/// Cuts a wait into pieces that each count in one interval. While few threads are `waiting`, these
/// are the intervals themselves; with more, they are longer, so the data doesn't grow with them.
pub fn pieces(
    wait: Interval,
    interval: u64,
    waiting: usize,
    tid: u32,
) -> impl Iterator<Item = Interval> {
    let turns = waiting as u64 / THREADS_AN_INTERVAL + 1;
    let (step, shift) = (turns * interval, mix(1, tid.into()) % turns * interval);
    let from = move |start: u64| {
        (start < wait.end).then(|| Interval {
            start,
            end: (Interval::around(start + shift, step).end - shift).min(wait.end),
        })
    };
    std::iter::successors(from(wait.start), move |piece| from(piece.end))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn pieces_cover_a_wait_and_get_fewer_in_a_crowd() {
        let wait = Interval { start: 15, end: 10_003 };
        let lengths =
            |waiting| pieces(wait, 10, waiting, 7).map(Interval::length).collect::<Vec<_>>();
        assert_eq!(
            [1, 1600].map(|waiting| lengths(waiting).iter().sum::<u64>()),
            [wait.length(); 2]
        );
        assert!(lengths(1).len() == 1000 && lengths(1600).len() <= 11);
    }
}
