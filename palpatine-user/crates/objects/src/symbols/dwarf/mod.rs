//! Looks addresses up in DWARF that blazesym can't read, with addr2line: that which is spread over
//! several files, is compressed in the old way, has names that aren't UTF-8, or made blazesym panic.

mod sections;
mod shared;
mod split;

use std::sync::Arc;

use addr2line::{Context, Location, LookupContinuation, LookupResult};

use self::sections::Bytes;
use self::split::SplitUnits;
use super::budget::DwarfBudget;
use super::loss::Loss;
use super::search::Search;
use super::symbol::Call;
use crate::elf::Elf;

/// The DWARF of one binary, from all the files that have a part of it.
pub struct Dwarf {
    context: Context<Bytes>,
    split_units: SplitUnits,
}

impl Dwarf {
    /// `None` if the DWARF of `elf` itself can't be read. What else is missing goes to `losses`.
    pub fn open(
        elf: &Elf,
        search: &Search,
        budget: &DwarfBudget,
        losses: &mut Vec<Loss>,
    ) -> Option<Self> {
        let mut dwarf = sections::load(elf)?;
        match shared::find(elf, search) {
            Ok(Some(shared)) if budget.take(shared.dwarf_size()) => match sections::load(&shared) {
                Some(shared) => dwarf.set_sup(shared),
                None => losses.push(Loss::Dwarf),
            },
            Ok(_) => {}
            Err(absent) => losses.push(Loss::SharedFile(absent)),
        }
        if sections::has_damaged_unit(&dwarf) {
            losses.push(Loss::Dwarf);
        }
        let context = Context::from_arc_dwarf(Arc::new(dwarf)).ok()?;
        Some(Self { context, split_units: SplitUnits::new(elf, search, budget) })
    }

    /// The function at one of the file's own addresses, then the calls inlined into it from the
    /// outermost in. A call whose entry is in a missing file has no name, and may be absent.
    pub fn calls(
        &mut self,
        address: u64,
        search: &Search,
        losses: &mut Vec<Loss>,
    ) -> gimli::Result<Vec<Call>> {
        let mut lookup = self.context.find_frames(address);
        let mut frames = loop {
            lookup = match lookup {
                LookupResult::Output(frames) => break frames?,
                LookupResult::Load { load, continuation } => {
                    let unit = self.split_units.find(&load, search).unwrap_or_else(|loss| {
                        losses.push(loss);
                        None
                    });
                    continuation.resume(unit.map(Arc::new))
                }
            };
        };
        let mut calls = Vec::new();
        while let Some(frame) = frames.next()? {
            let symbol = frame.function.map(|function| text(&function.name));
            calls.push(call(symbol.unwrap_or_default(), frame.location));
        }
        calls.reverse();
        Ok(calls)
    }

    /// The `DW_AT_producer` of the unit at an address that has been looked up.
    pub fn producer(&self, address: u64) -> Option<String> {
        let unit = self.context.find_dwarf_and_unit(address).skip_all_loads()?;
        let name = unit.entries().next_dfs().ok()??.attr_value(gimli::DW_AT_producer)?;
        Some(text(&unit.attr_string(name).ok()?))
    }
}

fn text(bytes: &Bytes) -> String {
    String::from_utf8_lossy(bytes.bytes()).into_owned()
}

fn call(symbol: String, place: Option<Location>) -> Call {
    let Some(Location { file, line, column }) = place else { return Call::named(symbol) };
    Call {
        symbol,
        source: file.map(str::to_owned),
        line: line.unwrap_or(0),
        column: column.and_then(|column| column.try_into().ok()).unwrap_or(0),
        start_line: 0,
    }
}
