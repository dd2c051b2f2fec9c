//! The bounds of functions from unwind information, which stripping leaves in place.

use std::cell::RefCell;
use std::collections::BTreeMap;

use crate::elf::Elf;
use crate::unwind_info::{self, Index, UnwindFunction};

/// Tells which function an address is in where no symbol does, so that the samples of a stripped
/// function still make one row.
pub struct Bounds(Functions);

enum Functions {
    /// The file's own index, which takes a quarter of the memory and no time to make.
    /// It comes with the ends of the functions that were found in it, by their starts.
    Indexed(Index, RefCell<BTreeMap<u64, u64>>),
    /// Sorted by their first address.
    Listed(Vec<UnwindFunction>),
}

impl Bounds {
    pub fn new(elf: &Elf) -> Self {
        if let Some(index) = unwind_info::whole_index(elf) {
            return Self(Functions::Indexed(index, RefCell::default()));
        }
        let mut functions = unwind_info::functions(elf);
        functions.sort_by_key(|function| function.addresses.start);
        Self(Functions::Listed(functions))
    }

    /// Whether the file is a Go program's, as only their tables hold names.
    pub fn is_go(&self) -> bool {
        matches!(&self.0, Functions::Listed(all) if all.iter().any(|function| !function.name.is_empty()))
    }

    /// The addresses of the function that holds one of `elf`'s own addresses.
    pub fn addresses_around(&self, elf: &Elf, address: u64) -> Option<std::ops::Range<u64>> {
        Some(self.find(elf, address)?.addresses)
    }

    /// The function that holds one of `elf`'s own addresses.
    pub(crate) fn find(&self, elf: &Elf, address: u64) -> Option<UnwindFunction> {
        let before = match &self.0 {
            Functions::Indexed(index, found) => {
                let mut found = found.borrow_mut();
                let addresses = match found.range(..=address).next_back() {
                    Some((start, end)) if address < *end => *start..*end,
                    _ => unwind_info::function_before(elf, index, address)?,
                };
                found.insert(addresses.start, addresses.end);
                Some(UnwindFunction { addresses, name: Box::default() })
            }
            Functions::Listed(all) => {
                let started = all.partition_point(|function| function.addresses.start <= address);
                all[..started].last().cloned()
            }
        };
        before.filter(|function| function.addresses.contains(&address))
    }
}
