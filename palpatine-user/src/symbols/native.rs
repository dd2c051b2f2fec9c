//! Names for offsets in one ELF file.

use std::cell::OnceCell;
use std::ops::Range;

use blazesym::helper::ElfResolver;
use blazesym::symbolize::{CodeInfo, FindSymOpts, ResolvedSym, Symbolize};

use super::bounds::Bounds;
use super::stubs::Stubs;
use super::{Call, Found, OpenBinary, debug_file};
use crate::elf::Elf;
use crate::profile::Segment;

pub struct Native {
    binary: OpenBinary,
    /// Whether the file is still as it was opened, once that has been checked for this request.
    unchanged: Option<bool>,
    /// For the separate debug file if there is one, and else for the binary.
    resolver: OnceCell<Option<ElfResolver>>,
    bounds: OnceCell<Bounds>,
    stubs: Stubs,
}

impl Native {
    pub fn new(binary: OpenBinary) -> Self {
        Self {
            binary,
            unchanged: None,
            resolver: OnceCell::new(),
            bounds: OnceCell::new(),
            stubs: Stubs::default(),
        }
    }

    /// Makes the next read check again that the file wasn't rewritten.
    pub fn recheck(&mut self) {
        self.unchanged = None;
    }

    fn readable(&mut self) -> Option<()> {
        self.unchanged.get_or_insert_with(|| self.binary.elf.unchanged()).then_some(())
    }

    pub fn code(&mut self, offset: u64, size: u64) -> Option<Vec<u8>> {
        self.readable()?;
        self.binary.elf.read(offset, size)
    }

    pub(super) fn find(&mut self, offset: u64) -> Option<Found> {
        self.readable()?;
        let elf = &*self.binary.elf;
        let address = Segment::address_of(&elf.code, offset)?;
        let named = self.named(address);
        let stub = named.is_none().then(|| self.stubs.find(elf, address)).flatten();
        let (range, calls) = named.or_else(|| {
            let (range, symbol) = stub
                .or_else(|| self.bounds(address).map(|(range, name)| (range, name.to_owned())))?;
            Some((range, vec![Call { symbol, ..Call::default() }]))
        })?;
        let start = Segment::offset_of(&elf.code, range.start)?;
        Some(Found { start, size: range.end.saturating_sub(range.start), calls })
    }

    fn bounds(&self, address: u64) -> Option<(Range<u64>, &str)> {
        self.bounds.get_or_init(|| Bounds::new(&self.binary.elf)).find(address)
    }

    fn named(&self, address: u64) -> Option<(Range<u64>, Vec<Call>)> {
        let resolver = self.resolver.get_or_init(|| {
            let open = |elf: &Elf| ElfResolver::open(elf.handle()).ok();
            let separate = debug_file::find(&self.binary).and_then(|debug| open(&debug));
            separate.or_else(|| open(&self.binary.elf))
        });
        // Line information that can't be read shouldn't cost the name.
        let symbol = [FindSymOpts::CodeInfoAndInlined, FindSymOpts::Basic]
            .iter()
            .find_map(|options| resolver.as_ref()?.find_sym(address, options).ok())?
            .ok()
            .filter(|symbol| !symbol.name.is_empty())?;
        Some((self.extent(&symbol, address)?, calls(&symbol)))
    }

    /// The code around `address` that is `symbol`'s, or `None` if the symbol is only a neighbour.
    fn extent(&self, symbol: &ResolvedSym, address: u64) -> Option<Range<u64>> {
        let claimed = symbol.addr..symbol.addr.saturating_add(symbol.size.unwrap_or(0) as u64);
        if claimed.contains(&address) {
            return Some(claimed);
        }
        // DWARF gives no single range for a function that is split into a hot and a cold part.
        let by_dwarf = symbol.size.is_some() || symbol.addr == 0;
        match self.bounds(address) {
            Some((bounds, _)) if by_dwarf || bounds.contains(&symbol.addr) => Some(bounds),
            None if by_dwarf || symbol.addr == address => Some(address..address),
            // Assembly with neither a size nor unwind information: only line numbers vouch for it.
            None if symbol.code_info.is_some() => Some(symbol.addr..symbol.addr),
            _ => None,
        }
    }
}

fn calls(symbol: &ResolvedSym) -> Vec<Call> {
    let call = |name: &str, place: Option<&CodeInfo>| Call {
        symbol: name.to_owned(),
        source: place.map(|place| place.to_path().to_string_lossy().into_owned()),
        line: place.and_then(|place| place.line).unwrap_or(0),
    };
    let inlined = symbol.inlined.iter().filter(|inlined| !inlined.name.is_empty());
    [call(symbol.name, symbol.code_info.as_deref())]
        .into_iter()
        .chain(inlined.map(|inlined| call(&inlined.name, inlined.code_info.as_ref())))
        .collect()
}
