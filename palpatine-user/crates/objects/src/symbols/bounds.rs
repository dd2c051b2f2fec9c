//! The bounds of functions from unwind information, which stripping leaves in place.

use crate::elf::Elf;
use crate::unwind_info::{self, UnwindFunction};

/// Tells which function an address is in where no symbol does, so that the samples of a stripped
/// function still make one row.
pub struct Bounds {
    /// Sorted by their first address.
    functions: Vec<UnwindFunction>,
}

impl Bounds {
    pub fn new(elf: &Elf) -> Self {
        let mut functions = unwind_info::functions(elf);
        functions.sort_by_key(|function| function.addresses.start);
        Self { functions }
    }

    /// Whether the file is a Go program's, as only their tables hold names.
    pub fn is_go(&self) -> bool {
        self.functions.iter().any(|function| !function.name.is_empty())
    }

    /// The addresses of the function that holds one of the file's own addresses.
    pub fn addresses_around(&self, address: u64) -> Option<std::ops::Range<u64>> {
        Some(self.find(address)?.addresses.clone())
    }

    /// The function that holds one of the file's own addresses.
    pub(crate) fn find(&self, address: u64) -> Option<&UnwindFunction> {
        let started =
            self.functions.partition_point(|function| function.addresses.start <= address);
        self.functions[..started].last().filter(|function| function.addresses.contains(&address))
    }
}
