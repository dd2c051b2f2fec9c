//! Looks addresses up in the best that a binary has: DWARF, or else a symbol table.
//!
//! A reader of DWARF that fails gives way to the next, so a bad file costs only its own detail.

use std::sync::Arc;

use blazesym::helper::ElfResolver;
use blazesym::symbolize::{CodeInfo, FindSymOpts, ResolvedSym, SrcLang, Symbolize};
use palpatine_profile::Language;
use palpatine_profile::origin::is_installed;

use super::budget::DwarfBudget;
use super::dwarf::Dwarf;
use super::loss::Loss;
use super::search::Search;
use super::symbol::{Call, NearestFunction};
use super::symbol_table::SymbolTable;
use super::{debug_file, vetting};
use crate::elf::Elf;
use crate::panics::catch_quietly;

/// What reads a file's DWARF, in the order in which they are tried.
enum Reader {
    /// It maps the file, and so takes less memory.
    Blazesym(ElfResolver),
    Addr2line(Box<Dwarf>),
    /// The DWARF is absent, over the budget or unsound.
    None,
}

/// The names of one binary.
pub struct Names {
    /// Its separate debug file if it has one, and else itself.
    elf: Arc<Elf>,
    search: Search,
    budget: DwarfBudget,
    reader: Reader,
    symbol_table: SymbolTable,
    /// What couldn't be read since the caller last took these.
    pub losses: Vec<Loss>,
}

impl Names {
    /// Looks for the binary's debug file, which may be a download.
    pub fn open(binary: &Arc<Elf>, search: Search, budget: DwarfBudget) -> Self {
        let mut losses = Vec::new();
        let debug_file = debug_file::find(binary, &search).unwrap_or_else(|absent| {
            // Nearly every file of a distribution links to one that isn't installed.
            let name = search.binary.file_name().unwrap_or_default().to_string_lossy();
            if !is_installed(&search.binary.to_string_lossy())
                && Language::of_runtime_file(&name).is_none()
            {
                losses.push(Loss::DebugFile(absent));
            }
            None
        });
        let elf = debug_file.map_or(binary.clone(), Arc::new);
        // A debug file has no dynamic symbols, and may have been stripped of the others.
        let listed = if elf.has_section(".symtab") { &elf } else { binary };
        let symbol_table = SymbolTable::new(listed.clone());
        let mut names = Self { elf, search, budget, reader: Reader::None, symbol_table, losses };
        if names.elf.has_section(".debug_info") && names.budget.take(names.elf.dwarf_size()) {
            names.reader =
                names.open_with_blazesym().unwrap_or_else(|| names.open_with_addr2line());
        }
        names
    }

    fn open_with_blazesym(&self) -> Option<Reader> {
        let is_plain = vetting::has_plain_tables(&self.elf) && vetting::has_plain_dwarf(&self.elf);
        let open = || catch_quietly(|| ElfResolver::open(self.elf.handle()).ok())?;
        is_plain.then(open).flatten().map(Reader::Blazesym)
    }

    fn open_with_addr2line(&mut self) -> Reader {
        let open = || Dwarf::open(&self.elf, &self.search, &self.budget, &mut self.losses);
        let Some(dwarf) = catch_quietly(open).flatten() else {
            self.losses.push(Loss::Dwarf);
            return Reader::None;
        };
        Reader::Addr2line(Box::new(dwarf))
    }

