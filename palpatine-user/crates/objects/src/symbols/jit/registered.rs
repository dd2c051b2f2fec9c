//! GDB's JIT interface: a list, in the process's memory, of the ELF objects that it has generated.
//!
//! LLVM keeps that list unasked. For Numba it is the only one, since its LLVM can't write a jitdump.

use std::fs::File;
use std::os::unix::fs::FileExt;

use object::{Object, ObjectSection, ObjectSymbol, SymbolKind};
use palpatine_profile::demangle;
use rustc_hash::FxHashSet;

/// The variable that heads the list.
pub const DESCRIPTOR: &str = "__jit_debug_descriptor";

/// Where the descriptor has its first entry.
const FIRST_ENTRY: u64 = 16;
/// Where an entry has the next one, its object's address and that object's size.
const NEXT_ENTRY: u64 = 0;
const OBJECT_ADDRESS: u64 = 16;
const OBJECT_SIZE: u64 = 24;
/// The process decides what the list holds, so what is read of it is bounded.
const LARGEST_OBJECT: u64 = 16 << 20;
const MOST_OBJECTS: usize = 1 << 16;
/// The older objects that one call leaves out are never read, since the next stops at a known entry.
const MOST_BYTES_AT_ONCE: u64 = 64 << 20;

/// A function of a registered object.
pub struct RegisteredFunction {
    pub(super) address: u64,
    pub(super) size: u64,
    pub(super) name: String,
}

/// Follows one process's list.
pub struct Registrations {
    /// The address of [`DESCRIPTOR`] in the process.
    descriptor: u64,
    /// The addresses of the entries that have been read.
    seen: FxHashSet<u64>,
}

impl Registrations {
    /// For the list whose [`DESCRIPTOR`] is at this address.
    pub fn new(descriptor: u64) -> Self {
        Self { descriptor, seen: FxHashSet::default() }
    }

    /// The same list in a forked child, of which nothing has been read.
    pub fn fork(&self) -> Self {
        Self::new(self.descriptor)
    }

    /// The functions of the objects that are new since the last call. `memory` is the process's.
    pub fn read_new(&mut self, memory: &File) -> Vec<RegisteredFunction> {
        let word = |address: u64, offset: u64| {
            let mut bytes = [0; 8];
            memory.read_exact_at(&mut bytes, address.checked_add(offset)?).ok()?;
            Some(u64::from_le_bytes(bytes))
        };
        let mut functions = Vec::new();
        let mut bytes_read = 0;
        // New entries are put at the head.
        let mut next = word(self.descriptor, FIRST_ENTRY);
        while let Some(entry) = next.filter(|entry| *entry != 0)
            && self.seen.len() < MOST_OBJECTS
            && bytes_read < MOST_BYTES_AT_ONCE
            && self.seen.insert(entry)
        {
            if let Some(address) = word(entry, OBJECT_ADDRESS)
                && let Some(size @ ..=LARGEST_OBJECT) = word(entry, OBJECT_SIZE)
            {
                let mut object = vec![0; size as usize];
                bytes_read += size;
                if memory.read_exact_at(&mut object, address).is_ok() {
                    functions.extend(functions_of(&object).unwrap_or_default());
                }
            }
            next = word(entry, NEXT_ENTRY);
        }
        // Of two functions at one address, the later must replace the earlier.
        functions.reverse();
        functions
    }
}

/// The object is relocatable, and LLVM has given its sections the addresses that they were loaded at.
fn functions_of(bytes: &[u8]) -> Option<Vec<RegisteredFunction>> {
    let object = object::read::elf::ElfFile64::<object::LittleEndian>::parse(bytes).ok()?;
    let functions = object.symbols().filter(|symbol| symbol.kind() == SymbolKind::Text);
    let listed = functions.filter_map(|symbol| {
        let section = object.section_by_index(symbol.section_index()?).ok()?;
        let name = demangle(symbol.name().ok()?);
        // Numba puts a serial number and a digest of its options in ABI tags after the name.
        let name = name.split("[abi:").next().unwrap_or_default().to_owned();
        let address = section.address().wrapping_add(symbol.address());
        Some(RegisteredFunction { address, size: symbol.size(), name })
    });
    Some(listed.collect())
}
