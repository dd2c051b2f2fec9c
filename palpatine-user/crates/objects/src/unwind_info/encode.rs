//! Packs rules into the layout of [`palpatine_common::unwind::table`].

use std::ops::Range;

use palpatine_common::unwind::Rule;
use palpatine_common::unwind::table::{HEADER, PAGE_BITS, RULE_BITS};
use palpatine_profile::{Interner, Segment};

use super::Table;

/// The rows of a table that is ten times that of the largest compilers and browsers.
const MOST_ROWS: usize = 1 << 26;
/// A row has this many values for its rule's number.
const MOST_RULES: usize = 1 << RULE_BITS;
const PAGE_BYTES: u32 = 1 << PAGE_BITS;
/// The number of the rule for code without unwind information, and so of the row that ends a range.
const NO_RULE: u32 = 0;

/// The rule that holds from a file offset up to the next row's.
#[derive(Clone, Copy, PartialEq, Eq)]
struct Row {
    offset: u32,
    /// An index of [`Rows::rules`].
    rule: u32,
}

/// Collects the rules of a file, in any order.
pub struct Rows<'a> {
    /// The executable segments, which turn addresses into file offsets.
    code: &'a [Segment],
    rows: Vec<Row>,
    /// The calls of [`Rows::add`], each of which makes up to two rows. Those that add nothing count
    /// too, so that the limit also bounds the time that a crafted file takes.
    ranges_offered: usize,
    /// The distinct rules. Far fewer than rows, since most functions have alike frames.
    rules: Vec<Rule>,
    /// By the bits of a rule, which are quicker to hash than its fields.
    rule_numbers: Interner<u128, usize>,
}

impl<'a> Rows<'a> {
    pub fn new(code: &'a [Segment]) -> Self {
        let mut rule_numbers = Interner::default();
        // This takes the number `NO_RULE`.
        rule_numbers.fresh();
        let rules = vec![Rule::FRAME_POINTER];
        Self { code, rows: Vec::new(), ranges_offered: 0, rules, rule_numbers }
    }

    /// Whether further ranges are ignored.
    pub fn is_full(&self) -> bool {
        self.ranges_offered >= MOST_ROWS / 2 || self.rules.len() >= MOST_RULES
    }

    /// Makes it full, so that its table counts as cut short.
    pub fn give_up(&mut self) {
        self.ranges_offered = MOST_ROWS;
    }

    /// Sets the rule for a range of the file's addresses. What lies outside its code is ignored.
    pub fn add(&mut self, addresses: Range<u64>, rule: Rule) {
        self.ranges_offered += 1;
        if addresses.is_empty() || self.is_full() {
            return;
        }
        let Some(start) = self.offset_of(addresses.start) else { return };
        // The end of a range may be that of its segment, and so have no offset itself.
        let Some(last) = self.offset_of(addresses.end - 1) else { return };
        let rule = self.rule_numbers.intern(bytemuck::cast(rule), |_| self.rules.push(rule)) as u32;
        // A range that follows the last one replaces that one's end, and may simply continue it.
        if self.rows.last() == Some(&Row { offset: start, rule: NO_RULE }) {
            self.rows.pop();
        }
        if self.rows.last().is_none_or(|row| row.rule != rule) {
            self.rows.push(Row { offset: start, rule });
        }
        self.rows.push(Row { offset: last.saturating_add(1), rule: NO_RULE });
    }

    /// The file offset for an address. A row has 32 bits for it, so code beyond 4 GiB gets no
    /// rules.
    fn offset_of(&self, address: u64) -> Option<u32> {
        Segment::offset_of(self.code, address)?.try_into().ok()
    }

    /// The table, or `None` if it has no rows.
    pub fn encode(mut self) -> Option<Table> {
        let is_beyond_rows =
            |segment: &Segment| segment.offset.saturating_add(segment.size) > 1 << 32;
        let is_cut_short = self.is_full() || self.code.iter().any(is_beyond_rows);
        // At one offset, the end of a range sorts before the start of the next, which wins. Most
        // rows are in order already, which this kind of sort makes use of.
        self.rows.sort_by_key(|row| u64::from(row.offset) << 32 | u64::from(row.rule));
        let mut rows = (self.rows.chunk_by(|a, b| a.offset == b.offset))
            .map(|at_one_offset| at_one_offset[at_one_offset.len() - 1])
            .peekable();
        let first_page = self.rows.first()?.offset >> PAGE_BITS;
        let page_count = (self.rows.last()?.offset >> PAGE_BITS) - first_page + 1;

        // The header and the index of pages are filled in as the rows are appended.
        let mut words = vec![0; (HEADER + page_count + 1) as usize];
        words.reserve(self.rows.len() + page_count as usize);
        let mut rule = NO_RULE;
        for page in 0..page_count {
            words[(HEADER + page) as usize] = words.len() as u32;
            let page_start = (first_page + page) << PAGE_BITS;
            // Every page has a row at its offset 0, if only to repeat the rule before.
            if let Some(row) = rows.next_if(|row| row.offset == page_start) {
                rule = row.rule;
            }
            words.push(rule);
            while let Some(row) = rows.next_if(|row| row.offset - page_start < PAGE_BYTES) {
                if row.rule != rule {
                    // The shift drops the number of the page, and leaves the offset within it.
                    words.push((row.offset << RULE_BITS) | row.rule);
                    rule = row.rule;
                }
            }
        }
        let rules_start = words.len() as u32;
        words[(HEADER + page_count) as usize] = rules_start;
        words[..HEADER as usize].copy_from_slice(&[first_page, page_count, rules_start]);
        words.extend_from_slice(bytemuck::cast_slice(&self.rules));
        Some(Table { words, is_cut_short })
    }
}

#[cfg(test)]
mod tests {
    use palpatine_common::unwind::{register, table};
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(proptest::test_runner::Config::with_cases(64))]
        #[test]
        fn a_search_finds_the_rule_of_each_range(
            ranges in prop::collection::vec((prop_oneof![Just(0u64), 0..6000u64], prop_oneof![1..4u64, 1..9000u64], 1..5i32), 1..80),
        ) {
            let code = [Segment { offset: 0x1800, address: 0x40_2800, size: 1 << 24 }];
            let mut rows = Rows::new(&code);
            let mut expected = Vec::new();
            let mut at = 0;
            for (gap, length, size) in ranges {
                let rule = Rule::offset(register::SP, size * 8);
                expected.push((at..at + gap, Rule::FRAME_POINTER));
                at += gap;
                expected.push((at..at + length, rule));
                rows.add(0x40_2800 + at..0x40_2800 + at + length, rule);
                at += length;
            }
            expected.push((at..at + 99_999, Rule::FRAME_POINTER));
            let words = rows.encode().unwrap().words;
            for (range, rule) in expected.into_iter().filter(|(range, _)| !range.is_empty()) {
                for at in [range.start, range.start.midpoint(range.end - 1), range.end - 1] {
                    prop_assert_eq!(table::find(|i| words.get(i as usize).copied(), 0x1800 + at), Some(rule));
                }
            }
        }
    }
}