    /// Looks up one of the file's own addresses.
    pub fn find(&mut self, address: u64) -> Option<NearestFunction> {
        if let Reader::Blazesym(resolver) = &self.reader {
            match catch_quietly(|| ask_blazesym(resolver, address).ok()).flatten() {
                Some(Some((function, may_be_bare))) => {
                    return Some(self.with_linker_name(function, address, may_be_bare));
                }
                Some(None) => return self.symbol_table.find(address),
                None => self.reader = self.open_with_addr2line(),
            }
        }
        let mut calls = self.ask_addr2line(address);
        let listed = self.symbol_table.find(address);
        let Some(outermost) = calls.first_mut() else { return listed };
        let listed_name = listed.as_ref().map_or("", |listed| &listed.calls[0].symbol);
        if outermost.symbol.is_empty()
            || (!is_mangled(&outermost.symbol) && is_mangled(listed_name))
        {
            outermost.symbol = listed_name.to_owned();
        }
        let inlined = calls.split_off(1);
        calls.extend(inlined.into_iter().filter(|call| !call.symbol.is_empty()));
        let (start, size) = listed.map_or((0, None), |listed| (listed.start, listed.size));
        Some(NearestFunction { start, size, calls })
    }

    /// The calls at an address, which are none unless addr2line is the reader.
    fn ask_addr2line(&mut self, address: u64) -> Vec<Call> {
        let Reader::Addr2line(dwarf) = &mut self.reader else { return Vec::new() };
        match catch_quietly(|| dwarf.calls(address, &self.search, &mut self.losses)) {
            Some(Ok(calls)) => return calls,
            // The other units may be sound.
            Some(Err(_)) => {}
            None => self.reader = Reader::None,
        }
        self.losses.push(Loss::Dwarf);
        Vec::new()
    }

    /// Takes a function's name from the symbol table where DWARF has none, or only a bare one. That
    /// is all that a build with line tables only has, and every `new` would then be one function.
    fn with_linker_name(
        &mut self,
        mut function: NearestFunction,
        address: u64,
        may_be_bare: bool,
    ) -> NearestFunction {
        let outermost = &mut function.calls[0];
        let is_nameless = outermost.symbol.is_empty();
        if (is_nameless || (may_be_bare && !is_mangled(&outermost.symbol)))
            && let Some(mut listed) = self.symbol_table.find(address)
            && (is_nameless || is_mangled(&listed.calls[0].symbol))
        {
            if is_nameless && outermost.source.is_none() {
                self.losses.push(Loss::Dwarf);
            }
            outermost.symbol = listed.calls.swap_remove(0).symbol;
        }
        function
    }

    /// The `DW_AT_producer` at an address, if addr2line is the reader, as it is where the DWARF is
    /// spread over several files.
    pub fn spread_producer(&self, address: u64) -> Option<String> {
        let Reader::Addr2line(dwarf) = &self.reader else { return None };
        catch_quietly(|| dwarf.producer(address))?
    }
}

/// The function at an address, and whether it is in a language whose names are mangled.
fn ask_blazesym(
    resolver: &ElfResolver,
    address: u64,
) -> blazesym::Result<Option<(NearestFunction, bool)>> {
    let answer = resolver.find_sym(address, &FindSymOpts::CodeInfoAndInlined)?;
    Ok(answer.ok().map(|symbol| {
        let size = symbol.size.map(|size| size as u64);
        let function = NearestFunction { start: symbol.addr, size, calls: calls(&symbol) };
        (function, matches!(symbol.lang, SrcLang::Rust | SrcLang::Cpp))
    }))
}

/// Whether a name is mangled in the way of C++ or in Rust's own.
fn is_mangled(name: &str) -> bool {
    name.starts_with("_Z") || name.starts_with("_R")
}

/// A function and the calls inlined into it, without those that have no name.
fn calls(symbol: &ResolvedSym) -> Vec<Call> {
    let mut calls = vec![call(symbol.name, symbol.code_info.as_deref())];
    for inlined in symbol.inlined.iter().filter(|inlined| !inlined.name.is_empty()) {
        calls.push(call(&inlined.name, inlined.code_info.as_ref()));
    }
    calls
}

fn call(name: &str, place: Option<&CodeInfo>) -> Call {
    Call {
        symbol: name.to_owned(),
        source: place.map(|place| place.to_path().to_string_lossy().into_owned()),
        line: place.and_then(|place| place.line).unwrap_or(0),
        column: place.and_then(|place| place.column).unwrap_or(0),
        start_line: 0,
    }
}
