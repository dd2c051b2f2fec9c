//! The stack that a walk collects.

use palpatine_common::chain::Mark;
use palpatine_common::{low_bits, mix};

use crate::verifier::{CONTINUE, load, repeat, slot};

/// How many runtime frames and how many marks a stack has room for, each, beside the deepest
/// kernel and user stacks.
pub const MAX_RUNTIME_FRAMES: u64 = 440;

/// A stack's words, from the leaf outwards: kernel frames, then user frames. A runtime's frames and
/// marks follow the innermost user frame.
#[repr(C)]
pub struct Frames {
    /// How many of `words` are used.
    pub length: u64,
    /// The running value of [`Frames::hash`].
    hash: u64,
    /// How many marks there are.
    pub marks: u64,
    /// How many of the marks have their native frame.
    placed_marks: u64,
    /// Where each mark is in `words`.
    mark_positions: [u16; 512],
    pub words: [u64; 2048],
}

impl Frames {
    /// Starts a new stack.
    #[inline(always)]
    pub fn begin(&mut self, leaf: u64) {
        self.words[0] = leaf;
        self.length = 1;
        self.marks = 0;
        self.placed_marks = 0;
    }

    #[inline(always)]
    pub fn leaf(&self) -> u64 {
        self.words[0]
    }

    /// How many words follow the leaf.
    #[inline(always)]
    pub fn callers(&self) -> u32 {
        load(&self.length) as u32 - 1
    }

    /// The word at `index` after the leaf.
    #[inline(always)]
    pub fn caller(&mut self, index: u64) -> u64 {
        *slot(&mut self.words, index + 1)
    }

    /// A hash of the callers. It is never 0, which marks an empty slot of a cache.
    #[inline(always)]
    pub fn hash(&mut self, seed: u64) -> u64 {
        self.hash = seed;
        repeat(self.callers(), &mut &mut *self, hash_caller);
        mix(load(&self.hash), self.length).max(1)
    }

    #[inline(always)]
    pub fn push(&mut self, word: u64) {
        *slot(&mut self.words, self.length) = word;
        self.length += 1;
    }

    /// Puts a runtime's frame in the place of the native address that came last.
    #[inline(always)]
    pub fn replace_last(&mut self, word: u64) {
        *slot(&mut self.words, self.length - 1) = word;
    }

    /// Ends a group of runtime frames, whose record is at `address` on the native stack.
    #[inline(always)]
    pub fn push_mark(&mut self, address: u64) {
        *slot(&mut self.mark_positions, self.marks) = self.length as u16;
        self.marks += 1;
        self.push(Mark { address, depth: 0 }.pack());
    }

    /// Tells the next mark that it belongs in the native user frame at `depth`, counted from 0, if
    /// its record lies in that frame's part of the stack, from `bottom` up to `top`.
    #[inline(always)]
    pub fn place_mark(&mut self, depth: u64, bottom: u64, top: u64) {
        if load(&self.placed_marks) < load(&self.marks) {
            let position = *slot(&mut self.mark_positions, self.placed_marks);
            let mark = slot(&mut self.words, position.into());
            let address = low_bits(*mark, Mark::ADDRESS_BITS);
            if address.wrapping_sub(bottom) < top.wrapping_sub(bottom) {
                *mark |= (depth + 1) << Mark::ADDRESS_BITS;
                self.placed_marks += 1;
            }
        }
    }
}

extern "C" fn hash_caller(index: u64, frames: &mut &mut Frames) -> u64 {
    frames.hash = mix(frames.hash, frames.caller(index));
    CONTINUE
}
