//! The files that code comes from.

use prost::{Enumeration, Message};

use crate::Language;

/// What kind of code a [`Binary`] is, which decides what its frames' offsets mean.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Enumeration)]
#[repr(i32)]
pub enum BinaryKind {
    /// An ELF file or the vDSO. Offsets are file offsets.
    File = 0,
    /// Offsets count from `_stext`.
    Kernel = 1,
    /// Code in no file, such as a JIT's, or in no mapping at all. Offsets are addresses.
    Anonymous = 2,
    /// A source file of a [`Language`]. Offsets only tell its frames apart.
    Script = 3,
}

/// A file of code, or something that stands for one. Its tags are part of the recording format.
#[derive(Clone, PartialEq, Eq, Hash, Message)]
pub struct Binary {
    /// As the process saw it.
    #[prost(string, tag = "1")]
    pub path: String,
    /// A [`BinaryKind`]; the method of the same name gives it as one.
    #[prost(enumeration = "BinaryKind", tag = "2")]
    pub kind: i32,
    /// The GNU build id, or empty if there is none. A script has the name of its language here,
    /// unless that is Python: see [`Binary::language`].
    #[prost(bytes = "vec", tag = "3")]
    pub build_id: Vec<u8>,
    /// The same on every host: a hash of its name, its size and its build id or contents.
    #[prost(fixed64, tag = "4")]
    pub id: u64,
    /// The executable segments.
    #[prost(message, repeated, tag = "5")]
    pub segments: Vec<Segment>,
}

impl Binary {
    /// The last part of its path.
    pub fn name(&self) -> &str {
        self.path.rsplit('/').next().unwrap_or_default()
    }

    /// A source file, without its id.
    pub fn script(path: &str, language: Language) -> Self {
        let name = if language == Language::Python { "" } else { language.name() };
        let kind = BinaryKind::Script.into();
        Self { path: path.into(), kind, build_id: name.into(), ..Self::default() }
    }

    /// The language of a script. `None` for any other binary.
    pub fn language(&self) -> Option<Language> {
        if self.kind() != BinaryKind::Script {
            return None;
        }
        let is_named = |language: &Language| language.name().as_bytes() == self.build_id;
        let unnamed = self.build_id.is_empty().then_some(Language::Python);
        Language::ALL.iter().copied().find(is_named).or(unnamed)
    }

    /// The language whose runtime this file is.
    pub fn runtime_of(&self) -> Option<Language> {
        Language::of_runtime_file(self.name()).filter(|_| self.kind() == BinaryKind::File)
    }
}

/// Where a part of a file lies in the file's own address space.
#[derive(Clone, Copy, PartialEq, Eq, Hash, Message)]
pub struct Segment {
    /// Where it starts in the file.
    #[prost(uint64, tag = "1")]
    pub offset: u64,
    /// Where it starts among the addresses that the file's symbols use.
    #[prost(uint64, tag = "2")]
    pub address: u64,
    /// Its bytes.
    #[prost(uint64, tag = "3")]
    pub size: u64,
}

impl Segment {
    /// The file's own address for a file offset, if one of `segments` holds it.
    pub fn address_of(segments: &[Self], offset: u64) -> Option<u64> {
        let found = segments.iter().find(|s| offset.wrapping_sub(s.offset) < s.size)?;
        Some(found.address.wrapping_add(offset.wrapping_sub(found.offset)))
    }

    /// The file offset for one of the file's own addresses, if one of `segments` holds it.
    #[inline]
    pub fn offset_of(segments: &[Self], address: u64) -> Option<u64> {
        let found = segments.iter().find(|s| address.wrapping_sub(s.address) < s.size)?;
        Some(found.offset.wrapping_add(address.wrapping_sub(found.address)))
    }
}

/// What a binary holds, whether or not samples fell into it.
pub struct BinaryContents {
    /// The size of its machine code.
    pub code_bytes: u64,
    /// Its functions, sorted by offset.
    pub functions: Vec<FunctionExtent>,
}

/// Where a function lies in its file.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct FunctionExtent {
    /// The file offset of its first instruction.
    pub offset: u64,
    /// Its bytes.
    pub size: u64,
    /// Demangled, and empty if the symbol was stripped.
    pub name: String,
}
