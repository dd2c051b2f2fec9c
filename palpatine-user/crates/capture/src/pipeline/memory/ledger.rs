//! The sampled blocks of memory that are resident, by address, and those that were at the peak.

use std::collections::BTreeMap;
use std::mem;
use std::ops::Range;

use rustc_hash::FxHashMap;

use crate::process::image::ImageId;

/// A range that one call has made resident is divided into up to this many blocks, since parts of it
/// may be given back.
const MOST_PIECES: u64 = 64;
const LEAST_PIECE: u64 = 128 << 10;
/// The blocks of a process may exceed the kernel's count by this part of it, by chance.
const CHANCE_PART: u64 = 16;

/// Bytes that count as resident for as long as one address is.
#[derive(Clone)]
pub struct Block<H> {
    pub bytes: u64,
    pub holder: H,
    /// When it became resident.
    time: u64,
    /// Counts all blocks.
    number: u64,
}

pub enum Change<H> {
    /// Bytes became resident at an address, or spread over `extent` bytes from there. The address
    /// is odd if they are a file's or shared, and even if they are anonymous.
    Growth {
        address: u64,
        bytes: u64,
        extent: u64,
        holder: H,
    },
    /// A range was given back. Another thread may have used it again from the time `before` on.
    Release {
        start: u64,
        length: u64,
        before: u64,
    },
    Move {
        start: u64,
        length: u64,
        to: u64,
    },
    /// The heap now ends here.
    Break {
        end: u64,
    },
    /// The kernel's count has fallen to so many bytes, also if it took the pages by itself.
    Fall {
        resident: u64,
        anonymous: u64,
    },
    /// The process has exited, or else has called `exec`.
    End {
        is_exit: bool,
    },
}

struct Space<H> {
    /// By address and number.
    blocks: BTreeMap<(u64, u64), Block<H>>,
    bytes: u64,
    heap_end: u64,
}

impl<H> Space<H> {
    fn take(&mut self, range: Range<u64>, before: u64) -> Vec<(u64, Block<H>)> {
        let keys = (range.start, 0)..(range.end.max(range.start), 0);
        let taken = self.blocks.extract_if(keys, |_, block| block.time <= before);
        taken.map(|((address, _), block)| (address, block)).collect()
    }
}

pub struct Ledger<H> {
    spaces: FxHashMap<ImageId, Space<H>>,
    /// The bytes by which the kernel's count may lag.
    lag: u64,
    /// Those of all resident blocks.
    bytes: u64,
    last_number: u64,
    peak_bytes: u64,
    /// The last block that had come by the peak.
    last_at_peak: u64,
    /// What was resident at the peak, and isn't any more.
    gone_since_peak: Vec<Block<H>>,
}

impl<H: Clone> Ledger<H> {
    pub fn new(lag: u64) -> Self {
        Self {
            spaces: FxHashMap::default(),
            lag,
            bytes: 0,
            last_number: 0,
            peak_bytes: 0,
            last_at_peak: 0,
            gone_since_peak: Vec::new(),
        }
    }

    pub fn spaces(&self) -> impl Iterator<Item = ImageId> {
        self.spaces.keys().copied()
    }

    /// Takes in a change. They must come in the order of their times. Returns the blocks that a
    /// process has kept up to its exit.
    pub fn apply(&mut self, id: ImageId, time: u64, change: Change<H>) -> Vec<Block<H>> {
        let new_space = || Space { blocks: BTreeMap::new(), bytes: 0, heap_end: 0 };
        let mut space = self.spaces.remove(&id).unwrap_or_else(new_space);
        let range = |start: u64, length: u64| start..start.saturating_add(length);
        match change {
            Change::Growth { address, bytes, extent, holder } => {
                let pieces = (bytes.min(extent) / LEAST_PIECE).clamp(1, MOST_PIECES);
                for piece in 0..pieces {
                    let bytes = bytes * (piece + 1) / pieces - bytes * piece / pieces;
                    let block = Block { bytes, holder: holder.clone(), time, number: 0 };
                    self.add(
                        &mut space,
                        address.wrapping_add((extent / pieces * piece) & !1),
                        block,
                    );
                }
            }
            Change::Release { start, length, before } => {
                self.release(&mut space, range(start, length), before);
            }
            Change::Move { start, length, to } => {
                let moved = space.take(range(start, length), time);
                self.release(&mut space, range(to, length), time);
                for (address, block) in moved {
                    space.blocks.insert((to.wrapping_add(address - start), block.number), block);
                }
            }
            Change::Break { end } => {
                let old_end = mem::replace(&mut space.heap_end, end);
                self.release(&mut space, end..old_end, time);
            }
            Change::Fall { resident, anonymous } => self.shrink_to(&mut space, resident, anonymous),
            Change::End { is_exit } => {
                let kept = space.blocks.values().filter(|_| is_exit).cloned().collect();
                self.release(&mut space, 0..u64::MAX, u64::MAX);
                return kept;
            }
        }
        self.spaces.insert(id, space);
        Vec::new()
    }

    fn add(&mut self, space: &mut Space<H>, address: u64, block: Block<H>) {
        self.last_number += 1;
        self.bytes += block.bytes;
        space.bytes += block.bytes;
        let number = self.last_number;
        space.blocks.insert((address, number), Block { number, ..block });
        if self.bytes > self.peak_bytes {
            self.forget_peak();
        }
    }

