//! The words of a call chain, and the kinds of frames that they stand for.
//!
//! A chain is a stack without its leaf, from the innermost caller out. Most of its words are native
//! addresses. A language runtime's frames travel among them as tagged words, with a tag in bits 59
//! to 62 that no address has.
//!
//! A runtime's frames come in groups, one for each call of its interpreter's loop, and a mark ends
//! each group. Every such call keeps some record on the native stack, so the address of that record
//! tells which native frame the group belongs in. Where no such record is known, the groups go to the
//! calls of the loop in their order.
//!
//! A runtime that generates code has its frames on the native stack. Each takes the place of its
//! native address, be that the leaf.

use crate::runtimes::RuntimeKind;
use crate::{in_kernel, low_bits};

/// One word of a chain.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Word {
    /// An address in the kernel or in the process.
    Native(u64),
    /// A frame of a language runtime.
    Frame(RuntimeFrame),
    /// The end of a group of runtime frames.
    Mark(Mark),
}

/// A call in a language runtime.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct RuntimeFrame {
    /// The runtime that can name it.
    pub runtime: RuntimeKind,
    /// The id of the function's code, of [`Self::CODE_BITS`]. A note gives its names.
    pub code: u64,
    /// Where the call is in that code, in the runtime's own unit.
    pub position: u64,
}

/// Where a group of runtime frames belongs among the native ones.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Mark {
    /// The address of the group's record on the native stack.
    pub address: u64,
    /// The native user frame that holds the record, counted from 1 at the innermost. It is 0 if the
    /// native walk didn't get that far.
    pub depth: u64,
}

const TAG_SHIFT: u32 = 59;
/// Tag 0 is a user address, and the tags from 2 on are the values of [`RuntimeKind`].
const MARK_TAG: u64 = 1;

impl RuntimeFrame {
    /// The size of [`Self::code`].
    pub const CODE_BITS: u32 = 40;
    const POSITION_BITS: u32 = TAG_SHIFT - Self::CODE_BITS;
    pub(crate) const LAST_POSITION: u64 = (1 << Self::POSITION_BITS) - 1;

    /// The frame that stands for the outer frames of a group that is too deep to keep.
    #[inline(always)]
    pub const fn left_out(runtime: RuntimeKind) -> Self {
        Self { runtime, code: 0, position: 0 }
    }

    /// A frame that no note will name.
    pub const fn unknown(runtime: RuntimeKind) -> Self {
        Self { runtime, code: 0, position: 1 }
    }

    /// Whether this is [`Self::left_out`].
    pub const fn is_left_out(self) -> bool {
        self.code == 0 && self.position == 0
    }

    /// The frame as a word of a chain. A position that is too large becomes the largest that fits,
    /// since one that wrapped round would name a wrong line.
    #[inline(always)]
    pub fn pack(self) -> u64 {
        (self.runtime as u64) << TAG_SHIFT
            | self.code << Self::POSITION_BITS
            | self.position.min(Self::LAST_POSITION)
    }
}

impl Mark {
    /// The size of [`Self::address`]. The depth is in the bits above it.
    pub const ADDRESS_BITS: u32 = 48;
    /// The mark of a group that has no record on the native stack.
    pub const BY_ORDER: Self = Self { address: 0, depth: 0 };

    /// The mark as a word of a chain.
    #[inline(always)]
    pub const fn pack(self) -> u64 {
        MARK_TAG << TAG_SHIFT
            | self.depth << Self::ADDRESS_BITS
            | low_bits(self.address, Self::ADDRESS_BITS)
    }
}

const _: () = assert!((crate::unwind::MAX_FRAMES as u64) < 1 << (TAG_SHIFT - Mark::ADDRESS_BITS));

impl Word {
    /// What a word of a chain stands for.
    #[inline]
    pub fn unpack(word: u64) -> Self {
        let tag = word >> TAG_SHIFT;
        let payload = low_bits(word, TAG_SHIFT);
        if tag == 0 || in_kernel(word) {
            return Self::Native(word);
        }
        if tag == MARK_TAG {
            let address = low_bits(payload, Mark::ADDRESS_BITS);
            return Self::Mark(Mark { address, depth: payload >> Mark::ADDRESS_BITS });
        }
        match RuntimeKind::from_number(tag as u32) {
            Some(runtime) => Self::Frame(RuntimeFrame {
                runtime,
                code: payload >> RuntimeFrame::POSITION_BITS,
                position: low_bits(payload, RuntimeFrame::POSITION_BITS),
            }),
            // No mapping holds such an address, so the stack ends in unknown code.
            None => Self::Native(word),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_largest_values_of_each_kind_come_back() {
        let code = (1 << RuntimeFrame::CODE_BITS) - 1;
        let position = RuntimeFrame::LAST_POSITION;
        let frame = RuntimeFrame { runtime: RuntimeKind::Python, code, position };
        assert_eq!(Word::unpack(frame.pack()), Word::Frame(frame));
        assert_eq!(RuntimeFrame { position: u64::MAX, ..frame }.pack(), frame.pack());

        let mark = Mark { address: (1 << 48) - 1, depth: crate::unwind::MAX_FRAMES.into() };
        assert_eq!(Word::unpack(mark.pack()), Word::Mark(mark));
        for address in [0, (1 << 56) - 1, 1 << 63, u64::MAX] {
            assert_eq!(Word::unpack(address), Word::Native(address));
        }
    }
}
