//! Unwinds a copy of a user stack, with the same step that the kernel programs run on a live one.

use palpatine_common::mix;
use palpatine_common::unwind::{Cursor, Ending, Kind, MAX_FRAMES, Rule};

use super::{Address, AddressSpace, Mapping};

/// The most that perf copies of a stack. A record's size has 16 bits.
const LARGEST_COPY: usize = 65_528;
const CACHED_RULES: usize = 2048;

/// A thread's user registers, and the top of its stack.
#[derive(Clone, Copy)]
pub struct StackCopy<'a> {
    /// At the innermost frame.
    pub cursor: Cursor,
    /// False for a 32-bit task, whose stack can't be unwound.
    pub is_64_bit: bool,
    /// From the stack pointer up. It is in two parts where it wraps round the end of a ring buffer.
    pub bytes: [&'a [u8]; 2],
    /// Whether the stack went on past the copy.
    pub is_cut: bool,
}

impl StackCopy<'_> {
    /// The bytes that were copied.
    pub fn size(&self) -> usize {
        self.bytes[0].len() + self.bytes[1].len()
    }

    /// The word that lies `offset` bytes above the stack pointer.
    fn word(&self, offset: usize) -> Option<u64> {
        let [first, second] = self.bytes;
        if let Some(word) = first.get(offset..).and_then(<[u8]>::first_chunk) {
            return Some(u64::from_le_bytes(*word));
        }
        if offset.saturating_add(8) > self.size() {
            return None;
        }
        let mut bytes = first.iter().chain(second).skip(offset);
        Some(u64::from_le_bytes(std::array::from_fn(|_| bytes.next().copied().unwrap_or(0))))
    }
}

/// A user stack from the innermost frame out.
#[derive(Clone, Debug, PartialEq)]
pub struct UnwoundStack {
    /// The instruction of the innermost frame, and then the last byte of each call. A language
    /// runtime may have put its own frames in their places.
    pub addresses: Vec<u64>,
    /// For each frame that has a caller, the stack address at which it ends.
    pub frame_ends: Vec<u64>,
    /// Why there are no more frames.
    pub ending: Ending,
}

impl UnwoundStack {
    /// The stack of a task that has no user side, such as a kernel thread.
    pub fn absent() -> Self {
        Self { addresses: Vec::new(), frame_ends: Vec::new(), ending: Ending::Complete }
    }
}

/// The frame that an unwind rule is wanted for.
pub struct Frame<'a> {
    pub cursor: &'a mut Cursor,
    /// Gives the 8 bytes at a stack address.
    pub reader: &'a mut dyn FnMut(u64) -> Option<u64>,
}

impl Frame<'_> {
    /// The address of the frame's instruction.
    pub fn address(&self) -> Address {
        Address(self.cursor.address)
    }

    /// Whether its frame pointer points at the top of the stack, as it does once a function has
    /// pushed the caller's and nothing else.
    pub fn has_frame_record_on_top(&mut self) -> bool {
        self.cursor.frame_pointer(&mut self.reader) == Some(self.cursor.stack_pointer())
    }
}

/// Where unwind rules come from.
pub trait Rules<F> {
    /// The rule for a frame in `mapping`, or why the walk has to end there. A rule is cached for
    /// as long as the mappings stay the same.
    fn rule(&mut self, mapping: &Mapping<F>, frame: Frame) -> Result<Rule, Ending>;

    /// Lets a language runtime leave a frame for which there is only the frame pointer to go by.
    /// `word` stands for the frame in the stack, and is its address unless the runtime replaces it.
    /// Returns `None` if the frame isn't the runtime's.
    fn step_in_runtime(
        &mut self,
        _frame: Frame,
        _rule: &Rule,
        _word: &mut u64,
    ) -> Option<Result<(), Ending>> {
        None
    }
}

#[derive(Clone, Copy)]
struct CachedRule {
    /// Of the [`AddressSpace`].
    version: u64,
    address: u64,
    rule: Rule,
}

/// Unwinds stack copies. It caches rules, since most stacks repeat the frames of earlier ones.
pub struct Unwinder {
    /// Direct-mapped.
    cache: Vec<Option<CachedRule>>,
}

impl Default for Unwinder {
    fn default() -> Self {
        Self { cache: vec![None; CACHED_RULES] }
    }
}

impl Unwinder {
    /// Unwinds a copy that was taken at `time` in `space`. The last address is in no mapping if
    /// that is why the walk ended.
    pub fn unwind<F>(
        &mut self,
        space: &AddressSpace<F>,
        time: u64,
        copy: &StackCopy,
        rules: &mut impl Rules<F>,
    ) -> UnwoundStack {
        self.unwind_beyond(space, time, copy, rules, &mut |_| None)
    }

