//! Names for kernel addresses, from `/proc/kallsyms`.

use std::fs::File;
use std::io::{BufRead, BufReader};

use blazesym::MaybeDefault;
use blazesym::symbolize::source::{self, Source};
use blazesym::symbolize::{Input, Symbolizer};

use super::{Call, Found};

/// kallsyms gives no sizes. An address this far past a symbol is in code that it doesn't list.
const LARGEST_FUNCTION: usize = 128 << 10;

pub struct Kernel {
    base: u64,
    symbolizer: Symbolizer,
    source: Source<'static>,
}

impl Kernel {
    pub fn new(base: u64) -> Self {
        // A vmlinux with debug information would cost hundreds of megabytes.
        let source = source::Kernel {
            vmlinux: MaybeDefault::None,
            kaslr_offset: Some(0),
            debug_syms: false,
            ..source::Kernel::default()
        };
        let symbolizer = Symbolizer::builder().enable_auto_reload(false).build();
        Self { base, symbolizer, source: Source::Kernel(source) }
    }

    pub(super) fn find(&self, offset: u64) -> Option<Found> {
        let address = Input::AbsAddr(self.base.wrapping_add(offset));
        let symbol = self.symbolizer.symbolize_single(&self.source, address).ok()?.into_sym()?;
        (symbol.offset < LARGEST_FUNCTION).then(|| Found {
            start: symbol.addr.wrapping_sub(self.base),
            size: 0,
            calls: vec![Call { symbol: symbol.name.into_owned(), ..Call::default() }],
        })
    }
}

/// The address of `_stext`, unless the kernel hides it from us.
pub fn kernel_base() -> Option<u64> {
    let mut lines =
        BufReader::new(File::open("/proc/kallsyms").ok()?).lines().map_while(Result::ok);
    let line = lines.find(|line| line.ends_with(" _stext"))?;
    u64::from_str_radix(line.split(' ').next()?, 16).ok().filter(|address| *address != 0)
}
