//! The part of a stack that lies above its 64 KB copy, as most of a compiler's does.
//!
//! It is read from the running process, and so too late. A word therefore counts only if it was the
//! same shortly before the sample and shortly after it.

use rustc_hash::FxHashMap;

use palpatine_profile::units::SECOND;

use crate::events::records::TaskAt;

const PAGE_BYTES: u64 = 4096;
/// The pages that are kept, of all processes.
const MOST_PAGES: usize = 256;
/// The longest time between the two readings around a sample.
const LONGEST_GAP: u64 = SECOND / 10;

/// A page as it was read in some span of time.
pub struct Reading {
    pub bytes: Vec<u8>,
    /// Just before and just after.
    pub started: u64,
    pub ended: u64,
}

/// The last two readings of a page.
#[derive(Default)]
struct Page {
    earlier: Option<Reading>,
    later: Option<Reading>,
}

#[derive(Default)]
pub struct OuterStacks {
    /// By pid and address.
    pages: FxHashMap<(u32, u64), Page>,
}

/// What is known of one word of a stack.
#[derive(Debug, PartialEq)]
pub struct Word {
    /// As it was after the sample.
    pub value: u64,
    /// Whether it was the same before the sample.
    pub is_confirmed: bool,
}

impl OuterStacks {
    /// The word at `address` for the sample `at`. `read` reads so many bytes from an address.
    pub fn word(
        &mut self,
        at: TaskAt,
        address: u64,
        read: impl FnOnce(u64, usize) -> Option<Reading>,
    ) -> Option<Word> {
        if self.pages.len() > MOST_PAGES {
            self.pages.clear();
        }
        let offset = address % PAGE_BYTES;
        let page = self.pages.entry((at.pid, address - offset)).or_default();
        if page.later.as_ref().is_none_or(|later| later.started < at.time) {
            let fresh = read(address - offset, PAGE_BYTES as usize)?;
            page.earlier = page.later.replace(fresh);
        }
        let word_in = |reading: &Reading| {
            Some(u64::from_le_bytes(*reading.bytes[offset as usize..].first_chunk()?))
        };
        let later = page.later.as_ref()?;
        let is_just_before = |earlier: &&Reading| {
            earlier.ended < at.time && later.ended - earlier.started < LONGEST_GAP
        };
        let value = word_in(later)?;
        let is_confirmed =
            page.earlier.as_ref().filter(is_just_before).and_then(word_in) == Some(value);
        Some(Word { value, is_confirmed })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_word_counts_only_between_two_equal_readings() {
        let mut stacks = OuterStacks::default();
        // Each sample is at `time`, and is looked at a little later, when the memory holds `byte`.
        let mut is_confirmed = |time: u64, byte: u8| {
            let read = |_, length| {
                Some(Reading { bytes: vec![byte; length], started: time + 5, ended: time + 6 })
            };
            stacks.word(TaskAt { pid: 1, tid: 1, time }, 0x7008, read).unwrap().is_confirmed
        };
        assert!(!is_confirmed(100, 1), "nothing was read before it");
        assert!(is_confirmed(200, 1) && is_confirmed(203, 9), "one reading follows both");
        assert!(!is_confirmed(300, 2), "it has changed");
        assert!(is_confirmed(400, 2));
        assert!(!is_confirmed(SECOND, 2), "too much may have happened");
    }
}