    /// Like [`Self::unwind`], but asks `beyond` for the stack's words above the copy.
    pub fn unwind_beyond<F>(
        &mut self,
        space: &AddressSpace<F>,
        time: u64,
        copy: &StackCopy,
        rules: &mut impl Rules<F>,
        beyond: &mut dyn FnMut(u64) -> Option<u64>,
    ) -> UnwoundStack {
        let mut cursor = copy.cursor;
        let bottom = cursor.stack_pointer();
        let mut ran_past_copy = false;
        let mut read = |address: u64| {
            let offset = usize::try_from(address.checked_sub(bottom)?).ok()?;
            let word = copy.word(offset).or_else(|| beyond(address));
            // A copy also ends at a page that was never touched, as in a large frame.
            ran_past_copy = word.is_none() && (copy.is_cut || offset >= LARGEST_COPY);
            word
        };

        let mut addresses = Vec::with_capacity(32);
        let mut frame_ends = Vec::with_capacity(32);
        let ending = loop {
            if addresses.len() == MAX_FRAMES as usize {
                break Ending::TooDeep;
            }
            addresses.push(cursor.address);
            if !copy.is_64_bit {
                break Ending::Unsupported;
            }
            let frame = Frame { cursor: &mut cursor, reader: &mut read };
            let rule = self.rule(space, time, frame, rules);
            let stepped = rule.and_then(|rule| {
                if rule.kind == Kind::FRAME_POINTER
                    && let Some(word) = addresses.last_mut()
                    && let frame = (Frame { cursor: &mut cursor, reader: &mut read })
                    && let Some(stepped) = rules.step_in_runtime(frame, &rule, word)
                {
                    return stepped;
                }
                cursor.step(&rule, &mut read)
            });
            if let Err(ending) = stepped {
                break ending;
            }
            frame_ends.push(cursor.stack_pointer());
        };
        let is_too_short = ending == Ending::Unreadable && ran_past_copy;
        let ending = if is_too_short { Ending::CopyTooShort } else { ending };
        UnwoundStack { addresses, frame_ends, ending }
    }

    fn rule<F>(
        &mut self,
        space: &AddressSpace<F>,
        time: u64,
        frame: Frame,
        rules: &mut impl Rules<F>,
    ) -> Result<Rule, Ending> {
        let version = space.version();
        let address = frame.cursor.address;
        let slot = &mut self.cache[mix(mix(1, version), address) as usize % CACHED_RULES];
        if let Some(cached) = slot
            && cached.version == version
            && cached.address == address
            && space.is_steady()
        {
            return Ok(cached.rule);
        }
        let mapping = space.lookup(frame.address(), time).ok_or(Ending::UnknownCode)?;
        let rule = rules.rule(mapping, frame)?;
        if space.is_steady() {
            *slot = Some(CachedRule { version, address, rule });
        }
        Ok(rule)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::address_space::FileOffset;

    /// Every function has only its return address on the stack, and the one at 0x1100 is the first.
    struct BareFrames;

    impl Rules<()> for BareFrames {
        fn rule(&mut self, _: &Mapping<()>, frame: Frame) -> Result<Rule, Ending> {
            Ok(if frame.address() == Address(0x1100) { Rule::ROOT } else { Rule::ENTRY })
        }
    }

    fn unwind(return_addresses: &[u64], split: usize, is_cut: bool) -> UnwoundStack {
        let mut space = AddressSpace::default();
        let addresses = Address(0x1000)..Address(0x2000);
        space.map(Mapping { addresses, offset: FileOffset(0), file: None }, 0);
        let bytes: Vec<u8> = return_addresses.iter().flat_map(|word| word.to_le_bytes()).collect();
        let cursor = Cursor::without_registers(0x1300, 0x7000);
        let copy =
            StackCopy { cursor, is_64_bit: true, bytes: bytes.split_at(split).into(), is_cut };
        Unwinder::default().unwind(&space, 1, &copy, &mut BareFrames)
    }

    #[test]
    fn a_copy_may_wrap_at_any_byte() {
        let whole = UnwoundStack {
            addresses: vec![0x1300, 0x1200, 0x1100],
            frame_ends: vec![0x7008, 0x7010],
            ending: Ending::Complete,
        };
        for split in 0..=16 {
            assert_eq!(unwind(&[0x1201, 0x1101], split, false), whole);
        }
    }

    #[test]
    fn the_ending_says_why_a_stack_is_unfinished() {
        assert_eq!(unwind(&[0x1201], 8, true).ending, Ending::CopyTooShort);
        assert_eq!(unwind(&[0x1201], 8, false).ending, Ending::Unreadable);
        assert_eq!(unwind(&[0x9001], 8, false).ending, Ending::UnknownCode);
    }
}
