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

    /// The function that holds one of the file's own addresses.
    pub fn find(&self, address: u64) -> Option<&UnwindFunction> {
        let started =
            self.functions.partition_point(|function| function.addresses.start <= address);
        self.functions[..started].last().filter(|function| function.addresses.contains(&address))
    }
}
