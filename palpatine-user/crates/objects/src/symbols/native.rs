//! Names for offsets in one ELF file: from its symbols, else its PLT, else its unwind information.

use std::cell::OnceCell;
use std::ops::Range;
use std::path::PathBuf;

use super::bounds::Bounds;
use super::budget::DwarfBudget;
use super::loss::Loss;
use super::names::Names;
use super::plt::Plt;
use super::producers::{self, Producers};
use super::request::OpenBinary;
use super::search::Search;
use super::symbol::{Call, NearestFunction, Symbol};
use crate::panics::catch_quietly;
use crate::unwind_info::{GoLines, UnwindFunction};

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
    /// The folders that the user has named for debug files.
    folders: Vec<PathBuf>,
    names: Option<Names>,
    /// Whether reading it has panicked, after which it isn't read again.
    has_failed: bool,
    has_warned: bool,
    bounds: OnceCell<Bounds>,
    plt: Plt,
    go_lines: OnceCell<Option<GoLines>>,
    producers: OnceCell<Producers>,
}

impl Native {
    pub fn new(binary: OpenBinary, budget: DwarfBudget, folders: &[PathBuf]) -> Self {
        Self {
            binary,
            is_unchanged: None,
            budget,
            folders: folders.to_vec(),
            names: None,
            has_failed: false,
            has_warned: false,
            bounds: OnceCell::new(),
            plt: Plt::default(),
            go_lines: OnceCell::new(),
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
        !self.has_failed && *self.is_unchanged.get_or_insert_with(|| self.binary.elf.unchanged())
    }

    /// The machine code at a file offset, unless it is 32-bit code, which nothing here decodes.
    pub fn code(&mut self, offset: u64, size: u64) -> Option<Vec<u8>> {
        let is_wanted = self.is_readable() && !self.binary.elf.is_32_bit;
        if is_wanted { self.binary.elf.read(offset, size) } else { None }
    }

    /// The compiler that made the code at a file offset.
    pub fn producer(&mut self, offset: u64) -> Option<String> {
        self.isolated(|native| {
            let elf = &native.binary.elf;
            let address = elf.address_of(offset)?;
            let own = native.producers.get_or_init(|| Producers::of(elf)).find(address);
            let spread = || {
                let names = native.names.as_ref().filter(|_| elf.has_section(".debug_info"))?;
                Some(producers::essentials(&names.spread_producer(address)?))
            };
            own.map(str::to_owned).or_else(spread)
        })
    }

    /// The function at a file offset. Its name is empty if only its bounds are known.
    pub fn find(&mut self, offset: u64) -> Option<Symbol> {
        self.isolated(|native| native.find_anywhere(offset))
    }

    /// What the binary lacks and why, once something couldn't be read. It is given only once.
    pub fn take_warning(&mut self) -> Option<String> {
        let losses = self.names.as_mut().map(|names| std::mem::take(&mut names.losses));
        let first = losses.and_then(|losses| losses.into_iter().next());
        let loss =
            self.has_failed.then_some(Loss::Symbols).or(first).filter(|_| !self.has_warned)?;
        self.has_warned = true;
        Some(loss.warning(&self.binary.path))
    }

    /// Reads the file, unless it has changed. A panic costs only this file's names.
    fn isolated<T>(&mut self, read: impl FnOnce(&mut Self) -> Option<T>) -> Option<T> {
        if !self.is_readable() {
            return None;
        }
        let answer = catch_quietly(|| read(self));
        self.has_failed = answer.is_none();
        answer?
    }

    fn find_anywhere(&mut self, offset: u64) -> Option<Symbol> {
        let address = self.binary.elf.address_of(offset)?;
        let Found { addresses, calls } = (self.find_named(address))
            .or_else(|| self.find_in_plt(address))
            .or_else(|| self.find_in_unwind_info(address))?;
        let calls = self.with_go_lines(calls, address);
        let start = self.binary.elf.offset_of(addresses.start)?;
        Some(Symbol { start, size: addresses.end.saturating_sub(addresses.start), calls })
    }

    /// Asks the DWARF or the symbol table. The first call looks for the debug file, which may be a
    /// download.
    fn find_named(&mut self, address: u64) -> Option<Found> {
        let names = self.names.get_or_insert_with(|| {
            let search = Search::new(&self.binary, &self.folders);
            Names::open(&self.binary.elf, search, self.budget.clone())
        });
        let nearest = names.find(address)?;
        if nearest.calls[0].symbol.is_empty() {
            return None;
        }
        Some(Found { addresses: self.extent(&nearest, address)?, calls: nearest.calls })
    }

    /// Go's own tables have the lines of a stripped program. They also have the line that each function
    /// starts in, which Go's compiler needs of a profile.
    fn with_go_lines(&self, mut calls: Vec<Call>, address: u64) -> Vec<Call> {
        match &calls[0].source {
            None => return self.find_in_go_lines(address).unwrap_or(calls),
            Some(source) if source.ends_with(".go") || source.ends_with("<autogenerated>") => {
                for own in self.find_in_go_lines(address).unwrap_or_default() {
                    for call in calls.iter_mut().filter(|call| call.symbol == own.symbol) {
                        call.start_line = own.start_line;
                    }
                }
            }
            Some(_) => {}
        }
        calls
    }

    fn find_in_go_lines(&self, address: u64) -> Option<Vec<Call>> {
        let elf = &self.binary.elf;
        let lines = self.go_lines.get_or_init(|| GoLines::of(elf, |bytes| self.budget.take(bytes)));
        lines.as_ref()?.calls(elf, address)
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
        Some(Found { addresses, calls: vec![Call::named(name)] })
    }

    fn unwind_function(&self, address: u64) -> Option<UnwindFunction> {
        self.bounds.get_or_init(|| Bounds::new(&self.binary.elf)).find(&self.binary.elf, address)
    }

    /// The code around `address` that is the `nearest` function's, or `None` if that function is
    /// only a neighbour, as an exported one is of the stripped ones after it.
    fn extent(&self, nearest: &NearestFunction, address: u64) -> Option<Range<u64>> {
        let start = nearest.start;
        let stated = start..start.saturating_add(nearest.size.unwrap_or(0));
        if stated.contains(&address) {
            return Some(stated);
        }
        // DWARF gives no single range for a function that is split into a hot and a cold part.
        let is_split = nearest.size.is_some() || start == 0;
        let has_lines = nearest.calls[0].source.is_some();
        match self.unwind_function(address).map(|function| function.addresses) {
            Some(bounds) if is_split || bounds.contains(&start) => Some(bounds),
            None if is_split || start == address => Some(address..address),
            // Assembly with neither a size nor unwind information: only line numbers vouch for it.
            None if has_lines => Some(start..start),
            _ => None,
        }
    }
}
