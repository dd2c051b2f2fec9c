//! Looks addresses up in the DWARF or the symbol table of one file, with blazesym.

use std::cell::OnceCell;
use std::sync::Arc;

use blazesym::helper::ElfResolver;
use blazesym::symbolize::source::{self, Source};
use blazesym::symbolize::{
    CodeInfo, FindSymOpts, Input, ResolvedSym, SrcLang, Sym, Symbolize, Symbolizer,
};

use super::budget::DwarfBudget;
use super::symbol::Call;
use super::vetting;
use crate::elf::Elf;

/// The nearest function at or before an address, which may not reach that far.
pub struct NearestFunction {
    /// One of the file's own addresses.
    pub start: u64,
    /// The size in bytes, if the file states one.
    pub size: Option<usize>,
    /// The function itself, then the calls inlined into it from the outermost in.
    pub calls: Vec<Call>,
}

/// The file that has a binary's names: its separate debug file if it has one, and else itself.
pub struct Names {
    elf: Arc<Elf>,
    /// `None` if its DWARF is absent, too large or unsound.
    dwarf: Option<ElfResolver>,
    /// It reads only the symbol tables, and isn't needed while the DWARF has all answers.
    symbol_table: OnceCell<Symbolizer>,
}

impl Names {
    /// `None` if the file isn't safe to give to blazesym at all.
    pub fn open(elf: Arc<Elf>, budget: &DwarfBudget) -> Option<Self> {
        if !vetting::has_plain_tables(&elf) {
            return None;
        }
        let dwarf = load_dwarf(&elf, budget);
        Some(Self { elf, dwarf, symbol_table: OnceCell::new() })
    }

    /// Looks up one of the file's own addresses.
    pub fn find(&self, address: u64) -> Option<NearestFunction> {
        let Some(dwarf) = &self.dwarf else {
            let symbol = self.find_in_symbol_table(address)?;
            let calls = vec![Call::named(symbol.name)];
            return Some(NearestFunction { start: symbol.addr, size: symbol.size, calls });
        };
        // Line information that can't be read shouldn't cost the name.
        let answer = (dwarf.find_sym(address, &FindSymOpts::CodeInfoAndInlined))
            .or_else(|_| dwarf.find_sym(address, &FindSymOpts::Basic))
            .ok()?;
        let symbol = answer.ok()?;
        let mut calls = calls(&symbol);
        // DWARF with line tables only has bare names, by which every `new` would be one function.
        if matches!(symbol.lang, SrcLang::Rust | SrcLang::Cpp)
            && !is_mangled(symbol.name)
            && let Some(listed) = self.find_in_symbol_table(address)
            && is_mangled(&listed.name)
        {
            calls[0].symbol = listed.name.into_owned();
        }
        Some(NearestFunction { start: symbol.addr, size: symbol.size, calls })
    }

    /// Looks an address up without DWARF, which gives a linker name but no lines.
    fn find_in_symbol_table(&self, address: u64) -> Option<Sym<'_>> {
        let source = source::Elf { debug_syms: false, ..source::Elf::new(self.elf.handle()) };
        // Reloading would check the file at each look-up, and the caller does that once a request.
        let symbolizer = self
            .symbol_table
            .get_or_init(|| Symbolizer::builder().enable_auto_reload(false).build());
        symbolizer
            .symbolize_single(&Source::Elf(source), Input::VirtOffset(address))
            .ok()?
            .into_sym()
    }
}

/// Opens the file's DWARF, if it is sound and the budget allows it.
fn load_dwarf(elf: &Elf, budget: &DwarfBudget) -> Option<ElfResolver> {
    let size = elf.dwarf_size();
    if !budget.allows(size) || !vetting::has_sound_dwarf(elf) {
        return None;
    }
    let resolver = ElfResolver::open(elf.handle()).ok()?;
    budget.spend(size);
    Some(resolver)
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
    }
}
