//! The lines of an instruction sequence.
//!
//! It has an entry for each instruction at which the line or the events change. A bit for each
//! instruction word tells where the next entry begins, and is stored with counts that let Ruby find
//! an entry without a search.

use crate::runtimes::Memory;

/// In `insns_info`: the entries, their number, and the bits.
const ENTRIES: u64 = 0;
const ENTRY_COUNT: u64 = 16;
const BITS: u64 = 24;
/// An entry starts with its line.
const ENTRY_BYTES: usize = 12;
/// The first words have no bits, but their entries' numbers: 7 bits each, and 9 to a word of the table.
const COUNTED_WORDS: usize = 54;
const COUNTS_IN_WORD: usize = 9;
/// The bits of the rest come in blocks, each after two words of counts.
const BLOCK_BITS: usize = 512;
const BLOCK_WORDS: usize = 10;

/// Each instruction word at which a line begins, with that line. `info` is the address of
/// `insns_info`, and `length` the number of words.
pub fn read(memory: &dyn Memory, info: u64, length: u32) -> Option<Vec<(u32, u32)>> {
    let count = memory.u32_at(info, ENTRY_COUNT)? as usize;
    let entries = memory.bytes(memory.word_at(info, ENTRIES)?, count * ENTRY_BYTES)?;
    let (entries, _) = entries.as_chunks::<ENTRY_BYTES>();
    let lines =
        entries.iter().map(|[a, b, c, d, ..]| i32::from_le_bytes([*a, *b, *c, *d]).max(0) as u32);
    let starts = if count > 1 {
        let table = memory.bytes(memory.word_at(info, BITS)?, 8 * table_words(length as usize))?;
        let table: Vec<u64> = table.as_chunks().0.iter().copied().map(u64::from_le_bytes).collect();
        starts(&table, length as usize)
    } else {
        vec![0]
    };
    let mut lines: Vec<(u32, u32)> = starts.into_iter().zip(lines).collect();
    lines.dedup_by_key(|(_, line)| *line);
    Some(lines)
}

fn table_words(length: usize) -> usize {
    length.min(COUNTED_WORDS).div_ceil(COUNTS_IN_WORD)
        + length.saturating_sub(COUNTED_WORDS).div_ceil(BLOCK_BITS) * BLOCK_WORDS
}

/// The words at which entries begin.
fn starts(table: &[u64], length: usize) -> Vec<u32> {
    let count_at = |word: usize| table[word / COUNTS_IN_WORD] >> (word % COUNTS_IN_WORD * 7) & 0x7f;
    let begins = |word: &usize| match word.checked_sub(COUNTED_WORDS) {
        None => *word == 0 || count_at(*word) != count_at(word - 1),
        Some(bit) => {
            let block = COUNTED_WORDS / COUNTS_IN_WORD + bit / BLOCK_BITS * BLOCK_WORDS;
            table[block + 2 + bit % BLOCK_BITS / 64] >> (bit % 64) & 1 != 0
        }
    };
    (0..length).filter(begins).map(|word| word as u32).collect()
}
