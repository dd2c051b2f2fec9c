//! The parts of an ELF file that unwinding and symbolization need.
//!
//! Everything is read with `pread`: if a mapped file shrank, `SIGBUS` would kill the collector.

mod headers;
mod identity;
mod lookup;
mod sections;
mod symbols;
mod variables;

use std::fs::File;
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::{Path, PathBuf};

use palpatine_profile::Segment;

pub use self::lookup::NamedSymbols;
pub(crate) use self::symbols::FunctionSymbol;
pub use self::variables::Variables;
use crate::paths::{fd_path, open_regular};

/// The most bytes of one read, and so of one section.
const LARGEST_READ: u64 = 512 << 20;

/// A file's size and time of modification, which are enough to notice that it was rewritten in
/// place.
#[derive(Clone, Copy, PartialEq, Eq, Debug)]
pub struct Stamp {
    /// In bytes.
    pub size: u64,
    modified_seconds: i64,
    modified_nanoseconds: i64,
}

impl Stamp {
    /// The file's stamp at this moment.
    pub fn of(file: &File) -> Option<Self> {
        let metadata = file.metadata().ok()?;
        Some(Self {
            size: metadata.len(),
            modified_seconds: metadata.mtime(),
            modified_nanoseconds: metadata.mtime_nsec(),
        })
    }
}

/// Which header a compressed section has.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Compression {
    /// That of the flag `SHF_COMPRESSED`.
    Standard,
    /// That of the sections named `.zdebug_`: `ZLIB`, and the size as a big-endian number.
    Gnu,
}

/// A section that has contents in the file.
pub(crate) struct Section {
    /// A `.zdebug_` section has the name that it stands for.
    pub name: String,
    /// Its offset, its address, and its size in the file.
    pub extent: Segment,
    pub compression: Option<Compression>,
    /// Whether it may hold the names of sections or symbols, whatever its own name is.
    pub may_be_table: bool,
}

/// An open little-endian ELF file, with its headers read. Threads can share it.
pub struct Elf {
    file: File,
    /// As the file was when its headers were read.
    stamp: Stamp,
    /// The user that the file belongs to; for a copy, that of the original.
    pub(crate) owner: u32,
    /// If it is false, the code is taken for x86-64's.
    pub(crate) is_arm64: bool,
    /// Such a file gives names and lines through blazesym and addr2line, and nothing else.
    pub(crate) is_32_bit: bool,
    /// The address of the first instruction to run, or 0.
    pub(crate) entry_address: u64,
    /// The GNU build id, or empty if there is none.
    pub build_id: Vec<u8>,
    /// All segments that are loaded.
    pub segments: Vec<Segment>,
    /// The loaded segments that are executable.
    pub code: Vec<Segment>,
    /// The address after its last segment, with the variables that take no room in the file.
    pub memory_end: u64,
    pub(crate) sections: Vec<Section>,
    /// The segment `PT_GNU_EH_FRAME`, which points to `.eh_frame`.
    pub(crate) eh_frame_hdr: Option<Segment>,
}

impl Elf {
    /// Opens and parses the file at `path`, unless that is no regular file or no ELF file.
    pub fn open(path: &Path) -> Option<Self> {
        Self::parse(open_regular(path).ok()?)
    }

    /// Parses palpatine's private copy of `original`. The original's owner still decides which
    /// debug files may be read for it.
    pub fn parse_copy(copy: File, original: &File) -> Option<Self> {
        Some(Self { owner: original.metadata().ok()?.uid(), ..Self::parse(copy)? })
    }

    /// The file's bytes at the time when it was parsed.
    pub fn size(&self) -> u64 {
        self.stamp.size
    }

    /// False once the file has been rewritten in place, after which it must not be read.
    pub fn unchanged(&self) -> bool {
        Stamp::of(&self.file) == Some(self.stamp)
    }

    /// A path that opens this very file, even after it was deleted, for interfaces that take only
    /// paths.
    pub fn handle(&self) -> PathBuf {
        fd_path(&self.file)
    }

    /// The file's own address for a file offset, if that is in an executable segment.
    pub fn address_of(&self, offset: u64) -> Option<u64> {
        Segment::address_of(&self.code, offset)
    }

    /// The file offset for one of the file's own addresses, if that is in an executable segment.
    pub fn offset_of(&self, address: u64) -> Option<u64> {
        Segment::offset_of(&self.code, address)
    }

    /// Exactly `size` bytes from one of the file's own addresses, if that is in an executable segment.
    pub fn code_at(&self, address: u64, size: u64) -> Option<Vec<u8>> {
        self.read(self.offset_of(address)?, size)
    }

    /// Exactly `size` bytes from a file offset, or `None` if the file doesn't have them.
    pub fn read(&self, offset: u64, size: u64) -> Option<Vec<u8>> {
        if size > LARGEST_READ || offset.checked_add(size)? > self.stamp.size {
            return None;
        }
        let mut bytes = vec![0; size as usize];
        self.file.read_exact_at(&mut bytes, offset).ok()?;
        Some(bytes)
    }
}

/// The bytes before the first zero byte, or all of them if there is none.
pub(crate) fn until_nul(bytes: &[u8]) -> &[u8] {
    bytes.split(|byte| *byte == 0).next().unwrap_or_default()
}
