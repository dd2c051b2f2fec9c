//! The layout of an unwind table, and the search in it.
//!
//! A table is a self-contained run of 32-bit words that maps file offsets to [`Rule`]s:
//!
//! | Words | Meaning |
//! |---|---|
//! | [`HEADER`] | first page of code, number of pages, index of the rules |
//! | pages + 1 | index of each 4 KiB page's first row |
//! | rows | offset in the page (high 12 bits) and rule number (low 20 bits), sorted |
//! | rules | [`RULE_WORDS`] each |
//!
//! Every page has a row for its offset 0, so a search never leaves its page.

use super::Rule;

pub const HEADER: u32 = 3;
pub const PAGE_BITS: u32 = 12;
pub const RULE_BITS: u32 = 20;
pub const RULE_WORDS: usize = size_of::<Rule>() / 4;

/// The rule for the instruction at file offset `offset`. `word` reads the table.
#[inline(always)]
pub fn find(word: impl Fn(u32) -> Option<u32>, offset: u64) -> Option<Rule> {
    let page = (offset >> PAGE_BITS).wrapping_sub(u64::from(word(0)?));
    if page >= u64::from(word(1)?) {
        return Some(Rule::FRAME_POINTER);
    }
    let entry = HEADER + page as u32;
    let first = word(entry)?;
    let rows = word(entry + 1)?.wrapping_sub(first);
    let rule_mask = (1 << RULE_BITS) - 1;
    let key = ((offset as u32) << RULE_BITS) | rule_mask;
    let row = last_at_most(first, rows, PAGE_BITS, u64::from(key), |i| word(i).map(u64::from))?;
    let at = word(2)?.wrapping_add((word(row)? & rule_mask) * RULE_WORDS as u32);
    let words: [u32; RULE_WORDS] = [word(at)?, word(at + 1)?, word(at + 2)?, word(at + 3)?];
    Some(bytemuck::cast(words))
}

/// Among `count` sorted keys from index `first`, the index of the last one that is at most `key`,
/// or `first` if none is. `count` is at most `2^steps`: the verifier needs a fixed bound.
#[inline(always)]
pub fn last_at_most(
    mut first: u32,
    mut count: u32,
    steps: u32,
    key: u64,
    key_at: impl Fn(u32) -> Option<u64>,
) -> Option<u32> {
    for _ in 0..steps {
        if count <= 1 {
            break;
        }
        let half = count / 2;
        let middle = first.wrapping_add(half);
        // All ones if the middle key is too large. A branch here would double the paths that the
        // verifier walks at each step. Keys are below 2^63.
        let above = (key.wrapping_sub(key_at(middle)?) as i64 >> 63) as u32;
        first = middle.wrapping_sub(half & above);
        count -= half;
    }
    Some(first)
}
