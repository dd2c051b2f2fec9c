//! A process's memory, which is untrusted and changes while it is read.
//!
//! Every read may fail, and every length has a bound. Addresses wrap, since any value may come.

use std::cell::RefCell;
use std::fs::File;
use std::os::unix::fs::FileExt;

use palpatine_common::runtimes::{OBJECT_BYTES, Reader};
use rustc_hash::FxHashMap;

/// The most bytes of a name or a path that are kept.
pub const LONGEST_NAME: usize = 1024;
/// The most bytes of one read, and so of one of a runtime's tables.
const LARGEST_READ: usize = 4 << 20;
const PAGE: u64 = 4096;

pub trait Memory {
    /// Fills `into`, and returns whether all of it could be read.
    fn read(&self, address: u64, into: &mut [u8]) -> bool;
}

/// `/proc/PID/mem`. It stays that of its process, whoever has the pid later.
impl Memory for File {
    fn read(&self, address: u64, into: &mut [u8]) -> bool {
        self.read_exact_at(into, address).is_ok()
    }
}

/// Memory that hasn't been opened can't be read.
impl Memory for Option<File> {
    fn read(&self, address: u64, into: &mut [u8]) -> bool {
        self.as_ref().is_some_and(|file| Memory::read(file, address, into))
    }
}

impl dyn Memory + '_ {
    pub fn bytes(&self, address: u64, length: usize) -> Option<Vec<u8>> {
        if length > LARGEST_READ {
            return None;
        }
        let mut bytes = vec![0; length];
        self.read(address, &mut bytes).then_some(bytes)
    }

    fn array<const N: usize>(&self, address: u64) -> Option<[u8; N]> {
        let mut bytes = [0; N];
        self.read(address, &mut bytes).then_some(bytes)
    }

    pub fn word(&self, address: u64) -> Option<u64> {
        self.array(address).map(u64::from_le_bytes)
    }

    /// The 8 bytes at an offset in an object.
    pub fn word_at(&self, object: u64, offset: u64) -> Option<u64> {
        self.word(object.wrapping_add(offset))
    }

    pub fn u32_at(&self, object: u64, offset: u64) -> Option<u32> {
        self.array(object.wrapping_add(offset)).map(u32::from_le_bytes)
    }

    pub fn u16_at(&self, object: u64, offset: u64) -> Option<u16> {
        self.array(object.wrapping_add(offset)).map(u16::from_le_bytes)
    }

    /// The start of the `length` bytes at an address, as text.
    pub fn text(&self, address: u64, length: u64) -> Option<String> {
        let bytes = self.bytes(address, length.min(LONGEST_NAME as u64) as usize)?;
        Some(String::from_utf8_lossy(&bytes).into_owned())
    }

    /// The start of the text at an address that a zero byte ends.
    pub fn c_string(&self, address: u64) -> Option<String> {
        const LONGEST: u64 = 96;
        // The next page may be unmapped, and is read only if the text goes on there.
        let mut bytes = self.bytes(address, LONGEST.min(PAGE - address % PAGE) as usize)?;
        if !bytes.contains(&0) {
            bytes = self.bytes(address, LONGEST as usize)?;
        }
        Some(String::from_utf8_lossy(bytes.split(|byte| *byte == 0).next()?).into_owned())
    }
}

/// Reads each page once. That is for thousands of small reads of what doesn't change.
pub struct Paged<'a> {
    memory: &'a dyn Memory,
    pages: RefCell<FxHashMap<u64, Option<Vec<u8>>>>,
}

impl<'a> Paged<'a> {
    const MOST_PAGES: usize = 512;

    pub fn new(memory: &'a dyn Memory) -> Self {
        Self { memory, pages: RefCell::default() }
    }
}

impl Memory for Paged<'_> {
    fn read(&self, address: u64, into: &mut [u8]) -> bool {
        let mut pages = self.pages.borrow_mut();
        let offset = (address % PAGE) as usize;
        if offset + into.len() > PAGE as usize || pages.len() >= Self::MOST_PAGES {
            return self.memory.read(address, into);
        }
        let start = address - offset as u64;
        let page = pages.entry(start).or_insert_with(|| self.memory.bytes(start, PAGE as usize));
        let Some(page) = page else { return false };
        into.copy_from_slice(&page[offset..offset + into.len()]);
        true
    }
}

/// Lets the code that the kernel programs share with the collector read a process's memory.
pub struct Fetcher<'a> {
    memory: &'a dyn Memory,
    stack: Option<&'a mut dyn FnMut(u64) -> Option<u64>>,
    object: [u64; OBJECT_BYTES / 8],
}

impl<'a> Fetcher<'a> {
    /// `stack` reads a copy of a thread's stack.
    pub fn new(memory: &'a dyn Memory, stack: &'a mut dyn FnMut(u64) -> Option<u64>) -> Self {
        Self { stack: Some(stack), ..Self::without_stack(memory) }
    }

    pub fn without_stack(memory: &'a dyn Memory) -> Self {
        Self { memory, stack: None, object: [0; OBJECT_BYTES / 8] }
    }
}

impl Reader for Fetcher<'_> {
    fn word(&mut self, address: u64) -> u64 {
        self.memory.word(address).unwrap_or(0)
    }

    fn stack(&mut self, address: u64) -> u64 {
        self.stack.as_mut().and_then(|read| read(address)).unwrap_or(0)
    }

    fn fetch(&mut self, address: u64, bytes: u16) -> bool {
        let into =
            &mut bytemuck::bytes_of_mut(&mut self.object)[..usize::from(bytes) % OBJECT_BYTES];
        let is_read = self.memory.read(address, into);
        if !is_read {
            into.fill(0);
        }
        is_read
    }

    fn field(&mut self, offset: u16) -> u64 {
        self.object[usize::from(offset) % OBJECT_BYTES / 8] >> (offset % 8 * 8)
    }
}
