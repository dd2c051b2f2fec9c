//! Looks addresses up in a file's symbol tables, which give a linker name but no lines.

use std::cell::OnceCell;
use std::sync::Arc;

use blazesym::symbolize::source::{self, Source};
use blazesym::symbolize::{Input, Symbolizer};

use super::symbol::{Call, NearestFunction};
use super::vetting;
use crate::elf::{Elf, FunctionSymbol};
use crate::panics::catch_quietly;

/// The symbols of one file. Nothing is loaded before an address needs it.
pub struct SymbolTable {
    elf: Arc<Elf>,
    /// It maps the file, and so takes little memory. It is `None` if it may not read this one.
    blazesym: Option<Symbolizer>,
    /// By address. It serves where blazesym fails, as it does on a name that isn't UTF-8.
    copy: OnceCell<Vec<FunctionSymbol>>,
}

impl SymbolTable {
    pub fn new(elf: Arc<Elf>) -> Self {
        let is_embedded = elf.has_section(".gnu_debugdata") && !elf.has_section(".symtab");
        // Reloading would check the file at each look-up, and the caller does that once a request.
        let blazesym = (vetting::has_plain_tables(&elf) && !is_embedded)
            .then(|| Symbolizer::builder().enable_auto_reload(false).build());
        Self { elf, blazesym, copy: OnceCell::new() }
    }

    /// Looks up one of the file's own addresses.
    pub fn find(&mut self, address: u64) -> Option<NearestFunction> {
        if let Some(symbolizer) = &self.blazesym {
            match catch_quietly(|| ask_blazesym(symbolizer, &self.elf, address)) {
                Some(Ok(answer)) => return answer,
                // Other addresses may still have names that it can read.
                Some(Err(_)) => {}
                None => self.blazesym = None,
            }
        }
        let functions = self.copy.get_or_init(|| {
            let mut functions = self.elf.function_symbols();
            functions.sort_by_key(|function| function.address);
            functions.dedup_by_key(|function| function.address);
            functions
        });
        let started = functions.partition_point(|function| function.address <= address);
        let FunctionSymbol { address: start, size, name } = functions[..started].last()?;
        let calls = vec![Call::named(name)];
        (address - start < *size).then_some(NearestFunction {
            start: *start,
            size: Some(*size),
            calls,
        })
    }
}

/// The function that the symbol tables of `elf` have at an address, if there is one.
fn ask_blazesym(
    symbolizer: &Symbolizer,
    elf: &Elf,
    address: u64,
) -> blazesym::Result<Option<NearestFunction>> {
    let source = source::Elf { debug_syms: false, ..source::Elf::new(elf.handle()) };
    let answer = symbolizer.symbolize_single(&Source::Elf(source), Input::VirtOffset(address))?;
    Ok(answer.into_sym().map(|symbol| NearestFunction {
        start: symbol.addr,
        size: symbol.size.map(|size| size as u64),
        calls: vec![Call::named(symbol.name)],
    }))
}
