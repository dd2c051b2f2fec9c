//! Packs rules into the layout of [`palpatine_common::unwind::table`].

use std::ops::Range;

use palpatine_common::unwind::Rule;
use palpatine_common::unwind::table::{HEADER, PAGE_BITS, RULE_BITS};
use palpatine_profile::Segment;
use rustc_hash::FxHashMap;

/// Rows in a table that is ten times that of the largest compilers and browsers.
const MOST_ROWS: usize = 1 << 26;

pub struct Rows<'a> {
    code: &'a [Segment],
    /// A file offset, and the number of the rule from there on. Rule 0 ends a range.
    rows: Vec<(u32, u32)>,
    /// Ranges that were given, which each add up to two rows.
    offered: usize,
    rules: Vec<Rule>,
    numbers: FxHashMap<Rule, u32>,
}

impl<'a> Rows<'a> {
    pub fn new(code: &'a [Segment]) -> Self {
        Self {
            code,
            rows: Vec::new(),
            offered: 0,
            rules: vec![Rule::FRAME_POINTER],
            numbers: FxHashMap::default(),
        }
    }

    pub fn is_full(&self) -> bool {
        self.offered >= MOST_ROWS / 2 || self.rules.len() >= 1 << RULE_BITS
    }

    /// Sets the rule for a range of the file's addresses. What lies outside its code is ignored.
    pub fn add(&mut self, addresses: Range<u64>, rule: Rule) {
        let offset = |address| u32::try_from(Segment::offset_of(self.code, address)?).ok();
        self.offered += 1;
        if addresses.is_empty() || self.is_full() {
            return;
        }
        let (Some(start), Some(last)) = (offset(addresses.start), offset(addresses.end - 1)) else {
            return;
        };
        let number = *self.numbers.entry(rule).or_insert_with(|| {
            self.rules.push(rule);
            self.rules.len() as u32 - 1
        });
        if self.rows.last() == Some(&(start, 0)) {
            self.rows.pop();
        }
        if self.rows.last().is_none_or(|row| row.1 != number) {
            self.rows.push((start, number));
        }
        self.rows.push((last.saturating_add(1), 0));
    }

    pub fn encode(mut self) -> Option<Vec<u32>> {
        // At one offset, the end of a range sorts before the start of the next, which wins.
        self.rows.sort_unstable();
        let first_page = self.rows.first()?.0 >> PAGE_BITS;
        let pages = (self.rows.last()?.0 >> PAGE_BITS) - first_page + 1;
        let mut words = vec![0; (HEADER + pages + 1) as usize];
        words.reserve(self.rows.len() + pages as usize);
        let mut rows =
            self.rows.chunk_by(|a, b| a.0 == b.0).map(|same| same[same.len() - 1]).peekable();
        let mut rule = 0;
        for page in 0..pages {
            words[(HEADER + page) as usize] = words.len() as u32;
            let start = (first_page + page) << PAGE_BITS;
            rule = rows.next_if(|row| row.0 == start).map_or(rule, |row| row.1);
            words.push(rule);
            while let Some((offset, next)) = rows.next_if(|row| row.0 - start < 1 << PAGE_BITS) {
                if next != rule {
                    words.push((offset << RULE_BITS) | next);
                    rule = next;
                }
            }
        }
        let rules_at = words.len() as u32;
        words[(HEADER + pages) as usize] = rules_at;
        words[..HEADER as usize].copy_from_slice(&[first_page, pages, rules_at]);
        words.extend_from_slice(bytemuck::cast_slice(&self.rules));
        Some(words)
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
            let words = rows.encode().unwrap();
            for (range, rule) in expected.into_iter().filter(|(range, _)| !range.is_empty()) {
                for at in [range.start, range.start.midpoint(range.end - 1), range.end - 1] {
                    prop_assert_eq!(table::find(|i| words.get(i as usize).copied(), 0x1800 + at), Some(rule));
                }
            }
        }
    }
}
