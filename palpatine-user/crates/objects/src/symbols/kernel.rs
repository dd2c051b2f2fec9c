//! Names for kernel addresses, from `/proc/kallsyms`. This table takes a third of the memory of blazesym's.

use std::fs::File;
use std::io::{BufRead, BufReader};

use super::{Call, Found};

/// kallsyms gives no sizes. An address this far past a symbol is in code that it doesn't list.
const LARGEST_FUNCTION: u64 = 128 << 10;

pub struct Kernel {
    base: u64,
    /// Each function's address, and where its name starts and ends in `names`. Sorted.
    functions: Vec<(u64, u32, u32)>,
    names: String,
}

/// Calls `visit` with each function's address and name, until it returns false.
fn each_function(mut visit: impl FnMut(u64, &str) -> bool) {
    let Ok(mut list) =
        File::open("/proc/kallsyms").map(|file| BufReader::with_capacity(1 << 16, file))
    else {
        return;
    };
    let mut line = String::new();
    while list.read_line(&mut line).is_ok_and(|length| length != 0) {
        let mut fields = line.split_ascii_whitespace();
        if let (Some(address), Some("t" | "T" | "w" | "W"), Some(name)) = (fields.next(), fields.next(), fields.next())
            && let Ok(address) = u64::from_str_radix(address, 16)
            // The padding before each function has a symbol of its own.
            && !name.starts_with("__pfx_")
            && !visit(address, name)
        {
            return;
        }
        line.clear();
    }
}

impl Kernel {
    pub fn new(base: u64) -> Self {
        let (mut functions, mut names) = (Vec::new(), String::new());
        each_function(|address, name| {
            functions.push((address, names.len() as u32, (names.len() + name.len()) as u32));
            names.push_str(name);
            true
        });
        functions.sort_unstable();
        Self { base, functions, names }
    }

    pub(super) fn find(&self, offset: u64) -> Option<Found> {
        let address = self.base.wrapping_add(offset);
        let (start, from, to) = self.functions
            [self.functions.partition_point(|function| function.0 <= address).checked_sub(1)?];
        (address - start < LARGEST_FUNCTION).then(|| Found {
            start: start.wrapping_sub(self.base),
            size: 0,
            calls: vec![Call {
                symbol: self.names[from as usize..to as usize].into(),
                ..Call::default()
            }],
        })
    }
}

/// The address of `_stext`, unless the kernel hides it from us.
pub fn kernel_base() -> Option<u64> {
    let mut base = 0;
    each_function(|address, name| {
        base = if name == "_stext" { address } else { 0 };
        name != "_stext"
    });
    (base != 0).then_some(base)
}
