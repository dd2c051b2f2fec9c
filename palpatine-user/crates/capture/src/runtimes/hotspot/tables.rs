//! The tables in which a JVM describes its own structures, for debuggers.

use palpatine_objects::elf::NamedSymbols;
use rustc_hash::FxHashMap;

use crate::runtimes::Memory;
use crate::runtimes::memory::Paged;

/// No more entries of a table are read.
const MOST_ENTRIES: u64 = 8192;

/// The exported variables that describe the table of fields: the pointer to it, the size of an
/// entry, and where an entry has each of its parts.
const FIELD_TABLE: [&str; 8] = [
    "gHotSpotVMStructs",
    "gHotSpotVMStructEntryArrayStride",
    "gHotSpotVMStructEntryTypeNameOffset",
    "gHotSpotVMStructEntryFieldNameOffset",
    "gHotSpotVMStructEntryTypeStringOffset",
    "gHotSpotVMStructEntryIsStaticOffset",
    "gHotSpotVMStructEntryOffsetOffset",
    "gHotSpotVMStructEntryAddressOffset",
];
/// The exported variables that describe the table of types, in the manner of [`FIELD_TABLE`].
const TYPE_TABLE: [&str; 4] = [
    "gHotSpotVMTypes",
    "gHotSpotVMTypeEntryArrayStride",
    "gHotSpotVMTypeEntryTypeNameOffset",
    "gHotSpotVMTypeEntrySizeOffset",
];

/// Where a file has those variables, at its own addresses.
pub struct Directory {
    fields: [u64; FIELD_TABLE.len()],
    types: [u64; TYPE_TABLE.len()],
}

/// A member of a class.
struct Field {
    /// Its offset, or for a static one its address.
    place: u64,
    /// Its type, such as `int16_t`.
    declared: String,
}

/// The name of something that the tables should have, and don't.
pub type Lack = String;

#[derive(Default)]
pub struct Tables {
    /// By names such as `CodeBlob::_name`.
    fields: FxHashMap<String, Field>,
    sizes: FxHashMap<String, u64>,
    /// For the fuzzer: what stands for every field and size that is asked for.
    #[cfg(any(test, feature = "fuzz"))]
    made_up: Option<u64>,
}

impl Directory {
    pub fn find(exports: &NamedSymbols) -> Option<Self> {
        let addresses = |names: &[&str]| -> Option<Vec<u64>> {
            names.iter().map(|name| exports.address_of(name)).collect()
        };
        Some(Self {
            fields: addresses(&FIELD_TABLE)?.try_into().ok()?,
            types: addresses(&TYPE_TABLE)?.try_into().ok()?,
        })
    }

    /// `None` until the library has been relocated and initialised.
    pub fn read(&self, load_bias: u64, memory: &dyn Memory) -> Option<Tables> {
        let memory: &dyn Memory = &Paged::new(memory);
        let value = |variable: u64| memory.word_at(variable, load_bias).unwrap_or(0);
        let text = |entry: u64, offset: u64| memory.c_string(memory.word_at(entry, offset)?);
        let entries = |first: u64, stride: u64| {
            (0..MOST_ENTRIES).map(move |index| first.wrapping_add(index.wrapping_mul(stride)))
        };
        let mut tables = Tables::default();

        let [first, stride, class, name, declared, is_static, offset, address] =
            self.fields.map(value);
        for entry in entries(first, stride) {
            let Some(class) = text(entry, class) else { break };
            let is_static = memory.u32_at(entry, is_static)? != 0;
            let place = memory.word_at(entry, if is_static { address } else { offset })?;
            let field = Field { place, declared: text(entry, declared).unwrap_or_default() };
            tables.fields.insert(format!("{class}::{}", text(entry, name)?), field);
        }
        let [first, stride, name, size] = self.types.map(value);
        for entry in entries(first, stride) {
            let Some(name) = text(entry, name) else { break };
            tables.sizes.insert(name, memory.word_at(entry, size)?);
        }
        (tables.fields.len() > 1 && tables.sizes.len() > 1).then_some(tables)
    }
}

impl Tables {
    #[cfg(any(test, feature = "fuzz"))]
    pub fn made_up(memory: &dyn Memory) -> Self {
        Self { made_up: memory.word(0), ..Self::default() }
    }

    /// The address of a static field.
    pub fn address(&self, name: &str) -> Result<u64, Lack> {
        #[cfg(any(test, feature = "fuzz"))]
        if let Some(seed) = self.made_up {
            let hash = palpatine_common::hash_bytes(seed, name.as_bytes());
            return (hash >> 32 & 63 != 0).then_some(hash % 40 * 4).ok_or_else(|| name.into());
        }
        self.fields.get(name).map(|field| field.place).ok_or_else(|| name.into())
    }

    /// The offset of a field.
    pub fn offset(&self, name: &str) -> Result<u16, Lack> {
        // Nothing that is needed is so far into its object, and sums of offsets can't overflow.
        const LARGEST: u64 = 1 << 12;
        let place = self.address(name)?;
        if place < LARGEST { Ok(place as u16) } else { Err(name.into()) }
    }

    /// The offset of a field that has had several names.
    pub fn either(&self, name: &str, other: &str) -> Result<u16, Lack> {
        self.offset(name).or_else(|_| self.offset(other))
    }

    /// Whether a field is a number of 16 bits.
    pub fn is_short(&self, name: &str) -> bool {
        let shorts = ["int16_t", "uint16_t", "u2", "short"];
        self.fields.get(name).is_some_and(|field| shorts.contains(&field.declared.as_str()))
    }

    pub fn size(&self, class: &str) -> Result<u16, Lack> {
        #[cfg(any(test, feature = "fuzz"))]
        if self.made_up.is_some() {
            return self.offset(class);
        }
        let size = self.sizes.get(class).and_then(|size| u16::try_from(*size).ok());
        size.ok_or_else(|| format!("the size of {class}"))
    }
}
