//! Reads the objects of V8's heap.
//!
//! The garbage collector may move any of them at any time. It first overwrites an object's map, so
//! each one's type is checked.

use palpatine_common::runtimes::v8::{INSTANCE_TYPE, is_object};

use super::versions::Engine;
use crate::runtimes::Memory;
use crate::runtimes::memory::LONGEST_NAME;

/// An array's length and its first element.
const LENGTH: u64 = 8;
const ELEMENTS: u64 = 16;
/// The bit that makes a pointer a weak one.
const WEAK: u64 = 2;

/// The instance types below this are those of strings, and their bits say how one is stored.
const FIRST_OTHER_TYPE: u16 = 0x80;
const REPRESENTATION: u16 = 7;
const SEQUENTIAL: u16 = 0;
const JOINED: u16 = 1;
const EXTERNAL: u16 = 2;
const SLICED: u16 = 3;
const THIN: u16 = 5;
const IS_ONE_BYTE: u16 = 8;
const IS_UNCACHED: u16 = 0x10;
/// A string's length, and the two fields that each representation has its own use for.
const STRING_LENGTH: u64 = 12;
const FIRST: u64 = 16;
const SECOND: u64 = 24;
/// How many strings are followed to get one's characters.
const MOST_PARTS: u32 = 64;

/// Characters that lie side by side.
#[derive(Clone, Copy, PartialEq)]
pub struct Run {
    pub address: u64,
    pub length: u64,
    /// Bytes a character: 1 for Latin-1, or 2 for UTF-16.
    pub width: u64,
}

impl Run {
    /// The characters from index `start` on, and at most `length` of them.
    pub fn part(self, start: u64, length: u64) -> Self {
        let start = start.min(self.length);
        let address = self.address.wrapping_add(start * self.width);
        Self { address, length: length.min(self.length - start), ..self }
    }

    pub fn read(self, memory: &dyn Memory) -> Option<Vec<u16>> {
        let bytes = memory.bytes(self.address, (self.length * self.width) as usize)?;
        Some(match self.width {
            1 => bytes.into_iter().map(u16::from).collect(),
            _ => bytes.as_chunks().0.iter().copied().map(u16::from_le_bytes).collect(),
        })
    }
}

/// All objects are given by their tagged pointers.
pub struct Heap<'a> {
    pub memory: &'a dyn Memory,
    pub engine: &'a Engine,
}

impl Heap<'_> {
    pub fn field(&self, object: u64, offset: u64) -> Option<u64> {
        self.memory.word_at(object.checked_sub(1).filter(|_| is_object(object))?, offset)
    }

    /// A field that holds a small integer.
    pub fn integer(&self, object: u64, offset: u64) -> Option<i32> {
        self.field(object, offset).filter(|word| word & 1 == 0).map(|word| (word >> 32) as i32)
    }

    /// The type of the objects that have this map.
    pub fn type_given_by(&self, map: u64) -> Option<u16> {
        Some(self.field(map, INSTANCE_TYPE)? as u16)
    }

    pub fn type_of(&self, object: u64) -> Option<u16> {
        self.type_given_by(self.field(object, 0)?)
    }

    /// The object, if it has this type.
    pub fn typed(&self, object: u64, wanted: u16) -> Option<u64> {
        (self.type_of(object)? == wanted).then_some(object)
    }

    /// An element of an array of pointers, as a strong one.
    pub fn element(&self, array: u64, index: u64) -> Option<u64> {
        let length = u64::try_from(self.integer(array, LENGTH)?).ok()?;
        Some(
            self.field(array, ELEMENTS + 8 * Some(index).filter(|index| *index < length)?)? & !WEAK,
        )
    }

    /// The bytes of an array, which start at the offset `start`.
    pub fn bytes_from(&self, array: u64, start: u64) -> Option<Vec<u8>> {
        let length = usize::try_from(self.integer(array, LENGTH)?).ok()?;
        let bytes = self.memory.bytes(array - 1 + start, length)?;
        self.type_of(array).map(|_| bytes)
    }

    /// The contents of an array of bytes.
    pub fn bytes(&self, array: u64) -> Option<Vec<u8>> {
        self.bytes_from(array, ELEMENTS)
    }

    /// The start of a string. `None` for any other value.
    pub fn string(&self, string: u64) -> Option<String> {
        let mut units = Vec::new();
        for run in self.runs(string)? {
            units.extend(run.part(0, (LONGEST_NAME - units.len()) as u64).read(self.memory)?);
        }
        Some(String::from_utf16_lossy(&units))
    }

    /// Where a string's characters are.
    pub fn runs(&self, string: u64) -> Option<Vec<Run>> {
        let mut parts_left = MOST_PARTS;
        self.runs_within(string, &mut parts_left)
    }

    fn runs_within(&self, string: u64, parts_left: &mut u32) -> Option<Vec<Run>> {
        *parts_left = parts_left.checked_sub(1)?;
        let kind = self.type_of(string).filter(|kind| *kind < FIRST_OTHER_TYPE)?;
        let length = self.memory.u32_at(string - 1, STRING_LENGTH)?.into();
        let width = if kind & IS_ONE_BYTE != 0 { 1 } else { 2 };
        let run = |address| Some(vec![Run { address, length, width }]);
        let mut inner = |offset| self.runs_within(self.field(string, offset)?, parts_left);
        match kind & REPRESENTATION {
            SEQUENTIAL => run(string - 1 + FIRST),
            // The resource has the pointer after that to its virtual functions.
            EXTERNAL if kind & IS_UNCACHED != 0 => {
                run(self.memory.word_at(self.field(string, FIRST)?, 8)?)
            }
            EXTERNAL => run(self.field(string, SECOND)?),
            THIN => inner(FIRST),
            JOINED => Some([inner(FIRST)?, inner(SECOND)?].concat()),
            SLICED => {
                let start = u64::try_from(self.integer(string, SECOND)?).ok()?;
                Some(vec![inner(FIRST)?.first()?.part(start, length)])
            }
            _ => None,
        }
    }
}
