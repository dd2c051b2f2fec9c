//! Reads that are known to find their data in one level of the memory.

use std::hint::black_box;

use nix::sys::prctl;
use palpatine_common::mix;

use crate::host::{caches, sys};
use crate::stat::trial_cpu;

const WORD_BYTES: usize = size_of::<u64>();

/// The bytes of each data cache of the CPU on which known work is counted, from the first level on.
pub fn cache_sizes() -> Vec<u64> {
    caches::sizes(trial_cpu())
}

/// Words that each hold the position of the next, in an order that no prefetcher can guess.
pub struct Chain {
    words: Vec<u64>,
    /// How many words it goes through before it repeats.
    pub links: u64,
}

impl Chain {
    /// One link in each `spacing` bytes of an array.
    pub fn new(bytes: usize, spacing: usize) -> Self {
        let step = spacing / WORD_BYTES;
        let links = bytes / spacing;
        let mut order: Vec<usize> = (0..links).map(|link| link * step).collect();
        order.sort_by_key(|position| mix(mix(1, *position as u64), 0));
        let mut words = vec![0; links * step];
        for (position, next) in order.iter().zip(order.iter().cycle().skip(1)) {
            words[*position] = *next as u64;
        }
        Self { words, links: links as u64 }
    }

    /// One link in each of more pages than a TLB holds.
    pub fn through_pages() -> Self {
        const BYTES: usize = 192 << 20;
        // A line more than a page spreads the links over the sets of the caches.
        let spacing = procfs::page_size() as usize + 64;
        let had_no_huge_pages = prctl::get_thp_disable().unwrap_or(false);
        prctl::set_thp_disable(true).ok();
        let chain = Self::new(BYTES, spacing);
        prctl::set_thp_disable(had_no_huge_pages).ok();
        chain
    }

    /// Makes this many loads, each of which waits for the one before.
    pub fn follow(&self, loads: u64) {
        let words = self.words.as_slice();
        black_box((0..loads).fold(0, |position, _| words[position] as usize));
    }

    /// Takes it out of all caches.
    pub fn evict(&self) {
        sys::evict(&self.words);
    }
}

/// An array that is read from its start to its end.
pub struct Stream(Vec<u64>);

impl Stream {
    /// Its pages are all there.
    pub fn new(bytes: usize) -> Self {
        Self(vec![1; bytes / WORD_BYTES])
    }

    /// Reads each byte once.
    pub fn read(&self) {
        sys::read_all(&self.0);
    }

    /// Takes it out of all caches.
    pub fn evict(&self) {
        sys::evict(&self.0);
    }
}
