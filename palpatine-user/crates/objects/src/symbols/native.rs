//! Names for offsets in one ELF file.

use std::cell::{Cell, OnceCell};
use std::ops::Range;
use std::rc::Rc;
use std::sync::Arc;

use blazesym::helper::ElfResolver;
use blazesym::symbolize::source::{self, Source};
use blazesym::symbolize::{
    CodeInfo, FindSymOpts, Input, ResolvedSym, SrcLang, Sym, Symbolize, Symbolizer,
};
use palpatine_profile::Segment;

use super::bounds::Bounds;
use super::stubs::Stubs;
use super::{Call, Found, OpenBinary, debug_file, vetting};
use crate::elf::Elf;

/// How many more bytes of DWARF may be loaded. Parsed, they take several times that in memory.
pub type Allowance = Option<Rc<Cell<u64>>>;

/// The file that has the names: the separate debug file if there is one, and else the binary.
struct Names {
    elf: Arc<Elf>,
    /// `None` if its DWARF is absent, too large or unsound.
    dwarf: Option<ElfResolver>,
    table: OnceCell<Symbolizer>,
}

impl Names {
    fn in_table(&self, address: u64) -> Option<Sym<'_>> {
        let source =
            Source::Elf(source::Elf { debug_syms: false, ..source::Elf::new(self.elf.handle()) });
        let table =
            self.table.get_or_init(|| Symbolizer::builder().enable_auto_reload(false).build());
        table.symbolize_single(&source, Input::VirtOffset(address)).ok()?.into_sym()
    }

    /// The start and the size of the function at `address`, and its calls from the outermost in.
    fn find(&self, address: u64) -> Option<(u64, Option<usize>, Vec<Call>)> {
        let Some(dwarf) = &self.dwarf else {
            let Sym { addr, size, name, .. } = self.in_table(address)?;
            return Some((addr, size, vec![Call { symbol: name.into_owned(), ..Call::default() }]));
        };
        // Line information that can't be read shouldn't cost the name.
        let options = [FindSymOpts::CodeInfoAndInlined, FindSymOpts::Basic];
        let symbol =
            options.iter().find_map(|options| dwarf.find_sym(address, options).ok())?.ok()?;
        let mut calls = calls(&symbol);
        // DWARF with line tables only has bare names, by which every `new` would be one function.
        let is_mangled = |name: &str| name.starts_with("_Z") || name.starts_with("_R");
        if matches!(symbol.lang, SrcLang::Rust | SrcLang::Cpp)
            && !is_mangled(symbol.name)
            && let Some(listed) = self.in_table(address).filter(|listed| is_mangled(&listed.name))
        {
            calls[0].symbol = listed.name.into_owned();
        }
        Some((symbol.addr, symbol.size, calls))
    }
}

pub struct Native {
    binary: OpenBinary,
    /// Whether the file is still as it was opened, once that has been checked for this request.
    unchanged: Option<bool>,
    names: OnceCell<Option<Names>>,
    allowance: Allowance,
    bounds: OnceCell<Bounds>,
    stubs: Stubs,
}

impl Native {
    pub fn new(binary: OpenBinary, allowance: Allowance) -> Self {
        Self {
            binary,
            allowance,
            unchanged: None,
            names: OnceCell::new(),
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

    fn open(&self, elf: Arc<Elf>) -> Option<Names> {
        vetting::has_plain_tables(&elf).then_some(())?;
        // No file may take more than a quarter of what is left.
        let size = elf.dwarf_size();
        let is_affordable = self.allowance.as_ref().is_none_or(|left| size <= left.get() / 4);
        let dwarf = (is_affordable && vetting::is_sound(&elf))
            .then(|| ElfResolver::open(elf.handle()).ok())
            .flatten();
        if let Some(left) = self.allowance.as_ref().filter(|_| dwarf.is_some()) {
            left.set(left.get() - size);
        }
        Some(Names { elf, dwarf, table: OnceCell::new() })
    }

    fn named(&self, address: u64) -> Option<(Range<u64>, Vec<Call>)> {
        let names = self.names.get_or_init(|| {
            self.open(debug_file::find(&self.binary).map_or(self.binary.elf.clone(), Arc::new))
        });
        let (start, size, calls) = names.as_ref()?.find(address)?;
        let extent = self.extent(start, size, calls[0].source.is_some(), address)?;
        (!calls[0].symbol.is_empty()).then_some((extent, calls))
    }

    /// The code around `address` that is that of the symbol at `start`, or `None` if the symbol is only a neighbour.
    fn extent(
        &self,
        start: u64,
        size: Option<usize>,
        has_lines: bool,
        address: u64,
    ) -> Option<Range<u64>> {
        let claimed = start..start.saturating_add(size.unwrap_or(0) as u64);
        if claimed.contains(&address) {
            return Some(claimed);
        }
        // DWARF gives no single range for a function that is split into a hot and a cold part.
        let by_dwarf = size.is_some() || start == 0;
        match self.bounds(address) {
            Some((bounds, _)) if by_dwarf || bounds.contains(&start) => Some(bounds),
            None if by_dwarf || start == address => Some(address..address),
            // Assembly with neither a size nor unwind information: only line numbers vouch for it.
            None if has_lines => Some(start..start),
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
