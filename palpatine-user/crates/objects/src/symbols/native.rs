//! Names for offsets in one ELF file: from its symbols, else its PLT, else its unwind information.

use std::cell::OnceCell;
use std::ops::Range;
use std::sync::Arc;

use super::bounds::Bounds;
use super::budget::DwarfBudget;
use super::debug_file;
use super::names::{Names, NearestFunction};
use super::plt::Plt;
use super::producers::Producers;
use super::request::OpenBinary;
use super::symbol::{Call, Symbol};
use crate::unwind_info::UnwindFunction;

/// What holds an address, in the file's own addresses. The range is empty if only its start is
/// known.
struct Found {
    addresses: Range<u64>,
    calls: Vec<Call>,
}

/// The resolver for an ELF file. It loads each source of names only when an offset first needs it.
pub struct Native {
    binary: OpenBinary,
    /// Whether the file is still as it was opened, once that has been checked for this request.
    is_unchanged: Option<bool>,
    budget: DwarfBudget,
    /// It holds `None` if the file with the names was refused.
    names: OnceCell<Option<Names>>,
    bounds: OnceCell<Bounds>,
    plt: Plt,
    producers: OnceCell<Producers>,
}

impl Native {
    pub fn new(binary: OpenBinary, budget: DwarfBudget) -> Self {
        Self {
            binary,
            is_unchanged: None,
            budget,
            names: OnceCell::new(),
            bounds: OnceCell::new(),
            plt: Plt::default(),
            producers: OnceCell::new(),
        }
    }

    /// Makes the next read check again that the file wasn't rewritten.
    pub fn recheck(&mut self) {
        self.is_unchanged = None;
    }

    /// A file that was rewritten in place would give wrong names. blazesym also maps it, so one
    /// that shrank could kill the collector.
    fn is_readable(&mut self) -> bool {
        *self.is_unchanged.get_or_insert_with(|| self.binary.elf.unchanged())
    }

    /// The machine code at a file offset.
    pub fn code(&mut self, offset: u64, size: u64) -> Option<Vec<u8>> {
        if self.is_readable() { self.binary.elf.read(offset, size) } else { None }
    }

    /// The compiler that made the code at a file offset.
    pub fn producer(&mut self, offset: u64) -> Option<&str> {
        let address = self.binary.elf.address_of(offset).filter(|_| self.is_readable())?;
        self.producers.get_or_init(|| Producers::of(&self.binary.elf)).find(address)
    }

    /// The function at a file offset. Its name is empty if only its bounds are known.
    pub fn find(&mut self, offset: u64) -> Option<Symbol> {
        if !self.is_readable() {
            return None;
        }
        let address = self.binary.elf.address_of(offset)?;
        let Found { addresses, calls } = (self.find_named(address))
            .or_else(|| self.find_in_plt(address))
            .or_else(|| self.find_in_unwind_info(address))?;
        let start = self.binary.elf.offset_of(addresses.start)?;
        Some(Symbol { start, size: addresses.end.saturating_sub(addresses.start), calls })
    }

    /// Asks the DWARF or the symbol table. The first call looks for the debug file, which may be a
    /// download.
    fn find_named(&self, address: u64) -> Option<Found> {
        let names = self.names.get_or_init(|| {
            let file = debug_file::find(&self.binary).map_or(self.binary.elf.clone(), Arc::new);
            Names::open(file, &self.budget)
        });
        let nearest = names.as_ref()?.find(address)?;
        if nearest.calls[0].symbol.is_empty() {
            return None;
        }
        Some(Found { addresses: self.extent(&nearest, address)?, calls: nearest.calls })
    }

    /// A PLT entry has no size here, so its few instructions are never kept as hot code.
    fn find_in_plt(&self, address: u64) -> Option<Found> {
        let entry = self.plt.find(&self.binary.elf, address)?;
        Some(Found {
            addresses: entry.address..entry.address,
            calls: vec![Call::named(entry.name)],
        })
    }

    /// The last resort, which gives a function's bounds, and a name only for Go.
    fn find_in_unwind_info(&self, address: u64) -> Option<Found> {
        let UnwindFunction { addresses, name } = self.unwind_function(address)?;
        Some(Found { addresses: addresses.clone(), calls: vec![Call::named(&**name)] })
    }

    fn unwind_function(&self, address: u64) -> Option<&UnwindFunction> {
        self.bounds.get_or_init(|| Bounds::new(&self.binary.elf)).find(address)
    }

    /// The code around `address` that is the `nearest` function's, or `None` if that function is
    /// only a neighbour, as an exported one is of the stripped ones after it.
    fn extent(&self, nearest: &NearestFunction, address: u64) -> Option<Range<u64>> {
        let start = nearest.start;
        let stated = start..start.saturating_add(nearest.size.unwrap_or(0) as u64);
        if stated.contains(&address) {
            return Some(stated);
        }
        // DWARF gives no single range for a function that is split into a hot and a cold part.
        let is_split = nearest.size.is_some() || start == 0;
        let has_lines = nearest.calls[0].source.is_some();
        match self.unwind_function(address).map(|function| &function.addresses) {
            Some(bounds) if is_split || bounds.contains(&start) => Some(bounds.clone()),
            None if is_split || start == address => Some(address..address),
            // Assembly with neither a size nor unwind information: only line numbers vouch for it.
            None if has_lines => Some(start..start),
            _ => None,
        }
    }
}