    fn release(&mut self, space: &mut Space<H>, range: Range<u64>, before: u64) {
        for (_, block) in space.take(range, before) {
            space.bytes -= block.bytes;
            self.note_gone(block);
        }
    }

    fn note_gone(&mut self, block: Block<H>) {
        self.bytes -= block.bytes;
        if block.number <= self.last_at_peak {
            self.gone_since_peak.push(block);
        }
    }

    /// Which pages have gone isn't known, but only whether they were anonymous. So all blocks of the
    /// kind that has lost more lose alike.
    fn shrink_to(&mut self, space: &mut Space<H>, resident: u64, anonymous: u64) {
        if space.bytes <= resident + resident / CHANCE_PART + self.lag {
            return;
        }
        let mut bytes = [0; 2];
        for ((address, _), block) in &space.blocks {
            bytes[(address & 1) as usize] += block.bytes;
        }
        let counted = [anonymous, resident.saturating_sub(anonymous)];
        let excess = [0, 1].map(|kind| bytes[kind].saturating_sub(counted[kind]));
        let kind = usize::from(excess[1] > excess[0]);
        let share = excess[kind] as f64 / bytes[kind] as f64;
        let mut owed = 0.0;
        let is_gone = |(address, _): &(u64, u64), block: &mut Block<H>| {
            if (address & 1) as usize != kind {
                return false;
            }
            owed += share * block.bytes as f64;
            let is_due = 2.0 * owed >= block.bytes as f64;
            if is_due {
                owed -= block.bytes as f64;
            }
            is_due
        };
        for (_, block) in space.blocks.extract_if(.., is_gone) {
            space.bytes -= block.bytes;
            self.note_gone(block);
        }
    }

    pub fn resident(&self) -> impl Iterator<Item = &Block<H>> {
        self.spaces.values().flat_map(|space| space.blocks.values())
    }

    /// The blocks that were resident when those of all spaces together were most.
    pub fn at_peak(&self) -> impl Iterator<Item = &Block<H>> {
        let still_there = self.resident().filter(|block| block.number <= self.last_at_peak);
        still_there.chain(&self.gone_since_peak)
    }

    /// Makes the present the peak.
    pub fn forget_peak(&mut self) {
        self.peak_bytes = self.bytes;
        self.last_at_peak = self.last_number;
        self.gone_since_peak.clear();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const MB: u64 = 1 << 20;
    const IMAGE: ImageId = ImageId { pid: 1, start: 0 };

    fn growth(at: u64, holder: char) -> Change<char> {
        Change::Growth { address: at * MB, bytes: MB, extent: 0, holder }
    }

    fn holders<'a>(blocks: impl IntoIterator<Item = &'a Block<char>>) -> String {
        let mut all: Vec<char> = blocks.into_iter().map(|block| block.holder).collect();
        all.sort_unstable();
        all.into_iter().collect()
    }

    fn play(changes: impl IntoIterator<Item = Change<char>>) -> Ledger<char> {
        let mut ledger = Ledger::new(0);
        for (time, change) in (1..).zip(changes) {
            ledger.apply(IMAGE, time, change);
        }
        ledger
    }

    #[test]
    fn what_is_given_back_stays_in_the_peak_alone() {
        let release = |at: u64| Change::Release { start: at * MB, length: MB, before: u64::MAX };
        let mut ledger = play([
            growth(1, 'a'),
            release(1),
            growth(1, 'b'),
            growth(2, 'c'),
            growth(3, 'd'),
            Change::Move { start: 2 * MB, length: 2 * MB, to: 8 * MB },
            release(2),
            release(8),
            release(9),
            growth(5, 'e'),
        ]);
        assert_eq!([holders(ledger.at_peak()), holders(ledger.resident())], ["bcd", "be"]);
        assert_eq!(holders(&ledger.apply(IMAGE, 99, Change::End { is_exit: true })), "be");
        assert_eq!([holders(ledger.at_peak()), holders(ledger.resident())], ["bcd", ""]);
    }

    #[test]
    fn a_release_spares_what_another_thread_has_put_there_since() {
        let late = Change::Release { start: 0, length: 9 * MB, before: 1 };
        assert_eq!(holders(play([growth(1, 'a'), growth(1, 'b'), late]).resident()), "b");
    }

    #[test]
    fn pages_that_the_kernel_takes_come_off_all_stacks() {
        let blocks = (0..8).map(|at| growth(at, if at < 4 { 'a' } else { 'b' }));
        let ledger = play(blocks.chain([Change::Fall { resident: 4 * MB, anonymous: 4 * MB }]));
        assert_eq!(holders(ledger.resident()), "aabb");
    }

    #[test]
    fn a_files_pages_that_go_leave_anonymous_ones_alone() {
        let mapped =
            Change::Growth { address: 9 * MB + 1, bytes: 4 * MB, extent: 4 * MB, holder: 'f' };
        let fall = Change::Fall { resident: 2 * MB, anonymous: 2 * MB };
        assert_eq!(holders(play([growth(0, 'a'), growth(1, 'a'), mapped, fall]).resident()), "aa");
    }
}
